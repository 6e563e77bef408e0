"""Writing messages out so that their removal from the store cannot lose them."""

import errno
import os
import stat
import time
from typing import BinaryIO

from swiftstore.disk.real import sync_descriptor

# A parent that reads only after the command has ended must not wait forever.
_READER_SECONDS = 3.0
_POLL_MS = 1


def deliver(output: BinaryIO, data: bytes) -> None:
    """Return once a file has the bytes on disk, or the reader of a pipe has taken them."""
    written = output.write(data)
    while written < len(data):
        # Under `python -u` the stream is raw, and may take a part.
        written += output.write(memoryview(data)[written:])
    output.flush()
    mode = os.fstat(output.fileno()).st_mode
    if stat.S_ISREG(mode):
        sync_descriptor(output.fileno(), str(output.name), data_only=True)
    elif stat.S_ISFIFO(mode):
        _await_reader(output.fileno())


def _await_reader(fd: int) -> None:
    """What lies unread in a pipe dies with its reader."""
    import select

    poller = select.poll()
    poller.register(fd, select.POLLERR)
    deadline = time.monotonic() + _READER_SECONDS
    while _has_unread_bytes(fd) and time.monotonic() < deadline:
        if poller.poll(_POLL_MS) and _has_unread_bytes(fd):
            raise BrokenPipeError(errno.EPIPE, "The pipe's reader ended before it had read all")


def _has_unread_bytes(fd: int) -> bool:
    import fcntl
    import termios

    return any(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))
