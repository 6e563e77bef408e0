"""Makes a held write store only its first bytes, with nothing else for the program to notice."""

import contextlib
import os
import resource
import signal
import stat
import struct

from faultfs.recorders.strace.parser import Call, descriptor
from faultfs.recorders.strace.reopening import duplicated, field_of
from faultfs.recorders.strace.seccomp import Held, Reply
from faultfs.recorders.strace.syscalls import COPIES

LIMIT_CALLS = {"prlimit64", "getrlimit", "setrlimit"}
"""These must be held too, or they could see the lowered limit."""

_COPY_IN_STEPS = {"sendfile", "sendfile64", "splice"}
"""At a limit on the size of files, these return their count and also raise SIGXFSZ."""


def requested_bytes(held: Held, call: Call) -> int:
    """How many bytes a write that is about to run would store."""
    if call.name not in COPIES:
        return len(call.data(1))
    count = held.args[3 if call.name.startswith("sendfile") else 4]
    source, offset_index, _, _ = COPIES[call.name]
    number = descriptor(call.args[source])[0]
    with contextlib.suppress(OSError):  # the task has died
        status = os.stat(f"/proc/{call.tid}/fd/{number}")
        if stat.S_ISREG(status.st_mode):
            offset = None if offset_index is None else call.pointee(offset_index)
            if offset is None:
                offset = int(field_of(f"/proc/{call.tid}/fdinfo/{number}", "pos"))
            return max(0, min(count, status.st_size - offset))
    return count


class Shortener:
    def __init__(self) -> None:
        self.limited: Call | None = None
        """The last write that ran under a lowered limit. No other call may run beside it."""
        self._usual_limits: dict[tuple[int, int], tuple[int, int]] = {}

    def shorten(self, held: Held, call: Call, offset: int, count: int) -> Reply | None:
        """None if it cannot be done: the task has died, or is out of our reach."""
        try:
            if call.name in _COPY_IN_STEPS and not _ignores_the_limits_signal(call.tid):
                return Reply(result=_copy(held, call, count))
            usual = resource.prlimit(call.tid, resource.RLIMIT_FSIZE)
            if 0 <= usual[0] < offset + count:  # the program's own limit comes first
                return None
            lowered = offset + count, usual[1]
            resource.prlimit(call.tid, resource.RLIMIT_FSIZE, lowered)
        except OSError:
            return None
        self._usual_limits[lowered], self.limited = usual, call
        return Reply()

    def lift_limit(self, tid: int) -> None:
        """Undo `shorten` before a task's next call, also if it has only inherited the limit."""
        if self._usual_limits:
            with contextlib.suppress(OSError):
                if usual := self._usual_limits.get(resource.prlimit(tid, resource.RLIMIT_FSIZE)):
                    resource.prlimit(tid, resource.RLIMIT_FSIZE, usual)


def _ignores_the_limits_signal(tid: int) -> bool:
    return bool(int(field_of(f"/proc/{tid}/status", "SigIgn"), 16) >> signal.SIGXFSZ - 1 & 1)


def _copy(held: Held, call: Call, count: int) -> int:
    """Copy in the task's place, and move its offsets as the kernel would have."""
    source_index, from_index, target_index, to_index = COPIES[call.name]
    pointers = from_index, to_index
    start, to = (None if index is None else call.pointee(index) for index in pointers)
    with contextlib.ExitStack() as stack:
        memory = stack.enter_context(open(f"/proc/{call.tid}/mem", "r+b", buffering=0))
        stack.callback(os.close, source := duplicated(call.tid, held.args[source_index]))
        stack.callback(os.close, target := duplicated(call.tid, held.args[target_index]))
        if call.name == "splice":
            done = os.splice(source, target, count, start, to, os.SPLICE_F_NONBLOCK)
        else:
            done = os.sendfile(target, source, start, count)
        for index, offset in zip(pointers, (start, to), strict=True):
            if index is not None and offset is not None:
                os.pwrite(memory.fileno(), struct.pack("q", offset + done), held.args[index])
    return done
