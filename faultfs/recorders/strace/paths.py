"""Resolves paths as the kernel did when the call was made.

The real directory has moved on by the time a line is parsed, so everything that the trace holds is
looked up in its live tree.
"""

import os
import re
from typing import NamedTuple

from faultfs.recorders.strace.journal import Unfollowable
from faultfs.recorders.strace.parser import Call, descriptor
from faultfs.recorders.strace.syscalls import PATHS
from faultfs.recorders.strace.tasks import Open, Task
from faultfs.trace.tree import OUTSIDE, ROOT, Directory, Symlink, Tree

_AT_FDCWD = -100
_MAX_LINKS = 40
_PROCESS_LINK = re.compile(r"/proc/(self|thread-self|\d+)(?:/task/\d+)?/(?:cwd|fd/(\d+))")


class Place(NamedTuple):
    """A directory entry, which may be empty."""

    directory: int
    name: str
    inode: int | None
    path: str


_TOP = Place(OUTSIDE, "", None, "")


class Paths:
    def __init__(self, root: str, live: Tree, tasks: dict[int, Task]) -> None:
        self.root = root
        self._live = live
        self._tasks = tasks
        self._parents = {
            inode: (parent, name)
            for parent, node in live.nodes.items()
            if isinstance(node, Directory)
            for name, inode in node.entries.items()
        }

    def inside(self, path: str) -> bool:
        return (path + "/").startswith(self.root + "/")

    def shown(self, path: str) -> str:
        return (path[len(self.root) + 1 :] or ".") if self.inside(path) else path

    def moved(self, inode: int, place: Place) -> None:
        self._parents[inode] = place.directory, place.name

    def path_of(self, opened: Open) -> str:
        """Where an open directory is now, whatever has been renamed since."""
        if opened.inode is None or not isinstance(self._live.nodes[opened.inode], Directory):
            return opened.path
        names, inode = [], opened.inode
        while inode not in (ROOT, OUTSIDE):
            inode, name = self._parents[inode]
            names.append(name)
            if len(names) > len(self._parents):
                raise Unfollowable("a directory is inside itself")
        return os.path.join(self.root, *reversed(names))  # a name in OUTSIDE is absolute

    def argument(self, call: Call, task: Task, which: int = 0, follow: bool = False) -> Place:
        """Resolve a call's first or second path."""
        directory_index, path_index = PATHS[call.name][which]
        path = call.path(path_index)
        start = task.position.cwd
        if directory_index is not None and not path.startswith("/"):
            number, reported, _ = descriptor(call.args[directory_index])
            if number != _AT_FDCWD:
                start = task.open(number) or Open(None, reported)
            if start.inode is None and reported:
                start = Open(None, reported)
        if not path:  # AT_EMPTY_PATH
            return Place(OUTSIDE, start.path, start.inode, start.path)
        return self.resolve(os.path.join(self.path_of(start), path), task, follow)

    def resolve(self, path: str, task: Task, follow: bool) -> Place:
        trail = [_TOP]
        names = _reversed_names(path)
        links = 0
        while names:
            name = names.pop()
            if name == "..":
                trail = trail[:-1] or [_TOP]
                continue
            place = self._entry(trail[-1], name)
            target = self._target(place, task) if names or follow else None
            if isinstance(target, Open):
                if target.inode is not None and not names:
                    return Place(OUTSIDE, target.path, target.inode, self.path_of(target))
                target = self.path_of(target)
            if target is None or (links := links + 1) > _MAX_LINKS:
                trail.append(place)
            else:
                names += _reversed_names(target)
                if target.startswith("/"):
                    trail = [_TOP]
        return trail[-1]

    def _entry(self, parent: Place, name: str) -> Place:
        path = f"{parent.path}/{name}"
        if path == self.root:
            return Place(OUTSIDE, path, ROOT, path)
        if parent.inode is not None and isinstance(
            node := self._live.nodes[parent.inode], Directory
        ):
            return Place(parent.inode, name, node.entries.get(name), path)
        return Place(OUTSIDE, path, self._live.directory(OUTSIDE).entries.get(path), path)

    def _target(self, place: Place, task: Task) -> str | Open | None:
        """What a symbolic link, or one of the links under /proc, leads to."""
        if place.inode is not None:
            node = self._live.nodes[place.inode]
            return node.target if isinstance(node, Symlink) else None
        if place.path.startswith("/proc/"):
            link = _PROCESS_LINK.fullmatch(place.path)
            owner = link and (self._tasks.get(int(link[1])) if link[1].isdigit() else task)
            if link is None or owner is None:
                return None
            return owner.open(int(link[2])) if link[2] else owner.position.cwd
        if self.inside(place.path) or self.root.startswith(place.path + "/"):
            return None
        return os.readlink(place.path) if os.path.islink(place.path) else None


def _reversed_names(path: str) -> list[str]:
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]
