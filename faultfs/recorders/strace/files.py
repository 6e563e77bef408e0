"""Follows the calls that write, size and sync files."""

import os
from typing import Literal

from faultfs.recorders.linux import REFLINKS, RWF_APPEND, RWF_DSYNC, RWF_NOAPPEND, RWF_SYNC
from faultfs.recorders.modes import ACCESS_ACL, DEFAULT_ACL
from faultfs.recorders.outside import is_system_path
from faultfs.recorders.strace.acks import Terminal
from faultfs.recorders.strace.journal import MAX_WRITE_BYTES, Journal, Unfollowable, too_large
from faultfs.recorders.strace.names import Names, is_temporary
from faultfs.recorders.strace.parser import Call, descriptor
from faultfs.recorders.strace.paths import Paths
from faultfs.recorders.strace.syscalls import COPIES, destination_index
from faultfs.recorders.strace.tasks import Open, Task
from faultfs.trace.operations import Allocate, Chmod, Sync, Truncate, Write
from faultfs.trace.tree import OUTSIDE, ROOT

_FALLOC_FL_KEEP_SIZE = 1
_PLAIN_COPY = "Copy with plain reads and writes, as `dd` does."


def _write_flags(call: Call) -> int:
    return call.number(4) if call.name == "pwritev2" else 0


def _given_offset(call: Call) -> int | None:
    if call.name in ("write", "writev"):
        return None
    if call.name in COPIES:
        index = COPIES[call.name][3]
        return None if index is None else call.pointee(index)
    return None if (offset := call.number(3)) == -1 else offset


def _read_real(path: str, offset: int, length: int) -> bytes:
    if not os.path.isfile(path):
        return b""
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError:
        return b""


class Files:
    def __init__(self, journal: Journal, paths: Paths, names: Names, terminal: Terminal) -> None:
        self._journal = journal
        self._paths = paths
        self._names = names
        self._terminal = terminal
        self._live = journal.recording.live

    def opened(self, call: Call, task: Task, index: int = 0) -> Open:
        """The description behind an argument, held to the path that the kernel gave for it."""
        number, path, _ = descriptor(call.args[index])
        opened = task.open(number) if path.startswith("/") else None
        if opened is None:
            return Open(None, path, offset=-1)
        opened.path = path
        return opened

    def changed(self, opened: Open) -> int | None:
        """The inode that a call has changed through `opened`, if the trace holds it."""
        if opened.path.startswith("/") and not is_temporary(opened.flags):
            self._names.note_change(opened.path)
        if opened.inode is None and not opened.special:
            if self._paths.inside(opened.path):
                self._journal.gap(
                    f"{self._paths.shown(opened.path)} was used through a descriptor that cannot "
                    "be followed, such as one passed over a socket or opened before the workload. "
                    "Open it in the process that uses it."
                )
            elif opened.path.startswith("/"):
                self._names.touched.add(opened.path)
        return opened.inode

    def write_offset(self, call: Call, opened: Open) -> int:
        flags = _write_flags(call)
        appends = flags & RWF_APPEND or (opened.flags & os.O_APPEND and not flags & RWF_NOAPPEND)
        if appends and opened.inode is not None:  # on Linux, even for pwrite
            return self._live.file(opened.inode).size
        return opened.offset if (given := _given_offset(call)) is None else given

    def write(self, call: Call, task: Task) -> None:
        opened, length = self.opened(call, task, destination_index(call.name)), call.result
        inode, offset = self.changed(opened), self.write_offset(call, opened)
        source = self._take(call, task) if call.name in COPIES else None
        if _given_offset(call) is None and length:
            opened.offset = offset + length
        if not length or (inode is None and opened.path != self._terminal.path):
            return
        if length > MAX_WRITE_BYTES:
            raise too_large(f"writes over {MAX_WRITE_BYTES >> 20} MiB in one call")
        data = call.data(1)[:length] if source is None else self._copied(*source, length)
        if inode is None:
            self._terminal.write(data, length)
            return
        if len(data) < length and source is not None:
            self._journal.order_may_matter = True
            self._journal.read_late[inode] = (
                f"The data of a {call.name} to {self._paths.shown(opened.path)} could not be seen. "
                + _PLAIN_COPY
            )
            data = _read_real(opened.path, offset, length)
        if len(data) < length:
            self._spoil(
                opened, f"The data of a {call.name} to {{}} could not be seen. {_PLAIN_COPY}"
            )
        else:
            self._store(call, opened, Write(inode, offset, data))

    def _store(self, call: Call, opened: Open, write: Write) -> None:
        journal = self._journal
        if journal.began < len(journal.recording.ops) and (
            _given_offset(call) is None or opened.flags & os.O_APPEND
        ):
            # Which of two such writes came first decides where each landed.
            journal.raced |= any(
                isinstance(op, Write) and op.inode == write.inode for op in journal.meanwhile()
            )
        journal.emit(write)
        if opened.flags & os.O_DSYNC or _write_flags(call) & (RWF_DSYNC | RWF_SYNC):
            journal.emit(Sync(write.inode, "write"))

    def _take(self, call: Call, task: Task) -> tuple[Open, int]:
        """The source of a copy and the offset in it. The copy may move that on."""
        index, offset_index, _, _ = COPIES[call.name]
        source = self.opened(call, task, index)
        offset = None if offset_index is None else call.pointee(offset_index)
        if offset is None:
            offset = source.offset
            source.offset += call.result
        return source, offset

    def _copied(self, source: Open, offset: int, length: int) -> bytes:
        if source.inode is None:
            known = offset >= 0 and source.path not in self._names.touched
            return _read_real(source.path, offset, length) if known else b""
        if source.inode in self._journal.unknown or source.inode in self._journal.spoiled:
            return b""
        return self._live.file(source.inode).read(offset, length)

    def _spoil(self, opened: Open, sentence: str) -> None:
        sentence = sentence.format(self._paths.shown(opened.path))
        if opened.inode is None:
            self._journal.gap(sentence)
        else:
            self._journal.spoiled.setdefault(opened.inode, sentence)

    def truncate(self, call: Call, task: Task) -> None:
        if call.name.startswith("f"):
            opened = self.opened(call, task)
        else:
            place = self._paths.argument(call, task, follow=True)
            if place.inode is None and self._paths.inside(place.path):
                raise Unfollowable(f"{self._paths.shown(place.path)} is unknown")
            opened = Open(place.inode, place.path)
        if (inode := self.changed(opened)) is not None:
            self._journal.emit(Truncate(inode, call.number(1)))

    def allocate(self, call: Call, task: Task) -> None:
        opened, mode = self.opened(call, task), call.number(1)
        if (inode := self.changed(opened)) is None:
            return
        if mode == 0:
            self._journal.emit(Allocate(inode, call.number(2) + call.number(3)))
        elif mode != _FALLOC_FL_KEEP_SIZE:
            self._spoil(
                opened,
                "fallocate punched, zeroed or moved a range of {}: no model has that. "
                "Configure the program to write zeros instead.",
            )

    def reflink(self, call: Call, task: Task) -> None:
        if call.number(1) & 0xFFFF in REFLINKS:
            opened = self.opened(call, task)
            if self.changed(opened) is not None:
                self._spoil(
                    opened,
                    "{} got its data from a reflink: no model has that. "
                    "Copy without one, as with `cp --reflink=never`.",
                )

    def chmod(self, call: Call, task: Task) -> None:
        if (inode := self.opened(call, task).inode) is not None:
            self._journal.emit(Chmod(inode, call.number(1) & 0o7777))

    def set_attribute(self, call: Call, task: Task) -> None:
        name = call.path(1)
        if name not in (ACCESS_ACL, DEFAULT_ACL):
            return
        if call.name.startswith("f"):
            inode = self.opened(call, task).inode
        else:
            inode = self._paths.argument(call, task, follow=not call.name.startswith("l")).inode
        acl = call.data(2) if "set" in call.name else b""
        if inode is not None and (mode := self._names.modes.set_acl(inode, name, acl)) is not None:
            self._journal.emit(Chmod(inode, mode))

    def sync(self, call: Call, task: Task) -> None:
        opened = self.opened(call, task)
        kind: Literal["fsync", "fdatasync"] = "fsync" if call.name == "fsync" else "fdatasync"
        if opened.inode is not None:
            self.emit_sync(opened.inode, kind, failed=not call.succeeded)
        elif self._paths.inside(opened.path):
            self.changed(opened)
        elif call.succeeded and self._names.crossings == {opened.path}:
            # The trace has one directory for all that is outside, and this is the one that matters.
            self.emit_sync(OUTSIDE, kind)

    def sync_all(self, call: Call, task: Task) -> None:
        if call.name == "sync" or self._on_our_file_system(self.opened(call, task).path):
            self.emit_sync(ROOT, "all")

    def _on_our_file_system(self, path: str) -> bool:
        if not path.startswith("/") or self._paths.inside(path):
            return path.startswith("/")
        if is_system_path(path):
            return False
        while not os.path.exists(path):
            path = os.path.dirname(path)
        return os.stat(path).st_dev == os.stat(os.path.dirname(self._paths.root)).st_dev

    def emit_sync(
        self,
        inode: int,
        kind: Literal["fsync", "fdatasync", "msync", "all"],
        failed: bool = False,
        span: tuple[int, int] | None = None,
    ) -> None:
        began = self._journal.began
        overlapped = began < len(self._journal.recording.ops)
        self._journal.emit(Sync(inode, kind, began if overlapped else None, failed, span))
