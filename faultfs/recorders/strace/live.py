"""A recording that is read while it grows, by a caller that also decides the fate of each call."""

import contextlib
import errno
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from faultfs import faults
from faultfs.errors import InconclusiveError
from faultfs.processes.scratch import make_root, scratch
from faultfs.recorders import Job, Recorded
from faultfs.recorders.failing import Outcome
from faultfs.recorders.outside import insiders
from faultfs.recorders.strace.faults import Access, described
from faultfs.recorders.strace.injector import Injector
from faultfs.recorders.strace.interpreter import Interpreter
from faultfs.recorders.strace.names import open_flags
from faultfs.recorders.strace.parser import Call, descriptor
from faultfs.recorders.strace.seccomp import Held, Reply
from faultfs.recorders.strace.session import attach, follow_held
from faultfs.recorders.strace.shortening import requested_bytes
from faultfs.recorders.strace.syscalls import OPENS
from faultfs.recorders.strace.tasks import Task
from faultfs.recorders.strace.verification import conclude
from faultfs.snapshot import write_blocks
from faultfs.trace.operations import Ack, Create, Evict, NameOp, Op, Rename, Sync
from faultfs.trace.tree import OUTSIDE, Tree

Decide = Callable[[faults.Call, str], Outcome | None]
"""What becomes of a call, which has its path below the root. None lets it run as it is."""

_TURN_POLL_MS, _MAX_TURN_POLLS = 10, 200


class _AskingInjector(Injector):
    def __init__(self, interpreter: Interpreter, decide: Decide) -> None:
        super().__init__(interpreter)
        self.decide = decide
        self.last: Call | None = None

    def reply(self, held: Held, call: Call, task: Task, used: Access) -> Reply:
        length = requested_bytes(held, call) if used.writes else 0
        asked = described(self._interpreter, call, used, length)
        outcome = self.decide(asked, used.path)
        reply = outcome and self._carry_out(outcome, held, call, task, used.inode, asked.offset)
        return reply or Reply()

    def answered(self, call: Call, used: Access) -> None:
        self.last = call


class LiveRecording:
    """While nobody follows it, every call that could change a file waits.

    `outside` lists the paths outside the root that earlier processes have changed.
    """

    def __init__(self, job: Job, decide: Decide, outside: Collection[str] = ()) -> None:
        def injector(interpreter: Interpreter) -> Injector:
            self._injector = _AskingInjector(interpreter, decide)
            return self._injector

        with ExitStack() as stack:
            self._attached = stack.enter_context(attach(job, {}, False, True, injector))
            self._stack = stack.pop_all()
        self._root, self._outside = job.root, outside
        self._interpreter = self._attached.interpreter
        self._recording = self._interpreter.journal.recording
        self._base = self._recording.base
        self._inside = self._base.nodes.keys() - {OUTSIDE}
        self._taken: list[bool] = []
        """By operation: whether `take` has given it out."""
        self.active_at = time.monotonic()
        """When a traced call last returned."""
        self._interpreter.watchers.append(self._watch)

    def follow(self) -> Iterator[None]:
        """Yields whenever there may be more to `take`, and ends when all its processes have."""
        assert self._attached.listener is not None
        return follow_held(self._attached.tracer, self._interpreter, self._attached.listener)

    def take(self) -> Iterator[Op]:
        """The new operations under the root, and the acknowledgements.

        Those on a file outside the root come late, when it moves in. `Sync.began` counts back: it
        is the number of operations, other than acknowledgements, that came while the sync ran.
        """
        ops = self._recording.ops
        while (index := len(self._taken)) < len(ops):
            op, places = ops[index], _places(ops[index])
            inside = places <= self._inside
            self._taken.append(inside)
            if inside:
                yield self._given_out(op, index)
            elif not places.isdisjoint(self._inside):
                yield from self._newly_inside()

    def evict(self, op: Evict) -> None:
        """Make the real file read as the caller's cache does after this eviction."""
        live = self._recording.live
        self._recording.emit(op)
        if path := next((path for path, inode, _ in live.walk() if inode == op.inode), None):
            with open(self._root / path, "r+b", buffering=0) as real:
                write_blocks(real.fileno(), live.file(op.inode), [index for index, _ in op.blocks])

    def end(self) -> Recorded:
        """Kill its processes, and hold the trace to the real directory."""
        with self._stack:
            # A dying thread can still carry out a call, whose result strace would not show.
            self._injector.decide = lambda *_: Outcome(0, errno.ECANCELED)
            self._await_turn()
            for task in {self._attached.pid, *self._interpreter.tasks.by_id}:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(task, signal.SIGKILL)
            return conclude(self._attached.finish())

    def close(self) -> None:
        self._stack.close()

    def _await_turn(self) -> None:
        """A kill could cut a long write short, at a place that strace does not show."""
        tracer, call, poll = self._attached.tracer, self._injector.last, select.poll()
        poll.register(tracer.output, select.POLLIN)
        for _ in range(_MAX_TURN_POLLS):
            if not (call and self._interpreter.is_in(call)):
                return
            poll.poll(_TURN_POLL_MS)
            while chunk := tracer.read():
                self._interpreter.feed(chunk)

    def _given_out(self, op: Op, index: int) -> Op:
        if isinstance(op, Create):
            self._inside.add(op.inode)
        if not isinstance(op, Sync) or op.began is None:
            return op
        meanwhile = (self._recording.ops[i] for i in range(op.began, index) if self._taken[i])
        count = sum(not isinstance(other, Ack | Evict) for other in meanwhile)
        return replace(op, began=count or None)

    def _newly_inside(self) -> Iterator[Op]:
        if self._recording.base is not self._base:
            raise InconclusiveError(
                "A file that was outside self.root before the store was opened has been moved or "
                "linked into it. Let the store copy that file."
            )
        trace = self._recording.trace()
        for index, kept in enumerate(insiders(trace)[: len(self._taken)]):
            if kept and not self._taken[index]:
                self._taken[index] = True
                yield self._given_out(trace.ops[index], index)

    def _watch(self, call: Call, task: Task) -> None:
        self.active_at = time.monotonic()
        if self._outside and call.name in OPENS and call.succeeded:
            path, flags = descriptor(call.returned)[1], open_flags(call)
            reads = flags & os.O_ACCMODE != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL)
            if reads and path in self._outside:
                self._interpreter.journal.gap(
                    f"The store reads {path}, which an earlier process changed, and which no crash "
                    "can touch. Keep all its files below self.root."
                )


def _places(op: Op) -> set[int]:
    """The inodes that must be under the root for `op` to be."""
    if isinstance(op, Rename):
        return {op.old_directory, op.new_directory}
    if isinstance(op, Create):
        return {op.directory}
    if isinstance(op, NameOp):
        return {op.directory, getattr(op, "inode", op.directory)}
    if isinstance(op, Ack) or (isinstance(op, Sync) and (op.kind == "all" or op.inode == OUTSIDE)):
        return set()
    return {op.inode}


@cache
def refusal() -> str:
    """Why no live recording can be made on this system, if none can."""
    if sys.platform != "linux":
        return "The strace recorder needs Linux."

    def workload(root: Path, ack: object) -> None:
        signal.pause()

    with scratch() as folder:
        try:
            LiveRecording(Job(workload, make_root(folder), Tree(), 60), lambda *_: None).end()
        except InconclusiveError as error:
            return str(error)
    return ""
