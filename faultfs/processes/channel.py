"""Messages between a process and one that it forked."""

import contextlib
import os
import pickle
import socket
import weakref
from typing import Any

_HEADER_BYTES = 8
_private: "weakref.WeakSet[Channel]" = weakref.WeakSet()


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self._end = end

    @staticmethod
    def pair() -> "tuple[Channel, Channel]":
        left, right = socket.socketpair()
        left.setblocking(True)  # whatever default time limit the user's code has set
        right.setblocking(True)
        return Channel(left), Channel(right)

    def send(self, message: object) -> None:
        data = pickle.dumps(message)
        self._end.sendall(len(data).to_bytes(_HEADER_BYTES) + data)

    def receive(self) -> Any:
        """Raises `EOFError` once the other end is gone."""
        return pickle.loads(self._read(int.from_bytes(self._read(_HEADER_BYTES))))

    def _read(self, length: int) -> bytearray:
        data = bytearray()
        while len(data) < length:
            try:
                part = self._end.recv(min(length - len(data), 1 << 20))
            except ConnectionResetError:
                part = b""
            if not part:
                raise EOFError
            data += part
        return data

    def fileno(self) -> int:
        return self._end.fileno()

    def close_in_children(self) -> None:
        """Keep this end out of later forks, so that the other end sees this process die."""
        _private.add(self)

    def close(self) -> None:
        self._end.close()

    def hang_up(self) -> None:
        """Close for every process that holds this end."""
        with contextlib.suppress(OSError):
            self._end.shutdown(socket.SHUT_RDWR)
        self.close()


def _close_private() -> None:
    for channel in _private:
        channel.close()
    _private.clear()


os.register_at_fork(after_in_child=_close_private)
