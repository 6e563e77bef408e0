"""What a call finds around it: its variables and its standard streams."""

import os
import shutil
import socket
import sys
import tempfile
import tty
from pathlib import Path

from faultfs.processes.calls import MAX_TEXT
from faultfs.processes.scratch import temporary_of

MAX_PRINTED_BYTES = 256 << 20


def environment(root: Path) -> dict[str, str]:
    """The variables that every call gets, besides its port."""
    variables = {"FAULTFS_ROOT": str(root), "FAULTFS_PROJECT": os.getcwd(), "PWD": str(root)}
    if temporary_of(root).is_dir():
        variables["TMPDIR"] = str(temporary_of(root))
    if not shutil.which("faultfs"):  # for `faultfs serve`, in a venv that was not activated
        variables["PATH"] = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    return variables


class Streams:
    """Takes over this process's standard streams, for its children to inherit."""

    def __init__(self, terminal: bool, capture: bool) -> None:
        with tempfile.TemporaryFile() as source:
            os.dup2(source.fileno(), 0)
        self._stdin = b""
        self._output, sink = os.pipe()
        os.dup2(sink, 2)
        self._stdout, self.terminal = -1, ""
        if terminal or capture:
            os.close(sink)
            self._stdout, sink = os.openpty() if terminal else os.pipe()
        if terminal:
            tty.setraw(sink)
            self.terminal = os.ttyname(sink)
            os.environ.update(TERM="dumb", PAGER="cat")  # nobody is there to press a key
        os.dup2(sink, 1)
        os.close(sink)
        ours, self.answers = socket.socketpair()
        """Where a function sends its answer."""
        self.answers.setblocking(True)
        self._answer = ours.detach()
        self._received = {
            source: bytearray() for source in (self._output, self._stdout, self._answer)
        }
        self.sources = [source for source in self._received if source >= 0]
        for descriptor in self.sources:
            os.set_blocking(descriptor, False)
        # A test runner may have replaced Python's streams with some that lead elsewhere.
        sys.stdin = os.fdopen(0, closefd=False)
        sys.stdout = os.fdopen(1, "w", errors="backslashreplace", closefd=False)
        sys.stderr = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)

    def feed(self, data: bytes) -> None:
        if data != self._stdin:
            self._stdin = data
            os.pwrite(0, data, 0)
            os.ftruncate(0, len(data))
        os.lseek(0, 0, 0)
        os.set_blocking(1, True)  # Node changes this, for every process that shares the pipe
        os.set_blocking(2, True)

    def drain(self, source: int) -> None:
        """Take some of what was written to `source`, which is readable."""
        received = self._received[source]
        received += os.read(source, 1 << 16)
        if source == self._output:
            del received[:-MAX_TEXT]
        elif source == self._stdout:
            del received[MAX_PRINTED_BYTES:]

    def collect(self) -> list[bytes]:
        """The output, standard output and answer that were drained since the last collection."""
        collected = []
        for received in self._received.values():
            collected.append(bytes(received))
            received.clear()
        return collected
