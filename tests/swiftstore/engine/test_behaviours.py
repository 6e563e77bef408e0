"""What each setting does, as the device sees it."""

import pytest

from swiftstore import LOG_FILE, PAGE_BYTES, PAGE_FILE, StoreReader
from tests.swiftstore.driving import Watch, bodies, numbered, put, start, take

ROOMY = {"initial_page_size": 512, "checkpoint_size": 2**22}


def size(disk, name=PAGE_FILE):
    return disk.open(name).size()


def commit_put(engine, body=b"x", now=0.0):
    transaction = engine.begin()
    engine.put(transaction, "q", body)
    return engine.commit(transaction, now)


def test_page_file_is_preallocated_in_one_piece_and_only_at_creation():
    engine, disk = start(initial_page_size=100)
    assert size(disk) == 100 * PAGE_BYTES
    assert disk.injector.calls.count("allocate") == 2  # The other is the log's.
    engine.close()
    start(disk, initial_page_size=1000)
    assert size(disk) == 100 * PAGE_BYTES


def test_page_file_grows_when_it_is_full():
    engine, disk = start(initial_page_size=64)
    put(engine, "q", b"small")
    assert size(disk) == 64 * PAGE_BYTES
    put(engine, "q", *numbered(100, 2000))
    assert size(disk) > 100 * 2000


def test_opening_finds_the_free_pages_in_a_few_large_reads():
    engine, disk = start(**ROOMY, cache_min_size=512, cache_max_size=1024)
    put(engine, "q", *numbered(3000, 1000))
    take(engine, "q", 1000)
    engine.checkpoint()
    free_pages = engine.free_pages()
    engine.close()
    disk.injector.log.clear()
    engine, _ = start(disk, **ROOMY, cache_min_size=512, cache_max_size=1024)
    assert engine.free_pages() == free_pages
    assert disk.injector.calls.count("read") < 10


def test_put_get_mix_never_writes_the_page_file_between_checkpoints():
    engine, disk = start(**ROOMY, cache_min_size=16, cache_max_size=32)
    put(engine, "q", *numbered(10, 1000))
    watch = Watch(disk)
    for body in numbered(300, 1000):
        put(engine, "q", body)
        take(engine, "q")
    assert (watch.writes(PAGE_FILE), watch.syncs(PAGE_FILE)) == ([], 0)
    assert watch.syncs(LOG_FILE) == 600


def test_cache_is_flushed_down_to_its_minimum_when_it_reaches_its_maximum():
    engine, disk = start(**ROOMY, cache_min_size=4, cache_max_size=20)
    watch, cached = Watch(disk), []
    while not watch.writes(PAGE_FILE):
        put(engine, "q", bytes(1900))
        cached.append(engine.statistics().pages_cached)
    assert cached == [*range(1, 20), 4]
    assert sum(len(write.data) for write in watch.writes(PAGE_FILE)) == 16 * PAGE_BYTES
    assert watch.syncs(PAGE_FILE) == 0


def test_pinned_pages_stay_although_they_exceed_the_cache():
    engine, disk = start(**ROOMY, cache_min_size=0, cache_max_size=1)
    watch = Watch(disk)
    put(engine, "q", bytes(10_000))
    assert watch.writes(PAGE_FILE) == []
    put(engine, "other", b"moves the pin")
    assert len(watch.writes(PAGE_FILE)) == 1
    assert bodies(engine, "q") == [bytes(10_000)]


def test_checkpoint_comes_when_the_log_reaches_its_size():
    engine, disk = start(initial_page_size=64, checkpoint_size=10_000, force_sync=False)
    watch = Watch(disk)
    for body in numbered(9, 1000):
        put(engine, "q", body)
    assert watch.syncs(PAGE_FILE) == watch.syncs(LOG_FILE) == 0
    put(engine, "q", bytes(1000))
    assert (watch.syncs(PAGE_FILE), watch.syncs(LOG_FILE)) == (2, 1)
    assert engine.statistics().log_bytes == 0


def test_transaction_may_exceed_the_log_and_the_cache():
    engine, disk = start(checkpoint_size=4096)
    log_size = size(disk, LOG_FILE)
    assert put(engine, "q", *numbered(100, 3000)).acknowledged
    assert size(disk, LOG_FILE) == log_size
    assert bodies(start(disk.restart())[0], "q") == numbered(100, 3000)


def test_log_follows_a_changed_checkpoint_size():
    engine, disk = start(checkpoint_size=2**16)
    put(engine, "q", b"kept")
    sizes = [size(disk, LOG_FILE)]
    for checkpoint_size in (2**20, 2**16):
        disk = disk.restart()
        engine, _ = start(disk, checkpoint_size=checkpoint_size)
        sizes.append(size(disk, LOG_FILE))
    assert sizes[0] == sizes[2] < 2**20 < sizes[1]
    assert bodies(engine, "q") == [b"kept"]


def test_group_of_commits_takes_one_write_and_one_sync():
    engine, disk = start(**ROOMY)
    watch = Watch(disk)
    tickets = [commit_put(engine) for _ in range(5)]
    engine.write_log()
    engine.acknowledge()
    assert not any(ticket.acknowledged for ticket in tickets)
    late = commit_put(engine)
    engine.sync_log()
    engine.acknowledge()
    assert [(t.number, t.acknowledged) for t in tickets] == [(n, True) for n in range(1, 6)]
    assert not late.acknowledged
    assert engine.count("q") == 5
    group, mark = watch.writes(LOG_FILE)
    assert (group.offset + 4096, len(mark.data), watch.syncs(LOG_FILE)) == (mark.offset, 33, 1)
    assert engine.statistics().largest_group == 5


def test_without_force_sync_only_sync_syncs_the_log():
    engine, disk = start(**ROOMY, force_sync=False)
    watch = Watch(disk)
    assert put(engine, "q", b"x").acknowledged
    assert (len(watch.writes(LOG_FILE)), watch.syncs(LOG_FILE)) == (1, 0)
    engine.sync()
    assert watch.syncs(LOG_FILE) == 1


@pytest.mark.parametrize(("force_sync", "due_at"), [(True, 10.25), (False, 10.0)])
def test_delay_runs_from_the_first_waiting_commit_and_only_with_force_sync(force_sync, due_at):
    engine, _ = start(group_commit_delay=250, force_sync=force_sync)
    assert not engine.interval_due(99)
    commit_put(engine, now=10.0)
    commit_put(engine, now=10.125)
    assert engine.interval_due(due_at)
    assert not engine.interval_due(due_at - 0.001)


def test_log_is_never_written_in_a_block_with_synced_records():
    engine, disk = start(**ROOMY)
    watch = Watch(disk)
    for body in numbered(200):
        put(engine, "q", body)
    records_end = 0
    for write in watch.writes(LOG_FILE):
        assert write.offset % 4096 == 0
        assert write.offset >= records_end
        if any(write.data[33:]):  # Neither zeros nor a mark.
            records_end = write.offset + len(write.data)
    assert len(watch.writes(LOG_FILE)) > 400  # Zeros went ahead of the records.
    assert bodies(start(disk.restart())[0], "q") == numbered(200)


def test_freed_page_is_not_reused_before_its_checkpoint():
    engine, disk = start(**ROOMY)
    put(engine, "q", *numbered(8, 3000))
    engine.checkpoint()
    with StoreReader(disk) as reader:
        owned = {page for owner in reader.owners() for page in owner.pages}
    take(engine, "q", 8)
    watch = Watch(disk)
    put(engine, "q", *numbered(8, 3000))
    assert watch.writes(PAGE_FILE)
    assert owned.isdisjoint(write.offset // PAGE_BYTES for write in watch.writes(PAGE_FILE))
    engine.checkpoint()
    assert len(owned & engine.free_pages()) >= 16


def test_steady_load_stops_growing_the_files():
    engine, disk = start(cache_min_size=16, cache_max_size=32, checkpoint_size=2**17)
    put(engine, "q", *numbered(2000, 256))
    sizes = []
    for _ in range(400):
        put(engine, "q", *numbered(20, 256))
        take(engine, "q", 20)
        sizes.append((size(disk), size(disk, LOG_FILE)))
    assert len(set(sizes[50:])) == 1


@pytest.mark.parametrize("queue_count", [1, 3000])
def test_checkpoint_writes_what_changed_and_not_what_is_queued(queue_count):
    engine, disk = start(**ROOMY, cache_min_size=512, cache_max_size=1024, force_sync=False)
    for number in range(queue_count):
        put(engine, f"q{number}", *numbered(60_000 // queue_count, 50))
    engine.checkpoint()
    put(engine, "q0", b"one more")
    take(engine, "q0")
    watch = Watch(disk)
    engine.checkpoint()
    assert sum(len(write.data) for write in watch.writes(PAGE_FILE)) < 100_000


def test_slow_queue_does_not_take_a_block_for_each_message():
    engine, _ = start()
    for body in numbered(30):
        put(engine, "q", body)
        engine.checkpoint()
    assert engine.statistics().pages_used == 4 + 4 + 2  # Headers, catalog, messages.


def test_same_calls_give_the_same_bytes():
    def run():
        engine, disk = start()
        for name in "abcdefghijkl":
            put(engine, name, *numbered(3, 1500))
        take(engine, "c", 2)
        engine.close()
        return disk.recording.ops

    assert run() == run()
