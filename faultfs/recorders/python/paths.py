"""The calls that open a path or change names. Each replaces the function of its name in `os`."""

import errno
import os
import posix
import stat
import time
from typing import Literal

from pyfakefs import helpers
from pyfakefs.fake_file import FakeDirectory, FakeFile

from faultfs.recorders.python import descriptors
from faultfs.recorders.python.names import Place, error
from faultfs.recorders.python.state import Process
from faultfs.recorders.python.table import O_PATH, OpenFile
from faultfs.trace.operations import Link, Remove, Rename, Truncate
from faultfs.trace.tree import OUTSIDE

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_TMPFILE = getattr(os, "O_TMPFILE", -1)
_KINDS: dict[int, Literal["file", "directory", "symlink"]] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symlink",
}


def locate(process: Process, path: AnyPath, dir_fd: int | None, follow: bool = True) -> Place:
    text = os.fsdecode(path)
    if dir_fd is None or text.startswith("/"):
        return process.names.locate(text, follow)
    start = process.table.node(dir_fd)
    if start is None:
        posix.fstat(dir_fd)
        raise process.refusal("a directory descriptor from before the recording")
    if not isinstance(start, FakeDirectory):
        raise error(errno.ENOTDIR)
    return process.names.locate(text, follow, start)


def existing(place: Place) -> FakeFile:
    if place.node is None:
        raise error(errno.ENOENT)
    return place.node


def permits(process: Process, node: FakeFile, rights: int) -> bool:
    """`rights` are those of `os.access`."""
    if node in process.names.real:
        return posix.access(process.names.real[node], rights)
    if helpers.is_root():
        return not rights & os.X_OK or isinstance(node, FakeDirectory) or bool(node.st_mode & 0o111)
    return node.has_permission(rights << 6)


def _create(process: Process, place: Place, name: str, mode: int, target: str = "") -> Place:
    if place.node is not None:
        raise error(errno.EEXIST)
    site = process.begin("create", place, name=name)
    node = process.names.new_node(place.name, mode, target)
    process.names.add(place, node)
    _register(process, place, node, *process.names.entry(place), site)
    _touch(process, place)
    return place._replace(node=node)


def _register(
    process: Process, place: Place, node: FakeFile, directory: int, name: str | None, site: str
) -> None:
    kind, mode = _KINDS[stat.S_IFMT(node.st_mode)], stat.S_IMODE(node.st_mode)
    target = process.names.target(node)
    process.names.inodes[node] = process.recording.create(directory, name, kind, mode, target, site)
    _arrive(process, place, node)


def _arrive(process: Process, place: Place, node: FakeFile) -> None:
    if process.names.is_inside(place.path):
        process.enter(node)


def _touch(process: Process, *places: Place) -> None:
    for place in places:
        process.note_change(place.path)
        times = place.parent.stat_result
        times.st_mtime_ns = times.st_ctime_ns = time.time_ns()


def _new_mode(process: Process, parent: FakeFile, kind: int, asked: int) -> int:
    inode, umask = process.names.inodes.get(parent, OUTSIDE), process.names.fake.umask
    return kind | process.modes.of_new(inode, asked, umask, kind == stat.S_IFDIR)


def open(
    process: Process, path: AnyPath, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
) -> int:
    if flags & O_PATH:
        flags &= O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
    unnamed = flags & _TMPFILE == _TMPFILE
    if (flags & os.O_CREAT and flags & os.O_DIRECTORY) or (unnamed and not flags & os.O_ACCMODE):
        raise error(errno.EINVAL)
    exclusive = flags & os.O_CREAT and flags & os.O_EXCL
    place = locate(process, path, dir_fd, not (exclusive or flags & os.O_NOFOLLOW))
    if unnamed:
        place = _create_unnamed(process, place, mode)
        if not flags & os.O_EXCL:
            process.names.linkable.add(existing(place))
    elif flags & os.O_CREAT and (exclusive or place.node is None):
        if os.fsdecode(path).endswith("/"):
            raise error(errno.EISDIR)
        place = _create(
            process, place, "create", _new_mode(process, place.parent, stat.S_IFREG, mode)
        )
    elif _stays_real(process, place, flags):
        return posix.open(process.names.real[existing(place)], flags & ~os.O_CREAT)
    else:
        return _open_existing(process, place, flags)
    return process.table.add(OpenFile(existing(place), process.own(place), place.path, flags))


def _changes(flags: int) -> bool:
    return bool(flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC))


def _stays_real(process: Process, place: Place, flags: int) -> bool:
    """Devices and pipes are no files, and a real file may be read until it is changed."""
    if place.node is None or place.node not in process.names.real:
        return False
    mode = place.node.st_mode
    return stat.S_ISCHR(mode) or stat.S_ISFIFO(mode) or (stat.S_ISREG(mode) and not _changes(flags))


def _create_unnamed(process: Process, place: Place, mode: int) -> Place:
    folder = existing(place)
    if not isinstance(folder, FakeDirectory):
        raise error(errno.ENOTDIR)
    if not permits(process, folder, os.W_OK):
        raise error(errno.EACCES)
    site = process.begin("create", place)
    node = process.names.new_node("", _new_mode(process, folder, stat.S_IFREG, mode))
    node.st_dev = folder.st_dev
    _register(process, place, node, process.names.inodes.get(folder, OUTSIDE), None, site)
    return Place(f"{place.path}/(unnamed)", folder, "", node)


def _open_existing(process: Process, place: Place, flags: int) -> int:
    site = process.begin("open", place)
    node = existing(place)
    file = OpenFile(node, process.names.inodes.get(node), place.path, flags)
    if isinstance(node, FakeDirectory):
        if _changes(flags) or flags & os.O_CREAT:
            raise error(errno.EISDIR)
    elif flags & os.O_DIRECTORY:
        raise error(errno.ENOTDIR)
    elif stat.S_ISLNK(node.st_mode) and not file.only_names:
        raise error(errno.ELOOP)
    if not permits(process, node, os.R_OK * file.readable | os.W_OK * _changes(flags)):
        raise error(errno.EACCES)
    if not isinstance(node, FakeDirectory):
        file.inode = process.own(place)
    if flags & os.O_TRUNC and file.inode is not None:
        descriptors.change(process, file, Truncate(file.inode, 0, site=site))
    return process.table.add(file)


def truncate(process: Process, path: AnyPath | int, length: int) -> None:
    if isinstance(path, int):
        if path not in process.table.files:
            return posix.ftruncate(path, length)
        return descriptors.ftruncate(process, path, length)
    descriptor = open(process, path, os.O_WRONLY)
    try:
        return truncate(process, descriptor, length)
    finally:
        os.close(descriptor)


def mkdir(process: Process, path: AnyPath, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
    place = locate(process, os.fsdecode(path).rstrip("/") or path, dir_fd, follow=False)
    made = _create(process, place, "mkdir", _new_mode(process, place.parent, stat.S_IFDIR, mode))
    inodes = process.names.inodes
    process.modes.made_directory(inodes.get(place.parent, OUTSIDE), inodes[existing(made)])


def symlink(
    process: Process,
    src: AnyPath,
    dst: AnyPath,
    target_is_directory: bool = False,
    *,
    dir_fd: int | None = None,
) -> None:
    if not os.fspath(src):
        raise error(errno.ENOENT)
    place = locate(process, dst, dir_fd, follow=False)
    _create(process, place, "symlink", stat.S_IFLNK | 0o777, os.fsdecode(src))


def link(
    process: Process,
    src: AnyPath,
    dst: AnyPath,
    *,
    src_dir_fd: int | None = None,
    dst_dir_fd: int | None = None,
    follow_symlinks: bool | None = None,
) -> None:
    # Unless it needs `linkat`, Python calls `link`, which on Linux follows nothing.
    uses_linkat = src_dir_fd is not None or dst_dir_fd is not None
    old = locate(process, src, src_dir_fd, uses_linkat and follow_symlinks is not False)
    node = existing(old)
    new = locate(process, dst, dst_dir_fd, follow=False)
    if new.node is not None:
        raise error(errno.EEXIST)
    if isinstance(node, FakeDirectory):
        raise error(errno.EPERM)
    if not node.st_nlink and node not in process.names.linkable:
        raise error(errno.ENOENT)
    site = process.begin("create", old, new, name="link")
    inode = process.own(old)
    assert inode is not None
    process.names.linkable.discard(node)
    process.names.add(new, node)
    process.recording.emit(Link(*process.names.entry(new), inode, site=site))
    _arrive(process, new, node)
    _touch(process, new)


def _movable(process: Process, place: Place, path: AnyPath) -> FakeFile:
    node = existing(place)
    if os.path.basename(os.fsdecode(path).rstrip("/")) in ("", ".", ".."):
        raise error(errno.EINVAL)
    if f"{process.names.root}/".startswith(f"{place.path}/"):
        raise process.refusal("the removal or renaming of the root")
    return node


def _require_empty(process: Process, node: FakeFile) -> None:
    if not isinstance(node, FakeDirectory):
        raise error(errno.ENOTDIR)
    if process.names.listing(node):
        raise error(errno.ENOTEMPTY)


def _remove(process: Process, place: Place) -> None:
    site = process.begin("remove", place)
    place.parent.remove_entry(place.name)
    if place.node in process.names.inodes:
        process.recording.emit(Remove(*process.names.entry(place), site=site))
    _touch(process, place)


def unlink(process: Process, path: AnyPath, *, dir_fd: int | None = None) -> None:
    place = locate(process, path, dir_fd, follow=False)
    if isinstance(existing(place), FakeDirectory):
        raise error(errno.EISDIR)
    _remove(process, place)


def rmdir(process: Process, path: AnyPath, *, dir_fd: int | None = None) -> None:
    place = locate(process, path, dir_fd, follow=False)
    _require_empty(process, existing(place))
    _movable(process, place, path)
    _remove(process, place)


def rename(
    process: Process,
    src: AnyPath,
    dst: AnyPath,
    *,
    src_dir_fd: int | None = None,
    dst_dir_fd: int | None = None,
) -> None:
    """pyfakefs's own `rename` follows links where the kernel does not, so this moves the entry."""
    old = locate(process, src, src_dir_fd, follow=False)
    new = locate(process, dst, dst_dir_fd, follow=False)
    node = _movable(process, old, src)
    if node is new.node:
        return
    if new.path.startswith(old.path + "/"):
        raise error(errno.EINVAL)
    if old.path.startswith(new.path + "/"):
        raise error(errno.ENOTEMPTY)
    if new.node and isinstance(node, FakeDirectory):
        _require_empty(process, new.node)
        _movable(process, new, dst)
    elif isinstance(new.node, FakeDirectory):
        raise error(errno.EISDIR)
    if not all(permits(process, place.parent, os.W_OK) for place in (old, new)):
        raise error(errno.EACCES)
    site = process.begin("rename", old, new)
    process.own(old)
    if new.node:
        new.parent.remove_entry(new.name)
    old.parent.remove_entry(old.name, recursive=False)
    process.names.add(new, node)
    process.recording.emit(Rename(*process.names.entry(old), *process.names.entry(new), site=site))
    _arrive(process, new, node)
    _touch(process, old, new)


remove, replace = unlink, rename


def mknod(process: Process, path: AnyPath, *_: object, **__: object) -> None:
    raise process.refusal(f"the making of the special file {os.fsdecode(path)}")


mkfifo = mknod
