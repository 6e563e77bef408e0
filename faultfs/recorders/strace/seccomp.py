"""Holds chosen system calls of a process and its descendants until a listener answers them.

See seccomp_unotify(2). It needs no privilege. libseccomp knows each architecture's numbers.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import struct
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from faultfs.recorders.memory_file import memory_file

_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_ATTRIBUTE_OTHER_ARCHITECTURE = 2
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTICE_BYTES = 80
_CONTINUE = 1
_MASKED_EQUAL, _MMAP_FLAGS = 7, 3
_SET_FILTER, _NEW_LISTENER, _INSTRUCTION_BYTES, _PR_SET_NO_NEW_PRIVS = 1, 8, 8, 38
_UNINTERRUPTED = 32
"""Once the listener has received a call, only a fatal signal ends the wait."""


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


def hold(names: Iterable[str]) -> int:
    """Hold these calls and each shared `mmap` from now on, for good, and return the listener."""
    seccomp = library()
    rules = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))
    _check(seccomp.seccomp_attr_set(rules, _ATTRIBUTE_OTHER_ARCHITECTURE, _ALLOW))
    for name in names:
        if (number := number_of(name)) >= 0:
            _check(seccomp.seccomp_rule_add_array(rules, _NOTIFY, number, 0, None))
    mask = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS
    shared = struct.pack("IIQQ", _MMAP_FLAGS, _MASKED_EQUAL, mask, mmap.MAP_SHARED)
    _check(seccomp.seccomp_rule_add_array(rules, _NOTIFY, number_of("mmap"), 1, shared))
    with open(memory_file("faultfs-filter"), "r+b", buffering=0) as file:
        _check(seccomp.seccomp_export_bpf(rules, file.fileno()))
        file.seek(0)
        return _load(file.read())


def _load(instructions: bytes) -> int:
    """libseccomp's own load always sets `no_new_privs`, and before 2.6 lacks `_UNINTERRUPTED`."""
    libc, code = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(instructions)
    program = struct.pack("HP", len(instructions) // _INSTRUCTION_BYTES, ctypes.addressof(code))

    def load(flags: int) -> int:
        words = map(ctypes.c_long, (number_of("seccomp"), _SET_FILTER, _NEW_LISTENER | flags))
        listener: int = libc.syscall(*words, program)
        return listener if listener >= 0 else -ctypes.get_errno()

    flags = _UNINTERRUPTED
    if (listener := load(flags)) == -errno.EINVAL:  # Linux is older than 5.19
        listener = load(flags := 0)
    if listener == -errno.EACCES:  # only a privileged process may do without
        libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        listener = load(flags)
    return _check(listener)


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
