"""Files that live only in memory. Some builds of Python lack `os.memfd_create`."""

import ctypes
import os

_CLOSE_ON_EXEC = 1
_create = getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None)

AVAILABLE = _create is not None


def memory_file(name: str) -> int:
    assert _create is not None, "only Linux has such files"
    descriptor: int = _create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
