"""Watches a run of a check: does it look under the root, and what does it import?"""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from faultfs import processes
from faultfs.processes.scratch import scratch


class Seen(NamedTuple):
    looked: bool = False
    """The check named a path under the root."""
    modules: tuple[str, ...] = ()
    """The libraries that it imported, unless one of them read the root as it loaded."""
    commands: tuple[str, ...] = ()
    """What it ran in other processes, unseen."""


def command_looks(
    check: str, root: Path, stdin: bytes, timeout_seconds: float, environment: Mapping[str, str]
) -> bool:
    """Whether a command that opens nothing under the root at least asks about a name there."""
    if not shutil.which("strace"):
        return True  # nothing can tell
    with scratch() as folder:
        log = folder / "calls"
        traced = shlex.join(["strace", "-fqo", str(log), "-etrace=%file", "sh", "-c", check])
        processes.run(
            traced, root, timeout_seconds=timeout_seconds, stdin=stdin, environment=environment
        )
        text = log.read_text(errors="replace") if log.exists() else ""
    paths = re.findall(r'^\d+ +(?!getcwd)\w+\((?:AT_FDCWD, )?"([^"]+)"', text, re.MULTILINE)
    return any(_is_below(path, str(root), str(root)) for path in paths)


def _is_below(path: str, folder: str, root: str) -> bool:
    return os.path.normpath(os.path.join(folder, path)).startswith(root + os.sep)


class Spy:
    """Lives in a process of its own, so it never has to put anything back."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._looked = self._looked_in_import = False
        self._commands: list[str] = []
        for name in ("stat", "lstat", "access", "readlink"):  # these raise no audit event
            setattr(os, name, self._watching(getattr(os, name)))
        sys.addaudithook(self._audit)
        self._known, self._before = set(sys.modules), (dict(os.environ), sys.path.copy())

    def seen(self) -> Seen:
        # An import that read the root, or that follows a change of settings, is part of recovery.
        safe = not self._looked_in_import and self._before == (dict(os.environ), sys.path)
        new = [name for name in list(sys.modules) if name not in self._known and _is_library(name)]
        return Seen(self._looked, tuple(new) if safe else (), tuple(self._commands))

    def _watching(self, function: Callable[..., object]) -> Callable[..., object]:
        def watched(path: object, *args: object, **keywords: object) -> object:
            self._note(path)
            return function(path, *args, **keywords)

        return watched

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event in ("open", "sqlite3.connect"):
            self._note(args[0])
        elif event in ("os.listdir", "os.scandir") and isinstance(args[0], str | os.PathLike):
            self._note(os.path.join(args[0], "*"))
        elif event == "os.system":
            self._started(["sh", "-c", args[0]], None, None)
        elif event == "subprocess.Popen":
            self._started(*args[1:])

    def _started(self, argv: list[Any], folder: Any, variables: dict[Any, Any] | None) -> None:
        """Note a shell command that does the same."""
        folder = os.path.abspath(os.fsdecode(folder or os.curdir))
        self._looked_in_import |= _is_importing()
        self._looked |= _is_below(folder, "", str(self._root))
        settings = [f"{os.fsdecode(k)}={os.fsdecode(v)}" for k, v in (variables or {}).items()]
        words = shlex.join(["env", *settings, *map(os.fsdecode, argv)])
        self._commands.append(f"cd {shlex.quote(folder)} && {words}")

    def _note(self, path: object) -> None:
        if not isinstance(path, str | bytes | os.PathLike):
            return
        if _is_below(os.fsdecode(path), os.getcwd(), str(self._root)):
            self._looked = True
            self._looked_in_import |= _is_importing()


def _is_importing() -> bool:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "_call_with_frames_removed":
        frame = frame.f_back
    return frame.f_back is not None


def _is_library(name: str) -> bool:
    """The user's own modules are left out, since they may do anything as they load."""
    path = getattr(sys.modules.get(name), "__file__", None)
    if not isinstance(path, str):
        return name in sys.builtin_module_names
    return path.startswith(_library_folders())


@cache
def _library_folders() -> tuple[str, ...]:
    installed = [entry for entry in sys.path if any(Path(entry).glob("*.dist-info"))]
    return tuple(os.path.join(folder, "") for folder in (sysconfig.get_path("stdlib"), *installed))
