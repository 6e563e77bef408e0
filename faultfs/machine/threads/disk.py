"""Makes each disk call a switch point, both before it takes effect and after.

So a write of another thread can come while a sync is still running, and is not covered by it.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from faultfs.machine.threads.locks import RLock
from faultfs.machine.threads.scheduler import Scheduler, per_thread
from faultfs.recorders.simdisk.disk import SimDisk, SimFile
from faultfs.trace.operations import Op, Sync, Write

if TYPE_CHECKING:
    from faultfs.recorders.python.state import Process

_CALLS = frozenset(
    {"open", "directory", "names", "rename", "remove", "sync_directory", "lock", "unlock"}
    | {"read", "write", "sync", "size", "allocate", "truncate", "close"}
)
_KINDS = {"write": "write", "sync": "sync", "sync_directory": "sync"}
_CHANGE_NOTHING = frozenset({"names", "read", "size"})
_BUFFER_CALLS = (
    *("read", "read1", "readinto", "readinto1", "readline", "__next__", "peek"),
    *("write", "flush", "seek", "tell", "truncate", "close"),
)


class ScheduledDisk:
    """Stands for a `SimDisk`, or for one of its files."""

    def __init__(self, real: SimDisk | SimFile, scheduler: Scheduler) -> None:
        self._real, self._scheduler = real, scheduler

    def __str__(self) -> str:
        return str(self._real)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._real, name)
        if name in _CALLS:
            value = vars(self)[name] = _between_switch_points(value, name, self._scheduler)
        return value


def _between_switch_points(
    call: Callable[..., object], name: str, scheduler: Scheduler
) -> Callable[..., object]:
    before, after = (f"{side} {_KINDS.get(name, 'disk call')}" for side in ("before", "after"))

    def scheduled(*args: object, **keywords: object) -> object:
        is_scheduled = per_thread.scheduler is scheduler
        if is_scheduled:
            scheduler.switch_point(before)
        try:
            result = call(*args, **keywords)
        except OSError:
            if is_scheduled:
                scheduler.switch_point("after error")
            raise
        if is_scheduled and name not in _CHANGE_NOTHING:
            scheduler.switch_point(after)
        return ScheduledDisk(result, scheduler) if isinstance(result, SimDisk | SimFile) else result

    return scheduled


class _CallLock(RLock):
    """The Python recorder holds it for each whole call. Only the trace tells which call it was."""

    _before = "before disk call"

    def __init__(self, real: object, ops: Sequence[Op]) -> None:
        super().__init__(real)
        self._ops, self._op_count = ops, len(ops)

    def release(self) -> None:
        kinds = {type(op) for op in self._ops[self._op_count :]}
        self._op_count = len(self._ops)
        self._after = (
            f"after {'sync' if Sync in kinds else 'write' if Write in kinds else 'disk call'}"
        )
        super().release()


def schedule_calls(process: "Process") -> None:
    """Do for the Python recorder what `ScheduledDisk` does for the simulated disk."""
    process.lock = cast("Any", _CallLock(process.lock, process.recording.ops))
    process.unlocked = threading.Condition(process.lock)
    process.buffer_type = _with_scheduled_lock


@cache
def _with_scheduled_lock(kind: type) -> type:
    """A buffered file has a native lock, which would block a second thread for real."""

    def locked(method: Callable[..., object]) -> Callable[..., object]:
        def call(file: object, *args: object) -> object:
            with vars(file).setdefault("_scheduled_lock", RLock(threading.RLock())):
                return method(file, *args)

        return call

    methods = {name: locked(getattr(kind, name)) for name in _BUFFER_CALLS if hasattr(kind, name)}
    return type(kind.__name__, (kind,), methods)
