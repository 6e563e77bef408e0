"""What the kernel would know of the recorded process."""

import errno
import os
import posix
import stat
import sys
import threading
import time
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pyfakefs.fake_file import FakeFile

from faultfs.faults import Call, CallKind
from faultfs.recorders.failing import Outcome
from faultfs.recorders.looks import Looks
from faultfs.recorders.modes import Modes
from faultfs.recorders.outside import adopt
from faultfs.recorders.python.names import Names, Place, error
from faultfs.recorders.python.table import Table
from faultfs.recorders.sites import site_of
from faultfs.snapshot import read_file
from faultfs.trace.recording import Recording
from faultfs.trace.tree import Node, Symlink


class Request(NamedTuple):
    """A call on a path under the root, which is about to be made."""

    name: str
    path: str
    """Relative to the root."""
    site: str
    call: Call
    inode: int = 0
    direct: bool = False


Injector = Callable[[Request], Outcome | None]
"""Says what becomes of a call. None lets it run as it is."""


def cannot_follow(what: str) -> str:
    return f"The Python recorder cannot follow {what}. Record with strace instead."


class Process:
    def __init__(
        self,
        recording: Recording,
        root: str,
        report_gap: Callable[[str], None],
        injector: Injector | None = None,
        sites: bool = True,
        report_outside: Callable[[str], object] = str,
        acls: dict[str, bytes] | None = None,
    ) -> None:
        self.recording, self.injector = recording, injector
        self._report_gap, self._sites = report_gap, sites
        self._report_outside = cache(report_outside)
        self.table = Table()
        self.names = Names(recording.live, root, self.table.node)
        self.inside = set(self.names.inodes.values())
        """The inodes that are, or once were, under the root."""
        self.modes = Modes(recording.live, acls or {})
        self.looks: Looks | None = None
        """Without this, a shared and writable map is refused."""
        self.dead = False
        self.lock = threading.RLock()
        """Held for each whole call, so the trace has the order in which threads really ran."""
        self.unlocked = threading.Condition(self.lock)
        self.buffer_type: Callable[[type], type] = lambda kind: kind
        """Given one of Python's buffered files, the class that `open` makes in its place."""
        self._started_ns = time.time_ns()
        weakref.finalize(self, self.table.close_all).atexit = False

    def site(self) -> str:
        return site_of(sys._getframe()) if self._sites else ""

    def look(self) -> None:
        """Emit what has been stored through maps. Each call and each ack does this first."""
        if self.looks and (files := self.table.stored_into):
            stand_ins = {inode: self.table.maps[inode] for inode in files}
            for write in self.looks.look(stand_ins, threading.active_count() > 1, self.site()):
                self.recording.emit(write)
                self.note_change(files[write.inode].path)
            for stand_in in stand_ins.values():
                posix.lseek(stand_in, 0, os.SEEK_SET)  # another offset would mean native use

    def begin(self, kind: CallKind, *places: Place, name: str = "") -> str:
        """Start a call on names, which may meet an error, and return its site."""
        self.look()
        site = self.site()
        if self.injector and any(self.names.is_inside(place.path) for place in places):
            path = self.relative(places[-1].path)
            if outcome := self.injector(Request(name or kind, path, site, Call(kind))):
                raise error(outcome.error)
        return site

    def note_change(self, path: str) -> None:
        if not self.names.is_inside(path):
            self._report_outside(path)

    def relative(self, path: str) -> str:
        return "." if path == self.names.root else path.removeprefix(self.names.root + "/")

    def gap(self, what: str) -> str:
        sentence = cannot_follow(what)
        self._report_gap(sentence)
        return sentence

    def refusal(self, what: str) -> OSError:
        """Note a gap, and make the error that stops the call from reaching a real file."""
        site = site_of(sys._getframe())
        return PermissionError(errno.EPERM, self.gap(f"{what} at {site}" if site else what))

    def audit_descriptor(self, descriptor: int) -> None:
        if self.table.was_used(descriptor):
            path = self.relative(self.table.files[descriptor].path)
            self.gap(f"native code that used the descriptor of {path}")

    def audit_descriptors(self) -> None:
        for descriptor in list(self.table.files):
            self.audit_descriptor(descriptor)

    def own(self, place: Place) -> int | None:
        """The inode of a node that is about to change. A real file is copied first."""
        node, names = place.node, self.names
        assert node is not None
        if node in names.real:
            path = names.real[node]
            status = posix.lstat(path)
            if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                raise self.refusal(f"a change to {path}, which is outside the root")
            if status.st_ctime_ns > self._started_ns:
                self.gap(f"how {path} was written")
            names.inodes[node] = adopt(self.recording, place.path, self._read(node, path))
            del names.real[node]
        return names.inodes.get(node)

    def enter(self, node: FakeFile) -> None:
        """Note that `node`, with all below it, has come under the root."""
        waiting = [node]
        for each in waiting:
            self.inside.add(self.names.inodes[each])
            waiting += getattr(each, "entries", {}).values()

    def _read(self, node: FakeFile, path: str) -> Node:
        if stat.S_ISLNK(node.st_mode):
            return Symlink(self.names.target(node))
        return read_file(Path(path))  # still a mirror, so this opens the real file
