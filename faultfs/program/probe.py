"""Watches a check function from inside its process: the paths that it uses, and its imports."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from faultfs.processes.unfinished import is_library_file
from faultfs.program.uses import Use, is_below, use_of_open

_STARTS = {"os.system", "os.exec", "os.posix_spawn", "os.fork", "subprocess.Popen"}


class Seen(NamedTuple):
    uses: tuple[Use, ...] = ()
    modules: tuple[str, ...] = ()
    """The libraries that it imported, unless an import may have depended on the state."""
    started: bool = False
    """It started other processes, whose uses are not seen."""


class Observer:
    """Lives in a process of its own, so it never has to put anything back."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._uses: dict[Use, None] = {}
        self._started = self._import_saw_state = False
        for name in ("stat", "lstat", "access", "readlink"):  # these raise no audit event
            setattr(os, name, self._watching(getattr(os, name)))
        sys.addaudithook(self._audit)
        self._known, self._before = set(sys.modules), (dict(os.environ), sys.path.copy())

    def seen(self) -> Seen:
        # An import that read the root, or that follows a change of settings, is part of recovery.
        safe = not self._import_saw_state and self._before == (dict(os.environ), sys.path)
        new = [name for name in list(sys.modules) if name not in self._known and _is_library(name)]
        return Seen(tuple(self._uses), tuple(new) if safe else (), self._started)

    def _watching(self, function: Callable[..., object]) -> Callable[..., object]:
        def watched(path: object, *args: object, **keywords: object) -> object:
            self._note("stat", path)
            return function(path, *args, **keywords)

        return watched

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            if kind := use_of_open(args[2]):
                self._note(kind, args[0])
        elif event == "sqlite3.connect":
            self._note("read", args[0])
        elif event in ("os.listdir", "os.scandir"):
            if not _is_importing() or sys._getframe(1).f_code.co_name != "_fill_cache":
                self._note("list", os.curdir if args[0] is None else args[0])
        elif event in ("os.remove", "os.rmdir", "os.mkdir"):
            self._note("replace", args[0])
        elif event in ("os.rename", "os.link"):
            self._note("read", args[0])
            self._note("replace", args[1])
        elif event in _STARTS:
            self._started = True
            self._import_saw_state |= _is_importing()

    def _note(self, kind: Any, path: object) -> None:
        if not isinstance(path, str | bytes | os.PathLike):
            return
        try:
            name = os.path.abspath(os.fsdecode(path))
        except OSError:  # the working directory is gone
            return
        self._uses[Use(kind, name)] = None
        if is_below(name, self._root) or (kind == "list" and name == self._root):
            self._import_saw_state |= _is_importing()


def _is_importing() -> bool:
    frame = sys._getframe()
    while frame.f_back and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame.f_back is not None


def _is_library(name: str) -> bool:
    """The user's own modules are left out, since they may do anything as they load."""
    path = getattr(sys.modules.get(name), "__file__", None)
    return is_library_file(path) if isinstance(path, str) else name in sys.builtin_module_names
