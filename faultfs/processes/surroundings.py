"""What a call finds around it: its variables and its standard streams."""

import os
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
    return variables


class Streams:
    """Takes over this process's standard streams, for its children to inherit."""

    def __init__(self, terminal: bool, capture: bool) -> None:
        with tempfile.TemporaryFile() as source:
            os.dup2(source.fileno(), 0)
        self._stdin = b""
        self._output, sink = os.pipe()
        os.dup2(sink, 1)
        os.dup2(sink, 2)
        os.close(sink)
        self._received = {self._output: bytearray()}
        self._stdout, self.terminal = -1, ""
        if terminal:
            self._stdout, slave = os.openpty()
            tty.setraw(slave)
            self.terminal = os.ttyname(slave)
            os.dup2(slave, 1)
            os.close(slave)
            self._received[self._stdout] = bytearray()
            os.environ.update(TERM="dumb", PAGER="cat")  # nobody is there to press a key
        elif capture:
            self._stdout, sink = os.pipe()
            os.dup2(sink, 1)
            os.close(sink)
            self._received[self._stdout] = bytearray()
        self.sources = list(self._received)
        for source_descriptor in self.sources:
            os.set_blocking(source_descriptor, False)
        # A test runner may have replaced Python's streams with some that lead elsewhere.
        sys.stdin = os.fdopen(0, closefd=False)
        sys.stdout = os.fdopen(1, "w", errors="backslashreplace", closefd=False)
        sys.stderr = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)

    def feed(self, data: bytes) -> None:
        if data != self._stdin:
            self._stdin = data
            os.pwrite(0, data, 0)
            os.ftruncate(0, len(data))
        os.lseek(0, 0, os.SEEK_SET)
        os.set_blocking(1, True)  # Node changes this, for every process that shares the pipe
        os.set_blocking(2, True)

    def drain(self, source: int) -> bool:
        """Take some of what was written to `source`, and say whether there was any."""
        try:
            data = os.read(source, 1 << 16)
        except BlockingIOError:
            return False
        received = self._received[source]
        received += data
        if source == self._output:
            del received[:-MAX_TEXT]
        else:
            del received[MAX_PRINTED_BYTES:]
        return bool(data)

    def collect(self) -> tuple[str, bytes]:
        """The output and the terminal's bytes since the last collection."""
        for source in self.sources:
            while self.drain(source):
                pass
        output = self._received[self._output].decode(errors="replace").strip()
        printed = bytes(self._received.get(self._stdout, b""))
        for received in self._received.values():
            received.clear()
        return output, printed
