"""The process between a `Runner` and users' code. It starts each call, and ends what it left."""

import atexit
import contextlib
import gc
import importlib
import os
import resource
import select
import signal
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from faultfs.processes import function, memory, process_tree, uncaught, unfinished
from faultfs.processes.calls import Ended, Request, Work, exit_text, user_stacks
from faultfs.processes.channel import Channel
from faultfs.processes.child import Child, Stacks, keep_from_forks
from faultfs.processes.ports import Port
from faultfs.processes.surroundings import Streams, environment

_POLL_MS = 10
"""Orphans are collected this often, since a program may be waiting for one to be gone."""
_SAMPLE_SECONDS = 0.05
_KILL_COUNT_SECONDS = 1.0
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
_EARLY_EXIT = (
    "The process exited with status 0 before the function returned. Return instead of exiting."
)
_AFTER_RETURN = (
    "The function returned, but a thread or process that it started did not end. Stop it, or "
    "close what owns it."
)


class Supervisor:
    def __init__(
        self, work: Work, root: Path, streams: Streams, finalize: bool, added: Mapping[str, str]
    ) -> None:
        process_tree.adopt_orphans()
        self._work, self._root, self._streams, self._finalize = work, root, streams, finalize
        os.environ.update({**added, **environment(root)})
        self._port, self._port_number = Port(), -1
        self._choose_port()
        self._kill_count, self._counted_at = 0, -_KILL_COUNT_SECONDS
        self._peak_bytes = 0
        # All that follows is done once here, so that no call has to do it.
        tempfile.tempdir = None  # it remembers the caller's TMPDIR
        sys.path[:] = [os.path.abspath(entry) for entry in sys.path]
        sys.dont_write_bytecode = True
        atexit._clear()  # they clean up after the caller
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        self._stacks, self._catcher = Stacks(), uncaught.Catcher()
        self._stacks.install()
        self._catcher.start()
        function.announce_exec()
        gc.freeze()

    def serve(self, caller: Channel) -> None:
        keep_from_forks(caller)
        try:
            caller.send(self._streams.terminal)
            while True:
                message = caller.receive()
                if isinstance(message, list):
                    caller.send(self._preload(message))
                else:
                    caller.send(tuple(self._call(Request._make(message), caller)))
        except (EOFError, ConnectionError):
            pass
        finally:
            process_tree.end_descendants()

    def _preload(self, modules: list[str]) -> bool:
        """Say whether the imports left nothing that a fork would lose, or forks would share."""
        import psutil

        def holdings() -> tuple[object, ...]:
            this = psutil.Process()
            shared = _shared_maps()
            return this.num_threads(), this.num_fds(), shared, process_tree.reap(), dict(os.environ)

        os.chdir(self._root)
        before = holdings()
        try:
            for name in modules:
                with contextlib.suppress(ImportError):  # some are only aliases of other modules
                    importlib.import_module(name)
        except BaseException:  # the call that needs the module will say what is wrong
            return False
        gc.collect()
        gc.freeze()
        process_tree.flush_streams()
        _, printed = self._streams.collect()
        return holdings() == before and not (printed or self._catcher.errors)

    def _call(self, request: Request, caller: Channel) -> Ended:
        self._streams.feed(request.stdin)
        self._choose_port()
        if (now := time.monotonic()) > self._counted_at + _KILL_COUNT_SECONDS:
            self._kill_count, self._counted_at = memory.kill_count(), now
        before = resource.getrusage(resource.RUSAGE_CHILDREN) if request.measure else None
        os.chdir(self._root)
        child = self._start(request.args)
        try:
            if request.announce:
                caller.send(child.pid)
            ended = self._watch(child, request, caller)
        finally:
            child.end()
            process_tree.end_descendants()
        output, printed = self._streams.collect()
        ended = ended._replace(output=output, printed=printed)
        if ended.failure:
            kill_count, self._counted_at = memory.kill_count(), -_KILL_COUNT_SECONDS
            ended = ended._replace(
                failure=f"{ended.failure}\n{output}".strip(),
                out_of_memory=ended.out_of_memory or kill_count > self._kill_count,
            )
        return ended if before is None else self._measured(ended, before)

    def _choose_port(self) -> None:
        if (number := self._port.free()) != self._port_number:
            os.environ["FAULTFS_PORT"], self._port_number = str(number), number
            self._variables = dict(os.environb)

    def _start(self, args: bytes) -> Child:
        work = self._work
        if isinstance(work, str):
            return Child.spawn(work, self._variables)
        return Child.fork(
            lambda channel: function.call(work, args, channel, self._catcher, self._finalize),
            self._stacks,
        )

    def _watch(self, child: Child, request: Request, caller: Channel) -> Ended:
        """Wait until the call's first process exits, or its time is up."""
        channel = None if isinstance(self._work, str) else child.channel
        deadline, sample_at = time.monotonic() + request.timeout_seconds, 0.0
        poll, exit_notice = select.poll(), _exit_notice(child.pid)
        for source in (*self._streams.sources, caller, exit_notice):
            if source is not None:
                poll.register(source, select.POLLIN)
        messages: list[bytes] = []
        self._peak_bytes = 0
        try:
            # The answer is read once the process has exited, which spares a wake-up. Only a long
            # answer has to be read before that.
            wait_ms = 1 if exit_notice is None else _POLL_MS
            while True:
                ready = poll.poll(wait_ms)
                for descriptor, _ in ready:
                    if descriptor == caller.fileno():
                        raise EOFError
                    if descriptor in self._streams.sources:
                        self._streams.drain(descriptor)
                any_left = child.reap()
                code = child.code
                if channel is not None and not channel.ended:
                    messages += channel.take()
                    wait_ms = 0 if channel.is_mid_message() else wait_ms or 1
                if code is not None:
                    return self._exited(code, messages, any_left)
                if (now := time.monotonic()) > deadline:
                    return _timed_out(child, request.timeout_seconds)
                if request.measure and now > sample_at:
                    used = process_tree.private_bytes(process_tree.descendants(os.getpid()))
                    self._peak_bytes = max(self._peak_bytes, used)
                    sample_at = time.monotonic() + _SAMPLE_SECONDS
        finally:
            if exit_notice is not None:
                os.close(exit_notice)

    def _exited(self, code: int, messages: list[bytes], any_left: bool) -> Ended:
        left = process_tree.command_lines(process_tree.descendants(os.getpid())) if any_left else ()
        last = messages[-1] if messages else b""
        if code:
            failure = f"{exit_text(code)}\n{user_stacks(self._stacks.read())}".strip()
            return Ended(failure, left_running=left, killed=code == -signal.SIGKILL)
        if last.startswith(function.RETURNED):
            return Ended(value=last[1:], left_running=left)
        if last.startswith((function.FAILED, function.OUT_OF_MEMORY)):
            exhausted = last.startswith(function.OUT_OF_MEMORY)
            return Ended(last[1:].decode(), left_running=left, out_of_memory=exhausted)
        is_command = isinstance(self._work, str) or last == function.BECAME_COMMAND
        return Ended("" if is_command else _EARLY_EXIT, left_running=left)

    def _measured(self, ended: Ended, before: resource.struct_rusage) -> Ended:
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        # Samples miss a short peak. The kernel's figure does not, but it counts what was inherited.
        grown = after.ru_maxrss - resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak_bytes = max(self._peak_bytes, grown * _MAXRSS_BYTES)
        return ended._replace(cpu_seconds=cpu_seconds, peak_bytes=peak_bytes)


def _timed_out(child: Child, timeout_seconds: float) -> Ended:
    stack = child.stack()
    hint = _AFTER_RETURN if f" in {unfinished.finalize.__name__}\n" in stack else ""
    parts = [f"still running after {timeout_seconds:g} seconds", hint, user_stacks(stack)]
    return Ended("\n".join(filter(None, parts)).strip(), timed_out=True)


def _exit_notice(pid: int) -> int | None:
    """A descriptor that is readable once `pid` has exited, where the system has such."""
    try:
        return os.pidfd_open(pid)
    except (AttributeError, OSError):
        return None


def _shared_maps() -> int:
    """How many writable maps this process would share with its forks."""
    with contextlib.suppress(OSError):
        return Path("/proc/self/maps").read_bytes().count(b" rw-s ")
    return 0
