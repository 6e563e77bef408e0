"""Has Linux's Landlock keep even native code from changing real files. See landlock(7)."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _PR_SET_NO_NEW_PRIVS = 1, 1, 38
_EXECUTE_AND_READ = 0b1101
_RIGHTS_BY_VERSION = (13, 14, 15)
"""How many of the lowest bits are rights to files. Version 3 added the last, to truncate."""


def allow_changes_only_below(folders: Iterable[str]) -> None:
    """Bind this thread and those that it starts, for good. Without Landlock, do nothing."""
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)

    def call(*arguments: int | bytes | None) -> int:
        words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
        return int(libc.syscall(*words))

    version = call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 1:
        return
    changes = (1 << _RIGHTS_BY_VERSION[min(version, 3) - 1]) - 1 & ~_EXECUTE_AND_READ
    ruleset = call(_CREATE_RULESET, struct.pack("=Q", changes), 8, 0)
    for folder in folders:
        descriptor = os.open(folder, os.O_PATH)
        call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", changes, descriptor), 0)
        os.close(descriptor)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
