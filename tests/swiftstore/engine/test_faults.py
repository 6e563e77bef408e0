"""Errors of the disk, and the order of writes that survives them."""

from contextlib import suppress
from random import Random

import pytest

from faultfs import Crashed, DiskFault, SimDisk
from faultfs.explore import PowerLoss, evict
from faultfs.models import MODELS, Device
from swiftstore import DiskFullError, FailedError, StorageError
from tests.swiftstore.driving import bodies, numbered, put, raw_contents, start, take


@pytest.mark.parametrize(
    "fault", [DiskFault("eio"), DiskFault("enospc"), DiskFault("fsync", "sync")], ids=str
)
def test_failed_write_or_sync_stops_the_store_until_it_is_reopened(fault):
    engine, disk = start()
    put(engine, "q", b"before")
    disk.inject(fault)
    with pytest.raises(StorageError, match="open it again"):
        put(engine, "q", b"in doubt")
    op_count = len(disk.recording.ops)
    for action in (engine.sync, engine.checkpoint, lambda: put(engine, "q", b"refused")):
        with pytest.raises(FailedError):
            action()
    engine.close()
    assert (engine.last_commit, len(disk.recording.ops)) == (1, op_count)
    assert bodies(start(disk)[0], "q") in ([b"before"], [b"before", b"in doubt"])


def test_failed_growth_is_not_taken_for_a_full_disk():
    engine, disk = start()
    disk.inject(DiskFault("eio", "allocate"))
    with pytest.raises(StorageError, match="open it again"):
        put(engine, "q", bytes(30_000))


def test_log_believes_no_sync_after_a_failed_one():
    engine, disk = start()
    engine.storage.log.append([b"\x90"], 0)
    disk.inject(DiskFault("fsync", "sync"))
    for words in ("Input/output error", "earlier sync"):
        with pytest.raises(OSError, match=words):
            engine.storage.log.sync()


def test_short_writes_are_finished():
    disk = SimDisk()
    disk.inject(DiskFault("short", persistent=True))
    put(start(disk)[0], "q", *numbered(5, 3000))
    assert bodies(start(disk.restart())[0], "q") == numbered(5, 3000)


@pytest.mark.parametrize("size", [0, 100, 5000])
def test_full_disk_refuses_puts_and_can_be_opened_and_drained(size):
    engine, disk = start()
    disk.inject(DiskFault("capacity", spare_bytes=300_000))
    queues, stored = [f"q{number}" for number in range(5)], 0
    with suppress(DiskFullError):
        while True:
            put(engine, queues[stored // 8 % 5], *numbered(8, size))
            stored += 8
    assert stored * (size + 40) > 100_000
    disk.inject(DiskFault("capacity"))
    for queue in queues:
        # Delivery counts for everything are the most that the catalog can be asked to hold.
        transaction = engine.begin()
        engine.get_many(transaction, queue, stored)
        engine.rollback(transaction)
        engine.checkpoint()
    engine, disk = start(disk.restart())
    taken = 0
    for queue in queues:
        while messages := take(engine, queue, 300):
            taken += len(messages)
            engine.checkpoint()
    assert taken == stored
    assert put(engine, "q0", *numbered(8, size)).acknowledged


def test_put_on_a_full_disk_gets_the_room_that_gets_have_freed():
    engine, disk = start(checkpoint_size=2**20)
    disk.inject(DiskFault("capacity", spare_bytes=200_000))
    with suppress(DiskFullError):
        while True:
            put(engine, "q", bytes(3000))
    take(engine, "q", 4)
    assert put(engine, "q", bytes(3000)).acknowledged


def test_creation_on_a_full_disk_leaves_nothing():
    disk = SimDisk(capacity_bytes=30_000)
    with pytest.raises(DiskFullError):
        start(disk)
    assert disk.names() == []


@pytest.mark.parametrize("seed", range(4))
def test_no_run_of_failed_syncs_evictions_and_torn_blocks_loses_the_checkpoint(seed):
    """Lives that each end early, so that one header's trouble meets the next one's."""
    random = Random(seed)
    disk, acknowledged = SimDisk(), []
    for life in range(500):
        if random.random() < 0.6:
            disk.inject(DiskFault("fsync", "sync", skip=random.randrange(11)))
        else:
            disk.crash_after(random.randrange(22))
        with suppress(Crashed, StorageError):
            engine, _ = start(disk)
            found = bodies(engine, "q")
            assert found[: len(acknowledged)] == acknowledged
            acknowledged = found
            engine.checkpoint()
            if len(found) > 3:
                acknowledged = []
                take(engine, "q", 99)
            for body in numbered(2, random.choice([10, 3000]), first=2 * life):
                put(engine, "q", body)
                acknowledged.append(body)
                engine.checkpoint()
        disk = disk.restart()
        disk.recording.countdown = SimDisk().recording.countdown
        if random.random() < 0.4:
            evict(disk.recording)
        if random.random() < 0.3:
            space = PowerLoss(disk.trace(), MODELS["posix"], Device(4096, powersafe=False))
            disk = SimDisk(space.image(space.sample(len(disk.recording.ops), random)))
    engine, _ = start(disk)
    assert bodies(engine, "q")[: len(acknowledged)] == acknowledged
    assert raw_contents(disk).keys() == {"q"}
