"""One run of a workload under strace.

The workload's process is forked first and waits for strace to attach. So a closure can be a
workload, and what the caller has imported is neither loaded again nor traced.
"""

import ctypes
import os
import select
import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from faultfs import processes
from faultfs.errors import InconclusiveError
from faultfs.processes.scratch import temporary_of
from faultfs.recorders import Job, Unavailable
from faultfs.recorders.injections import Injections
from faultfs.recorders.strace import seccomp
from faultfs.recorders.strace.acks import acknowledge
from faultfs.recorders.strace.faults import Planner
from faultfs.recorders.strace.injector import Injector, SelectingInjector
from faultfs.recorders.strace.interpreter import Interpreter
from faultfs.recorders.strace.interruptions import Interruptions
from faultfs.recorders.strace.journal import REPORT_IT
from faultfs.recorders.strace.lines import Lines, Sites
from faultfs.recorders.strace.listener import Listener
from faultfs.recorders.strace.mapped_files import MappedFiles
from faultfs.recorders.strace.shortening import LIMIT_CALLS
from faultfs.recorders.strace.syscalls import KINDS
from faultfs.recorders.strace.tracer import CHUNK_BYTES, Tracer

_PR_SET_DUMPABLE, _PR_SET_PTRACER = 4, 0x59616D61
_HUGE_FRAME_WORDS = 70_000
_GATHER_SECONDS = 0.001
_LISTENER_POLL_MS = 100
_HELD = {*KINDS, *LIMIT_CALLS, "msync", "sync", "syncfs"}  # a pause comes before the syncs too


class NoListener(InconclusiveError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"Errors cannot be injected here, nor shared maps followed ({reason}). That needs"
            " Linux 5.5, the package "
            "libseccomp2 2.5 or later, and a container that allows seccomp listeners."
        )


@dataclass(frozen=True)
class Session:
    interpreter: Interpreter
    ended: processes.Ended
    sites: Sites
    injections: Injections
    injected_at: int | None
    took_turns: bool
    started_ns: int
    interruption: str
    """The gap, if holding a call has made it fail."""
    paused: bool


@dataclass(frozen=True)
class Attached:
    """A workload that is under way. It goes on only while its caller follows it."""

    pid: int
    tracer: Tracer
    interpreter: Interpreter
    listener: Listener | None
    finish: Callable[[], Session]
    """Follows it to its end."""


def run(
    job: Job,
    acls: dict[str, bytes],
    stacks: bool,
    take_turns: bool = False,
    by_folder: bool = False,
) -> Session:
    holds_calls = take_turns or job.injection is not None or job.pause is not None

    def injector(interpreter: Interpreter) -> Injector | None:
        return SelectingInjector(interpreter, job.injection, by_folder) if job.injection else None

    with attach(job, acls, stacks, holds_calls, injector) as attached:
        return attached.finish()


@contextmanager
def attach(
    job: Job,
    acls: dict[str, bytes],
    stacks: bool,
    holds_calls: bool,
    injector_for: Callable[[Interpreter], Injector | None],
) -> Iterator[Attached]:
    root, started_ns = job.root.resolve(), time.time_ns()
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        ours.setblocking(True)
        lines = stack.enter_context(closing(Lines()))
        caller = os.getpid()

        def work() -> None:
            ours.close()
            _wait_for_strace(theirs, caller, holds_calls)
            if job.native_sites:
                lines.watch_programs()
            if isinstance(job.workload, str):
                processes.exec_shell(job.workload)
            lines.watch()
            _on_roomy_stack(job.workload, job.root, acknowledge)

        runner = stack.enter_context(
            processes.Runner(
                work, root, terminal=isinstance(job.workload, str), environment=job.environment
            )
        )
        theirs.close()
        pid = runner.start(timeout_seconds=job.timeout_seconds)
        interpreter = Interpreter(
            job.base, str(root), pid, _umask(ours, runner), runner.terminal, acls
        )
        planner = Planner(interpreter, job.base)
        interruptions = Interruptions(interpreter)
        if job.plan:
            interpreter.watchers.append(planner.watch)
        if holds_calls:
            interpreter.watchers.append(interruptions.watch)
        # A caller that pauses the workload watches the disk itself, where no write can hide.
        tracer = Tracer(pid, interpreter.traced(), stacks, io_uring=bool(job.pause))
        stack.callback(tracer.close)
        _await_attachment(tracer, interpreter)
        ours.send(b"go")
        injector, listener = injector_for(interpreter), None
        mapped = stack.enter_context(closing(MappedFiles(interpreter, f"{temporary_of(root)}/")))
        if holds_calls:
            _await_word(ours, runner)
            descriptor = _listener(ours)
            stack.callback(os.close, descriptor)
            listener = Listener(descriptor, interpreter, mapped, injector, job.pause)

        def finish() -> Session:
            if listener:
                for _ in follow_held(tracer, interpreter, listener):
                    pass
                mapped.look()
            else:
                _follow(tracer, interpreter)
            interpreter.close()
            if complaint := tracer.complaint():
                raise InconclusiveError(
                    f"strace stopped while it recorded: {complaint}. {REPORT_IT}"
                )
            ended, sites = runner.wait(), lines.read()
            injections = Injections(planner.targets(sites), job.plan)
            injected_at = injector.injected_at if injector else None
            return Session(
                interpreter,
                ended,
                sites,
                injections,
                injected_at,
                holds_calls,
                started_ns,
                interruptions.gap(),
                bool(job.pause),
            )

        yield Attached(pid, tracer, interpreter, listener, finish)


def _on_roomy_stack(function: Callable[..., object], *args: object) -> None:
    """CPython maps a chunk of stack for the call that overflows one, and unmaps it on return.

    Under strace, a loop at that very depth is ten times slower. One huge frame gets a larger chunk,
    and all deeper calls fit in what it leaves.
    """

    def call() -> None:
        function(*args)

    call.__code__ = call.__code__.replace(co_stacksize=_HUGE_FRAME_WORDS)
    call()


def _wait_for_strace(link: socket.socket, caller: int, holds_calls: bool) -> None:
    """In the workload's process: allow tracing, report, and wait for the word."""
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)
    libc.prctl(_PR_SET_PTRACER, caller, 0, 0, 0)  # Yama then admits the caller's children
    umask = os.umask(0)
    os.umask(umask)
    with link:
        link.setblocking(True)
        link.send(b"%o" % umask)
        os.read(link.fileno(), 2)
        if holds_calls:
            try:
                listener = seccomp.hold(_HELD)
            except OSError as error:
                link.send(str(error).encode())
                os._exit(1)
            # `socket.send_fds` may import a module, and nobody could answer that yet.
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener)
            link.sendmsg([b"held"], [rights])
            os.close(listener)


def _await_word(link: socket.socket, runner: processes.Runner) -> None:
    """Other processes hold the link open too, so the workload's death would not end a read."""
    poll = select.poll()
    poll.register(link, select.POLLIN)
    poll.register(runner, select.POLLIN)
    if link.fileno() not in dict(poll.poll()):
        raise InconclusiveError(f"The workload could not be started: {runner.wait().failure}")


def _umask(link: socket.socket, runner: processes.Runner) -> int:
    _await_word(link, runner)
    return int(link.recv(8), 8)


def _await_attachment(tracer: Tracer, interpreter: Interpreter) -> None:
    """strace's first output is the `read` in which the workload's process waits."""
    poll = select.poll()
    poll.register(tracer.output, select.POLLIN)
    poll.poll()
    if not (chunk := tracer.read()):
        raise Unavailable(
            f"strace could not attach to the workload ({tracer.complaint() or 'time ran out'}). "
            "It needs kernel.yama.ptrace_scope at 0 or 1, no other tracer, and in a container "
            "perhaps --cap-add SYS_PTRACE."
        )
    interpreter.feed(chunk)


def _listener(link: socket.socket) -> int:
    said, descriptors, _, _ = socket.recv_fds(link, 500, 1)
    if not descriptors:
        raise NoListener(said.decode(errors="replace"))
    os.set_inheritable(descriptors[0], False)
    return descriptors[0]


def _follow(tracer: Tracer, interpreter: Interpreter) -> None:
    poll = select.poll()
    poll.register(tracer.output, select.POLLIN)
    while poll.poll() and (chunk := tracer.read()):
        interpreter.feed(chunk)
        if len(chunk) < CHUNK_BYTES // 8:  # waking for every line would slow strace down
            time.sleep(_GATHER_SECONDS)


def follow_held(tracer: Tracer, interpreter: Interpreter, listener: Listener) -> Iterator[None]:
    """Yields whenever the trace is up to date, before any more calls are let through."""
    poll = select.poll()
    for descriptor in (tracer.output, listener.descriptor):
        poll.register(descriptor, select.POLLIN)
    while True:
        events = dict(poll.poll(_LISTENER_POLL_MS)).get(listener.descriptor, 0)
        if events & select.POLLIN:
            listener.receive()
        elif events & select.POLLHUP:
            poll.unregister(listener.descriptor)
        while chunk := tracer.read():
            interpreter.feed(chunk)
        if chunk is not None:
            return
        yield
        listener.advance()
