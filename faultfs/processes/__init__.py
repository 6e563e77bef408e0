"""Runs users' functions and shell commands in child processes, and leaves nothing running.

A **keeper** process stands between the caller and the user's code. It starts each call, adopts
the processes that the call orphans, and ends them all when the call ends, when its time is up, or
when the caller goes away.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any

from faultfs.errors import FaultfsError
from faultfs.processes import keeper
from faultfs.processes.calls import (
    Ended,
    Request,
    Work,
    completed,
    exec_shell,
    plain_function,
    user_traceback,
)
from faultfs.processes.channel import Channel
from faultfs.processes.process_tree import descendants, fork
from faultfs.processes.surroundings import environment

__all__ = [
    "Ended",
    "Runner",
    "Work",
    "completed",
    "descendants",
    "environment",
    "exec_shell",
    "plain_function",
    "run",
    "user_traceback",
]


class Runner:
    """Calls one function or command any number of times, one call at a time.

    Each call runs in `root`, with `FAULTFS_ROOT` and a free `FAULTFS_PORT` in its environment. A
    function is inherited by fork, so it may be a closure; its arguments and result are pickled.

    With `terminal`, standard output is a raw pseudo-terminal, whose path is `self.terminal`.
    Without `finalize`, a function's process ends without waiting for its threads and `atexit`
    handlers. With `capture`, standard output is kept whole, apart from standard error.
    `environment` adds variables.
    """

    def __init__(
        self,
        work: Work,
        root: Path,
        *,
        terminal: bool = False,
        finalize: bool = True,
        capture: bool = False,
        environment: Mapping[str, str] = {},
    ) -> None:
        self._channel, theirs = Channel.pair()

        def keep() -> None:
            self._channel.close()
            keeper.Keeper(work, root, terminal, capture, finalize, environment).serve(theirs)

        self._pid = fork(keep)
        theirs.close()
        self._channel.close_in_children()
        try:
            self.terminal: str = self._receive()
        except BaseException:
            self.close()
            raise

    def call(self, *args: object, timeout_seconds: float, stdin: bytes = b"") -> Ended:
        self._channel.send(Request(args, timeout_seconds, stdin, announce=False))
        return self.wait()

    def start(self, *args: object, timeout_seconds: float, stdin: bytes = b"") -> int:
        """Begin a call and return its process id. Follow it with `wait`."""
        self._channel.send(Request(args, timeout_seconds, stdin, announce=True))
        return int(self._receive())

    def wait(self) -> Ended:
        """Wait until the call and all that it started have ended."""
        ended: Ended = self._receive()
        return ended

    def fileno(self) -> int:
        """Readable when `wait` would not block."""
        return self._channel.fileno()

    def preload(self, modules: list[str]) -> None:
        """Import `modules` once, so that later calls find them loaded."""
        self._channel.send(modules)

    def close(self) -> None:
        """End the keeper, and with it any call that is under way."""
        if self._pid:
            pid, self._pid = self._pid, 0
            self._channel.hang_up()
            os.waitpid(pid, 0)

    def _receive(self) -> Any:
        try:
            return self._channel.receive()
        except EOFError:
            raise FaultfsError("The process that watches over your code has died.") from None

    def __enter__(self) -> "Runner":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()


def run(
    work: Work,
    root: Path,
    *args: object,
    timeout_seconds: float,
    stdin: bytes = b"",
    terminal: bool = False,
    environment: Mapping[str, str] = {},
) -> Ended:
    """Make a single call. See `Runner`."""
    with Runner(work, root, terminal=terminal, environment=environment) as runner:
        return runner.call(*args, timeout_seconds=timeout_seconds, stdin=stdin)
