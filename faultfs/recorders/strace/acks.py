"""Acknowledgements, which take their place in the trace from a write that strace sees."""

import contextlib
import json
import os

from faultfs.recorders.strace.journal import Journal
from faultfs.trace.operations import Ack

ACK_DESCRIPTOR = -0xACC
"""No file has this number, so the workload can neither close it nor run out of room in it."""


def acknowledge(value: object) -> None:
    """The `ack` of a Python workload."""
    data = json.dumps(value).encode()
    with contextlib.suppress(OSError):
        os.write(ACK_DESCRIPTOR, data)


class Terminal:
    """Each line that a command prints is acknowledged by the write that ends it."""

    def __init__(self, journal: Journal, path: str) -> None:
        self.path = path
        self._journal = journal
        self._line = bytearray()
        self.line_count = 0

    def write(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        self.line_count += len(ends)
        for end in ends:
            self._line += end
            self._acknowledge()
        self._line += rest

    def close(self) -> None:
        if self._line:
            self._acknowledge()

    def _acknowledge(self) -> None:
        self._journal.emit(Ack(self._line.decode(errors="surrogateescape")))
        self._line.clear()
