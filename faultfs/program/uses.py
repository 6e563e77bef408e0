"""The paths that a check used, and whether it relied on one that no crash state covers."""

import os
from collections.abc import Iterable
from pathlib import PurePath
from typing import Literal, NamedTuple

Kind = Literal["read", "stat", "list", "replace"]
"""After `replace`, all that is at the path is the check's own."""

_VERBS = {"read": "reads", "stat": "looks up", "list": "lists the directory of"}
_SHARED_MEMORY = "/dev/shm"
_REMEDY = "Keep it under the root, by deriving its path from `root` or $FAULTFS_ROOT."


class Use(NamedTuple):
    kind: Kind
    path: str
    """Absolute, but it may lead through symbolic links."""


def use_of_open(flags: int) -> Kind | None:
    """None for an opening that learns nothing, as of a log that is only added to."""
    if flags & os.O_TRUNC or (flags & os.O_CREAT and flags & os.O_EXCL):
        return "replace"
    return None if flags & os.O_CREAT and flags & os.O_ACCMODE == os.O_WRONLY else "read"


def is_below(path: str, folder: str) -> bool:
    return path.startswith(folder + os.sep)


def looked_under(root: str, uses: Iterable[Use]) -> bool:
    return any(is_below(path, root) or (kind, path) == ("list", root) for kind, path in uses)


def _matters(path: str) -> bool:
    """Shared memory that the workload has removed again, as PostgreSQL does, holds no data."""
    return os.path.dirname(path) != _SHARED_MEMORY or os.path.lexists(path)


class Outside:
    """The paths outside the root that the workload changed."""

    def __init__(self, paths: Iterable[str], scratch: str) -> None:
        """`scratch` holds the root. Links in it change from state to state, and others do not."""
        self._scratch = scratch
        self._resolved: dict[str, tuple[str, str]] = {}
        self.paths = sorted({self._names(path)[0] for path in filter(_matters, paths)})
        self._changed = set(self.paths)
        self._children: dict[str, list[str]] = {}
        for path in self.paths:
            self._children.setdefault(os.path.dirname(path), []).append(path)

    def doubt(self, uses: Iterable[Use]) -> str:
        """A sentence about the first of `uses` that depends on such a path, if there is one."""
        replaced: set[str] = set()
        for kind, used in uses:
            names = self._names(used)
            if kind == "replace":
                replaced.update(names)
                continue
            listed = self._children.get(names[1], ()) if kind == "list" else ()
            # What lies in a directory that the workload made or renamed depends on that too.
            above = () if replaced.intersection(names) else map(str, PurePath(names[1]).parents)
            for path in (*names, *listed, *above):
                if path in self._changed and path not in replaced:
                    verb = _VERBS[kind] if path in (*names, *listed) else "looks into"
                    verb = "lists" if kind == "list" and path in names else verb
                    return (
                        f"The check {verb} {path}, which the workload changed outside the root, "
                        f"where no crash is simulated. {_REMEDY}"
                    )
        return ""

    def unwatched(self) -> str:
        """The doubt about a check whose processes could not all be watched."""
        return (
            f"The workload changed {self.paths[0]}, outside the root, and only strace can tell "
            f"whether the check's processes read it. {_REMEDY} Or make strace work: see "
            "`faultfs doctor`."
        )

    def _names(self, path: str) -> tuple[str, str]:
        """The real path of the entry itself, and of what it leads to."""
        if (names := self._resolved.get(path)) is None:
            folder, name = os.path.split(path)
            names = os.path.join(os.path.realpath(folder), name), os.path.realpath(path)
            if not is_below(path, self._scratch):
                self._resolved[path] = names
        return names
