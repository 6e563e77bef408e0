"""Makes the calls under the root take turns, looks at mapped files, and injects errors.

strace's own injection counts calls per thread and cannot select a directory, so it would also hit
the dynamic loader, other threads and the terminal. The listener answers each call knowing its path.
strace still records the run, and sees an injected error as it would a real one.
"""

import time
from collections.abc import Callable

from faultfs.recorders.strace import seccomp
from faultfs.recorders.strace.faults import Access, access
from faultfs.recorders.strace.injector import Injector
from faultfs.recorders.strace.interpreter import MALFORMED, Interpreter
from faultfs.recorders.strace.mapped_files import MappedFiles
from faultfs.recorders.strace.parser import Call
from faultfs.recorders.strace.syscalls import FILE_SYNCS, OPENS, READS
from faultfs.recorders.strace.tasks import Task
from faultfs.trace.recording import Recording

PATIENCE_SECONDS = 2.0
"""A turn ends after this long, since a `splice` may be waiting for a call that waits for it."""
_NEED_NO_LOOK = OPENS | READS | {"mmap"}
"""Outside the root, these neither change nor acknowledge anything."""
_MMAP_DESCRIPTOR = 4


class Listener:
    def __init__(
        self,
        descriptor: int,
        interpreter: Interpreter,
        mapped: MappedFiles,
        injector: Injector | None,
        pause: Callable[[Recording], None] | None,
    ) -> None:
        self.descriptor = descriptor
        self.waiting: list[seccomp.Held] = []
        self._interpreter, self._mapped = interpreter, mapped
        self._injector, self._pause = injector, pause
        self._turn: Call | None = None
        self._since = time.monotonic()

    def receive(self) -> None:
        if held := seccomp.receive(self.descriptor):
            if not self.waiting and self._turn is None:
                self._since = time.monotonic()
            self.waiting.append(held)

    def advance(self) -> None:
        """Answer the calls that may run now. All that strace has printed must have been read."""
        impatient = time.monotonic() - self._since > PATIENCE_SECONDS
        if self._turn and (impatient or not self._interpreter.is_in(self._turn)):
            self._turn = None
        if self._interpreter.tasks.stalled and not impatient:
            return
        self.waiting = [held for held in self.waiting if not self._answer(held)]

    def _answer(self, held: seccomp.Held) -> bool:
        injector, interpreter = self._injector, self._interpreter
        if self._turn and injector and self._turn is injector.shortener.limited:
            return False
        call, task = interpreter.parser.current(held.tid), interpreter.tasks.find(held.tid)
        used = self._access(call, task) if call and task else None
        looks = self._mapped and call and (used or call.name not in _NEED_NO_LOOK)
        if self._turn and (used or looks):
            return False
        if call and task and call.name == "mmap":
            self._mapped.about_to_map(call, task, held.args[_MMAP_DESCRIPTOR])
        elif call and task and looks:
            self._mapped.look((call, task))
        if self._pause:
            self._pause(interpreter.journal.recording)
        reply = seccomp.Reply()
        if injector:
            injector.shortener.lift_limit(held.tid)
            if call and task and used:
                reply = injector.reply(held, call, task, used)
        if seccomp.answer(self.descriptor, held, *reply) and call:
            interpreter.release(call)
            if injector and used:
                injector.answered(call, used)
            # A sync may overlap other calls, as it would.
            if used and (reply.error or call.name not in FILE_SYNCS):
                self._turn, self._since = call, time.monotonic()
        return True

    def _access(self, call: Call, task: Task) -> Access | None:
        try:
            return access(self._interpreter, call, task)
        except MALFORMED:  # the kernel will refuse such arguments too
            return None
