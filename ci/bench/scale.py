"""A store with default settings and 5 million queued messages, beside an empty one."""

import multiprocessing
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

import swiftstore
from ci.bench._stores import (
    BATCH,
    BODY,
    churn,
    file_bytes,
    fill,
    make_store,
    read_and_checksum,
    scratch,
)
from ci.bench.harness import Row, interleaved, seconds

QUEUE_COUNT = 10_000
EMPTY = "empty store"


def _open_seconds(path: Path) -> float:
    stores = []
    elapsed = seconds(lambda: stores.append(swiftstore.open(path)))
    stores[0].close()
    return elapsed


def _opening_row(path: Path, label: str) -> Row:
    times = interleaved(
        {
            "open": partial(_open_seconds, path),
            "read": partial(seconds, partial(read_and_checksum, path / swiftstore.PAGE_FILE)),
        }
    )
    beside = "read and checksum page.db"
    return Row(f"open, {label}", times["open"], "s", beside, times["read"])


def _resident_bytes(path: Path) -> int:
    """Run in a new process: by how much it grows to open the store and work on it."""
    open_store, process = swiftstore.open, psutil.Process()
    before = process.memory_info().rss
    with open_store(path) as store:
        churn(store.queue("q"), 100 * BATCH)
        return int(process.memory_info().rss - before)


def _memory_row(path: Path, message_count: int, label: str) -> Row:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        used = pool.apply(_resident_bytes, (path,))
    limit = swiftstore.Settings().cache_max_size * swiftstore.PAGE_BYTES + 32 * message_count
    beside = "the cache and 32 bytes a message"
    return Row(f"memory, {label}", used / 2**20, "MiB", beside, limit / 2**20)


def _rate(store: swiftstore.Store, message_count: int, batch: int) -> float:
    return message_count / seconds(partial(churn, store.queue("q"), message_count, batch))


def _pause_ms(store: swiftstore.Store) -> float:
    store.checkpoint()
    fill(store.queue("q"), 1000)
    elapsed = seconds(store.checkpoint)
    store.queue("q").get_many(1000)
    return elapsed * 1000


def _load_rows(full_path: Path, label: str, scale: int) -> Iterator[Row]:
    with scratch() as path, swiftstore.open(path) as empty, swiftstore.open(full_path) as full:
        stores = {label: full, EMPTY: empty}
        for batch, count in ((1, 500 * scale), (BATCH, 40_000 * scale)):
            rates = interleaved({n: partial(_rate, s, count, batch) for n, s in stores.items()}, 5)
            work = f"put and get, {batch} a transaction, {label}"
            yield Row(work, rates[label], "messages/s", EMPTY, rates[EMPTY])
        longest = [s.statistics().longest_checkpoint_seconds * 1000 for s in stores.values()]
        yield Row(
            f"longest checkpoint under that load, {label}", longest[0], "ms", EMPTY, longest[1]
        )
        pauses = interleaved({n: partial(_pause_ms, s) for n, s in stores.items()}, 9)
        yield Row(
            f"checkpoint after 1,000 puts, {label}", pauses[label], "ms", EMPTY, pauses[EMPTY]
        )
        before = file_bytes(full_path) / 2**20
        churn(full.queue("q"), 200_000 * scale)
        work = f"files after {200_000 * scale:,} more puts and gets, {label}"
        yield Row(work, file_bytes(full_path) / 2**20, "MiB", "before", before)


def _round_robin_rate(queue_count: int, path: Path) -> float:
    with swiftstore.open(path, force_sync=False) as store:
        queues = [store.queue(f"q{number % queue_count}") for number in range(5 * QUEUE_COUNT)]

        def work() -> None:
            for queue in queues:
                queue.put(BODY)
            for queue in queues:
                queue.get()

        return len(queues) / seconds(work)


def _queue_rows(rounds: int) -> Iterator[Row]:
    with scratch() as path:
        rates = interleaved(
            {str(n): partial(_round_robin_rate, n, path / str(n)) for n in (QUEUE_COUNT, 1)}, rounds
        )
        work = f"no-sync put and get, {QUEUE_COUNT:,} queues in turn"
        yield Row(work, rates[str(QUEUE_COUNT)], "messages/s", "one queue", rates["1"])
        yield Row(f"open, {QUEUE_COUNT:,} queues", _open_seconds(path / str(QUEUE_COUNT)), "s")


def rows(quick: bool) -> Iterator[Row]:
    message_count = 500_000 if quick else 5_000_000
    label = f"{message_count:,} queued"
    with scratch() as path:
        make_store(path, message_count)
        yield _opening_row(path, label)
        yield _memory_row(path, message_count, label)
        yield from _load_rows(path, label, 1 if quick else 5)
    yield from _queue_rows(1 if quick else 3)
