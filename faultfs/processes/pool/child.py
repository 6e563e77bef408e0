"""One forked worker, as its parent sees it."""

import os
import select
import signal
import socket
import threading
import time
from contextlib import suppress

from faultfs.processes.pool.base import Died
from faultfs.processes.pool.worker import (
    DUMP_SIGNAL,
    LENGTH,
    STOP_SIGNALS,
    Loader,
    Pulse,
    flush_output,
    serve,
)

CLEANUP_SECONDS = 5.0
"""How long an interrupted task may take to unmount and remove what it made."""
_HUNG_CLEANUP_SECONDS = 0.5
_READ_BYTES = 1 << 18

_living: set["Child"] = set()
_descriptors = threading.RLock()
"""A Dask worker forks from several threads, and no child may inherit another's descriptors."""


class Child:
    def __init__(self, load: Loader) -> None:
        self.pulse = Pulse()
        self.unsent = bytearray()
        self._unread = bytearray()
        self._status: int | None = None
        # A signal must not raise in the child while it is still in its parent's code.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            with _descriptors:
                self._fork(load)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _fork(self, load: Loader) -> None:
        self.channel, theirs = socket.socketpair()
        self._stacks, stack_fd = os.pipe()
        lifeline, self._lifeline = os.pipe()
        os.set_blocking(stack_fd, False)
        os.set_blocking(self._stacks, False)
        self.channel.setblocking(False)
        theirs.setblocking(True)
        _living.add(self)
        flush_output()
        self.pid = os.fork()
        if self.pid == 0:
            for child in list(_living):
                child._close_descriptors()
            serve(load, theirs, self.pulse, stack_fd, lifeline)
        theirs.close()
        os.close(stack_fd)
        os.close(lifeline)

    def send(self, data: bytes = b"") -> None:
        """Send what fits. To block could deadlock with a worker that is sending a result."""
        self.unsent += data
        with suppress(BlockingIOError, ConnectionError):
            del self.unsent[: self.channel.send(self.unsent)]

    def receive(self) -> list[bytes]:
        with suppress(BlockingIOError, ConnectionError):
            while chunk := self.channel.recv(_READ_BYTES):
                self._unread += chunk
        results = []
        while len(self._unread) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(self._unread)[0]
            if len(self._unread) < end:
                break
            results.append(bytes(self._unread[LENGTH.size : end]))
            del self._unread[:end]
        return results

    def has_exited(self) -> bool:
        if self._status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self._status = os.waitstatus_to_exitcode(status)
        return self._status is not None

    def autopsy(self) -> Died:
        """Clear away a worker that has exited, and say how it did."""
        status = self._status or 0
        names = {number.value: number.name for number in signal.Signals}
        reason = f"exited with status {status}"
        if status < 0:
            reason = f"was killed by {names.get(-status, f'signal {-status}')}"
        died = Died(False, reason, self._read_stacks(), self.pulse.breadcrumb())
        self.end(0)
        return died

    def put_down(self, limit_seconds: float) -> Died:
        """End a worker that hangs, and say where it did."""
        self._read_stacks()
        os.kill(self.pid, DUMP_SIGNAL)
        stack, patience_seconds = "", 2.0
        poller = select.poll()
        poller.register(self._stacks, select.POLLIN)
        while poller.poll(patience_seconds * 1000) and (more := self._read_stacks()):
            stack, patience_seconds = stack + more, 0.1
        reason = f"did not finish within {limit_seconds:g} s"
        died = Died(True, reason, stack, self.pulse.breadcrumb())
        self.interrupt()
        self.end(_HUNG_CLEANUP_SECONDS)
        return died

    def dismiss(self) -> None:
        """Let an idle worker exit."""
        with suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)

    def interrupt(self) -> None:
        with suppress(OSError):
            self.channel.shutdown(socket.SHUT_RDWR)
        if not self.has_exited():
            os.kill(self.pid, signal.SIGINT)

    def end(self, patience_seconds: float) -> None:
        """Wait for the worker to exit, then kill it and whatever it has started."""
        if self not in _living:
            return
        deadline = time.monotonic() + patience_seconds
        try:
            while not self.has_exited() and time.monotonic() < deadline:
                time.sleep(0.001)
        finally:
            if not self.has_exited():
                self._kill_tree()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            with _descriptors:
                self._close_descriptors()

    def _kill_tree(self) -> None:
        import psutil

        worker = psutil.Process(self.pid)
        for process in [worker, *worker.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()
        self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def _read_stacks(self) -> str:
        try:
            return os.read(self._stacks, _READ_BYTES).decode(errors="backslashreplace")
        except BlockingIOError:
            return ""

    def _close_descriptors(self) -> None:
        _living.discard(self)
        self.channel.close()
        os.close(self._stacks)
        os.close(self._lifeline)
