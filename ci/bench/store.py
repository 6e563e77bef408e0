"""SwiftStore beside other stores and queues: put every message, then take them all."""

import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import swiftstore
from ci.bench._peers import (
    CORRUPTIBLE_WITHOUT_SYNC,
    PEERS,
    QUEUES,
    Fifo,
    Opened,
    open_bare_loop,
    open_swiftstore,
)
from ci.bench._stores import BATCH, BODY, scratch
from ci.bench.harness import Row, interleaved, seconds

Opener = Callable[[Path, bool], Opened]
OURS, BARE = "SwiftStore", "bare write and sync"
CONTENDERS: dict[str, Opener] = {OURS: open_swiftstore, **PEERS}
EXTRAS: dict[str, Opener] = {BARE: open_bare_loop, **QUEUES}


@dataclass(frozen=True)
class Load:
    name: str
    commit_count: int
    """Commits that put, in each thread. As many take."""
    sync: bool = True
    threads: int = 1
    batch: int = 1
    body_bytes: int = 256
    also: tuple[str, ...] = ()
    """Contenders that get a row even if they are not the best peer."""


THREADS = Load("force-sync, 32 threads", 150, threads=32, also=("RocksDB", *QUEUES))
LONE = Load("force-sync, 1 thread", 2000, also=("RocksDB", BARE, *QUEUES))
LOADS = [
    THREADS,
    Load("force-sync, 500 a transaction", 100, batch=BATCH, also=("RocksDB", BARE, "diskcache")),
    LONE,
    Load("no-sync, 1 thread", 50_000, sync=False, also=("SQLite", "diskcache")),
    Load("force-sync, 500 a transaction, 16 bytes", 100, batch=BATCH, body_bytes=16),
    Load("no-sync, 1 thread, 16 bytes", 50_000, sync=False, body_bytes=16),
    Load("force-sync, 1 thread, 1 MiB", 200, body_bytes=2**20),
    Load("force-sync, 500 a transaction, a backlog far above the cache", 2000, batch=BATCH),
]


def _phases(fifo: Fifo, load: Load) -> list[Callable[[], object]]:
    body = os.urandom(load.body_bytes)
    if load.batch == 1:
        return [partial(fifo.put, body), fifo.get]
    return [partial(fifo.put_many, [body] * load.batch), partial(fifo.get_many, load.batch)]


def _run(opener: Opener, load: Load, repeat: Callable[[Callable[[], object], int], None]) -> float:
    """Return the seconds that all puts and takes need. Opening and closing are not counted."""
    with scratch() as path, ThreadPoolExecutor(load.threads) as pool:
        fifo, close = opener(path, load.sync)
        put, take = _phases(fifo, load)
        start = time.perf_counter()
        for commit in (put, take):
            list(pool.map(partial(repeat, commit), [load.commit_count] * load.threads))
        elapsed = time.perf_counter() - start
        close()
    return elapsed


def _messages_per_second(opener: Opener, load: Load) -> float:
    def repeat(commit: Callable[[], object], count: int) -> None:
        for _ in range(count):
            commit()

    return load.commit_count * load.threads * load.batch / _run(opener, load, repeat)


def _p99_ms(opener: Opener, load: Load) -> float:
    latencies: list[float] = []
    _run(opener, load, lambda commit, n: latencies.extend([seconds(commit) for _ in range(n)]))
    return statistics.quantiles(latencies, n=100)[-1] * 1000


def _throughput_rows(load: Load, rounds: int) -> Iterator[Row]:
    contenders = CONTENDERS | {name: EXTRAS[name] for name in load.also if name in EXTRAS}
    rates = interleaved(
        {name: partial(_messages_per_second, opener, load) for name, opener in contenders.items()},
        rounds,
    )
    best = max(PEERS, key=rates.__getitem__)
    row = partial(Row, load.name, rates[OURS], "messages/s")
    if not load.sync and best in CORRUPTIBLE_WITHOUT_SYNC:
        yield row(f"{best}, which a power loss can corrupt", rates[best])
        best = max(PEERS.keys() - CORRUPTIBLE_WITHOUT_SYNC, key=rates.__getitem__)
    yield row(f"best peer as durable, {best}", rates[best])
    yield from (row(name, rates[name]) for name in load.also if name != best)


def _latency_row(load: Load, rounds: int) -> Row:
    p99 = interleaved({n: partial(_p99_ms, o, load) for n, o in CONTENDERS.items()}, rounds)
    best = min(PEERS, key=p99.__getitem__)
    return Row(
        f"{load.name}, 99th-percentile commit", p99[OURS], "ms", f"best peer, {best}", p99[best]
    )


def _commits_that_fill(log_bytes: int, batch: int) -> int:
    """One more would bring a checkpoint, and leave nothing to replay."""
    with (
        scratch() as path,
        swiftstore.open(path, force_sync=False, checkpoint_size=log_bytes) as store,
    ):
        queue, filled_bytes = store.queue("q"), -1
        while filled_bytes < (filled_bytes := store.statistics().log_bytes):
            queue.put_many([BODY] * batch)
        return store.last_commit - 1


def _recovery_seconds(opener: Opener, commit_count: int, batch: int) -> float:
    """Open a copy of the files of a running store, which is what a kill would leave."""
    with scratch() as running, scratch() as killed:
        fifo, close = opener(running, False)
        for _ in range(commit_count):
            fifo.put_many([BODY] * batch)
        shutil.copytree(running, killed, dirs_exist_ok=True)
        close()
        for file in killed.iterdir():
            with file.open("rb") as copy:
                os.fsync(copy)
        start = time.perf_counter()
        _, close = opener(killed, True)
        elapsed = time.perf_counter() - start
        close()
    return elapsed


def _recovery_row(log_mib: int, batch: int, rounds: int) -> Row:
    """Of the peers, only RocksDB keeps and replays a log of this size."""
    count = _commits_that_fill(log_mib * 2**20, batch)
    times = interleaved(
        {n: partial(_recovery_seconds, CONTENDERS[n], count, batch) for n in (OURS, "RocksDB")},
        rounds,
    )
    work = f"recovery of a {log_mib} MiB log, {batch} a transaction"
    return Row(work, times[OURS], "s", "RocksDB", times["RocksDB"])


def rows(quick: bool) -> Iterator[Row]:
    rounds = 1 if quick else 5

    def sized(load: Load) -> Load:
        return replace(load, commit_count=load.commit_count // 5) if quick else load

    for load in LOADS:
        yield from _throughput_rows(sized(load), rounds)
    for load in (LONE, THREADS):
        yield _latency_row(sized(load), rounds)
    for batch in (1, BATCH):
        yield _recovery_row(10 if quick else 50, batch, min(rounds, 3))
