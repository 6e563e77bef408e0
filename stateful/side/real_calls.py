"""Holds `RealDisk` to the simulated disk, and to reporting each error of a system call."""

import errno
import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from itertools import count, product
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

from faultfs import SimDisk, Violation
from stateful.hooks import Trap, raising
from stateful.scratch import require_equal
from swiftstore import BlockDevice, Disk, RealDisk

_CALLS = (
    *("pread", "pwrite", "fsync", "fdatasync", "ftruncate", "posix_fallocate"),
    *("open", "replace", "rename", "mkdir", "rmdir", "unlink", "listdir"),
)
_ERRORS = (errno.EIO, errno.ENOSPC, errno.EDQUOT)
_NAMES = ("a", "b.new", ".c")
_SIZES = (0, 1, 511, 4096, 4097, 10_000, 70_001)
_LARGE_BYTES = 2**21 + 1
_TURNS = 80


def compare_with_simulation(folder: Path, random: Random) -> None:
    """The same random calls, of which many are wrong, must give the same answers and errors."""
    disks: list[Disk] = [RealDisk(folder), SimDisk()]
    pairs: list[list[BlockDevice]] = []
    with ExitStack() as stack:
        for turn in range(_TURNS):
            (name, other), (at, size) = random.sample(_NAMES, 2), random.choices(_SIZES, k=2)
            size = _LARGE_BYTES if turn == _TURNS // 2 else size
            if not pairs or random.random() < 0.15:
                opened = [disk.open(name, create=True) for disk in disks]
                pairs.append([stack.enter_context(closing(file)) for file in opened])
            elif random.random() < 0.2 and size != _LARGE_BYTES:
                _compare(disks, *random.choice([("rename", name, other), ("remove", name)]))
            files, data = random.choice(pairs[-3:]), random.randbytes(min(size, _SIZES[-1]))
            changes: list[tuple[Any, ...]]
            changes = [("allocate", at + size), ("write", at, data), ("truncate", at + size)]
            _compare(files, *(changes[0] if size == _LARGE_BYTES else random.choice(changes)))
            for question in (("size",), ("is_in_place",), ("read", 0, 2 * _LARGE_BYTES)):
                _compare(files, *question)
            _compare(files, "read", size, at)
            _compare(disks, "names")


def require_each_sync(folder: Path) -> None:
    """Each must reach the kernel, since an earlier process may have left changes in its cache."""
    synced: list[os.stat_result] = []

    def require(what: str, call: Callable[[], object], *paths: Path) -> None:
        for _ in range(2):
            synced.clear()
            call()
            found = [any(os.path.samestat(each, p.stat()) for each in synced) for p in paths]
            require_equal(f"Whether {what} is synced", found, [True] * len(paths), "durable")

    (inner := folder / "outer" / "inner").mkdir(parents=True)
    (inner / "file").write_bytes(b"of an earlier process")
    (folder / "link").symlink_to(inner)
    with ExitStack() as stack:
        for name in filter(partial(hasattr, os), ("fsync", "fdatasync")):
            stack.enter_context(patch.object(os, name, lambda fd: synced.append(os.fstat(fd))))
        for disk in (RealDisk(folder / "link"), RealDisk(inner.parent).directory("inner")):
            require("a directory", disk.sync_directory, inner)
            with closing(disk.open("file")) as file:
                require("a file", file.sync, inner / "file")
                file.truncate(1)
                require("a file that was cut", file.sync, inner / "file")
        for path in (inner, folder / "link"):
            require("a directory's name", partial(RealDisk, path, create=True), inner.parent)


def _compare(pair: list[Any], method: str, *args: object) -> None:
    answers = []
    for each in pair:
        try:
            answers.append(getattr(each, method)(*args))
        except OSError as error:
            answers.append(error.errno)
    what = f"Whether a real disk's {method} is like that of the simulated one"
    require_equal(what, answers[0] == answers[1], True, "sound-files")


def fail_each_call(folder: Path) -> None:
    """Each system call of each method fails in turn, and only once, so a retry would hide it."""
    disk, trap, names = RealDisk(folder), Trap(_CALLS), (f"n{number}" for number in count())

    def made(make: Callable[[Path], None]) -> str:
        make(folder / (name := next(names)))
        return name

    with ExitStack() as stack:
        file = stack.enter_context(closing(disk.open("file", create=True)))
        # Each gives a call that has yet to be made.
        methods: dict[str, Callable[[], Callable[[], object]]] = {
            "write": lambda: partial(file.write, 0, bytes(7000)),
            "read": lambda: partial(file.read, 0, 7000),
            "sync": lambda: file.sync,
            "allocate": lambda: partial(file.allocate, file.size() + 7000),
            "truncate": lambda: partial(file.truncate, 7000),
            "open": lambda: lambda: disk.open(next(names), create=True).close(),
            "directory": lambda: partial(disk.directory, next(names), create=True),
            "rename": lambda: partial(disk.rename, made(Path.touch), "renamed"),
            "remove": lambda: partial(disk.remove, made(Path.touch)),
            "names": lambda: disk.names,
            "sync_directory": lambda: disk.sync_directory,
            "creation": lambda: partial(RealDisk, folder / next(names) / "store", create=True),
        }
        for name in filter(partial(hasattr, os), _CALLS):
            # No crash follows, so a real sync would only cost time.
            call = (lambda fd: None) if "sync" in name else getattr(os, name)
            stack.enter_context(patch.object(os, name, partial(_trapped, trap, name, call)))
        for (name, prepare), code in product(methods.items(), _ERRORS):
            for skipped in count():
                if not _reports(name, prepare(), trap, skipped, code):
                    break


def _trapped(trap: Trap, name: str, call: Callable[..., object], *args: Any, **more: Any) -> object:
    trap(name)
    return call(*args, **more)


def _reports(name: str, call: Callable[[], object], trap: Trap, skipped: int, code: int) -> bool:
    """False if the call makes too few system calls to meet the error."""
    trap.set(skipped, raising(OSError(code, os.strerror(code))))
    try:
        call()
    except OSError as error:
        require_equal(f"The error of a real {name}", error.errno, code, "honest")
        return True
    if trap.clear():
        raise Violation("honest", f"A real {name} has passed over {errno.errorcode[code]}.")
    return False
