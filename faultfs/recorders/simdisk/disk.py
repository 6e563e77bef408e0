"""The simulated directory and file. Their errors are those of the system calls."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from random import Random
from types import CodeType
from typing import Literal

from faultfs.explore import PowerLoss, evict
from faultfs.faults import Call
from faultfs.models import MODELS, Device
from faultfs.recorders.simdisk.crashable import CrashableRecording, Crashed
from faultfs.recorders.simdisk.faults import DiskFault, Injector, os_error
from faultfs.trace.operations import Allocate, Op, Remove, Rename, Sync, Trace, Truncate, Write
from faultfs.trace.tree import ROOT, Directory, File, Tree

_DISK_MODULES = (__name__, "faultfs.machine.threads.disk")


class _Process:
    """What all directories and files of one life share."""

    __slots__ = ("injector", "life", "locks", "recording", "sites")

    def __init__(self, recording: CrashableRecording, injector: Injector, sites: bool) -> None:
        self.recording, self.injector, self.sites = recording, injector, sites
        self.life = recording.life
        self.locks: dict[int, SimDisk] = {}

    def live(self) -> Tree:
        if self.life != self.recording.life:
            raise Crashed
        return self.recording.live

    def site(self) -> str:
        """The caller of the disk, and its caller. A wrapper of the same call is passed over."""
        if not self.sites:
            return ""
        frame = called = sys._getframe(1)
        while frame.f_back and (
            frame.f_globals.get("__name__") in _DISK_MODULES or _wraps(frame.f_code, called.f_code)
        ):
            frame, called = frame.f_back, frame
        frames = [frame]
        if frame.f_back and not frame.f_back.f_globals.get("__name__", "").startswith("faultfs."):
            frames.append(frame.f_back)
        return ", called from ".join(
            f"{os.path.basename(f.f_code.co_filename)}:{f.f_lineno}" for f in frames
        )

    def sync(self, inode: int, kind: Literal["fsync", "fdatasync"]) -> None:
        outcome = self.injector.outcome(Call("sync"), inode)
        self.recording.emit(Sync(inode, kind, failed=outcome is not None, site=self.site()))
        if outcome:
            if outcome.evicts:
                evict(self.recording)
            raise os_error(outcome.error)


def _wraps(outer: CodeType, inner: CodeType) -> bool:
    """Whether it has the same name and as many arguments. With none, that would say too little."""
    return outer.co_name == inner.co_name and outer.co_argcount == inner.co_argcount > 1


class SimFile:
    """One open file of a `SimDisk`."""

    __slots__ = ("_closed", "_entry", "_inode", "_process", "_read_only")

    def __init__(
        self, process: _Process, inode: int, entry: tuple[int, str], read_only: bool
    ) -> None:
        self._process, self._inode, self._read_only = process, inode, read_only
        self._entry = entry  # The directory and the name by which it was opened.
        self._closed = False

    def read(self, offset: int, length: int, /) -> bytes:
        file = self._file(min(offset, length))
        self._process.injector.admit(Call("read"), self._inode)
        return file.read(offset, length)

    def write(self, offset: int, data: bytes | bytearray | memoryview, /) -> int:
        size = self._file(offset, writing=True).size
        process, whole = self._process, bytes(data)
        if not whole:
            return 0
        count = process.injector.admit(Call("write", offset, len(whole), size), self._inode)
        process.recording.emit(Write(self._inode, offset, whole[:count], site=process.site()))
        return count

    def sync(self) -> None:
        self._file()
        self._process.sync(self._inode, "fdatasync")

    def size(self) -> int:
        return self._file().size

    def allocate(self, size: int, /) -> None:
        call = Call.resizing("allocate", self._file(size, writing=True).size, size)
        if call.length:
            process = self._process
            outcome = process.injector.outcome(call, self._inode)
            if grown_bytes := outcome.stored_bytes if outcome else call.length:
                allocate = Allocate(self._inode, call.size + grown_bytes, site=process.site())
                process.recording.emit(allocate)
            if outcome:
                raise os_error(outcome.error)

    def truncate(self, size: int, /) -> None:
        old_size = self._file(size, writing=True).size
        self._process.injector.admit(Call.resizing("truncate", old_size, size), self._inode)
        self._process.recording.emit(Truncate(self._inode, size, site=self._process.site()))

    def is_in_place(self) -> bool:
        self._file()
        directory, name = self._entry
        return self._process.live().directory(directory).entries.get(name) == self._inode

    def close(self) -> None:
        self._closed = True

    def _file(self, number: int = 0, writing: bool = False) -> File:
        live = self._process.live()
        if self._closed or (writing and self._read_only):
            raise os_error(errno.EBADF)
        if number < 0:
            raise os_error(errno.EINVAL)
        return live.file(self._inode)


class SimDisk:
    """A directory in memory, which starts as `base` with `ops` done to it but not yet synced.

    With `sites`, each operation of the trace notes the source line that made it.
    """

    __slots__ = ("_inode", "_process")

    def __init__(
        self,
        base: Tree | None = None,
        ops: Iterable[Op] = (),
        *,
        capacity_bytes: int | None = None,
        sites: bool = False,
    ) -> None:
        recording = CrashableRecording(base, ops)
        self._process = _Process(recording, Injector(recording), sites)
        self._process.injector.capacity_bytes = capacity_bytes
        self._inode = ROOT

    def __str__(self) -> str:
        return "the simulated disk"

    # What a test does to the disk.

    @property
    def recording(self) -> CrashableRecording:
        return self._process.recording

    @property
    def injector(self) -> Injector:
        return self._process.injector

    def trace(self) -> Trace:
        return self.recording.trace()

    def snapshot(self) -> Tree:
        """The files as another process would read them now."""
        return self.recording.snapshot()

    def copy(self) -> "SimDisk":
        """A new disk with those files, all of them synced."""
        return SimDisk(self.snapshot())

    def inject(self, fault: DiskFault) -> None:
        self.injector.inject(fault)

    def crash_after(self, operations: int) -> None:
        """Let so many more operations happen. The next, and all use after it, raises `Crashed`."""
        self.recording.countdown = operations

    def restart(self) -> "SimDisk":
        """Kill the process, and return the disk as the next one finds it.

        The trace goes on and what was not synced is still at risk. Locks and faults end.
        """
        self.recording.crash()
        self.recording.down = False
        self.injector.heal()
        return self._at(_Process(self.recording, self.injector, self._process.sites), self._inode)

    def after_power_loss(self, random: Random, cut: int | None = None) -> "SimDisk":
        """A new disk with one of the states that a power loss can leave on any file system.

        It comes now, or after `cut` operations of the trace. This disk goes on as it was.
        """
        trace = Trace(self.recording.base, tuple(self.recording.ops[:cut]))
        space = PowerLoss(trace, MODELS["posix"])
        return SimDisk(space.image(space.sample(len(trace.ops), random)))

    def worst_power_losses(self, since: int = 0) -> Iterator["SimDisk"]:
        """A few distinct states for each sync after `since` operations, and for this moment.

        The power fails just before the sync, on a device that can destroy the block being written.
        """
        trace, seen = self.trace(), set[int]()
        space = PowerLoss(trace, MODELS["posix"], Device(4096, powersafe=False))
        syncs = [cut for cut, op in enumerate(trace.ops) if isinstance(op, Sync) and cut >= since]
        for cut in (*syncs, len(trace.ops)):
            for image in map(space.image, space.extremes(cut)):
                if image.digest() not in seen:
                    seen.add(image.digest())
                    yield SimDisk(image)

    # What the code under test does.

    def open(self, name: str, /, *, create: bool = False, read_only: bool = False) -> SimFile:
        inode = self._find(name, File, create)
        return SimFile(self._process, inode, (self._inode, name), read_only)

    def directory(self, name: str, /, *, create: bool = False) -> "SimDisk":
        return self._at(self._process, self._find(name, Directory, create))

    def names(self) -> list[str]:
        return sorted(self._entries())

    def rename(self, old: str, new: str, /) -> None:
        moved, replaced = self._node(old), self._node(new) if new in self._entries(new) else None
        if replaced is not None and old != new:
            if type(moved) is not type(replaced):
                raise os_error(errno.EISDIR if isinstance(moved, File) else errno.ENOTDIR, new)
            self._require_empty(new)
        self.injector.admit(Call("rename"), self._inode, new)
        self.recording.emit(Rename(self._inode, old, self._inode, new, site=self._process.site()))

    def remove(self, name: str, /) -> None:
        self._require_empty(name)
        self.injector.admit(Call("remove"), self._inode, name)
        self.recording.emit(Remove(self._inode, name, site=self._process.site()))

    def sync_directory(self) -> None:
        self._entries()
        self._process.sync(self._inode, "fsync")

    def lock(self) -> None:
        self._entries()
        if self._inode in self._process.locks:
            raise os_error(errno.EWOULDBLOCK)
        self._process.locks[self._inode] = self

    def unlock(self) -> None:
        if self._process.locks.get(self._inode) is self:
            del self._process.locks[self._inode]

    @staticmethod
    def _at(process: _Process, inode: int) -> "SimDisk":
        disk = SimDisk.__new__(SimDisk)
        disk._process, disk._inode = process, inode
        return disk

    def _entries(self, name: str = "_") -> dict[str, int]:
        if "/" in name or name in ("", ".", ".."):
            raise ValueError(f"{name!r} is not the name of one entry. Use directory() to descend.")
        return self._process.live().directory(self._inode).entries

    def _node(self, name: str) -> object:
        inode = self._entries(name).get(name)
        if inode is None:
            raise os_error(errno.ENOENT, name)
        return self.recording.live.nodes[inode]

    def _require_empty(self, name: str) -> None:
        node = self._node(name)
        if isinstance(node, Directory) and node.entries:
            raise os_error(errno.ENOTEMPTY, name)

    def _find(self, name: str, kind: type[File | Directory], create: bool) -> int:
        if create and name not in self._entries(name):
            self.injector.admit(Call("create"), self._inode, name)
            site = self._process.site()
            if kind is File:
                return self.recording.create(self._inode, name, site=site)
            return self.recording.create(self._inode, name, "directory", 0o755, site=site)
        if not isinstance(self._node(name), kind):
            raise os_error(errno.EISDIR if kind is File else errno.ENOTDIR, name)
        self.injector.admit(Call("open"), self._inode, name)
        return self._entries()[name]
