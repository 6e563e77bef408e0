"""Free TCP ports on loopback, which no two processes of faultfs are given at once."""

import contextlib
import os
import socket

HOST = "127.0.0.1"
_FIRST_PORT, _PORT_COUNT = 10_000, 20_000  # below the ports that systems give to clients


def can_listen(port: int) -> bool:
    """Whether a server could, if it ignores connections that have just closed, as most do."""
    with contextlib.suppress(OSError, OverflowError), socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((HOST, port))
        return port > 0
    return False


class Port:
    """Holds one even port at a time. Binding the next UDP port keeps other holders off it."""

    def __init__(self) -> None:
        self._offset = os.getpid() * 202
        self._claim: socket.socket | None = None
        self._has_loopback = True

    def free(self) -> int:
        """The port that is held, or another if that is in use. 0 if there is none."""
        for _ in range(_PORT_COUNT // 2 * self._has_loopback):
            port = _FIRST_PORT + self._offset % _PORT_COUNT
            with contextlib.suppress(OSError), socket.socket() as probe:
                if self._claim is None:
                    self._claim = socket.socket(type=socket.SOCK_DGRAM)
                    self._claim.bind((HOST, port + 1))
                probe.bind((HOST, port))
                return port
            self.close()
            self._offset += 2
        self._has_loopback = False
        return 0

    def close(self) -> None:
        if self._claim is not None:
            self._claim.close()
        self._claim = None
