"""Makes the calls under the root take turns, and fails the one that an injection selects.

strace's own injection counts calls per thread and cannot select a directory, so it would also hit
the dynamic loader, other threads and the terminal. The gate answers each call knowing its path.
strace still records the run, and sees an injected error as it would a real one.
"""

import time

from faultfs.recorders.strace import seccomp
from faultfs.recorders.strace.faults import Access, access
from faultfs.recorders.strace.injector import Injector
from faultfs.recorders.strace.interpreter import MALFORMED, Interpreter
from faultfs.recorders.strace.parser import Call
from faultfs.recorders.strace.syscalls import FILE_SYNCS
from faultfs.recorders.strace.tasks import Task

PATIENCE_SECONDS = 2.0
"""A turn ends after this long, since a `splice` may be waiting for a call that waits for it."""


class Gate:
    def __init__(self, listener: int, interpreter: Interpreter, injector: Injector | None) -> None:
        self.listener = listener
        self.waiting: list[seccomp.Held] = []
        self._interpreter = interpreter
        self._injector = injector
        self._turn: Call | None = None
        self._since = time.monotonic()

    def receive(self) -> None:
        if held := seccomp.receive(self.listener):
            if not self.waiting and self._turn is None:
                self._since = time.monotonic()
            self.waiting.append(held)

    def advance(self) -> None:
        """Answer the calls that may run now. All that strace has printed must have been read."""
        impatient = time.monotonic() - self._since > PATIENCE_SECONDS
        if self._turn and (impatient or self._has_returned(self._turn)):
            self._turn = None
        if self._interpreter.tasks.stalled and not impatient:
            return
        self.waiting = [held for held in self.waiting if not self._answer(held)]

    def _has_returned(self, call: Call) -> bool:
        current = self._interpreter.parser.current(call.tid)
        return current is None or current.time_us != call.time_us

    def _answer(self, held: seccomp.Held) -> bool:
        injector = self._injector
        if self._turn and injector and self._turn is injector.shortener.limited:
            return False
        found = self._under_root(held)
        if found and self._turn:
            return False
        if injector:
            injector.shortener.lift_limit(held.tid)
        reply = injector.reply(held, *found) if injector and found else seccomp.Reply()
        if seccomp.answer(self.listener, held, *reply) and found:
            call, _, used = found
            if injector:
                injector.answered(call, used)
            if reply.error or call.name not in FILE_SYNCS:  # a sync may overlap others, as it would
                self._turn, self._since = call, time.monotonic()
        return True

    def _under_root(self, held: seccomp.Held) -> tuple[Call, Task, Access] | None:
        call, task = (
            self._interpreter.parser.current(held.tid),
            self._interpreter.tasks.find(held.tid),
        )
        if call is None or task is None:
            return None
        try:
            used = access(self._interpreter, call, task)
        except MALFORMED:  # the kernel will refuse such arguments too
            return None
        return (call, task, used) if used else None
