"""Holds chosen system calls of a process and its descendants until a listener answers them.

See seccomp_unotify(2). It needs no privilege. libseccomp knows each architecture's numbers.
"""

import ctypes
import fcntl
import os
import struct
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_ATTRIBUTE_OTHER_ARCHITECTURE = 2
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTICE_BYTES = 80
_CONTINUE = 1
_MASKED_EQUAL, _MMAP_FLAGS, _MAP_SHARED = 7, 3, 1


class Held(NamedTuple):
    id: int
    tid: int
    call: int
    args: tuple[int, ...]


class Reply(NamedTuple):
    """How a held call ends. With neither an error nor a result, the kernel runs it."""

    error: int = 0
    result: int | None = None


@cache
def library() -> ctypes.CDLL:
    """Raises `OSError` if it is not installed."""
    loaded = ctypes.CDLL("libseccomp.so.2")
    if not hasattr(loaded, "seccomp_notify_fd"):
        raise OSError("libseccomp is older than 2.5")
    loaded.seccomp_init.restype = ctypes.c_void_p
    return loaded


def number_of(name: str) -> int:
    """Negative for a call that this architecture lacks."""
    return int(library().seccomp_syscall_resolve_name(name.encode()))


def hold(names: Iterable[str], shared_maps: bool = False) -> int:
    """Hold these calls from now on, for good, and return the listener."""
    seccomp = library()
    rules = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))
    _check(seccomp.seccomp_attr_set(rules, _ATTRIBUTE_OTHER_ARCHITECTURE, _ALLOW))
    for name in names:
        if (number := number_of(name)) >= 0:
            _check(seccomp.seccomp_rule_add_array(rules, _NOTIFY, number, 0, None))
    if shared_maps:
        shared = struct.pack("IIQQ", _MMAP_FLAGS, _MASKED_EQUAL, _MAP_SHARED, _MAP_SHARED)
        _check(seccomp.seccomp_rule_add_array(rules, _NOTIFY, number_of("mmap"), 1, shared))
    _check(seccomp.seccomp_load(rules))
    return _check(seccomp.seccomp_notify_fd(rules))


def _check(result: int) -> int:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


def receive(listener: int) -> Held | None:
    """The call that made `listener` readable, unless a signal has ended it since."""
    notice = bytearray(_NOTICE_BYTES)
    try:
        fcntl.ioctl(listener, _RECEIVE, notice)
    except FileNotFoundError:
        return None
    identity, tid, call, *args = struct.unpack("QI4xi12x6Q", notice)
    return Held(identity, tid, call, tuple(args))


def answer(listener: int, held: Held, error: int = 0, result: int | None = None) -> bool:
    """Let a call go on, or end it. Say whether it was still waiting."""
    runs = not error and result is None
    reply = struct.pack("QqiI", held.id, result or 0, -error, _CONTINUE * runs)
    try:
        fcntl.ioctl(listener, _SEND, bytearray(reply))
    except FileNotFoundError:
        return False
    return True
