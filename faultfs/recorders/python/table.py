"""The open files of a recorded process.

Each has a real descriptor, that of an anonymous **stand-in** file. So its number can never name
another real file, and a call that goes round the recorder leaves a mark that we can find.
"""

import fcntl
import os
import posix
import resource
import tempfile
from dataclasses import dataclass
from itertools import cycle

from pyfakefs.fake_file import FakeDirectory, FakeFile

from faultfs.recorders import memory_file

O_PATH = getattr(os, "O_PATH", 0)
_real_fcntl = fcntl.fcntl
SCRATCH = tempfile.gettempdir()

# A crashed process's objects may still hold its numbers. These are high, where real files seldom
# go, and are reused as late as possible.
_TOP = min(1024, resource.getrlimit(resource.RLIMIT_NOFILE)[0] & 0xFFFFFFFF)
_floors = cycle(range(_TOP // 2, _TOP - _TOP // 8))


@dataclass(eq=False, slots=True)
class OpenFile:
    """What the duplicates of a descriptor share."""

    node: FakeFile
    inode: int | None
    """`None` for a directory that the recording does not hold."""
    path: str
    flags: int
    offset: int = 0
    lock: int = 0
    has_range_lock: bool = False
    """`F_OFD_SETLK` has been called on it."""
    mapped: bool = False
    """Its stand-in holds the file's content, so that only `Table.maps` can tell what changed it."""

    @property
    def only_names(self) -> bool:
        """It was opened with `O_PATH`, and so gives no access to the file itself."""
        return bool(self.flags & O_PATH)

    @property
    def is_directory(self) -> bool:
        return isinstance(self.node, FakeDirectory)

    @property
    def readable(self) -> bool:
        return self.flags & os.O_ACCMODE in (os.O_RDONLY, os.O_RDWR) and not self.only_names

    @property
    def writable(self) -> bool:
        return self.flags & os.O_ACCMODE in (os.O_WRONLY, os.O_RDWR)


class Table:
    def __init__(self) -> None:
        self.files: dict[int, OpenFile] = {}
        self.maps: dict[int, int] = {}
        """By inode, the one stand-in that all its maps share, which follows the file's content."""
        self.stored_into: dict[int, OpenFile] = {}
        """By inode, those files of which a map is shared and writable."""

    def node(self, descriptor: int) -> FakeFile | None:
        file = self.files.get(descriptor)
        return file.node if file else None

    def add(self, file: OpenFile) -> int:
        low = anonymous_file()
        try:
            posix.ftruncate(low, 1)  # something to read, so that a read leaves a mark too
            posix.utime(low, (0, 0))
            try:
                descriptor = _real_fcntl(low, fcntl.F_DUPFD_CLOEXEC, next(_floors))
            except OSError:
                descriptor = posix.dup(low)
        finally:
            posix.close(low)
        self.files[descriptor] = file
        return descriptor

    def was_used(self, descriptor: int) -> bool:
        """Whether code that we cannot see has read, written, moved or closed the stand-in."""
        try:
            status = posix.fstat(descriptor)
            offset = posix.lseek(descriptor, 0, os.SEEK_CUR)
        except OSError:
            return True
        marks = (status.st_size - 1, status.st_atime, status.st_mtime, offset)
        return bool(offset) if self.files[descriptor].mapped else any(marks)

    def close_all(self) -> None:
        for descriptor in [*self.files, *self.maps.values()]:
            posix.closerange(descriptor, descriptor + 1)  # C code may have closed it
        self.files.clear()
        self.maps.clear()
        self.stored_into.clear()


def anonymous_file() -> int:
    if memory_file.AVAILABLE:
        return memory_file.memory_file("faultfs")
    path = f"{SCRATCH}/faultfs-{os.urandom(8).hex()}"
    descriptor = posix.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    posix.unlink(path)
    return descriptor
