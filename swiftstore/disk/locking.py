"""The lock on a real directory. It needs no file of its own, so it works on a read-only disk."""

import errno
import fcntl
import os
import struct
from contextlib import suppress

from swiftstore.errors import name_file
from swiftstore.formats.layout import NEW_PAGES, PAGE_FILE, READY_PAGES

# Far past any data: on an SMB share, a lock forbids other descriptors the bytes that it covers.
_LOCKED_BYTE = 2**62
_RANGE = struct.Struct("hhqqi4x")  # Linux's `struct flock`.
_NOT_WRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS)


class DirectoryLock:
    """Holds the directory, and the page file in it, since NFS shows only that to other hosts.

    A new page file is held from its creation on. Its lock follows it through its renames.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._directory_fd: int | None = None
        self._file_fds: list[int] = []

    def acquire(self) -> None:
        fd = os.open(self._path, os.O_RDONLY)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(fd)
            name_file(error, self._path)
            raise
        self._directory_fd = fd
        _held.add(self)
        try:
            self.extend()
        except BaseException:
            self.release()
            raise

    def extend(self) -> None:
        """If the lock is held, take in the page files that have appeared since."""
        if self._directory_fd is None:
            return
        for name in (NEW_PAGES, READY_PAGES, PAGE_FILE):
            path = os.path.join(self._path, name)
            with suppress(FileNotFoundError):
                if os.path.isfile(path) and self._descriptor_of(path) is None:
                    self._file_fds.append(_lock_file(path))

    def forget(self, path: str) -> None:
        """The file is about to be removed, and a descriptor would keep its space in use."""
        with suppress(FileNotFoundError):
            if self._file_fds and (fd := self._descriptor_of(path)) is not None:
                self._file_fds.remove(fd)
                os.close(fd)

    def _descriptor_of(self, path: str) -> int | None:
        wanted = os.stat(path)
        return next((fd for fd in self._file_fds if os.path.samestat(os.fstat(fd), wanted)), None)

    def release(self) -> None:
        # Closing is not enough while a child that was just forked still has the descriptors.
        try:
            for fd in self._file_fds:
                _set_lock(fd, fcntl.F_UNLCK)
            if self._directory_fd is not None:
                fcntl.flock(self._directory_fd, fcntl.LOCK_UN)
        finally:
            self.close_descriptors()

    def close_descriptors(self) -> None:
        fds = [*self._file_fds, self._directory_fd]
        self._file_fds, self._directory_fd = [], None
        _held.discard(self)
        for fd in fds:
            if fd is not None:
                os.close(fd)


def _lock_file(path: str) -> int:
    try:
        fd, kind = os.open(path, os.O_RDWR), fcntl.F_WRLCK
    except OSError as error:
        if error.errno not in _NOT_WRITABLE:
            raise
        # Whoever cannot write can still keep a writer out.
        fd, kind = os.open(path, os.O_RDONLY), fcntl.F_RDLCK
    try:
        _set_lock(fd, kind)
    except OSError as error:
        os.close(fd)
        name_file(error, path)
        raise
    return fd


def _set_lock(fd: int, kind: int) -> None:
    """Either lock belongs to the open file, so closing another descriptor does not end it."""
    if hasattr(fcntl, "F_OFD_SETLK"):
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _RANGE.pack(kind, os.SEEK_SET, _LOCKED_BYTE, 1, 0))
    else:
        whole = {fcntl.F_WRLCK: fcntl.LOCK_EX, fcntl.F_RDLCK: fcntl.LOCK_SH}
        fcntl.flock(fd, whole.get(kind, fcntl.LOCK_UN) | fcntl.LOCK_NB)


_held: set[DirectoryLock] = set()


def _disown_all() -> None:
    """A child shares its parent's locks. It must neither release them nor keep them alive."""
    for lock in list(_held):
        lock.close_descriptors()


os.register_at_fork(after_in_child=_disown_all)
