"""Runs code of ours at the store's disk calls and locks, to stop or interrupt it there."""

from collections.abc import Callable, Collection
from typing import Any

from stateful.ledger import FIRST_STORE_ID
from swiftstore import Lock, RealRuntime

Hook = Callable[[str], None]
"""Is given the name of a call before it runs."""

CHANGES = ("write", "sync", "allocate", "truncate", "rename", "remove", "sync_directory")


class Stopped(BaseException):
    """Like a kill, it runs no handler of errors."""


class Interrupt(BaseException):
    """As Ctrl-C raises one."""


def hooked(disk_or_clock: object, hook: Hook) -> Any:
    return _Hooked(disk_or_clock, hook)


class _Hooked:
    """Stands for a clock, a disk, or one of its files."""

    def __init__(self, real: object, hook: Hook) -> None:
        self._real, self._hook = real, hook

    def __str__(self) -> str:
        return str(self._real)

    def __getattr__(self, name: str) -> Callable[..., object]:
        method = getattr(self._real, name)

        def call(*args: Any, **keywords: Any) -> object:
            self._hook(name)
            result = method(*args, **keywords)
            return _Hooked(result, self._hook) if name in ("open", "directory") else result

        return call


class Trap:
    """A hook that acts once: at the first of `calls` that follows so many others."""

    def __init__(self, calls: Collection[str] = CHANGES) -> None:
        self.calls, self._count = calls, -1
        self._action: Callable[[], object] = bool

    def set(self, count: int, action: Callable[[], object]) -> None:
        self._count, self._action = count, action

    def clear(self) -> bool:
        """Return whether it has acted."""
        count, self._count = self._count, -1
        return count < 0

    def __call__(self, name: str) -> None:
        if name in self.calls and self._count >= 0:
            self._count -= 1
            if self._count < 0:
                self._action()


def raising(error: BaseException) -> Callable[[], None]:
    def action() -> None:
        raise error

    return action


class WatchedRuntime(RealRuntime):
    """Calls `at_lock` just before a `with` takes one of its locks, and just after that lets go."""

    def __init__(self, at_lock: Callable[[str, Lock], object]) -> None:
        self._at_lock = at_lock

    def new_lock(self) -> Lock:
        return _WatchedLock(super().new_lock(), self._at_lock)

    def random_bytes(self, count: int, /) -> bytes:
        return FIRST_STORE_ID


class _WatchedLock:
    def __init__(self, lock: Lock, hook: Callable[[str, Lock], object]) -> None:
        self.acquire, self.release, self.locked = lock.acquire, lock.release, lock.locked
        self._lock, self._hook = lock, hook

    def __enter__(self) -> None:
        self._hook("lock", self._lock)
        self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()
        self._hook("unlock", self._lock)
