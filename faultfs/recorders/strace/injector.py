"""Carries out one injection on the calls that the gate holds."""

import contextlib
import errno
import os
import resource
import stat
from dataclasses import replace

from faultfs.explore import evict
from faultfs.recorders import Injection
from faultfs.recorders.strace.faults import Access, Selector
from faultfs.recorders.strace.interpreter import Interpreter
from faultfs.recorders.strace.parser import Call, descriptor
from faultfs.recorders.strace.syscalls import PLAIN_WRITES
from faultfs.recorders.strace.tasks import Task
from faultfs.snapshot import write_blocks


class Injector:
    def __init__(self, interpreter: Interpreter, injection: Injection, by_folder: bool) -> None:
        self.injected = False
        self._interpreter = interpreter
        self._injection = injection
        self._selector = Selector._make(injection.selector)
        self._by_folder = by_folder
        self._left = self._selector.nth_in_folder if by_folder else self._selector.nth
        self._limits: tuple[tuple[int, int], tuple[int, int]] | None = None
        self.shortening: Call | None = None
        """The write that was made short. No other call may run beside it."""

    def error_for(self, call: Call, task: Task, used: Access) -> int:
        """The error with which a call is to fail, or 0. Follow this with `answered`."""
        fault, variant = self._injection.fault, self._injection.variant
        if self.injected:
            return errno.ENOSPC if fault == "enospc" and used.writes else 0
        if not self._selects(call, used) or self._left > 1:
            return 0
        if fault == "short" or variant == "short":
            self._shorten(call, used)
            return 0
        if variant == "evict":
            self._evict(call, task)
        return errno.ENOSPC if fault == "enospc" else errno.EIO

    def answered(self, call: Call, used: Access, error: int) -> None:
        """Count a call, now that it is known that no signal has made it start again."""
        if not self.injected and self._selects(call, used):
            self._left -= 1
            self.injected = bool(error) or self.shortening is call

    def _selects(self, call: Call, used: Access) -> bool:
        selector = self._selector
        if call.name != selector.name:
            return False
        return (
            used.path.startswith(selector.folder) if self._by_folder else used.path == selector.path
        )

    def _shorten(self, call: Call, used: Access) -> None:
        """Have the kernel itself stop half way, at a limit on the size of files."""
        length = len(call.data(1)) if call.name in PLAIN_WRITES else self._selector.length
        if length < 2 or used.opened is None or not used.writes:
            return
        end = self._interpreter.files.write_offset(call, used.opened) + length // 2
        with contextlib.suppress(OSError):  # the task has died, or belongs to another user
            usual = resource.prlimit(call.tid, resource.RLIMIT_FSIZE)
            resource.prlimit(call.tid, resource.RLIMIT_FSIZE, (end, usual[1]))
            self._limits, self.shortening = ((end, usual[1]), usual), call

    def lift_limit(self, tid: int) -> None:
        """Undo `_shorten` before a task's next call, also if it has only inherited the limit."""
        if self._limits:
            lowered, usual = self._limits
            with contextlib.suppress(OSError):
                if resource.prlimit(tid, resource.RLIMIT_FSIZE) == lowered:
                    resource.prlimit(tid, resource.RLIMIT_FSIZE, usual)

    def _evict(self, call: Call, task: Task) -> None:
        """Revert the real file, as the trace has it, before the program learns of the failure."""
        recording = self._interpreter.journal.recording
        self._interpreter.settle(replace(call, returned="-1", error="EIO"), task)
        for op in evict(recording):
            real = f"/proc/{call.tid}/fd/{descriptor(call.args[0])[0]}"
            with contextlib.suppress(FileNotFoundError):  # the task has died
                mode = stat.S_IMODE(os.stat(real).st_mode)
                os.chmod(real, mode | stat.S_IWUSR)
                with open(os.open(real, os.O_WRONLY), "wb", buffering=0) as file:
                    os.fchmod(file.fileno(), mode)
                    indexes = [index for index, _ in op.blocks]
                    write_blocks(file.fileno(), recording.live.file(op.inode), indexes)
