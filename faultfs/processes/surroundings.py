"""What a call finds around it: its standard streams, and a free port."""

import contextlib
import os
import socket
import sys
import tempfile
import tty
from pathlib import Path

from faultfs.processes.calls import MAX_TEXT
from faultfs.processes.scratch import temporary_of

MAX_PRINTED_BYTES = 256 << 20
_FIRST_PORT, _PORT_COUNT = 10_000, 20_000  # below the ports that systems give to clients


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
        self._master, self.terminal = -1, ""
        if terminal:
            self._master, slave = os.openpty()
            tty.setraw(slave)
            self.terminal = os.ttyname(slave)
            os.dup2(slave, 1)
            os.close(slave)
            self._received[self._master] = bytearray()
            os.environ.update(TERM="dumb", PAGER="cat")  # nobody is there to press a key
        elif capture:
            self._master, sink = os.pipe()
            os.dup2(sink, 1)
            os.close(sink)
            self._received[self._master] = bytearray()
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
        printed = bytes(self._received.get(self._master, b""))
        for received in self._received.values():
            received.clear()
        return output, printed


class Ports:
    """Hands out even ports. Holding the next UDP port keeps other keepers off the same one."""

    def __init__(self) -> None:
        self._offset = os.getpid() * 202
        self._claim: socket.socket | None = None

    def free(self) -> int:
        for _ in range(_PORT_COUNT // 2):
            port = _FIRST_PORT + self._offset % _PORT_COUNT
            with contextlib.suppress(OSError), socket.socket() as probe:
                if self._claim is None:
                    self._claim = socket.socket(type=socket.SOCK_DGRAM)
                    self._claim.bind(("127.0.0.1", port + 1))
                probe.bind(("127.0.0.1", port))
                return port
            if self._claim is not None:
                self._claim.close()
            self._offset, self._claim = self._offset + 2, None
        self.free = lambda: 0  # type: ignore[method-assign]  # there is no loopback network
        return 0
