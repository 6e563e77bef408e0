"""What each mode costs on a given disk, measured in a scratch store."""

import os
import tempfile
import threading
import time
from array import array
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import chain, cycle
from math import ceil, inf

from swiftstore.api.handles import Queue
from swiftstore.api.store import Store
from swiftstore.disk.files import Progress
from swiftstore.disk.real import disk_at
from swiftstore.errors import ArgumentError, storage_errors
from swiftstore.formats.message import MAX_MESSAGE_BYTES
from swiftstore.settings import Settings

MAX_THREADS = 1024
DEFAULT_THREADS = (1, 32)
DEFAULT_DELAYS_MS = (0.2, 1, 5)
DEFAULT_MESSAGE_BYTES = 256


@dataclass(frozen=True)
class Measurement:
    mode: str
    group_commit_delay: float
    threads: int
    commits: int
    commits_per_second: float
    median_ms: float
    p99_ms: float
    """The time within which 99 of 100 commits returned."""
    syncs_per_commit: float
    """Syncs of the log for commits. Those of checkpoints are not counted."""


def measure(
    directory: str | os.PathLike[str],
    settings: Settings,
    threads: int = 1,
    seconds: float = 1.0,
    message_bytes: int = DEFAULT_MESSAGE_BYTES,
) -> Measurement:
    """Let each thread put and get by turns, one message a commit, for about `seconds`.

    The store is made in a new subdirectory of `directory`, which is removed afterwards.
    """
    _check(threads, seconds, message_bytes)
    if not isinstance(settings, Settings):
        raise ArgumentError(f"Give a swiftstore.Settings, not {settings!r:.60}.")
    disk_at(directory, create=True)
    with (
        storage_errors(f"make a scratch store in {os.fspath(directory)}"),
        tempfile.TemporaryDirectory(prefix="swiftstore-bench-", dir=directory) as scratch,
        Store(disk_at(scratch), settings) as store,
    ):
        latencies, elapsed = _load(store.queue("bench"), threads, seconds, message_bytes)
        statistics = store.statistics()
    return Measurement(
        mode=settings.mode,
        group_commit_delay=settings.group_commit_delay if settings.force_sync else 0,
        threads=threads,
        commits=len(latencies),
        commits_per_second=len(latencies) / elapsed,
        median_ms=latencies[len(latencies) // 2] * 1000,
        p99_ms=latencies[ceil(len(latencies) * 0.99) - 1] * 1000,
        syncs_per_commit=statistics.log_syncs / len(latencies),
    )


def bench(
    directory: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    threads: int | Sequence[int] = DEFAULT_THREADS,
    delays_ms: Sequence[float] = DEFAULT_DELAYS_MS,
    seconds: float = 1.0,
    message_bytes: int = DEFAULT_MESSAGE_BYTES,
    progress: Progress | None = None,
) -> list[Measurement]:
    """Measure force-sync, each delay and no-sync with each number of threads.

    `settings` gives the sizes, and its own delay is one of those that are tried.
    """
    base = settings or Settings()
    threads = [threads] if isinstance(threads, int) else threads
    delays = dict.fromkeys([0, *delays_ms, base.group_commit_delay])
    modes = [replace(base, force_sync=True, group_commit_delay=delay) for delay in delays]
    modes.sort(key=lambda mode: mode.group_commit_delay)
    modes.append(replace(base, force_sync=False))
    for count in threads:
        _check(count, seconds, message_bytes)
    runs = [(mode, count) for count in threads for mode in modes]
    measurements = []
    for mode, count in runs:
        measurements.append(measure(directory, mode, count, seconds, message_bytes))
        if progress:
            progress(len(measurements), len(runs))
    return measurements


def _check(threads: int, seconds: float, message_bytes: int) -> None:
    if type(threads) is not int or not 1 <= threads <= MAX_THREADS:
        raise ArgumentError(f"Use 1 to {MAX_THREADS} threads, not {threads!r:.60}.")
    if not (isinstance(seconds, int | float) and 0 < seconds < inf):
        raise ArgumentError(f"Measure for a number of seconds above 0, not {seconds!r:.60}.")
    if type(message_bytes) is not int or not 0 <= message_bytes <= MAX_MESSAGE_BYTES:
        raise ArgumentError(
            f"Use messages of 0 to {MAX_MESSAGE_BYTES} bytes, not {message_bytes!r:.60}."
        )


def _load(
    queue: Queue, threads: int, seconds: float, message_bytes: int
) -> tuple[list[float], float]:
    """Return the sorted seconds that the commits took, and the seconds for all of them."""
    body = os.urandom(message_bytes)
    go = threading.Event()
    deadline = 0.0

    def work() -> "array[float]":
        latencies = array("d")
        go.wait()
        before = time.perf_counter()
        for puts in cycle((True, False)):
            if puts:
                queue.put(body)
            else:
                queue.get()
            after = time.perf_counter()
            latencies.append(after - before)
            if after >= deadline:
                break
            before = after
        return latencies

    with ThreadPoolExecutor(threads) as pool:
        try:
            workers = [pool.submit(work) for _ in range(threads)]
            start = time.perf_counter()
            deadline = start + seconds
            go.set()
            wait(workers)
            elapsed = time.perf_counter() - start
        finally:
            # After an interrupt the threads must stop now.
            deadline = 0.0
            go.set()
    return sorted(chain.from_iterable(worker.result() for worker in workers)), elapsed
