"""The process that serves the logging disk as one file of a FUSE file system.

A mounted file system hangs or fails without this server. So it shares no mount namespace, session
or descriptor of the loop device with those that use it, and it ends by itself: when its owner has
gone, however that happened, and the loop device has let go of the file.
"""

import signal
import stat
import sys
import tempfile
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import mfusepy

from faultfs.kernel import linux
from faultfs.kernel.logging_disk import DISK_BYTES, LoggingDisk


class _Server(mfusepy.Operations):  # type: ignore[misc]
    use_ns = True

    def __init__(self, owner: Connection, folder: Path) -> None:
        self._owner = owner
        self._folder = folder
        self._disk = LoggingDisk()
        self._open_count = 0
        self._changed = threading.Condition()

    def init(self, path: str) -> None:
        threading.Thread(target=self._serve_owner, daemon=True).start()

    def _serve_owner(self) -> None:
        try:
            with suppress(EOFError, ConnectionError), self._owner:
                self._owner.send(self._folder)
                while True:
                    token, method, args = self._owner.recv()
                    with self._changed:
                        result = method(self._disk, *args)
                        self._changed.notify_all()
                    self._owner.send((token, result))
        finally:
            with self._changed:
                self._changed.wait_for(lambda: not self._open_count)
            linux.unmount(self._folder)  # which ends the FUSE loop

    def getattr(self, path: str, fh: int | None = None) -> dict[str, int]:
        if path == "/":
            return {"st_mode": stat.S_IFDIR | 0o700, "st_nlink": 2}
        return {"st_mode": stat.S_IFREG | 0o600, "st_nlink": 1, "st_size": DISK_BYTES}

    def open(self, path: str, flags: int) -> int:
        with self._changed:
            self._open_count += 1
        return 0

    def release(self, path: str, fh: int) -> int:
        with self._changed:
            self._open_count -= 1
            self._changed.notify_all()
        return 0

    def read(self, path: str, size: int, offset: int, fh: int) -> bytes:
        with self._changed:
            return self._disk.read(offset, size)

    def write(self, path: str, data: bytes, offset: int, fh: int) -> int:
        with self._changed:
            while (left_seconds := self._disk.stalled_until - time.monotonic()) > 0:
                self._changed.wait(left_seconds)
            self._disk.write(offset, data)
        return len(data)

    def fsync(self, path: str, datasync: int, fh: int) -> int:
        with self._changed:
            self._disk.flush()
        return 0


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    owner = Connection(sys.stdin.fileno())
    folder = Path(tempfile.mkdtemp(prefix="faultfs-kernel-"))
    try:
        linux.hide_mounts()
        server = _Server(owner, folder)
        mfusepy.FUSE(server, str(folder), foreground=True, nothreads=True, direct_io=True)
    except (OSError, RuntimeError) as error:
        owner.send(OSError(f"cannot mount a FUSE file system ({error})"))
    finally:
        folder.rmdir()


if __name__ == "__main__":
    main()
