"""A child process, as its parent sees it. Workers, supervisors and calls are all of this class."""

import faulthandler
import gc
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Mapping
from typing import Self

from faultfs.processes import process_tree
from faultfs.processes.calls import IGNORED_BY_PYTHON, SHELL
from faultfs.processes.channel import Channel

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_STACK_SIGNAL = signal.SIGUSR2
_STACK_WAIT_SECONDS, _STACK_PAUSE_MS = 2.0, 100

_private: set[Callable[[], object]] = set()
"""Each closes descriptors that no fork may inherit, or the other end would not see a death."""
_forking = threading.RLock()
"""A Dask worker forks from several threads, and no child may inherit another's descriptors."""


class Stacks:
    """A pipe to which processes write their Python stacks, when they crash or are asked to."""

    def __init__(self) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        os.set_blocking(self.writer, False)

    def install(self) -> None:
        """For this process and its forks."""
        faulthandler.enable(self.writer)
        faulthandler.register(_STACK_SIGNAL, self.writer)

    def read(self) -> str:
        try:
            return os.read(self.reader, 1 << 18).decode(errors="backslashreplace")
        except BlockingIOError:
            return ""

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)


class Child:
    """A process that leads a group of its own, so that it hears of Ctrl-C only from its parent."""

    channel: Channel
    """Only a child that `start` made has one."""

    def __init__(self, pid: int, stacks: Stacks | None = None) -> None:
        self.pid = pid
        self._stacks = stacks
        self.code: int | None = None
        """The exit code, once it has been collected. It is negative if a signal ended it."""
        self._closers: list[Callable[[], object]] = []

    @classmethod
    def start(cls, life: Callable[[Channel], object], session: bool = False) -> Self:
        """Fork a process that runs `life`, free of this one's signal handlers and garbage.

        With `session` it must end by itself once its channel closes. Otherwise its group is killed
        when this process dies.
        """

        def detached() -> None:
            ours.close()
            gc.freeze()  # a collection would finalize the parent's objects, and copy their pages
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.environ.pop("PYTHONOPTIMIZE", None)  # it removes `assert` from Python programs
            stacks.install()
            os.close(held)
            if session:
                os.setsid()
                os.close(lifeline)
            else:
                os.setpgid(0, 0)
                process_tree.end_group_with(lifeline)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for number in STOP_SIGNALS:
                signal.signal(number, signal.default_int_handler)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            life(theirs)

        process_tree.flush_streams()
        process_tree.allow_fork_with_threads()
        # A signal must not raise in the child while it is still in its parent's code.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            with _forking:
                stacks, (lifeline, held) = Stacks(), os.pipe()
                ours, theirs = Channel.pair()
                child = cls.fork(detached, stacks)
                theirs.close()
                os.close(lifeline)
                child.channel = ours
                child._closers = [ours.close, stacks.close, lambda: os.close(held)]
                _private.add(child._close)
                return child
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @classmethod
    def fork(cls, life: Callable[[], object], stacks: Stacks) -> Self:
        """The cheapest fork, for a process that has prepared everything that `life` inherits."""
        pid = process_tree.fork()
        if not pid:
            status = 1
            try:
                life()
                status = 0
            except KeyboardInterrupt:
                pass
            except BaseException:
                import traceback

                os.write(stacks.writer, traceback.format_exc().encode(errors="backslashreplace"))
            finally:
                os._exit(status)
        return cls(pid, stacks)

    @classmethod
    def spawn(cls, command: str, variables: Mapping[bytes, bytes]) -> Self:
        argv = ["sh", "-c", command]
        return cls(os.posix_spawn(SHELL, argv, variables, setpgroup=0, setsigdef=IGNORED_BY_PYTHON))

    def exit_code(self) -> int | None:
        if self.code is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self.code = os.waitstatus_to_exitcode(status)
        return self.code

    def reap(self) -> bool:
        """Collect all this process's children that have ended, and say whether any is left."""
        codes, any_left = process_tree.reap()
        self.code = codes.get(self.pid, self.code)
        return any_left

    def wait(self, seconds: float) -> int | None:
        deadline = time.monotonic() + seconds
        while self.exit_code() is None and time.monotonic() < deadline:
            time.sleep(0.0005)
        return self.code

    def last_stack(self) -> str:
        """What it wrote as it crashed, if it did."""
        return self._stacks.read() if self._stacks else ""

    def stack(self) -> str:
        """Where each of its threads is now. To a program that is not Python, this is a kill."""
        if self._stacks is None or self.exit_code() is not None:
            return ""
        self._stacks.read()
        os.kill(self.pid, _STACK_SIGNAL)
        poll = select.poll()
        poll.register(self._stacks.reader, select.POLLIN)
        text = ""
        deadline = time.monotonic() + _STACK_WAIT_SECONDS
        while time.monotonic() < deadline:
            if poll.poll(_STACK_PAUSE_MS):
                text += self._stacks.read()
            elif text or self.exit_code() is not None:
                break
        return text

    def interrupt(self) -> None:
        """Ask it to clean up and exit."""
        self.channel.hang_up()
        if self.exit_code() is None:
            os.kill(self.pid, signal.SIGINT)

    def end(self, patience_seconds: float = 0) -> None:
        """Wait for it to exit, then kill it and whatever it has started. Safe to repeat."""
        if not self.pid:
            return
        try:
            self.wait(patience_seconds)
        finally:
            if self.exit_code() is None:
                process_tree.kill([self.pid, *process_tree.descendants(self.pid)])
                self.code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            process_tree.kill([-self.pid])
            self._close()

    def _close(self) -> None:
        with _forking:
            _private.discard(self._close)
            self.pid = 0
            while self._closers:
                self._closers.pop()()


def keep_from_forks(channel: Channel) -> None:
    _private.add(channel.close)


def _close_private() -> None:
    global _forking
    _forking = threading.RLock()  # another thread may have held it
    while _private:
        _private.pop()()


os.register_at_fork(after_in_child=_close_private)
