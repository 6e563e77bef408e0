"""Reaches the files that a traced task has open, whatever has become of their names."""

import ctypes
import os
import re
import stat
from io import FileIO
from pathlib import Path

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # on every architecture


def reopened(tid: int, number: int, flags: int) -> FileIO:
    """The same file with an offset of its own, even if its mode now forbids the access."""
    path, mode = f"/proc/{tid}/fd/{number}", "r" if flags == os.O_RDONLY else "w"
    try:
        return FileIO(os.open(path, flags), mode)
    except PermissionError:
        rights = stat.S_IMODE(os.stat(path).st_mode)
        os.chmod(path, rights | stat.S_IRUSR | stat.S_IWUSR)
        file = FileIO(os.open(path, flags), mode)
        os.fchmod(file.fileno(), rights)
        return file


def duplicated(tid: int, number: int) -> int:
    """A descriptor that shares its offset with the task's. Some containers forbid this."""
    process = _system_call(_PIDFD_OPEN, int(field_of(f"/proc/{tid}/status", "Tgid")), 0)
    try:
        return _system_call(_PIDFD_GETFD, process, number, 0)
    finally:
        os.close(process)


def field_of(path: str, name: str) -> str:
    """A value in a file of `name: value` lines under /proc."""
    found = re.search(rf"^{name}:\s*(\S+)", Path(path).read_text("latin-1"), re.MULTILINE)
    if found is None:
        raise ProcessLookupError(path)
    return found[1]


def _system_call(*words: int) -> int:
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, words))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
