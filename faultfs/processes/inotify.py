"""Linux's inotify, through which a state directory learns what a check touched."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterator

MODIFY, ATTRIB, CLOSE_WRITE, OPEN = 0x2, 0x4, 0x8, 0x20
NAMES = 0x40 | 0x80 | 0x100 | 0x200
"""An entry was moved out, moved in, created or deleted."""
OVERFLOW = 0x4000

_DONT_FOLLOW = 0x02000000
_EVENT = struct.Struct("iIII")
_BUFFER_BYTES = 1 << 16
_MAX_EVENT_BYTES = _EVENT.size + 272


class Inotify:
    """Where there is no inotify, or none left for this user, every `add` returns None."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        start = getattr(self._libc, "inotify_init1", None)
        self._descriptor: int = start(os.O_NONBLOCK | os.O_CLOEXEC) if start else -1

    def add(self, path: str, mask: int) -> int | None:
        if self._descriptor < 0:
            return None
        add = self._libc.inotify_add_watch
        watch: int = add(self._descriptor, os.fsencode(path), mask | _DONT_FOLLOW)
        return watch if watch >= 0 else None

    def events(self) -> Iterator[tuple[int, int, str]]:
        """Take the watch, the mask and the entry's name of each event that is waiting."""
        data, at = self.take(), 0
        while at < len(data):
            watch, mask, _, length = _EVENT.unpack_from(data, at)
            at += _EVENT.size + length
            yield watch, mask, os.fsdecode(data[at - length : at].rstrip(b"\0"))

    def take(self) -> bytes:
        data = b""
        with contextlib.suppress(BlockingIOError):
            while self._descriptor >= 0:
                data += (part := os.read(self._descriptor, _BUFFER_BYTES))
                if len(part) < _BUFFER_BYTES - _MAX_EVENT_BYTES:
                    break
        return data

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1
