"""Turns of recovery that take two mishaps, or an exact byte, and that the machine seldom meets."""

from contextlib import suppress

import pytest

from faultfs import Crashed, DiskFault
from swiftstore import BLOCK_BYTES, LOG_FILE, PAGE_FILE, DamageError, StoreReader
from swiftstore.disk.files import File
from swiftstore.engine.catalog import Catalog
from swiftstore.formats.header import (
    LOG_MAGIC,
    PAGE_MAGIC,
    encode_header,
    encode_label,
    slot_offset,
)
from swiftstore.recovery import logscan
from swiftstore.recovery.headers import Headers
from tests.swiftstore.driving import bodies, flip, numbered, overwrite, put, start


def logged(*groups):
    """A killed store whose log holds these groups of commits, and the offset of each record."""
    engine, disk = start(initial_page_size=96)
    for group in groups:
        for body in group:
            transaction = engine.begin()
            engine.put(transaction, "q", body)
            engine.commit(transaction)
        engine.run_interval()
    with StoreReader(disk := disk.restart()) as reader:
        return disk, [record.offset for record in reader.log_records()]


def refusal(disk):
    with pytest.raises(DamageError) as caught:
        start(disk)
    assert caught.value.problem
    return caught.value.file, caught.value.offset


def header_of(disk):
    with StoreReader(disk) as reader:
        return reader.header


def test_witness_is_found_wherever_the_window_ends(monkeypatch):
    disk, (first, witness) = logged([b"a"], [b"b"])
    flip(disk, LOG_FILE, first)
    for window_bytes in range(witness - first - 2, witness - first + 50):
        monkeypatch.setattr(logscan, "READ_BYTES", window_bytes)
        assert refusal(disk.copy()) == (LOG_FILE, first)


def test_torn_last_record_hides_no_earlier_witness():
    disk, (first, _, last) = logged([b"a"], [b"b"], [b"c"])
    flip(disk, LOG_FILE, first)
    flip(disk, LOG_FILE, last + 35)
    assert refusal(disk) == (LOG_FILE, first)


def test_replay_does_not_step_over_the_lost_end_of_a_group():
    disk, (_, second, _) = logged([b"a", b"b"], [b"c"])
    flip(disk, LOG_FILE, second)
    assert refusal(disk) == (LOG_FILE, second)


@pytest.mark.parametrize("name", [PAGE_FILE, LOG_FILE])
def test_damaged_newest_header_survives_a_kill_anywhere_in_recovery(name):
    disk, _ = logged([b"a"])
    header = header_of(disk)
    if name == PAGE_FILE:
        flip(disk, name, slot_offset(header.generation) + 20)
    else:
        slots = Headers.read(File(disk, PAGE_FILE), File(disk, LOG_FILE)).slots
        stale = slots[(header.generation - 1) % 2]
        overwrite(disk, name, BLOCK_BYTES, encode_header(stale, LOG_MAGIC))
    for events in range(16):
        copy = disk.copy()
        copy.crash_after(events)
        with suppress(Crashed):
            start(copy)
        assert bodies(start(copy.restart())[0], "q") == [b"a"]


def test_loss_of_both_newest_headers_names_the_first_record():
    disk, (first,) = logged([b"a"])
    flip(disk, PAGE_FILE, slot_offset(header_of(disk).generation) + 20)
    flip(disk, LOG_FILE, BLOCK_BYTES + 20)
    assert refusal(disk) == (LOG_FILE, first)


@pytest.mark.parametrize("change", [{"store_id": b"another store id"}, {"last_commit": 7}], ids=str)
def test_header_from_elsewhere_is_named(change):
    disk, _ = logged([b"a"])
    header = header_of(disk)._replace(**change)
    offset = slot_offset(header.generation)
    overwrite(disk, PAGE_FILE, offset, encode_header(header, PAGE_MAGIC))
    assert refusal(disk) == (PAGE_FILE, offset)


@pytest.mark.parametrize("name", [PAGE_FILE, LOG_FILE])
def test_file_that_is_just_two_checkpoints_behind_is_named(name):
    engine, disk = start()
    old = disk.open(name).read(0, 2 * BLOCK_BYTES)
    engine.checkpoint()
    engine.checkpoint()
    overwrite(disk, name, 0, old)
    assert refusal(disk.restart()) == (name, 0)


def test_log_of_another_store_is_named():
    disk, _ = logged([b"a"])
    overwrite(disk, LOG_FILE, 0, encode_label(b"another store id"))
    assert refusal(disk) == (LOG_FILE, 0)


def test_loss_of_the_growth_since_the_checkpoint_is_damage():
    engine, disk = start()
    size = disk.open(PAGE_FILE).size()
    put(engine, "q", *numbered(3, 3000))
    disk.open(PAGE_FILE).truncate(size)
    assert refusal(disk.restart()) == (PAGE_FILE, size)


def test_page_with_two_owners_is_damage(monkeypatch):
    engine, disk = start()
    put(engine, "q", b"a")
    engine.close()
    runs = Catalog.message_runs
    monkeypatch.setattr(Catalog, "message_runs", lambda catalog: 2 * runs(catalog))
    assert refusal(disk) == (PAGE_FILE, runs(engine.storage.catalog)[0].offset)


def test_full_disk_keeps_the_old_log_size():
    disk, _ = logged([b"a"])
    disk.inject(DiskFault("capacity"))
    assert bodies(start(disk, checkpoint_size=2**20)[0], "q") == [b"a"]


def test_header_in_the_wrong_slot_counts_for_nothing():
    disk, _ = logged([b"a"])
    header = header_of(disk)._replace(store_id=b"another store id")
    overwrite(
        disk, PAGE_FILE, slot_offset(header.generation + 1), encode_header(header, PAGE_MAGIC)
    )
    assert bodies(start(disk)[0], "q") == [b"a"]


def test_closed_store_that_has_lost_only_free_pages_is_damaged():
    engine, disk = start()
    engine.close()
    size = disk.open(PAGE_FILE).size() - BLOCK_BYTES
    disk.open(PAGE_FILE).truncate(size)
    assert refusal(disk) == (PAGE_FILE, size)
