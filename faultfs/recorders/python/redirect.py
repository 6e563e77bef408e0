"""Points `open`, `os` and `fcntl` at the current process. All else is built on them, unchanged.

pyfakefs's own patcher is not used: it takes milliseconds to enter, its files buffer unlike
Python's, and it hands some calls to the real system with descriptors that it made up.
"""

import _posixsubprocess
import fcntl
import functools
import gc
import io
import operator
import os
import posix
import shutil
import sys
from abc import ABCMeta
from collections.abc import Callable
from typing import Any, NoReturn, Self

from faultfs.recorders.python import audit, descriptors, maps, metadata, paths, streams
from faultfs.recorders.python.aliases import Alias, Finder
from faultfs.recorders.python.state import Process

_ON_PATHS = {
    paths: "open truncate mkdir symlink link unlink remove rmdir rename replace mknod mkfifo",
    metadata: "stat lstat statvfs pathconf access readlink listdir scandir chdir getcwd getcwdb "
    "umask chmod lchmod chown lchown utime fchmod fchown fchdir "
    "getxattr listxattr setxattr removexattr chflags lchflags",
    descriptors: "sync closerange dup2 sendfile copy_file_range",
}
_ON_DESCRIPTORS = {
    descriptors: "read pread readinto readv preadv write pwrite writev pwritev lseek ftruncate "
    "posix_fallocate fsync fdatasync close dup",
    metadata: "fstat fstatvfs",
}

_processes: list[Process] = []
"""The last is the current one."""


def current() -> Process | None:
    return _processes[-1] if _processes else None


class Redirect:
    """Stands in for a built-in function, and like one does not become a method in a class."""

    __slots__ = ("__dict__", "__weakref__", "__wrapped__", "_handler")
    __wrapped__: Callable[..., Any]

    def __init__(self, real: Callable[..., Any], handler: Callable[..., Any]) -> None:
        self._handler = handler
        functools.update_wrapper(self, real)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if process := current():
            result = self._handler(process, *args, **keywords)
            if result is not NotImplemented:  # which is how a handler says that the file is real
                return result
        return self.__wrapped__(*args, **keywords)

    # Code asks such things as `os.stat in os.supports_fd`.
    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return operator.itemgetter(0), ([self.__wrapped__],)


def _on_paths(name: str, handler: Callable[..., Any]) -> Callable[..., Any]:
    two_paths = name in ("rename", "replace", "link", "symlink")

    def call(process: Process, /, *args: Any, **keywords: Any) -> Any:
        try:
            with process.lock:
                return handler(process, *args, **keywords)
        except OSError as error:
            names = [os.fspath(each) for each in args[: 1 + two_paths] if _is_path(each)]
            names[1:1] = [None] * (len(names) == 2)  # the place of the Windows error number
            raise OSError(error.errno, error.strerror, *names) from None

    return call


def _is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _on_descriptors(handler: Callable[..., Any]) -> Callable[..., Any]:
    def call(process: Process, /, *args: Any, **keywords: Any) -> Any:
        given = args[0] if args else keywords.get("fd")
        descriptor = given.fileno() if hasattr(given, "fileno") else given  # type: ignore[union-attr]
        if descriptor not in process.table.files:
            return NotImplemented
        with process.lock:
            return handler(process, descriptor, *args[1:])

    return call


def _copying(locked: Callable[..., Any]) -> Callable[..., Any]:
    """A copy between two real descriptors is none of ours, and may block."""

    def call(process: Process, /, *args: Any, **keywords: Any) -> Any:
        ends = [*args[:2], *(keywords.get(end) for end in ("out_fd", "in_fd", "src", "dst"))]
        if process.table.files.keys().isdisjoint(ends):
            return NotImplemented
        return locked(process, *args, **keywords)

    return call


class _AnyFileIO(ABCMeta):
    def __instancecheck__(cls, instance: object) -> bool:
        if cls is FileIO:
            return isinstance(instance, streams.RealFileIO)
        return super().__instancecheck__(instance)


class _AnyMap(ABCMeta):
    def __instancecheck__(cls, instance: object) -> bool:
        if cls is Map:
            return isinstance(instance, maps.RealMap)
        return super().__instancecheck__(instance)


class FileIO(streams.RawFile, metaclass=_AnyFileIO):
    def __init__(self, *args: Any, **keywords: Any) -> None:
        self.attach(current(), *args, **keywords)


class Map(maps.RecordedMap, metaclass=_AnyMap):
    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        return cls.attached(current(), *args, **keywords)


def _exit(process: Process, status: int) -> NoReturn:
    with process.lock:
        process.look()
    process.audit_descriptors()
    posix._exit(status)


def _start_process(process: Process, *_: object) -> NoReturn:
    raise process.refusal("a new process")


def _copy_natively(process: Process, *_: object) -> NoReturn:
    raise shutil._GiveupOnFastCopy  # type: ignore[attr-defined]


def _replacements() -> dict[int, object]:
    handlers: dict[Callable[..., Any], Callable[..., Any]] = {
        io.open: streams.open,
        posix._exit: _exit,
        _posixsubprocess.fork_exec: _start_process,
    }
    if sys.platform == "darwin":
        handlers[shutil._fastcopy_fcopyfile] = _copy_natively
    for module, names in _ON_PATHS.items():
        for name in filter(vars(posix).__contains__, names.split()):
            handler = _on_paths(name, getattr(module, name))
            copies = name in ("sendfile", "copy_file_range")
            handlers[getattr(posix, name)] = _copying(handler) if copies else handler
    for module, names in _ON_DESCRIPTORS.items():
        for name in filter(vars(posix).__contains__, names.split()):
            real = getattr(posix, name)
            handlers[real] = _on_descriptors(getattr(module, name))
    for real in (fcntl.fcntl, fcntl.flock, fcntl.ioctl):
        handlers[real] = _on_descriptors(getattr(descriptors, real.__name__))
    redirects: dict[int, object] = {
        id(real): Redirect(real, handler) for real, handler in handlers.items()
    }
    return redirects | {id(streams.RealFileIO): FileIO, id(maps.RealMap): Map}


_REPLACEMENTS = _replacements()
_finder = Finder(_REPLACEMENTS)
_applied: list[Alias] = []
prepare = _finder.search_new_modules
"""Called before a fork, this spares each child the search."""


def _apply(aliases: list[Alias]) -> None:
    for alias in aliases:
        if alias.get() is alias.real:
            alias.put(alias.redirected)
            _applied.append(alias)


def enter(process: Process) -> None:
    audit.install(current)
    new = prepare()
    _apply(new if _processes else _finder.aliases)
    _processes.append(process)


def leave(process: Process) -> None:
    _processes.remove(process)
    while _applied and not _processes:
        alias = _applied.pop()
        if alias.get() is alias.redirected:
            alias.put(alias.real)


def redirect_hidden_syncs() -> None:
    """Also reach the references to syncs that closures and objects hold. For a forked child only.

    Any other call that goes round the recorder leaves a mark, but a sync would just go missing.
    """
    syncs = (posix.fsync, posix.sync, getattr(posix, "fdatasync", posix.fsync))
    gc.unfreeze()
    holders = [each for each in gc.get_referrers(*syncs) if type(each) is not Redirect]
    if defaults := [each for each in holders if type(each) is tuple and each is not syncs]:
        holders += gc.get_referrers(*defaults)
    gc.freeze()
    _apply(list(_finder.in_holders(each for each in holders if each is not vars(posix))))
    vars(posix).update({sync.__name__: _REPLACEMENTS[id(sync)] for sync in syncs})
