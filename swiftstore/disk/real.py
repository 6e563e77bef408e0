"""The `Disk` and `BlockDevice` protocols on real files, for Linux and macOS."""

import errno
import fcntl
import os
import stat
import sys
from contextlib import suppress

from swiftstore.disk.locking import DirectoryLock
from swiftstore.disk.protocols import Disk
from swiftstore.errors import ArgumentError, NoStoreError, name_file, storage_errors

Place = str | os.PathLike[str] | Disk
"""A directory: its path, or any `Disk`."""

# Messages are the user's data: nobody else on the machine may read them.
_FILE_MODE = 0o600
_DIRECTORY_MODE = 0o700
_ZEROS_BYTES = 1 << 20
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY)


class RealFile:
    """One open file. Its errors carry its path. Threads may read and write it at once."""

    def __init__(self, path: str, flags: int) -> None:
        self.path = path
        # Without O_NONBLOCK, opening a named pipe that stands in a file's place would hang.
        self._fd = os.open(path, flags | os.O_NONBLOCK, _FILE_MODE)
        mode = os.fstat(self._fd).st_mode
        if not stat.S_ISREG(mode):
            self.close()
            code = errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL
            raise OSError(code, "Not a regular file", path)

    def read(self, offset: int, length: int, /) -> bytes:
        try:
            data = os.pread(self._fd, length, offset)
            while 0 < len(data) < length:
                if not (more := os.pread(self._fd, length - len(data), offset + len(data))):
                    break
                data += more
        except OSError as error:
            name_file(error, self.path)
            raise
        return data

    def write(self, offset: int, data: bytes | bytearray | memoryview, /) -> int:
        try:
            written = os.pwrite(self._fd, data, offset)
            while written < len(data):
                if not (more := os.pwrite(self._fd, memoryview(data)[written:], offset + written)):
                    raise OSError(errno.EIO, "The disk accepts no more bytes")
                written += more
        except OSError as error:
            name_file(error, self.path)
            raise
        return written

    def sync(self) -> None:
        if self._fd < 0:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF), self.path)
        sync_descriptor(self._fd, self.path, data_only=True)

    def size(self) -> int:
        return os.fstat(self._fd).st_size

    def allocate(self, size: int, /) -> None:
        before = self.size()
        if size <= before:
            return
        try:
            self._require_room(size - before)
            if not self._reserve(before, size - before):
                for offset in range(before, size, _ZEROS_BYTES):
                    self.write(offset, bytes(min(_ZEROS_BYTES, size - offset)))
        except OSError as error:
            # A failed allocation keeps what it got, which is all the space that the disk had left.
            with suppress(OSError):
                if self.size() > before:
                    self.truncate(before)
            name_file(error, self.path)
            raise

    def _require_room(self, growth_bytes: int) -> None:
        """Trying would fill the disk for a moment, and fail the writes of other programs."""
        import shutil

        try:
            # Not its directory: the file may be a link to another disk.
            usage = shutil.disk_usage(self.path)
        except (PermissionError, FileNotFoundError):
            return  # The path is out of reach, as for a daemon that has given up its rights.
        # Some file systems do not know their size, and report none.
        if usage.total and usage.free < growth_bytes:
            raise OSError(errno.ENOSPC, f"No space left on device for {growth_bytes:,} bytes")

    def _reserve(self, offset: int, length: int) -> bool:
        """Reserve space without writing it, where the system and the file system can."""
        if not hasattr(os, "posix_fallocate"):
            return False
        try:
            # Only the new range: where the C library emulates this call, it writes to each block.
            os.posix_fallocate(self._fd, offset, length)
        except OSError as error:
            if error.errno in _UNSUPPORTED:
                return False
            raise
        return True

    def truncate(self, size: int, /) -> None:
        try:
            os.ftruncate(self._fd, size)
        except OSError as error:
            name_file(error, self.path)
            raise

    def is_in_place(self) -> bool:
        opened = os.fstat(self._fd)
        try:
            return os.path.samestat(opened, os.stat(self.path))
        except (FileNotFoundError, NotADirectoryError):
            return False
        except PermissionError:
            # A daemon may have given up the rights with which it opened the store.
            return opened.st_nlink > 0

    def close(self) -> None:
        # The number is forgotten first, since the system may give it to another file at once.
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)


class RealDisk:
    """One directory. With `create`, it and its parents are made if missing, and made durable."""

    def __init__(self, path: str | os.PathLike[str], create: bool = False) -> None:
        if not os.fspath(path):
            raise FileNotFoundError(errno.ENOENT, "The path is empty", "")
        self.path = os.path.realpath(path)
        self._lock = DirectoryLock(self.path)
        if create:
            _refuse_dangling_link(os.path.abspath(path))
            _make_durably(self.path, _DIRECTORY_MODE)
        if not stat.S_ISDIR(os.stat(self.path).st_mode):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), self.path)

    def __repr__(self) -> str:
        return f"RealDisk({self.path!r})"

    def __str__(self) -> str:
        return self.path

    def _path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    def open(self, name: str, /, *, create: bool = False, read_only: bool = False) -> RealFile:
        flags = (os.O_RDONLY if read_only else os.O_RDWR) | (os.O_CREAT if create else 0)
        file = RealFile(self._path_of(name), flags)
        try:
            self._lock.extend()
        except BaseException:
            file.close()
            raise
        return file

    def directory(self, name: str, /, *, create: bool = False) -> "RealDisk":
        if create:
            with suppress(FileExistsError):
                os.mkdir(self._path_of(name), _DIRECTORY_MODE)
        return RealDisk(self._path_of(name))

    def names(self) -> list[str]:
        return sorted(os.listdir(self.path))

    def rename(self, old: str, new: str, /) -> None:
        self._lock.extend()
        os.replace(self._path_of(old), self._path_of(new))

    def remove(self, name: str, /) -> None:
        path = self._path_of(name)
        self._lock.extend()
        self._lock.forget(path)
        (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)

    def sync_directory(self) -> None:
        _sync_directory(self.path)

    def lock(self) -> None:
        self._lock.acquire()

    def unlock(self) -> None:
        self._lock.release()


def disk_at(place: Place, *, create: bool = False) -> Disk:
    """Turn what a user gave as a directory into a `Disk`, or into a `StoreError`."""
    if not isinstance(place, str | os.PathLike):
        if not hasattr(place, "sync_directory"):
            raise ArgumentError(f"A directory is named by a str or a Path, not {place!r:.60}.")
        return place
    if "\0" in os.fspath(place):
        raise ArgumentError(f"{os.fspath(place)!r} cannot name a directory. Remove the NUL.")
    with storage_errors(f"use the directory {os.fspath(place)!r}"):
        try:
            return RealDisk(place, create=create)
        except FileNotFoundError as error:
            if create:
                raise
            raise NoStoreError(f"{os.fspath(place)!r} does not exist. Check the path.") from error


def sync_descriptor(fd: int, path: str, *, data_only: bool) -> None:
    try:
        if sys.platform == "darwin":
            _sync_through_drive_cache(fd)
        elif data_only:
            os.fdatasync(fd)
        else:
            os.fsync(fd)
    except OSError as error:
        name_file(error, path)
        raise


def _sync_through_drive_cache(fd: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's own cache."""
    try:
        fcntl.fcntl(fd, getattr(fcntl, "F_FULLFSYNC"))  # noqa: B009 - other systems lack the name
    except OSError as error:
        # `honest`: after a real failure, a second sync would succeed without writing anything.
        if error.errno not in _UNSUPPORTED:
            raise
        os.fsync(fd)


def _sync_directory(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(fd, path, data_only=False)
    finally:
        os.close(fd)


def _refuse_dangling_link(path: str) -> None:
    """It may lead into a volume that is not mounted, whose store a new, empty one would hide."""
    while not os.path.exists(path):
        if os.path.islink(path):
            raise FileNotFoundError(errno.ENOENT, "A symbolic link leads nowhere", path)
        path = os.path.dirname(path)


def _make_durably(path: str, mode: int = 0o777) -> None:
    parent = os.path.dirname(path)
    if not os.path.exists(path):
        _make_durably(parent)
        with suppress(FileExistsError):
            os.mkdir(path, mode)
        _sync_directory(parent)
    elif os.access(parent, os.R_OK | os.W_OK):
        # `durable`: a process may have been killed between making this directory and syncing it.
        _sync_directory(parent)
