"""Harm to the log's last record: damage where a mark shows its sync, and otherwise a told loss."""

import pytest

import swiftstore
from faultfs import DiskFault, SimDisk
from faultfs.trace.operations import Sync
from swiftstore import BLOCK_BYTES, LOG_FILE, DamageError, Settings, Store
from tests.swiftstore.driving import TINY, Watch, bodies, flip, overwrite, put, start

SETTINGS = Settings(**TINY)
LAST = b"the last message" * 3


def last_record(disk):
    with swiftstore.StoreReader(disk) as reader:
        return list(reader.log_records())[-1]


def killed(mode, sync):
    disk = SimDisk()
    engine, _ = start(disk, **mode)
    put(engine, "q", b"first")
    put(engine, "q", LAST)
    if sync:
        engine.sync()
    return disk.restart()


def each_byte_flipped(disk, start, size):
    for offset in range(start, start + size):
        copy = disk.copy()
        flip(copy, LOG_FILE, offset)
        yield copy


def read(disk, name):
    return disk.open(name).read(0, 2**30)


@pytest.mark.parametrize(("mode", "sync"), [({}, False), ({"force_sync": False}, True)])
def test_any_changed_byte_of_a_synced_last_record_is_damage(mode, sync):
    disk = killed(mode, sync)
    record = last_record(disk)
    for copy in each_byte_flipped(disk, record.offset, record.size):
        with pytest.raises(DamageError, match="commit 2 is unreadable"):
            start(copy)
    assert not swiftstore.check(copy).sound
    report = swiftstore.salvage(copy, SimDisk(), SETTINGS)
    assert (report.complete, report.copied, report.lost_commits) == (False, {"q": 1}, [2])


def test_harm_to_the_mark_alone_costs_nothing():
    disk = killed({}, False)
    for copy in each_byte_flipped(disk, last_record(disk).offset + BLOCK_BYTES, 33):
        engine, _ = start(copy)
        assert (bodies(engine, "q"), engine.storage.dropped) == ([b"first", LAST], None)


@pytest.mark.parametrize("written", [1, 8, 12, 20, 32])
def test_mark_that_was_cut_short_over_an_old_record_is_no_witness(written):
    engine, disk = start(initial_page_size=64)
    put(engine, "q", b"a")
    for _ in range(3):
        engine.commit(committing(engine))
    engine.run_interval()
    put(engine, "q", b"old")
    offset = last_record(disk).offset
    old = disk.open(LOG_FILE).read(offset, BLOCK_BYTES)
    engine.checkpoint()
    put(engine, "q", b"b")
    put(engine, "q", b"c")
    overwrite(disk, LOG_FILE, offset + written, old[written:])
    assert bodies(start(disk.restart())[0], "q")[-2:] == [b"b", b"c"]


def committing(engine):
    transaction = engine.begin()
    engine.put(transaction, "q", b"grouped")
    return transaction


def test_mark_costs_no_call_a_second_sync_and_an_idle_sync_makes_it_durable():
    engine, disk = start(initial_page_size=64)
    watch = Watch(disk)
    put(engine, "q", b"x")
    assert watch.syncs(LOG_FILE) == 1
    assert not isinstance(disk.recording.ops[-1], Sync)
    engine.sync()
    engine.sync()
    assert watch.syncs(LOG_FILE) == 2
    assert isinstance(disk.recording.ops[-1], Sync)


def test_record_that_leaves_no_room_for_its_mark_is_checkpointed():
    engine, disk = start(initial_page_size=256)
    put(engine, "q", bytes(disk.open(LOG_FILE).size() - 2 * BLOCK_BYTES - 100))
    assert (engine.counters.groups, engine.statistics().log_bytes) == (1, 0)


def test_any_changed_byte_of_an_unsynced_last_record_is_told_and_kept_aside():
    disk = killed({"force_sync": False}, False)
    record = last_record(disk)
    for copy in each_byte_flipped(disk, record.offset, record.size):
        harmed = copy.open(LOG_FILE).read(record.offset, record.size)
        foretold = swiftstore.check(copy).dropped
        engine, _ = start(copy)
        assert (bodies(engine, "q"), foretold.commit) == ([b"first"], 2)
        assert read(copy, foretold.name).startswith(harmed)


@pytest.fixture
def torn():
    """A power loss has taken the mark, and a byte of the record is harmed."""
    disk = killed({}, False)
    record = last_record(disk)
    overwrite(disk, LOG_FILE, record.offset + BLOCK_BYTES, bytes(BLOCK_BYTES))
    flip(disk, LOG_FILE, record.offset + 33)
    return disk


def test_opening_check_and_salvage_all_say_what_was_dropped(torn, caplog):
    assert "commit 2, at byte" in " ".join(swiftstore.check(torn).notes)
    target = SimDisk()
    report = swiftstore.salvage(torn, target, SETTINGS)
    with Store(torn, SETTINGS) as store:
        name = store.dropped.name
    assert not report.complete
    for words in (report.doubts[0], caplog.text):
        assert "commit 2, at byte" in words
        assert name in words
    assert LAST in read(torn, name) == read(target, name)
    assert name in swiftstore.check(torn).notes[0]
    with Store(torn, SETTINGS) as store:
        assert store.dropped is None


def test_full_disk_opens_although_the_dropped_bytes_cannot_be_kept(torn, caplog):
    torn.inject(DiskFault("capacity"))
    with Store(torn, SETTINGS) as store:
        assert len(store.queue("q")) == 1
    assert "No file could be made" in caplog.text
    assert torn.names() == ["page.db", LOG_FILE]


def test_old_records_all_over_the_log_are_not_taken_for_dropped_ones():
    disk = SimDisk()
    for count in (6, 3, 1, 0):
        engine, _ = start(disk)
        assert engine.storage.dropped is None
        for _ in range(count):
            put(engine, "q", LAST)
        disk = disk.restart()
