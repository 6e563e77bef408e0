"""Makes the calls of a trace again, on a real file system, and notes where each fell in the log."""

import os
import resource
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from random import Random

from faultfs.kernel import linux
from faultfs.kernel.blocklog import Played
from faultfs.kernel.real_disk import RealDisk
from faultfs.kernel.writeback import WritebackPlan, controlled_writeback
from faultfs.snapshot import write_tree
from faultfs.trace.operations import (
    Allocate,
    Chmod,
    Create,
    Link,
    Op,
    Remove,
    Rename,
    Sync,
    Trace,
    Truncate,
    Write,
)
from faultfs.trace.recording import Recording
from faultfs.trace.tree import OUTSIDE, ROOT, Directory, File, Tree


def _flat(name: str) -> str:
    """Entries of OUTSIDE are whole paths."""
    return name.replace("%", "%%").replace("/", "%")[-200:]


def _places(disk: RealDisk, base: Tree) -> Iterator[tuple[int, Path, Tree]]:
    outside = {_flat(name): inode for name, inode in base.directory(OUTSIDE).entries.items()}
    yield ROOT, disk.root, base
    yield OUTSIDE, disk.folder / "outside", base.replacing(ROOT, Directory(outside))


def lay_out(disk: RealDisk, base: Tree) -> int:
    """Save a disk that holds `base`."""

    def write() -> None:
        for _, folder, tree in _places(disk, base):
            write_tree(tree, folder)

    return disk.prepare(write)[0]


def _inodes(op: Op) -> list[int]:
    fields = ("inode", "directory", "old_directory", "new_directory")
    return [getattr(op, name) for name in fields if hasattr(op, name)]


def play(disk: RealDisk, start: int, trace: Trace, plan: WritebackPlan, random: Random) -> Played:
    """Make the calls of `trace` on the disk `start`, which `lay_out` saved."""

    def perform() -> Played:
        with (
            closing(_Player(disk, trace)) as player,
            controlled_writeback(disk, plan, random) as writeback,
        ):
            player.play(writeback.pause)
            writeback.settle()
            return player.finish()

    return disk.run_mounted(start, perform)


class _Player:
    def __init__(self, disk: RealDisk, trace: Trace) -> None:
        self._disk, self._ops = disk, trace.ops
        self._recording = Recording(trace.base)
        self._last_use = {inode: at for at, op in enumerate(trace.ops) for inode in _inodes(op)}
        self._descriptors: dict[int, int] = {}
        """By inode. Each is closed after its last use, so that a removal frees its blocks."""
        self._began: list[int] = []
        self._returned: list[int] = []
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        for top, folder, tree in _places(disk, trace.base):
            self._descriptors[top] = os.open(folder, os.O_RDONLY)
            for path, inode, node in tree.walk():
                if inode in self._last_use and inode not in self._descriptors:
                    flags = os.O_RDWR if isinstance(node, File) else os.O_PATH | os.O_NOFOLLOW
                    flags = os.O_RDONLY if isinstance(node, Directory) else flags
                    self._descriptors[inode] = os.open(folder / path, flags)

    def play(self, pause: Callable[[Recording], None]) -> None:
        """Make each call, and then give `pause` the calls so far."""
        for index, op in enumerate(self._ops):
            if _ends_a_write(op):
                self._began.append(self._began[-1])
                self._returned.append(self._returned[-1])
            else:
                self._began.append(self._disk.position())
                self._call(op, synced=any(map(_ends_a_write, self._ops[index + 1 : index + 2])))
                self._returned.append(self._disk.position())
            self._recording.emit(op)
            pause(self._recording)
            for inode in set(_inodes(op)) - {ROOT, OUTSIDE}:
                if self._last_use[inode] == index and inode in self._descriptors:
                    os.close(self._descriptors.pop(inode))

    def finish(self) -> Played:
        return Played(self._disk.stop_log(), self._began, self._returned)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _path(self, directory: int, name: str) -> Path:
        name = _flat(name) if directory == OUTSIDE else name
        return Path(f"/proc/self/fd/{self._descriptors[directory]}", name)

    def _call(self, op: Op, synced: bool) -> None:
        open_as = self._descriptors
        match op:
            case Create():
                open_as[op.inode] = self._create(op)
            case Link():
                # Only with a directory descriptor does Python call `linkat`, which can follow.
                source, name = (
                    f"/proc/self/fd/{open_as[op.inode]}",
                    self._path(op.directory, op.name),
                )
                os.link(source, name, src_dir_fd=open_as[ROOT], follow_symlinks=True)
            case Remove():
                path = self._path(op.directory, op.name)
                (os.rmdir if path.is_dir() and not path.is_symlink() else os.unlink)(path)
            case Rename():
                old = self._path(op.old_directory, op.old_name)
                new = self._path(op.new_directory, op.new_name)
                (linux.exchange if op.exchange else os.rename)(old, new)
            case Write():
                os.pwritev(open_as[op.inode], [op.data], op.offset, os.RWF_DSYNC * synced)
            case Truncate():
                os.ftruncate(open_as[op.inode], op.size)
            case Allocate() if op.size:
                os.posix_fallocate(open_as[op.inode], 0, op.size)
            case Chmod():
                os.fchmod(open_as[op.inode], op.mode)
            case Sync(kind="all"):
                linux.sync_file_system(open_as[ROOT])
            case Sync():
                (os.fsync if op.kind == "fsync" else os.fdatasync)(open_as[op.inode])

    def _create(self, op: Create) -> int:
        os.umask(0)
        path = self._path(op.directory, op.name or "")
        if op.kind == "directory":
            path.mkdir(op.mode)
            return os.open(path, os.O_RDONLY)
        if op.kind == "symlink":
            path.symlink_to(op.target)
            return os.open(path, os.O_PATH | os.O_NOFOLLOW)
        flags = os.O_TMPFILE if op.name is None else os.O_CREAT | os.O_EXCL
        return os.open(path, flags | os.O_RDWR, op.mode)


def _ends_a_write(op: Op) -> bool:
    return isinstance(op, Sync) and op.kind == "write"
