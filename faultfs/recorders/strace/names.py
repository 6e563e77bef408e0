"""Follows the calls that make, move and remove names, under the root and outside it."""

import os
import stat
from pathlib import Path
from typing import Literal

from faultfs.recorders.modes import Modes
from faultfs.recorders.outside import adopt, is_system_path
from faultfs.recorders.strace.journal import Journal, Unfollowable
from faultfs.recorders.strace.parser import Call, descriptor
from faultfs.recorders.strace.paths import Paths, Place
from faultfs.recorders.strace.syscalls import last_path_index
from faultfs.recorders.strace.tasks import Open, Task
from faultfs.snapshot import read_file
from faultfs.trace.operations import Chmod, Link, Remove, Rename, Truncate
from faultfs.trace.tree import OUTSIDE, ROOT, Directory, File, Node, Symlink

_AT_SYMLINK_FOLLOW = 0x400
_RENAME_EXCHANGE = 2
_MAKE_IT = "Let the workload make that file, or let setup put it under the root."


def open_flags(call: Call) -> int:
    if call.name == "creat":
        return os.O_CREAT | os.O_WRONLY | os.O_TRUNC
    if call.name == "openat2":
        return call.member("flags")
    return call.number(last_path_index(call.name) + 1)


def is_temporary(flags: int) -> bool:
    return flags & os.O_TMPFILE == os.O_TMPFILE


def _open_mode(call: Call) -> int:
    return call.member("mode") if call.name == "openat2" else call.number(-1)


class Names:
    def __init__(self, journal: Journal, paths: Paths, acls: dict[str, bytes]) -> None:
        self._journal = journal
        self._paths = paths
        self._live = journal.recording.live
        self.modes = Modes(self._live, acls)
        self._specials: set[tuple[int, str]] = set()
        """The entries that hold pipes, sockets and devices, which no tree does."""
        self.touched: set[str] = set()
        """Files outside that were there before the workload changed them."""
        self.adopted: set[int] = set()
        """Files that were there before, came in, and were read a moment after."""
        self.consumed = False
        """Whether such a file has left its place outside."""
        self.crossings: set[str] = set()
        """The directories outside that a name has moved to or from."""
        self.created: set[str] = set()
        """The paths outside that the workload created, or opened with O_CREAT."""
        self.changed: set[str] = set()
        """The paths outside that it wrote, linked, renamed or removed."""

    def note_change(self, *paths: str) -> None:
        self.changed.update(path for path in paths if not self._paths.inside(path))

    def is_special(self, place: Place) -> bool:
        return place[:2] in self._specials

    def open(self, call: Call, task: Task) -> None:
        flags = open_flags(call)
        number, path, deleted = descriptor(call.returned)
        if not path.startswith("/"):  # a pipe, by way of /dev/fd
            task.descriptors.pop(number, None)
            return
        if deleted or is_temporary(flags):
            place = self._paths.argument(call, task, follow=True)
        else:
            place = self._paths.resolve(path, task, follow=False)
        opened = Open(place.inode, path, flags, special=self.is_special(place))
        if is_temporary(flags):
            parent = place.inode or OUTSIDE
            mode = self.modes.of_new(parent, _open_mode(call), task.position.umask)
            opened.inode = self._journal.recording.create(parent, None, "file", mode)
            self._journal.note_last()
        elif not opened.special and not flags & os.O_PATH:
            self._create_or_truncate(call, task, place, opened)
        task.descriptors[number] = opened, bool(flags & os.O_CLOEXEC)

    def _create_or_truncate(self, call: Call, task: Task, place: Place, opened: Open) -> None:
        if opened.flags & os.O_TRUNC:
            self.note_change(place.path)
        if place.inode is not None:
            if opened.flags & os.O_TRUNC:
                self._journal.emit(Truncate(place.inode, 0))
        elif opened.flags & os.O_CREAT and self._may_hold_files(place):
            opened.inode = self._create(place, "file", self._mode(place, task, _open_mode(call)))
        elif opened.flags & os.O_TRUNC:
            self.touched.add(place.path)

    def _may_hold_files(self, place: Place) -> bool:
        return place.directory != OUTSIDE or not is_system_path(place.path)

    def _create(
        self, place: Place, kind: Literal["file", "directory", "symlink"], mode: int, to: str = ""
    ) -> int:
        self._check_parent(place)
        inode = self._journal.recording.create(
            place.directory, place.name, kind, stat.S_IMODE(mode), to
        )
        self._journal.note_last()
        self._paths.moved(inode, place)
        if not self._paths.inside(place.path):
            self.created.add(place.path)
        return inode

    def _check_parent(self, place: Place) -> None:
        if place.directory == OUTSIDE and self._paths.inside(place.path):
            if place.inode == ROOT:
                raise Unfollowable("it replaces the root itself", "Work in a directory below it.")
            raise Unfollowable(f"the directory of {self._paths.shown(place.path)} is unknown")

    def mkdir(self, call: Call, task: Task) -> None:
        place = self._paths.argument(call, task)
        mode = self.modes.of_new(place.directory, call.number(-1), task.position.umask, True)
        self.modes.made_directory(place.directory, self._create(place, "directory", mode))

    def _mode(self, place: Place, task: Task, asked: int) -> int:
        return self.modes.of_new(place.directory, asked, task.position.umask)

    def symlink(self, call: Call, task: Task) -> None:
        self._create(self._paths.argument(call, task), "symlink", 0o777, call.path(0))

    def mknod(self, call: Call, task: Task) -> None:
        place, mode = self._paths.argument(call, task), call.number(last_path_index(call.name) + 1)
        if stat.S_IFMT(mode) in (0, stat.S_IFREG):
            self._create(place, "file", self._mode(place, task, mode))
        else:
            self._specials.add(place[:2])

    def bind(self, call: Call, task: Task) -> None:
        if 'sun_path="' in call.args[1]:
            self._specials.add(self._paths.argument(call, task)[:2])

    def chmod(self, call: Call, task: Task) -> None:
        inode = self._paths.argument(call, task, follow=True).inode
        if inode is not None:
            self._journal.emit(Chmod(inode, call.number(last_path_index(call.name) + 1) & 0o7777))

    def remove(self, call: Call, task: Task) -> None:
        place = self._paths.argument(call, task)
        if place.inode is None and self._paths.inside(place.path) and not self.is_special(place):
            raise Unfollowable(f"{self._paths.shown(place.path)} is unknown")
        self.note_change(place.path)
        self._remove(place)

    def _remove(self, place: Place) -> None:
        self._check_parent(place)
        self._specials.discard(place[:2])
        if place.inode is not None:
            self._journal.emit(Remove(place.directory, place.name))

    def link(self, call: Call, task: Task) -> None:
        follow = call.name == "linkat" and bool(call.number(4) & _AT_SYMLINK_FOLLOW)
        old, new = self._paths.argument(call, task, 0, follow), self._paths.argument(call, task, 1)
        self._check_parent(new)
        self.note_change(new.path)
        if self.is_special(old):
            self._specials.add(new[:2])
        elif (inode := self._subject(old, new)) is not None:
            self._journal.emit(Link(new.directory, new.name, inode))

    def rename(self, call: Call, task: Task) -> None:
        old, new = self._paths.argument(call, task, 0), self._paths.argument(call, task, 1)
        exchange = call.name == "renameat2" and bool(call.number(4) & _RENAME_EXCHANGE)
        self._check_parent(old)
        self._check_parent(new)
        self.note_change(old.path, new.path)
        if self.is_special(old) and not exchange:
            self._specials.remove(old[:2])
            self._remove(new)
            self._specials.add(new[:2])
            return
        inode = self._subject(old, new)
        other = self._subject(new, old) if exchange else None
        if inode is None or (exchange and other is None):  # all of it is outside
            self._forget(old, new)
            return
        self._specials.discard(new[:2])
        self.consumed |= old.inode is None
        self._journal.emit(Rename(old.directory, old.name, new.directory, new.name, exchange))
        self._paths.moved(inode, new)
        if other is not None:
            self._paths.moved(other, old)
        for here, there in (old, new), (new, old):
            if here.directory == OUTSIDE and self._paths.inside(there.path):
                self.crossings.add(os.path.dirname(here.path))

    def _forget(self, old: Place, new: Place) -> None:
        """Stop following two names outside, after a rename of something that is not followed."""
        if new.inode is not None or old.inode is not None or self._changed(old.path):
            self.touched |= {old.path, new.path}
        self._remove(old)
        self._remove(new)

    def _changed(self, path: str) -> bool:
        known = [*self.touched, *self._live.directory(OUTSIDE).entries]
        return any((other + "/").startswith(path + "/") for other in known)

    def _subject(self, old: Place, new: Place) -> int | None:
        """The inode that gets a new name. What was outside before the run joins the trace now."""
        if old.inode is not None:
            return old.inode
        if old.directory != OUTSIDE or self._paths.inside(old.path):
            raise Unfollowable(f"{self._paths.shown(old.path)} is unknown")
        if new.directory == OUTSIDE:
            return None
        changed = self._changed(old.path)
        self._journal.order_may_matter = True
        try:
            inode = self._adopt(old.path, Path(new.path))
        except OSError as error:
            raise Unfollowable(
                f"{old.path} came in, and was gone before it was read", _MAKE_IT
            ) from error
        if changed:
            self._journal.spoiled[inode] = (
                f"{old.path} was there before the run, and the workload changed it before it "
                "brought it under the root, so its earlier content is unknown. " + _MAKE_IT
            )
        return inode

    def _adopt(self, path: str, real: Path) -> int:
        status = real.lstat()
        node: Node = File()
        if stat.S_ISDIR(status.st_mode):
            children = {
                name: self._adopt(f"{path}/{name}", real / name)
                for name in sorted(os.listdir(real))
            }
            node = Directory(children, stat.S_IMODE(status.st_mode))
        elif stat.S_ISLNK(status.st_mode):
            node = Symlink(os.readlink(real))
        elif stat.S_ISREG(status.st_mode):
            node = read_file(real)
        inode = adopt(self._journal.recording, path, node)
        self.adopted.add(inode)
        for name, child in node.entries.items() if isinstance(node, Directory) else ():
            self._paths.moved(child, Place(inode, name, child, f"{path}/{name}"))
        return inode
