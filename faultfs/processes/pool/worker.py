"""The inside of a worker process, and the memory through which its parent watches it."""

import faulthandler
import fcntl
import gc
import mmap
import os
import pickle
import signal
import socket
import struct
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

from faultfs.processes.pool.base import Raised

LENGTH = struct.Struct("Q")
DUMP_SIGNAL = signal.SIGUSR2
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
MAX_BREADCRUMB_BYTES = 16 << 20

Loader = Callable[[], Callable[[Any], Any]]
"""Gives a new worker the function that it applies to tasks."""


class Pulse:
    """Shared memory, which still says what a worker was doing after it has died."""

    _HEADER_BYTES = 16

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, self._HEADER_BYTES + MAX_BREADCRUMB_BYTES)
        # Aligned words are stored whole, so the parent never reads half of one.
        self._words = memoryview(self._memory)[: self._HEADER_BYTES].cast("Q")

    def beat(self, crumb: bytes = b"") -> None:
        self._words[0] = time.monotonic_ns()
        self._words[1] = 0
        if 0 < len(crumb) <= MAX_BREADCRUMB_BYTES:
            self._memory[self._HEADER_BYTES : self._HEADER_BYTES + len(crumb)] = crumb
            self._words[1] = len(crumb)

    def rest(self) -> None:
        self._words[0] = 0

    def silent_seconds(self) -> float:
        since_ns = self._words[0]
        return (time.monotonic_ns() - since_ns) / 1e9 if since_ns else 0.0

    def breadcrumb(self) -> bytes:
        crumb = self._memory[self._HEADER_BYTES : self._HEADER_BYTES + self._words[1]]
        return crumb or pickle.dumps(None)


_pulse: Pulse | None = None


def breadcrumb(value: object) -> None:
    """Note what the running task is about to do, and restart its time limit.

    If the task hangs or dies, `Died.breadcrumb` is the last such value. Outside a worker this
    does nothing.
    """
    if _pulse is not None:
        _pulse.beat(pickle.dumps(value))


def frame(data: bytes) -> bytes:
    return LENGTH.pack(len(data)) + data


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def serve(
    load: Loader, channel: socket.socket, pulse: Pulse, stack_fd: int, lifeline: int
) -> NoReturn:
    """Answer tasks until the parent stops sending. Never returns into the parent's code."""
    global _pulse
    _pulse = pulse
    status = 1
    try:
        _detach(stack_fd, lifeline)
        load = cache(load)
        reader = channel.makefile("rb")
        while header := reader.read(LENGTH.size):
            task = reader.read(LENGTH.unpack(header)[0])
            answer = frame(_answer(load, task, pulse))
            pulse.rest()
            channel.sendall(answer)
        status = 0
    except KeyboardInterrupt:
        pass
    except BaseException:
        os.write(stack_fd, traceback.format_exc().encode(errors="backslashreplace"))
    finally:
        try:
            flush_output()
        finally:
            os._exit(status)


def _detach(stack_fd: int, lifeline: int) -> None:
    # The parent's objects must not be finalised here, and scanning them would copy their pages.
    gc.freeze()
    # In a group of its own, a worker hears of Ctrl-C once, from its parent.
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.set_wakeup_fd(-1)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    faulthandler.enable(stack_fd)
    faulthandler.register(DUMP_SIGNAL, stack_fd)
    # If the parent is killed outright, its end of this pipe closes, and SIGIO ends our group.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _answer(load: Loader, task: bytes, pulse: Pulse) -> bytes:
    try:
        work = load()
        pulse.beat()
        return pickle.dumps(work(pickle.loads(task)), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        stack = traceback.format_exc()
        try:
            return pickle.dumps(Raised(pickle.loads(pickle.dumps(error)), stack))
        except Exception:
            return pickle.dumps(Raised(RuntimeError(f"{type(error).__name__}: {error}"), stack))
