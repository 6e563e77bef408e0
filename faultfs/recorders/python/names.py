"""The names that a recorded process sees: a pyfakefs file system laid over the real one.

pyfakefs holds names, modes, owners and times, and decides which changes succeed. The bytes of
files are in the `Recording`. A real path is mirrored when it is first looked up, and reads of it
go to the real file until the process changes it. Code in this package makes its own real calls
through `posix`, which is not redirected.
"""

import errno
import os
import posix
import stat
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from pyfakefs.fake_file import FakeDirectory, FakeFile
from pyfakefs.fake_filesystem import FakeFilesystem

from faultfs.trace.tree import OUTSIDE, ROOT, Directory, Symlink, Tree

_MAX_LINKS = 40
_MAX_NAME_BYTES = 255


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Place(NamedTuple):
    """Where a path leads. `path` is absolute, with no link or `..` before its last name."""

    path: str
    parent: FakeDirectory
    name: str
    node: FakeFile | None


class Names:
    def __init__(self, tree: Tree, root: str, opened: Callable[[int], FakeFile | None]) -> None:
        self.fake = FakeFilesystem()
        self.fake.is_case_sensitive = True
        self.root = root
        self.inodes: dict[FakeFile, int] = {}
        """The nodes that the recording holds."""
        self.real: dict[FakeFile, str] = {self.fake.root: "/"}
        """The nodes that mirror a real path, which the process has not changed."""
        self.linkable: set[FakeFile] = set()
        """The files without a name that may get one: a removed file may not."""
        self._seen: set[tuple[FakeDirectory, str]] = set()
        self._opened = opened
        self.top = self._mount(tree)
        """The directory at `root`."""
        self.cwd: FakeDirectory | None = None
        """`None` until the process leaves the real working directory."""

    def locate(self, path: str, follow: bool = True, start: FakeDirectory | None = None) -> Place:
        """Resolve `path` as the kernel does. pyfakefs would drop a `..` before it follows links."""
        if not path:
            raise error(errno.ENOENT)
        if "\0" in path:
            raise ValueError("embedded null byte")
        start = start or self.cwd
        if not path.startswith("/"):
            path = f"{posix.getcwd() if start is None else self.path_of(start)}/{path}"
        top = self.fake.root
        walked = [Place("", top, "", top)]
        waiting = _parts(path)
        links = 0
        while waiting:
            here, name = walked[-1], waiting.pop()
            if not isinstance(here.node, FakeDirectory):
                raise error(errno.ENOTDIR if here.node else errno.ENOENT)
            if name in (".", ".."):
                del walked[max(1, len(walked) - (name == "..")) :]
                continue
            place = Place(f"{here.path}/{name}", here.node, name, self._child(here.node, name))
            if name.isdigit() and (waiting or follow) and _lists_descriptors(here.path):
                place = self._descriptor(place)
            if place.node and stat.S_ISLNK(place.node.st_mode) and (waiting or follow):
                if (links := links + 1) > _MAX_LINKS:
                    raise error(errno.ELOOP)
                target = self.target(place.node)
                waiting += _parts(target)
                del walked[1 if target.startswith("/") else len(walked) :]
            else:
                walked.append(place)
        found = walked[-1]
        if path.endswith("/") and found.node and not isinstance(found.node, FakeDirectory):
            raise error(errno.ENOTDIR)
        return found if found.path else found._replace(path="/")

    def path_of(self, directory: FakeDirectory) -> str:
        if directory is not self.fake.root and not self.is_linked(directory):
            raise error(errno.ENOENT)
        return str(directory.path)

    def is_linked(self, directory: FakeDirectory) -> bool:
        parent = directory.parent_dir() if directory.parent_dir else None
        return parent is not None and parent.entries.get(directory.name) is directory

    def is_inside(self, path: str) -> bool:
        return path == self.root or path.startswith(self.root + "/")

    def entry(self, place: Place) -> tuple[int, str]:
        """The directory and name by which the trace knows `place`."""
        inode = self.inodes.get(place.parent)
        return (OUTSIDE, place.path) if inode is None else (inode, place.name)

    def target(self, link: FakeFile) -> str:
        return os.fsdecode(link.byte_contents or b"")

    def listing(self, directory: FakeDirectory) -> list[str]:
        names = set(directory.entries)
        if directory in self.real:
            found = posix.listdir(self.real[directory])
            names.update(name for name in found if (directory, name) not in self._seen)
        return sorted(names)

    def new_node(self, name: str, mode: int, target: str = "") -> FakeFile:
        if stat.S_ISDIR(mode):
            return FakeDirectory(name, stat.S_IMODE(mode), filesystem=self.fake)
        return FakeFile(
            name, mode, target, self.fake, sys.getfilesystemencoding(), "surrogateescape"
        )

    def add(self, place: Place, node: Any) -> None:
        node.name = place.name  # pyfakefs takes the name of an entry from its node
        place.parent.add_entry(node)

    def _child(self, directory: FakeDirectory, name: str) -> FakeFile | None:
        if len(os.fsencode(name)) > _MAX_NAME_BYTES:
            raise error(errno.ENAMETOOLONG)
        if name in directory.entries:
            self._seen.add((directory, name))
        elif directory in self.real and (directory, name) not in self._seen:
            self._mirror(directory, name, os.path.join(self.real[directory], name))
        return directory.entries.get(name)

    def _mirror(self, directory: FakeDirectory, name: str, path: str, follow: bool = False) -> None:
        try:
            mode = posix.stat(path, follow_symlinks=follow).st_mode
        except FileNotFoundError:
            return
        if stat.S_ISDIR(mode):  # the mirror is ours, so it gets the rights that we really have
            mode = stat.S_IFDIR | (0o755 if posix.access(path, os.W_OK) else 0o555)
        node = self.new_node(name, mode, posix.readlink(path) if stat.S_ISLNK(mode) else "")
        self.real[node] = path
        self._attach(directory, name, node)

    def _descriptor(self, place: Place) -> Place:
        """`/proc/self/fd/N` leads to an open file, which may have no other name."""
        if node := self._opened(int(place.name)):
            return place._replace(node=node)
        if place.node and (int(place.name) <= 2 or not self.target(place.node).startswith("/")):
            stream = self.new_node(place.name, stat.S_IFIFO | 0o600)
            self.real[stream] = place.path
            return place._replace(node=stream)
        return place

    def _attach(self, directory: FakeDirectory, name: str, node: FakeFile) -> None:
        """Add what is there from the start, which needs no permission."""
        directory.entries[name] = node
        node.parent_dir = weakref.ref(directory)
        node.st_dev = directory.st_dev
        node.st_nlink += 1
        directory.st_nlink += 1  # pyfakefs takes one off for each entry that is removed
        self._seen.add((directory, name))

    def _mount(self, tree: Tree) -> FakeDirectory:
        folder = self.fake.root
        *above, last = self.root[1:].split("/")
        for name in above:
            if self._child(folder, name) is None:
                self._attach(folder, name, self.new_node(name, stat.S_IFDIR | 0o555))
            folder = cast(FakeDirectory, folder.entries[name])
        nodes: dict[int, FakeFile] = {}
        waiting = [(folder, last, ROOT)]
        for folder, name, inode in waiting:
            if inode not in nodes:
                node = tree.nodes[inode]
                if isinstance(node, Directory):
                    made = FakeDirectory(name, node.mode, filesystem=self.fake)
                    waiting += [(made, *entry) for entry in node.entries.items()]
                    nodes[inode] = made
                elif isinstance(node, Symlink):
                    nodes[inode] = self.new_node(name, stat.S_IFLNK | node.mode, node.target)
                else:
                    nodes[inode] = self.new_node(name, stat.S_IFREG | node.mode)
                self.inodes[nodes[inode]] = inode
            self._attach(folder, name, nodes[inode])
        return cast(FakeDirectory, nodes[ROOT])


def _parts(path: str) -> list[str]:
    """The names in `path`, last first."""
    return [name for name in reversed(path.split("/")) if name]


def _lists_descriptors(path: str) -> bool:
    return path in ("/dev/fd", f"/proc/{os.getpid()}/fd")
