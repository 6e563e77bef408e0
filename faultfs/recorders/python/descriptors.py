"""The calls on a descriptor. Each has the name and arguments of the function that it replaces."""

import errno
import fcntl as real_fcntl
import os
import posix
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from faultfs.explore import evict
from faultfs.faults import Call
from faultfs.recorders.failing import Outcome
from faultfs.recorders.linux import (
    REFLINKS,
    RWF_APPEND,
    RWF_DSYNC,
    RWF_HIPRI,
    RWF_NOAPPEND,
    RWF_SYNC,
)
from faultfs.recorders.python.names import error
from faultfs.recorders.python.state import Process, Request
from faultfs.recorders.python.table import OpenFile, anonymous_file
from faultfs.snapshot import write_blocks
from faultfs.trace.operations import Allocate, Map, Sync, Truncate, Write
from faultfs.trace.tree import ROOT, File

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_fcntl = real_fcntl.fcntl
_FULL_SYNCS = {getattr(real_fcntl, name, None) for name in ("F_FULLFSYNC", "F_BARRIERFSYNC")}
_HARMLESS_COMMANDS = {
    getattr(real_fcntl, f"F_{name}", None)
    for name in ("GETFD", "SETFD", "GETLK", "SETLK", "SETLKW", "NOCACHE")
}
_DESCRIPTOR_COMMANDS = {
    getattr(real_fcntl, f"F_{name}")
    for name in ("DUPFD", "DUPFD_CLOEXEC", "GETFD", "SETFD", "GETFL")
}
_WRITE_FLAGS = RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_APPEND | RWF_NOAPPEND
_DIRECT = getattr(os, "O_DIRECT", 0)
_MAX_COPY_BYTES = 0x7FFFF000


def _file(process: Process, fd: int) -> OpenFile:
    if fd not in process.table.files:
        raise error(errno.EBADF)
    return process.table.files[fd]


def _usable(process: Process, fd: int) -> OpenFile:
    file = _file(process, fd)
    if file.only_names:
        raise error(errno.EBADF)
    return file


def _outcome(process: Process, file: OpenFile, call: Call, name: str, site: str) -> Outcome:
    process.look()
    outcome = None
    if process.injector and file.inode is not None and file.inode in process.inside:
        path, direct = process.relative(file.path), bool(file.flags & _DIRECT)
        outcome = process.injector(Request(name, path, site, call, file.inode, direct))
    return outcome or Outcome(call.length)


def _begin(process: Process, file: OpenFile, call: Call, name: str = "") -> tuple[str, int]:
    """Start a call, which may meet an error. Return its site and how many bytes it may store."""
    site = process.site()
    outcome = _outcome(process, file, call, name or call.kind, site)
    if outcome.error:
        raise error(outcome.error)
    return site, outcome.stored_bytes


def _content(process: Process, file: OpenFile) -> tuple[int, File]:
    node = None if file.inode is None else process.recording.live.nodes[file.inode]
    if file.inode is None or not isinstance(node, File):
        raise error(errno.EISDIR)
    return file.inode, node


def change(process: Process, file: OpenFile, op: Write | Truncate | Allocate) -> None:
    """Emit `op`, and show its effect in the file's times and maps."""
    process.recording.emit(op)
    if file.node.st_nlink:
        process.note_change(file.path)
    times = file.node.stat_result
    times.st_mtime_ns = times.st_ctime_ns = time.time_ns()
    if (stand_in := process.table.maps.get(op.inode)) is not None:
        if isinstance(op, Write):
            posix.pwrite(stand_in, op.data, op.offset)
        else:
            posix.ftruncate(stand_in, process.recording.live.file(op.inode).size)


def show_in_map(process: Process, fd: int, stores: bool) -> None:
    """Make `fd` lead to the file's content, now and from now on, since it is to be mapped."""
    file, table = _file(process, fd), process.table
    inode, content = _content(process, file)
    if stores and not process.looks:
        raise process.refusal(f"a writable memory map of {process.relative(file.path)}")
    process.audit_descriptor(fd)
    if inode not in table.maps:
        table.maps[inode] = anonymous_file()
        write_blocks(table.maps[inode], content, content.written())
    posix.dup2(table.maps[inode], fd, posix.get_inheritable(fd))
    file.mapped = True
    if stores and inode not in table.stored_into:
        table.stored_into[inode] = file
        process.recording.emit(Map(inode, site=process.site()))


def _read(process: Process, fd: int, length: int, offset: int | None) -> bytes:
    file = _file(process, fd)
    if length < 0 or (offset or 0) < 0:
        raise error(errno.EINVAL)
    if not file.readable:
        raise error(errno.EBADF)
    _, content = _content(process, file)
    if process.injector or process.table.stored_into:
        _begin(process, file, Call("read"))
    data = content.read(file.offset if offset is None else offset, length)
    if offset is None:
        file.offset += len(data)
    return data


def _scatter(process: Process, fd: int, buffers: Iterable[Any], offset: int | None) -> int:
    views = [memoryview(buffer).cast("B") for buffer in buffers]
    data = _read(process, fd, sum(map(len, views)), offset)
    start = 0
    for view in views:
        part = data[start : start + len(view)]
        view[: len(part)] = part
        start += len(part)
    return start


def _write(process: Process, fd: int, data: bytes, offset: int | None, flags: int = 0) -> int:
    file = _file(process, fd)
    if (offset or 0) < 0:
        raise error(errno.EINVAL)
    if not file.writable:
        raise error(errno.EBADF)
    if not data:
        return 0
    if flags & ~_WRITE_FLAGS:
        raise error(errno.EOPNOTSUPP)
    if flags & RWF_APPEND and flags & RWF_NOAPPEND:
        raise error(errno.EINVAL)
    inode, content = _content(process, file)
    start = file.offset if offset is None else offset
    if flags & RWF_APPEND or (file.flags & os.O_APPEND and not flags & RWF_NOAPPEND):
        start = content.size  # on Linux, even for `pwrite`
    site, count = _begin(process, file, Call("write", start, len(data), content.size))
    data = data[:count]
    change(process, file, Write(inode, start, data, site=site))
    if offset is None:
        file.offset = start + len(data)
    if file.flags & (os.O_SYNC | os.O_DSYNC) or flags & (RWF_DSYNC | RWF_SYNC):
        process.recording.emit(Sync(inode, "write", site=site))
    return len(data)


def read(process: Process, fd: int, length: int, /) -> bytes:
    return _read(process, fd, length, None)


def pread(process: Process, fd: int, length: int, offset: int, /) -> bytes:
    return _read(process, fd, length, offset)


def readinto(process: Process, fd: int, buffer: "WriteableBuffer", /) -> int:
    return _scatter(process, fd, [buffer], None)


def readv(process: Process, fd: int, buffers: Iterable[Any], /) -> int:
    return _scatter(process, fd, buffers, None)


def preadv(process: Process, fd: int, buffers: Iterable[Any], offset: int, _: int = 0, /) -> int:
    return _scatter(process, fd, buffers, None if offset == -1 else offset)


def write(process: Process, fd: int, data: "ReadableBuffer", /) -> int:
    return _write(process, fd, b"".join([data]), None)


def pwrite(process: Process, fd: int, data: "ReadableBuffer", offset: int, /) -> int:
    return _write(process, fd, b"".join([data]), offset)


def writev(process: Process, fd: int, buffers: Iterable[Any], /) -> int:
    return _write(process, fd, b"".join(buffers), None)


def pwritev(
    process: Process, fd: int, buffers: Iterable[Any], offset: int, flags: int = 0, /
) -> int:
    return _write(process, fd, b"".join(buffers), None if offset == -1 else offset, flags)


def lseek(process: Process, fd: int, position: int, whence: int, /) -> int:
    file = _usable(process, fd)
    node = None if file.inode is None else process.recording.live.nodes[file.inode]
    size = node.size if isinstance(node, File) else 0
    if whence in (os.SEEK_DATA, os.SEEK_HOLE):  # a file system may call all of a file data
        if not 0 <= position < size:
            raise error(errno.ENXIO)
        target = position if whence == os.SEEK_DATA else size
    elif whence in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
        target = position.__index__() + (0, file.offset, size)[whence]
    else:
        target = -1
    if target < 0:
        raise error(errno.EINVAL)
    file.offset = target
    return target


def ftruncate(process: Process, fd: int, length: int, /) -> None:
    if length < 0 or not (file := _usable(process, fd)).writable:
        raise error(errno.EINVAL)
    resize(process, file, length)


def resize(process: Process, file: OpenFile, length: int) -> None:
    inode, content = _content(process, file)
    site, _ = _begin(process, file, Call.resizing("truncate", content.size, length))
    change(process, file, Truncate(inode, length.__index__(), site=site))


def posix_fallocate(process: Process, fd: int, offset: int, length: int, /) -> None:
    file = _usable(process, fd)
    if offset < 0 or length <= 0:
        raise error(errno.EINVAL)
    if not file.writable:
        raise error(errno.EBADF)
    (inode, content), site = _content(process, file), process.site()
    call = Call.resizing("allocate", content.size, offset + length)
    stored_bytes, failure, _ = _outcome(process, file, call, "fallocate", site)
    if stored_bytes or not failure:
        size = call.size + stored_bytes if failure else offset + length
        change(process, file, Allocate(inode, size, site=site))
    if failure:
        raise error(failure)


def _sync(process: Process, fd: int, kind: Literal["fsync", "fdatasync"]) -> None:
    file = _usable(process, fd)
    if file.inode is None:
        return
    site = process.site()
    outcome = _outcome(process, file, Call("sync"), kind, site)
    process.recording.emit(Sync(file.inode, kind, failed=bool(outcome.error), site=site))
    if outcome.evicts:
        for op in evict(process.recording):
            if (stand_in := process.table.maps.get(op.inode)) is not None:
                indexes = [index for index, _ in op.blocks]
                write_blocks(stand_in, process.recording.live.file(op.inode), indexes)
    if outcome.error:
        raise error(outcome.error)


def fsync(process: Process, fd: int) -> None:
    _sync(process, fd, "fsync")


def fdatasync(process: Process, fd: int) -> None:
    _sync(process, fd, "fdatasync")


def sync(process: Process) -> None:
    process.look()
    process.recording.emit(Sync(ROOT, "all", site=process.site()))


def close(process: Process, fd: int) -> None:
    _file(process, fd)
    process.audit_descriptor(fd)
    del process.table.files[fd]
    process.unlocked.notify_all()
    posix.close(fd)


def closerange(process: Process, low: int, high: int, /) -> None:
    for fd in [fd for fd in process.table.files if low <= fd < high]:
        close(process, fd)
    posix.closerange(low, high)


def dup(process: Process, fd: int, /) -> int:
    copy = posix.dup(fd)
    process.table.files[copy] = _file(process, fd)
    return copy


def dup2(process: Process, fd: int, fd2: int, inheritable: bool = True) -> int:
    files = process.table.files
    if fd2 in files:
        process.audit_descriptor(fd2)
    posix.dup2(fd, fd2, inheritable)
    if fd in files:
        files[fd2] = files[fd]
    else:
        files.pop(fd2, None)
    process.unlocked.notify_all()
    return fd2


def _copy(
    process: Process, source: int, target: int, count: int, start: int | None, to: int | None
) -> int:
    """Copy as one write, between descriptors of which either may be real."""
    files = process.table.files
    position = start
    if position is None:
        position = files[source].offset if source in files else posix.lseek(source, 0, os.SEEK_CUR)
    if source in files:
        data = _read(process, source, count, position)
    else:
        size = posix.fstat(source).st_size
        data = posix.pread(source, min(count, _MAX_COPY_BYTES, max(size - position, 0)), position)
    done = _write(process, target, data, to) if target in files else posix.write(target, data)
    if start is None and source in files:
        files[source].offset = position + done
    elif start is None:
        posix.lseek(source, position + done, os.SEEK_SET)
    return done


def _appends(process: Process, fd: int) -> bool:
    file = process.table.files.get(fd)
    return file is not None and file.writable and bool(file.flags & os.O_APPEND)


def sendfile(process: Process, out_fd: int, in_fd: int, offset: int | None, count: int) -> int:
    source, target = map(process.table.files.get, (in_fd, out_fd))
    if (source and not source.readable) or (target and not target.writable):
        raise error(errno.EBADF)
    if _appends(process, out_fd) or (source and count and source.is_directory):
        raise error(errno.EINVAL)
    return _copy(process, in_fd, out_fd, count, offset, None) if count else 0


def copy_file_range(
    process: Process,
    src: int,
    dst: int,
    count: int,
    offset_src: int | None = None,
    offset_dst: int | None = None,
) -> int:
    source, target = ends = [process.table.files.get(fd) for fd in (src, dst)]
    if any(end and end.only_names for end in ends):
        raise error(errno.EBADF)
    if any(end and end.is_directory for end in ends):
        raise error(errno.EISDIR)
    if (
        (source and not source.readable)
        or (target and not target.writable)
        or _appends(process, dst)
    ):
        raise error(errno.EBADF)
    if source and target and source.node is target.node:
        start = source.offset if offset_src is None else offset_src
        to = target.offset if offset_dst is None else offset_dst
        if abs(start - to) < min(count, _content(process, source)[1].size - start):
            raise error(errno.EINVAL)  # the two ranges overlap
    return _copy(process, src, dst, count, offset_src, offset_dst)


def flock(process: Process, fd: int, operation: int, /) -> None:
    file, wanted = _usable(process, fd), operation & ~real_fcntl.LOCK_NB
    file.lock = 0
    process.unlocked.notify_all()
    if wanted == real_fcntl.LOCK_UN:
        return
    while any(
        other.node is file.node and other.lock and real_fcntl.LOCK_EX in (other.lock, wanted)
        for other in process.table.files.values()
    ):
        if operation & real_fcntl.LOCK_NB:
            raise error(errno.EWOULDBLOCK)
        process.unlocked.wait()
    file.lock = wanted


def fcntl(process: Process, fd: int, command: int, argument: Any = 0, /) -> Any:
    file = _file(process, fd)
    if file.only_names and command not in _DESCRIPTOR_COMMANDS:
        raise error(errno.EBADF)
    if command in _FULL_SYNCS:
        _sync(process, fd, "fsync")
        return 0
    if command == real_fcntl.F_GETFL:
        return file.flags & ~(os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_CLOEXEC)
    if command == real_fcntl.F_SETFL:
        settable = os.O_APPEND | os.O_NONBLOCK | _DIRECT  # Linux ignores O_SYNC and O_DSYNC here
        file.flags = file.flags & ~settable | argument & settable
        return 0
    if command in (real_fcntl.F_DUPFD, real_fcntl.F_DUPFD_CLOEXEC):
        copy = _fcntl(fd, command, argument)
        process.table.files[copy] = file
        return copy
    if command in _HARMLESS_COMMANDS:  # a process's record locks never block itself
        return _fcntl(fd, command, argument)
    if command == getattr(real_fcntl, "F_OFD_SETLK", None):
        others = (other for other in process.table.files.values() if other is not file)
        # Ranges are not followed, so only a lock that no other can stand against is granted.
        if not any(other.node is file.node and other.has_range_lock for other in others):
            file.has_range_lock = True
            return argument
    raise process.refusal(f"the fcntl command {command}")


def ioctl(process: Process, fd: int, request: int, *_: object) -> None:
    _usable(process, fd)
    # As on a file system without reflinks or flags.
    raise error(errno.EOPNOTSUPP if request & 0xFFFF in REFLINKS else errno.ENOTTY)
