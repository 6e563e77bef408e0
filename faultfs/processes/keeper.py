"""The keeper's side of a `Runner`, and the life of the process that calls a function."""

import atexit
import contextlib
import faulthandler
import gc
import importlib
import io
import os
import pickle
import resource
import select
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from faultfs.processes import process_tree
from faultfs.processes.calls import (
    IGNORED_BY_PYTHON,
    SHELL,
    Ended,
    Request,
    Work,
    exit_text,
    user_traceback,
)
from faultfs.processes.channel import Channel
from faultfs.processes.surroundings import Ports, Streams, environment

_STACK_SIGNAL = signal.SIGUSR2
_STACK_WAIT_SECONDS = 0.3


class Keeper:
    def __init__(
        self,
        work: Work,
        root: Path,
        terminal: bool,
        capture: bool,
        finalize: bool,
        variables: Mapping[str, str],
    ) -> None:
        os.setsid()  # Ctrl-C goes to the caller alone, who then hangs up
        process_tree.adopt_orphans()
        self._work, self._root, self._finalize = work, root, finalize
        self._streams, self._ports = Streams(terminal, capture), Ports()
        self._pid = 0
        self._child: Channel | None = None
        self._prepare_interpreter()
        os.environ.update({**variables, **environment(root)})
        tempfile.tempdir = None  # it remembers the caller's TMPDIR
        self._environment = dict(os.environb)
        self._wakeup, alarm = os.pipe()
        os.set_blocking(alarm, False)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    def _prepare_interpreter(self) -> None:
        sys.path[:] = [os.path.abspath(entry) for entry in sys.path]
        sys.dont_write_bytecode = True
        atexit._clear()  # they clean up after the caller
        gc.freeze()  # a collection would touch, and so copy, every page of the caller's
        faulthandler.enable(2)

    def serve(self, caller: Channel) -> None:
        try:
            caller.send(self._streams.terminal)
            caller.close_in_children()
            while True:
                message = caller.receive()
                if isinstance(message, Request):
                    caller.send(self._call(message, caller))
                else:
                    self._preload(message)
        except (EOFError, ConnectionError):
            pass
        finally:
            self._end()

    def _preload(self, modules: list[str]) -> None:
        self._end()
        os.chdir("/")
        for name in modules:
            with contextlib.suppress(Exception):  # the call that needs it will say what is wrong
                importlib.import_module(name)
        gc.freeze()

    def _call(self, request: Request, caller: Channel) -> Ended:
        before_seconds = _children_cpu_seconds()
        self._streams.feed(request.stdin)
        self._begin(request.args)
        if request.announce:
            caller.send(self._pid)
        ended = self._watch(caller, request.timeout_seconds)
        if ended.timed_out and self._child is not None:  # a function, which can show its stack
            os.kill(self._pid, _STACK_SIGNAL)
            self._watch(caller, _STACK_WAIT_SECONDS)
        self._end()
        output, printed = self._streams.collect()
        failure = f"{ended.failure}\n{output}".strip() if ended.failure else ""
        cpu_seconds = _children_cpu_seconds() - before_seconds
        return Ended(failure, ended.timed_out, ended.value, output, printed, cpu_seconds)

    def _begin(self, args: tuple[object, ...]) -> None:
        port = str(self._ports.free())
        work = self._work
        if isinstance(work, str):
            os.chdir(self._root)
            self._environment[b"FAULTFS_PORT"] = port.encode()
            self._pid = os.posix_spawn(
                SHELL,
                ["sh", "-c", work],
                self._environment,
                setpgroup=0,
                setsigdef=IGNORED_BY_PYTHON,
            )
        else:
            self._child, theirs = Channel.pair()
            self._child.close_in_children()
            self._pid = process_tree.fork(lambda: self._live(work, theirs, args, port))
            theirs.close()

    def _watch(self, caller: Channel, timeout_seconds: float) -> Ended:
        deadline = time.monotonic() + timeout_seconds
        poll = select.poll()
        for source in (*self._streams.sources, self._wakeup, caller, self._child):
            if source is not None:
                poll.register(source, select.POLLIN)
        result, code = None, None
        while code is None:
            left_seconds = deadline - time.monotonic()
            if left_seconds <= 0:
                return Ended(f"still running after {timeout_seconds:g} seconds", True)
            ready = dict(poll.poll(min(left_seconds, 3600) * 1000))
            if caller.fileno() in ready:
                raise EOFError
            for descriptor in ready.keys() & self._streams.sources:
                self._streams.drain(descriptor)
            if self._child is not None and self._child.fileno() in ready:
                try:
                    failure, value = self._child.receive()
                    result = Ended(failure, value=pickle.loads(value))
                except EOFError:
                    poll.unregister(self._child)
                    self._child.close()
                    self._child = None
            elif self._wakeup in ready:
                os.read(self._wakeup, 4096)
                code = process_tree.reap()[0].get(self._pid)
        return result or Ended(exit_text(code) if code else "")

    def _end(self) -> None:
        if self._child is not None:
            self._child.close()
        if self._pid:
            process_tree.end_children(self._pid)
        self._pid, self._child = 0, None

    def _live(
        self, work: Callable[..., object], keeper: Channel, args: tuple[object, ...], port: str
    ) -> None:
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        faulthandler.register(_STACK_SIGNAL, 2)
        pid = os.getpid()
        os.environ["FAULTFS_PORT"] = port
        os.chdir(self._root)
        failure, value = _attempt(work, args)
        if os.getpid() != pid:  # a fork of the user's has run off the end of the function
            return
        if self._finalize:
            _finalize()
        process_tree.flush_streams()
        keeper.send((failure, value))


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _finalize() -> None:
    """Do what Python does as it exits, which a forked process must not leave to Python."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    gc.collect()
    for item in gc.get_objects():  # the caller's are frozen, and so not among them
        if type(item) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                item.flush()


def _attempt(work: Callable[..., object], args: tuple[object, ...]) -> tuple[str, bytes]:
    try:
        return "", pickle.dumps(work(*args))
    except BaseException as error:
        succeeded = isinstance(error, SystemExit) and not error.code
        return "" if succeeded else user_traceback(error), pickle.dumps(None)
