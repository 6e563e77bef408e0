"""Stops the calls that go round the redirected functions, as far as Python announces them."""

import errno
import mmap
import os
import re
import socket
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from faultfs.recorders.python import descriptors
from faultfs.recorders.python.names import error
from faultfs.recorders.python.state import Process

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NO_SOURCE = re.compile(r"<.*>")
"""Python looks for a file of such a name to quote a syntax error, and so to format a traceback."""
_NATIVE_CALLS = frozenset(
    [
        "creat",
        "fallocate",
        "fdatasync",
        "fopen",
        "fsync",
        "ftruncate",
        "link",
        "linkat",
        "mkdir",
        "mmap",
        "msync",
        "open",
        "openat",
        "posix_fallocate",
        "pwrite",
        "rename",
        "renameat",
        "renameat2",
        "renamex_np",
        "sync",
        "sync_file_range",
        "syncfs",
        "syscall",
        "unlink",
        "write",
    ]
)


def _open(process: Process, path: Any, mode: object, flags: int) -> str:
    if isinstance(path, int):
        return "a file object that was made natively" if path in process.table.files else ""
    if not flags & _WRITING and _NO_SOURCE.fullmatch(os.fsdecode(path)):
        raise error(errno.ENOENT)
    name = os.path.abspath(os.fsdecode(path))
    if process.names.is_inside(name) or (flags & _WRITING and name != os.devnull):
        return f"the native opening of {process.relative(name)}"
    return ""


def _map(process: Process, descriptor: int, length: int, access: int, offset: int) -> str:
    file = process.table.files.get(descriptor)
    if file is None:
        return ""
    if access not in (mmap.ACCESS_READ, mmap.ACCESS_COPY):  # its `flush` would go unseen
        return f"a writable memory map of {process.relative(file.path)}"
    with process.lock:
        descriptors.show_in_map(process, descriptor, stores=False)
    return ""


def _connect(process: Process, database: Any) -> str:
    name = os.fsdecode(database)
    in_memory = name in ("", ":memory:") or name.startswith("file::memory:") or "=memory" in name
    return "" if in_memory else "SQLite, which is native code,"


def _bind(process: Process, listener: socket.socket, address: Any) -> str:
    makes_file = listener.family == socket.AF_UNIX and address[:1] not in ("", "\0", b"", b"\0")
    return "the making of a socket file" if makes_file else ""


def _symbol(process: Process, library: object, name: str) -> str:
    return f"a call of {name} through ctypes" if name in _NATIVE_CALLS else ""


def _always(what: str) -> Callable[..., str]:
    return lambda *_: what


_OBJECTIONS: dict[str, Callable[..., str]] = {
    "open": _open,
    "mmap.__new__": _map,
    "sqlite3.connect": _connect,
    "socket.bind": _bind,
    "ctypes.dlsym": _symbol,
    **{
        event: _always("a new process")
        for event in [
            "subprocess.Popen",
            "os.system",
            "os.fork",
            "os.forkpty",
            "os.exec",
            "os.posix_spawn",
        ]
    },
    **{
        f"os.{name}": _always(f"a native call of {name}")
        for name in [
            "chmod",
            "chown",
            "link",
            "mkdir",
            "remove",
            "rename",
            "rmdir",
            "symlink",
            "truncate",
            "utime",
            "setxattr",
            "removexattr",
            "chflags",
        ]
    },
}
"""By audit event, what says why the call cannot go ahead. It says nothing if the call can."""


@cache
def install(current: Callable[[], Process | None]) -> None:
    """An audit hook cannot be removed, so this one does nothing while there is no process."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _OBJECTIONS and (process := current()):
            ours = sys._getframe(1).f_globals.get("__package__") == __package__
            if not ours and (what := _OBJECTIONS[event](process, *arguments)):
                raise process.refusal(what)

    sys.addaudithook(hook)
