"""Writing messages out so that their removal from the store cannot lose them."""

import errno
import os
import stat
import sys
import time
from math import inf
from typing import BinaryIO

from swiftstore.cli.output import warn
from swiftstore.disk.real import sync_descriptor

_NOTICE_SECONDS = 3.0
_MAX_POLL_MS = 50


def deliver(output: BinaryIO, data: bytes) -> None:
    """Return once a file has the bytes on disk, or a pipe's or socket's reader has taken them."""
    written = output.write(data)
    while written < len(data):
        # Under `python -u` the stream is raw, and may take a part.
        written += output.write(memoryview(data)[written:])
    output.flush()
    mode = os.fstat(output.fileno()).st_mode
    if stat.S_ISREG(mode):
        sync_descriptor(output.fileno(), str(output.name), data_only=True)
    elif stat.S_ISFIFO(mode) or (stat.S_ISSOCK(mode) and sys.platform == "linux"):
        _await_reader(output.fileno(), is_socket=stat.S_ISSOCK(mode))


def _await_reader(fd: int, *, is_socket: bool) -> None:
    """What lies unread dies with its reader, however long that has lived."""
    import select

    poller = select.poll()
    poller.register(fd, select.POLLERR)
    notice_at, pause_ms = time.monotonic() + _NOTICE_SECONDS, 1
    while _has_unread_bytes(fd, is_socket):
        if poller.poll(pause_ms) and _has_unread_bytes(fd, is_socket):
            raise _reader_gone()
        pause_ms = min(pause_ms + 1, _MAX_POLL_MS)
        if time.monotonic() >= notice_at:
            notice_at = inf
            warn("Waiting for the output to be read. Until then the messages stay in the queue.")
    # A socket that is closed with unread bytes throws them away, and leaves an error here.
    if is_socket and any(events & select.POLLERR for _, events in poller.poll(0)):
        raise _reader_gone()


def _reader_gone() -> OSError:
    return BrokenPipeError(errno.EPIPE, "The reader ended before it had read all")


def _has_unread_bytes(fd: int, is_socket: bool) -> bool:
    import fcntl
    import termios

    return any(fcntl.ioctl(fd, termios.TIOCOUTQ if is_socket else termios.FIONREAD, bytes(4)))
