"""All that an open store asks of the system, apart from its `Disk`.

The store blocks nowhere but in a lock's `acquire` and the clock's `sleep`. So a runtime that runs
one thread at a time, in simulated time, makes a run of many threads repeatable.
"""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol


class Lock(Protocol):
    """A `threading.Lock`: it is not reentrant, and any thread may release it."""

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool: ...

    def release(self) -> None: ...

    def locked(self) -> bool: ...

    def __enter__(self) -> object: ...

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> None: ...


class Clock(Protocol):
    """The `time` module is one."""

    def time(self) -> float:
        """Seconds since the epoch, for expiry. It may step back."""

    def monotonic(self) -> float:
        """Seconds that never go back, for timeouts and the group-commit delay."""

    def sleep(self, seconds: float, /) -> None: ...


class Runtime(Protocol):
    @property
    def clock(self) -> Clock: ...

    def new_lock(self) -> Lock: ...

    def start_thread(self, work: Callable[[], None], /) -> None:
        """Needed only for a `close` by a signal handler. The process must wait for it at exit."""

    def random_bytes(self, count: int, /) -> bytes:
        """For the id of a new store."""


class RealRuntime:
    """The system's own threads, clock and randomness."""

    clock: Clock = time

    def new_lock(self) -> Lock:
        return threading.Lock()

    def start_thread(self, work: Callable[[], None], /) -> None:
        threading.Thread(target=work, daemon=False).start()

    def random_bytes(self, count: int, /) -> bytes:
        return os.urandom(count)
