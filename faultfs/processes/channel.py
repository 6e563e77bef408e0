"""Messages between a process and one that it forked."""

import contextlib
import pickle
import socket
from typing import Any

_HEADER_BYTES = 8
_READ_BYTES = 1 << 16


class Channel:
    """One end. `send` and `receive` block; `offer` and `take` never do, and carry plain bytes."""

    def __init__(self, end: socket.socket) -> None:
        self._end = end
        self._unread = bytearray()
        self.unsent = bytearray()
        self.ended = False
        """The other end has closed."""

    @staticmethod
    def pair() -> "tuple[Channel, Channel]":
        left, right = socket.socketpair()
        if socket.getdefaulttimeout() is not None:  # which the user's code may have set
            left.setblocking(True)
            right.setblocking(True)
        return Channel(left), Channel(right)

    def send(self, message: object) -> None:
        self.send_bytes(pickle.dumps(message))

    def send_bytes(self, data: bytes) -> None:
        self._end.sendall(len(data).to_bytes(_HEADER_BYTES) + data)

    def receive(self) -> Any:
        return pickle.loads(self.receive_bytes())

    def receive_bytes(self) -> bytes:
        """Raises `EOFError` once the other end is gone."""
        while (message := self._next()) is None:
            # Nothing is read ahead, so that polling shows whether another message has come.
            if not self._read(min(self._missing_bytes(), _READ_BYTES), 0):
                raise EOFError
        return message

    def offer(self, data: bytes | None = None) -> None:
        """Queue a message and send what fits. To block could deadlock with the other end."""
        if data is not None:
            self.unsent += len(data).to_bytes(_HEADER_BYTES) + data
        with contextlib.suppress(BlockingIOError, ConnectionError):
            del self.unsent[: self._end.send(self.unsent, socket.MSG_DONTWAIT)]

    def take(self) -> list[bytes]:
        """The whole messages that have arrived."""
        try:
            while self._read(_READ_BYTES, socket.MSG_DONTWAIT):
                pass
        except BlockingIOError:
            pass
        return list(iter(self._next, None))

    def _read(self, length: int, flags: int) -> bool:
        try:
            data = self._end.recv(length, flags)
        except ConnectionResetError:
            data = b""
        self._unread += data
        self.ended = not data
        return bool(data)

    def _missing_bytes(self) -> int:
        """How many more bytes the next header or message needs. Negative if more have come."""
        length = len(self._unread)
        if length < _HEADER_BYTES:
            return _HEADER_BYTES - length
        return _HEADER_BYTES + int.from_bytes(self._unread[:_HEADER_BYTES]) - length

    def _next(self) -> bytes | None:
        if (missing := self._missing_bytes()) > 0:
            return None
        end = len(self._unread) + missing
        message = bytes(self._unread[_HEADER_BYTES:end])
        del self._unread[:end]
        return message

    def fileno(self) -> int:
        return self._end.fileno()

    def close(self) -> None:
        self._end.close()

    def hang_up(self) -> None:
        """Let the other end see the end, whichever processes hold this one."""
        with contextlib.suppress(OSError):
            self._end.shutdown(socket.SHUT_RDWR)
