"""Puts the scheduler behind `threading`, `queue` and `time`, so that a store needs no change.

Every stand-in acts as the original in a thread that is not scheduled, and for the harness.
"""

import _thread
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import ModuleType
from typing import Any

from faultfs.machine.threads.locks import Lock, RLock
from faultfs.machine.threads.scheduler import Scheduler, per_thread

_EPOCH_SECONDS = 1_700_000_000
_HARNESS = frozenset({"faultfs", "hypothesis", "pytest", "_pytest", "coverage", "pyfakefs"})
_LEFT_ALONE = _HARNESS | {"_thread", "_queue", "importlib", "logging"}
_WRAPPERS: dict[type, type[Lock]] = {_thread.LockType: Lock, type(threading.RLock()): RLock}
_start, _join, _is_alive = threading.Thread.start, threading.Thread.join, threading.Thread.is_alive


def _scheduler() -> Scheduler | None:
    """That of the code which has called a stand-in."""
    if (scheduler := per_thread.scheduler) is None:
        return None
    package = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
    return None if package in _HARNESS else scheduler


class _StandIn:
    """No function, which would turn into a method where a class keeps it."""

    def __init__(self, original: Callable[..., Any], simulated: Callable[..., Any]) -> None:
        self._original, self._simulated = original, simulated

    def __call__(self, *args: Any) -> Any:
        scheduler = _scheduler()
        return self._simulated(scheduler, *args) if scheduler else self._original(*args)


def _wall_clock(scheduler: Scheduler) -> float:
    return _EPOCH_SECONDS + scheduler.read_clock()


_new_lock, _new_rlock = _thread.allocate_lock, threading.RLock
_SIMULATED: dict[Callable[..., Any], Callable[..., Any]] = {
    **dict.fromkeys((_new_lock, threading.Lock), lambda _: Lock(_new_lock())),
    _new_rlock: lambda _: RLock(_new_rlock()),
    time.sleep: Scheduler.sleep,
    time.time: _wall_clock,
    time.time_ns: lambda scheduler: round(_wall_clock(scheduler) * 1e9),
    **dict.fromkeys((time.monotonic, time.perf_counter), Scheduler.read_clock),
    **dict.fromkeys(
        (time.monotonic_ns, time.perf_counter_ns), lambda each: round(each.read_clock() * 1e9)
    ),
}
_STAND_INS = {
    id(queue.SimpleQueue): queue.Queue,  # the simple one waits in native code
    **{id(real): _StandIn(real, simulated) for real, simulated in _SIMULATED.items()},
}


def _start_thread(thread: threading.Thread) -> None:
    if scheduler := _scheduler():
        scheduler.start(thread)
    else:
        _start(thread)


def _join_thread(thread: threading.Thread, timeout: float | None = None) -> None:
    scheduler = per_thread.scheduler
    if not scheduler or scheduler.has_ended(thread) is None or thread is threading.current_thread():
        _join(thread, timeout)
    elif not scheduler.has_ended(thread):
        scheduler.wait(lambda: scheduler.has_ended(thread), timeout, "waits for a thread")


def _is_thread_alive(thread: threading.Thread) -> bool:
    has_ended = per_thread.scheduler.has_ended(thread) if per_thread.scheduler else None
    return _is_alive(thread) if has_ended is None else not has_ended


_Swap = tuple[object, str, object, object]
"""A module or class, a name in it, the original and its stand-in."""


@lru_cache(maxsize=1)
def _swaps(module_ids: tuple[int, ...]) -> list[_Swap]:
    """Also where a module has imported a function by name, or keeps a lock from its import."""
    swaps: list[_Swap] = [
        (threading.Thread, "start", _start, _start_thread),
        (threading.Thread, "join", _join, _join_thread),
        (threading.Thread, "is_alive", _is_alive, _is_thread_alive),
    ]
    locks: dict[int, Lock] = {}
    for owner in _owners():
        for name, value in list(vars(owner).items()):
            if id(value) in _STAND_INS:
                swaps.append((owner, name, value, _STAND_INS[id(value)]))
            elif type(value) in _WRAPPERS and owner is not threading:
                lock = locks.setdefault(id(value), _WRAPPERS[type(value)](value))
                swaps.append((owner, name, value, lock))
    return swaps


def _owners() -> Iterator[object]:
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and module.__name__.partition(".")[0] not in _LEFT_ALONE:
            yield module
            if name.partition(".")[0] not in sys.stdlib_module_names:
                classes = [each for each in vars(module).values() if issubclass(type(each), type)]
                yield from (each for each in classes if vars(each).get("__module__") == name)


@contextmanager
def scheduled(scheduler: Scheduler) -> Iterator[None]:
    """Inside, this thread and those that it starts belong to `scheduler`."""
    outer = per_thread.scheduler
    known = [] if outer else _swaps(tuple(map(id, sys.modules.values())))
    swaps = [swap for swap in known if vars(swap[0]).get(swap[1]) is swap[2]]
    per_thread.scheduler = scheduler
    for owner, name, _, stand_in in swaps:
        setattr(owner, name, stand_in)
    try:
        yield
    finally:
        per_thread.scheduler = outer
        for owner, name, original, _ in swaps:
            setattr(owner, name, original)
