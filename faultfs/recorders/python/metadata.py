"""The calls that look at a node, list it or set its attributes, by their names in `os`."""

import errno
import os
import posix
import stat as modes
import time
from collections.abc import Iterator
from typing import Any, Self

from pyfakefs.fake_file import FakeDirectory, FakeFile

from faultfs.recorders.modes import ACCESS_ACL, DEFAULT_ACL
from faultfs.recorders.python.names import Place, error
from faultfs.recorders.python.paths import AnyPath, existing, locate, permits
from faultfs.recorders.python.state import Process
from faultfs.recorders.python.table import SCRATCH
from faultfs.trace.operations import Chmod
from faultfs.trace.tree import BLOCK, File

_DEVICE = posix.stat(SCRATCH).st_dev
_FIRST_INODE = 1 << 48
"""Above real ones, so that `samefile` never takes a recorded file for a real one."""


def _place(process: Process, path: AnyPath | int, dir_fd: int | None, follow: bool) -> Place:
    if not isinstance(path, int):
        return locate(process, path, dir_fd, follow)
    if path not in process.table.files:
        posix.fstat(path)
        raise process.refusal("this use of a descriptor of a real file")
    file = process.table.files[path]
    return Place(file.path, process.names.fake.root, "", file.node)


def _require_access(process: Process, path: object) -> None:
    if (
        isinstance(path, int)
        and path in process.table.files
        and process.table.files[path].only_names
    ):
        raise error(errno.EBADF)


def _is_real(process: Process, path: object) -> bool:
    return isinstance(path, int) and path not in process.table.files


def stat(
    process: Process,
    path: AnyPath | int,
    *,
    dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> os.stat_result:
    if _is_real(process, path):
        return posix.stat(path)
    node = existing(_place(process, path, dir_fd, follow_symlinks))
    if node in process.names.real:
        return posix.stat(process.names.real[node], follow_symlinks=follow_symlinks)
    inode, fake = process.names.inodes.get(node, 0), node.stat_result
    content = process.recording.live.nodes[inode]
    size = content.size if isinstance(content, File) else len(node.byte_contents or b"") or BLOCK
    links = fake.st_nlink
    if isinstance(node, FakeDirectory):
        links = 2 + sum(isinstance(each, FakeDirectory) for each in node.entries.values())
    times = {name: getattr(fake, f"st_{name}_ns") for name in ("atime", "mtime", "ctime")}
    more: dict[str, float] = {"st_blksize": BLOCK, "st_blocks": -(-size // 512), "st_rdev": 0}
    for name, nanoseconds in times.items():
        more |= {f"st_{name}": nanoseconds / 1e9, f"st_{name}_ns": nanoseconds}
    identity = (fake.st_mode, _FIRST_INODE + inode, _DEVICE, links, fake.st_uid, fake.st_gid)
    return os.stat_result((*identity, size, *(each // 10**9 for each in times.values())), more)


def lstat(process: Process, path: AnyPath, *, dir_fd: int | None = None) -> os.stat_result:
    return stat(process, path, dir_fd=dir_fd, follow_symlinks=False)


def fstat(process: Process, fd: int) -> os.stat_result:
    return stat(process, fd)


def statvfs(process: Process, path: AnyPath | int) -> os.statvfs_result:
    if _is_real(process, path):
        return posix.statvfs(path)
    node = existing(_place(process, path, None, True))
    return posix.statvfs(process.names.real.get(node, SCRATCH))


def pathconf(process: Process, path: AnyPath | int, name: str | int) -> int:
    if _is_real(process, path):
        return posix.pathconf(path, name)
    node = existing(_place(process, path, None, True))
    return posix.pathconf(process.names.real.get(node, SCRATCH), name)


def fstatvfs(process: Process, fd: int, /) -> os.statvfs_result:
    return statvfs(process, fd)


def access(
    process: Process,
    path: AnyPath,
    mode: int,
    *,
    dir_fd: int | None = None,
    effective_ids: bool = False,
    follow_symlinks: bool = True,
) -> bool:
    try:
        return permits(process, existing(locate(process, path, dir_fd, follow_symlinks)), mode)
    except OSError:
        return False


def readlink(process: Process, path: AnyPath, *, dir_fd: int | None = None) -> str | bytes:
    node = existing(locate(process, path, dir_fd, follow=False))
    if not modes.S_ISLNK(node.st_mode):
        raise error(errno.EINVAL)
    return _like(path, process.names.target(node))


def _like(path: AnyPath | int, text: str) -> str | bytes:
    """Calls that are given bytes answer in bytes."""
    given_bytes = not isinstance(path, int) and isinstance(os.fspath(path), bytes)
    return os.fsencode(text) if given_bytes else text


def _directory(process: Process, place: Place) -> FakeDirectory:
    node = existing(place)
    if not isinstance(node, FakeDirectory):
        raise error(errno.ENOTDIR)
    return node


def listdir(process: Process, path: AnyPath | int | None = None) -> list[str | bytes]:
    path = "." if path is None else path
    _require_access(process, path)
    place = _place(process, path, None, True)
    process.begin("open", place)
    folder = _directory(process, place)
    if not permits(process, folder, os.R_OK):
        raise error(errno.EACCES)
    return [_like(path, name) for name in process.names.listing(folder)]


class Entry:
    """Stands for an `os.DirEntry`, which only the interpreter can make."""

    def __init__(self, name: Any, folder: Any) -> None:
        self.name = name
        self._dir_fd = folder if isinstance(folder, int) else None
        self.path = name if isinstance(folder, int) else os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, dir_fd=self._dir_fd, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(modes.S_IFDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(modes.S_IFREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(modes.S_IFLNK, follow=False)

    def is_junction(self) -> bool:
        return False

    def _is(self, kind: int, follow: bool) -> bool:
        try:
            return modes.S_IFMT(self.stat(follow_symlinks=follow).st_mode) == kind
        except FileNotFoundError:
            return False


class Scan(Iterator[Entry]):
    def __init__(self, entries: list[Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> Entry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter([])


def scandir(process: Process, path: AnyPath | int | None = None) -> Scan:
    return Scan([Entry(name, "." if path is None else path) for name in listdir(process, path)])


def chdir(process: Process, path: AnyPath | int) -> None:
    process.names.cwd = _directory(process, _place(process, path, None, True))


def fchdir(process: Process, fd: int) -> None:
    chdir(process, fd)


def getcwd(process: Process) -> str:
    return posix.getcwd() if process.names.cwd is None else process.names.path_of(process.names.cwd)


def getcwdb(process: Process) -> bytes:
    return os.fsencode(getcwd(process))


def umask(process: Process, mask: int, /) -> int:
    old, process.names.fake.umask = process.names.fake.umask, mask & 0o777
    return old


def _changing(process: Process, path: AnyPath | int, dir_fd: int | None, follow: bool) -> FakeFile:
    """The node whose attributes change. Those of a real directory change only in its mirror."""
    _require_access(process, path)
    place = _place(process, path, dir_fd, follow)
    node = existing(place)
    if modes.S_ISREG(node.st_mode):
        process.own(place)
    node.stat_result.st_ctime_ns = time.time_ns()
    return node


def chmod(
    process: Process,
    path: AnyPath | int,
    mode: int,
    *,
    dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    node = _changing(process, path, dir_fd, follow_symlinks)
    if modes.S_ISLNK(node.st_mode):
        raise NotImplementedError("chmod: follow_symlinks unavailable on this platform")
    node.st_mode = modes.S_IFMT(node.st_mode) | modes.S_IMODE(mode)
    if node in process.names.inodes:
        site = process.site()
        process.recording.emit(Chmod(process.names.inodes[node], modes.S_IMODE(mode), site=site))


def fchmod(process: Process, fd: int, mode: int) -> None:
    chmod(process, fd, mode)


def lchmod(process: Process, path: AnyPath, mode: int) -> None:
    chmod(process, path, mode, follow_symlinks=False)


def chown(
    process: Process,
    path: AnyPath | int,
    uid: int,
    gid: int,
    *,
    dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    node = _changing(process, path, dir_fd, follow_symlinks)
    if os.geteuid() and uid not in (-1, node.st_uid):
        raise error(errno.EPERM)
    node.st_uid = node.st_uid if uid == -1 else uid
    node.st_gid = node.st_gid if gid == -1 else gid


def fchown(process: Process, fd: int, uid: int, gid: int) -> None:
    chown(process, fd, uid, gid)


def lchown(process: Process, path: AnyPath, uid: int, gid: int) -> None:
    chown(process, path, uid, gid, follow_symlinks=False)


def utime(
    process: Process,
    path: AnyPath | int,
    times: tuple[float, float] | None = None,
    *,
    ns: tuple[int, int] | None = None,
    dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    fake = _changing(process, path, dir_fd, follow_symlinks).stat_result
    if times is not None:
        fake.st_atime, fake.st_mtime = times
    else:
        fake.st_atime_ns, fake.st_mtime_ns = ns or (fake.st_ctime_ns, fake.st_ctime_ns)


def setxattr(
    process: Process,
    path: AnyPath | int,
    attribute: AnyPath,
    value: bytes,
    flags: int = 0,
    *,
    follow_symlinks: bool = True,
) -> None:
    """Of an access control list, only the modes that it gives are kept."""
    name = os.fsdecode(attribute)
    inode = process.names.inodes.get(_changing(process, path, None, follow_symlinks))
    if inode is None or name not in (ACCESS_ACL, DEFAULT_ACL):
        raise error(errno.ENOTSUP)
    if (mode := process.modes.set_acl(inode, name, bytes(value))) is not None:
        chmod(process, path, mode)


def removexattr(
    process: Process, path: AnyPath | int, attribute: AnyPath, *, follow_symlinks: bool = True
) -> None:
    setxattr(process, path, attribute, b"", follow_symlinks=follow_symlinks)


def getxattr(process: Process, *_: object, **__: object) -> None:
    raise error(errno.ENOTSUP)  # as on a file system without extended attributes or flags


listxattr = chflags = lchflags = getxattr
