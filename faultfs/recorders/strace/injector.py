"""Carries out injected errors on the calls that the listener holds."""

import contextlib
import os
from abc import ABC, abstractmethod
from dataclasses import replace
from io import FileIO

from faultfs.explore import evict
from faultfs.recorders import Injection
from faultfs.recorders.failing import FailingDisk, Outcome
from faultfs.recorders.strace.faults import Access, Selector, described
from faultfs.recorders.strace.interpreter import Interpreter
from faultfs.recorders.strace.parser import Call, descriptor
from faultfs.recorders.strace.reopening import reopened
from faultfs.recorders.strace.seccomp import Held, Reply
from faultfs.recorders.strace.shortening import Shortener, requested_bytes
from faultfs.recorders.strace.tasks import Task
from faultfs.snapshot import write_blocks
from faultfs.trace.operations import Allocate


class Injector(ABC):
    def __init__(self, interpreter: Interpreter) -> None:
        self.injected_at: int | None = None
        self.shortener = Shortener()
        self._interpreter = interpreter

    @abstractmethod
    def reply(self, held: Held, call: Call, task: Task, used: Access) -> Reply:
        """How a call is to end. Follow this with `answered`."""

    @abstractmethod
    def answered(self, call: Call, used: Access) -> None:
        """Count a call, now that it is known that no signal has made it start again."""

    def _carry_out(
        self, outcome: Outcome, held: Held, call: Call, task: Task, inode: int, offset: int
    ) -> Reply | None:
        """None if the call cannot be given this outcome."""
        reply: Reply | None = Reply(outcome.error)
        if not outcome.error:
            reply = self.shortener.shorten(held, call, offset, outcome.stored_bytes)
        elif outcome.stored_bytes:
            self._allocate(call, task, inode, offset + outcome.stored_bytes)
        elif outcome.evicts:
            self._evict(call, task)
        return reply

    def _allocate(self, call: Call, task: Task, inode: int, size: int) -> None:
        """Leave a part of the growth of a `fallocate` that is about to fail."""
        journal = self._interpreter.journal
        with contextlib.suppress(FileNotFoundError), _file_of(call) as real:  # the task has died
            os.ftruncate(real.fileno(), size)
            journal.origin, journal.began = (call, task.program), len(journal.recording.ops)
            journal.emit(Allocate(inode, size))

    def _evict(self, call: Call, task: Task) -> None:
        """Revert the real file, as the trace has it, before the program learns of the failure."""
        recording = self._interpreter.journal.recording
        self._interpreter.settle(replace(call, returned="-1", error="EIO"), task)
        for op in evict(recording):
            with contextlib.suppress(FileNotFoundError), _file_of(call) as real:
                indexes = [index for index, _ in op.blocks]
                write_blocks(real.fileno(), recording.live.file(op.inode), indexes)


class SelectingInjector(Injector):
    def __init__(self, interpreter: Interpreter, injection: Injection, by_folder: bool) -> None:
        super().__init__(interpreter)
        self._disk = FailingDisk(injection.fault, injection.variant)
        self._selector = Selector._make(injection.selector)
        self._by_folder = by_folder
        self._left = self._selector.nth_in_folder if by_folder else self._selector.nth
        self._pending: tuple[Outcome, int] | None = None
        """What the last reply is to bring about, and the cut before it."""

    def reply(self, held: Held, call: Call, task: Task, used: Access) -> Reply:
        self._pending, disk = None, self._disk
        if not disk.was_hit and (not self._selects(call, used) or self._left > 1):
            return Reply()
        recording = self._interpreter.journal.recording
        length = requested_bytes(held, call) if used.writes else 0
        asked, cut = described(self._interpreter, call, used, length), len(recording.ops)
        outcome = disk.outcome(asked, used.inode, recording.live)
        if outcome is None:
            return Reply()
        reply = self._carry_out(outcome, held, call, task, used.inode, asked.offset)
        if reply is None:
            return Reply()
        self._pending = outcome, cut
        return reply

    def answered(self, call: Call, used: Access) -> None:
        self._left -= self._selects(call, used)
        if self._pending:
            outcome, cut = self._pending
            if not self._disk.was_hit:
                self.injected_at = cut
            self._disk.happened(outcome, used.inode)

    def _selects(self, call: Call, used: Access) -> bool:
        selector = self._selector
        if call.name != selector.name:
            return False
        return (
            used.path.startswith(selector.folder) if self._by_folder else used.path == selector.path
        )


def _file_of(call: Call) -> FileIO:
    return reopened(call.tid, descriptor(call.args[0])[0], os.O_WRONLY)
