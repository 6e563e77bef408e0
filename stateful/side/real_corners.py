"""`RealDisk` by itself, in the corners that a store seldom leads it to."""

import errno
import fcntl
import os
import stat
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

from stateful.scratch import require_equal, require_refused
from stateful.systems import failing_call
from swiftstore import PAGE_FILE, RealDisk


def descriptors_of(wanted: os.stat_result) -> list[int]:
    found = []
    for number in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # the listing's own has been closed
            if os.path.samestat(os.fstat(number), wanted):
                found.append(number)
    return found


def use_the_lock(path: Path) -> None:
    """It holds no removed file, and ends although a child that is starting has its descriptors."""
    disk, pages = RealDisk(path, create=True), path / PAGE_FILE
    disk.lock()
    for name in (PAGE_FILE, "other"):
        disk.open(name, create=True).close()
    if hasattr(fcntl, "F_OFD_SETLK"):
        with pages.open("rb+") as file:
            claim = partial(fcntl.lockf, file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            require_refused(BlockingIOError, "Another program's lock on the page file", claim)
    disk.remove("other")
    require_refused(FileNotFoundError, "A second removal", partial(disk.remove, "other"))
    inherited = [os.dup(fd) for each in (path, pages) for fd in descriptors_of(each.stat())]
    try:
        disk.unlock()
        (disk := RealDisk(path)).lock()
    finally:
        for fd in inherited:
            os.close(fd)
    removed = pages.stat()
    disk.remove(PAGE_FILE)
    require_equal("What keeps a removed file's space", descriptors_of(removed), [], "honest")
    disk.unlock()


def meet_rare_answers(path: Path) -> None:
    """A read gives one byte, a failed allocation cannot be undone, and a path is out of reach."""
    disk, read = RealDisk(path, create=True), os.pread
    usable = path.parent.stat().st_mode & stat.S_IRWXU == stat.S_IRWXU
    require_equal("Whether its owner may use a directory that was made", usable, True, "opens")
    with closing(disk.open("file", create=True)) as file:
        file.write(0, b"whole")
        with patch.object(os, "pread", lambda fd, length, at: read(fd, 1, at)):
            require_equal("What single bytes add up to", file.read(0, 9), b"whole")

        def reserve_a_part(fd: int, offset: int, length: int) -> None:
            os.pwrite(fd, b"\0", offset)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with (
            patch.object(os, "posix_fallocate", reserve_a_part, create=True),
            failing_call(os, "ftruncate", errno.EIO),
        ):
            require_refused(OSError, "An allocation that fails", partial(file.allocate, 9000))
        disk.remove("file")
        with failing_call(os, "stat", errno.EACCES):
            is_in_place = file.is_in_place()
        require_equal("Whether a removed file is in place", is_in_place, False, "honest")


def use_descriptor_zero(path: Path) -> None:
    """A daemon may have closed its standard input."""
    disk = RealDisk(path, create=True)
    # If it is closed already, the first file takes its place.
    with open(os.devnull), open(os.dup(0)) as saved:
        os.close(0)
        try:
            with closing(disk.open("file", create=True)) as file:
                file.sync()
            left = descriptors_of((path / "file").stat())
        finally:
            os.dup2(saved.fileno(), 0)
    require_equal("What is still open", left, [], "honest")
