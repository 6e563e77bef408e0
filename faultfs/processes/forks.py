"""Learns how the forks that users' code makes have ended.

Every fork inherits the writing end of one pipe. It writes its process id there, and any exception
that ends it. Once no fork holds the pipe, they have all exited or become other programs.
"""

import contextlib
import os
import select
import signal
import sys
import time
from typing import NoReturn

from faultfs.processes import process_tree
from faultfs.processes.calls import exit_text, user_traceback

_MAX_REPORT_BYTES = select.PIPE_BUF - 32
_EXIT_SECONDS = 0.05
"""A process closes its descriptors a moment before it can be waited for."""
STOPPED = (-signal.SIGTERM, -signal.SIGKILL, -signal.SIGINT)
"""The exit codes of a process that was ended on purpose."""


class Forks:
    def __init__(self) -> None:
        self.inside = False
        """This process is one of the forks."""
        self._reader = self._writer = -1
        self._received = b""

    def prepare(self) -> None:
        """Call just before a fork."""
        if self._writer < 0 and not process_tree.is_forking():
            self._reader, self._writer = os.pipe()
            os.set_blocking(self._reader, False)
            os.set_blocking(self._writer, False)
        if not self.inside:
            self._receive(0)

    def enter(self) -> None:
        """Call in the new process."""
        if process_tree.is_forking():
            return
        self.inside = True
        self._pipe = os.fstat(self._writer)
        self.report("")
        real_exit = os._exit

        def leave(status: int) -> NoReturn:
            # As in `finally: os._exit(0)`. With another status, the parent has been told.
            error = sys.exception()
            if isinstance(error, AssertionError) or (isinstance(error, Exception) and not status):
                self.report(user_traceback(error))
            real_exit(status)

        os._exit = leave

    def report(self, failure: str) -> None:
        text = failure.encode(errors="backslashreplace").replace(b"\0", b"")[-_MAX_REPORT_BYTES:]
        with contextlib.suppress(OSError):
            # A daemon closes all its descriptors, and the number may now belong to a data file.
            if os.path.samestat(os.fstat(self._writer), self._pipe):
                os.write(self._writer, b"%d %s\0" % (os.getpid(), text))

    def leave(self, error: BaseException | None) -> NoReturn:
        """End this fork as Python would."""
        status = int(error is not None)
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = error.code or 0
        elif error is not None:
            self.report(user_traceback(error))
        process_tree.flush_streams()
        os._exit(status)

    def wait(self, seconds: float) -> bool:
        """Wait for all the forks so far to end, and say whether they have."""
        if self.inside:
            return True
        if self._writer >= 0:
            os.close(self._writer)
            self._writer = -1
        return self._receive(seconds)

    def failures(self) -> list[BaseException]:
        """Exceptions that ended forks, and bad statuses of forks that nobody waited for."""
        if self._reader < 0:
            return []
        deadline = time.monotonic() + _EXIT_SECONDS * self.wait(0)
        os.close(self._reader)
        received, self._reader, self._received = self._received, -1, b""
        found: list[BaseException] = []
        for record in received.split(b"\0")[:-1]:
            pid, _, text = record.decode(errors="replace").partition(" ")
            if text:
                found.insert(0, ChildProcessError(f"A forked process failed:\n{text}"))
            elif (code := _unread_code(int(pid), deadline)) not in (0, *STOPPED):
                reason = f"A forked process that nothing waited for failed: {exit_text(code)}"
                found.append(ChildProcessError(reason))
        return found

    def _receive(self, seconds: float) -> bool:
        if self._reader < 0:
            return True
        deadline, poll = time.monotonic() + seconds, select.poll()
        poll.register(self._reader, select.POLLIN)
        while poll.poll(max(deadline - time.monotonic(), 0) * 1000):
            if not (data := os.read(self._reader, 1 << 16)):
                return True
            self._received += data
        return False


def _unread_code(pid: int, deadline: float) -> int:
    try:
        while not (ended := os.waitpid(pid, os.WNOHANG))[0] and time.monotonic() < deadline:
            time.sleep(0.001)
    except ChildProcessError:  # the user's code has waited for it, and so has its status
        return 0
    return os.waitstatus_to_exitcode(ended[1])
