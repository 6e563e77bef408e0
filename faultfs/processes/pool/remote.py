"""What runs on a Dask worker.

Tasks run in forked children of it, under the same watch as local ones. The Dask worker itself
handles only bytes: it survives what the tasks do, and never keeps an old import of the user's code.
"""

import os
import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from faultfs import __version__
from faultfs.errors import UsageError
from faultfs.processes.pool.base import Ended
from faultfs.processes.pool.local import LocalPool

IDLE_SECONDS = 60.0
"""When a child is let go if its client has vanished."""


@dataclass(frozen=True)
class Context:
    key: str
    work: bytes
    import_paths: list[str]
    directory: str
    limit_seconds: float | None

    def load(self) -> Callable[[Any], Any]:
        sys.path[:0] = self.import_paths
        with suppress(OSError):
            os.chdir(self.directory)
        try:
            work: Callable[[Any], Any] = pickle.loads(self.work)
        except ImportError as error:
            raise UsageError(
                f"A Dask worker cannot load the code under test: {error}. Install it there."
            ) from None
        return work


_lock = threading.Lock()
_idle: dict[LocalPool, tuple[str, threading.Timer]] = {}
_released: deque[str] = deque(maxlen=1000)


def versions() -> str:
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    assertions = "with" if sys.flags.optimize else "without"
    return f"faultfs {__version__} on {python} {assertions} -O"


def hold(context: Context) -> Context:
    """As a task's result, the context reaches each worker once, and is remade if it is lost."""
    return context


def run_batch(context: Context, tasks: list[tuple[int, bytes]]) -> tuple[list[Ended], float]:
    """The tasks' results, and the seconds that they took."""
    start = time.monotonic()
    pool, queue, results = _borrow(context), deque(tasks), list[Ended]()
    try:
        while len(results) < len(tasks) and context.key not in _released:
            while queue and pool.has_room():
                pool.submit(*queue.popleft())
            results += pool.collect()
    except BaseException:
        pool.close()
        raise
    _put_back(pool, context.key)
    return results, time.monotonic() - start


def release(key: str) -> None:
    """End the work of one `map`."""
    with _lock:
        _released.append(key)
        pools = [pool for pool, (owner, _) in _idle.items() if owner == key]
    for pool in pools:
        _retire(pool)


def _borrow(context: Context) -> LocalPool:
    with _lock:
        for pool, (key, timer) in _idle.items():
            if key == context.key:
                timer.cancel()
                del _idle[pool]
                return pool
    return LocalPool(context.load, 1, context.limit_seconds)


def _put_back(pool: LocalPool, key: str) -> None:
    with _lock:
        timer = threading.Timer(0 if key in _released else IDLE_SECONDS, _retire, [pool])
        timer.daemon = True
        _idle[pool] = (key, timer)
        timer.start()


def _retire(pool: LocalPool) -> None:
    with _lock:
        entry = _idle.pop(pool, None)
    if entry:
        entry[1].cancel()
        pool.close()
