"""`mmap.mmap`. A map of a recorded file is a real map of its stand-in."""

import errno
import mmap
from typing import Any, Self

from faultfs.recorders.linux import MS_SYNC
from faultfs.recorders.python import descriptors
from faultfs.recorders.python.names import error
from faultfs.recorders.python.state import Process
from faultfs.recorders.python.table import OpenFile
from faultfs.trace.operations import Sync
from faultfs.trace.tree import BLOCK, blocks_in

RealMap = mmap.mmap


class RecordedMap(RealMap):
    """A map that tells the process of the calls that it makes, if it is shared and writable."""

    _recorded: tuple[Process, OpenFile, int] | None = None

    @classmethod
    def attached(
        cls,
        process: Process | None,
        fileno: int,
        length: int,
        flags: int = mmap.MAP_SHARED,
        prot: int = mmap.PROT_READ | mmap.PROT_WRITE,
        access: int = mmap.ACCESS_DEFAULT,
        offset: int = 0,
        **more: Any,
    ) -> Self:
        recorded = None
        if process and (file := process.table.files.get(fileno)):
            by_flags = bool(flags & mmap.MAP_SHARED and prot & mmap.PROT_WRITE)
            stores = access == mmap.ACCESS_WRITE or (access == mmap.ACCESS_DEFAULT and by_flags)
            if file.only_names:
                raise error(errno.EBADF)
            if not file.readable or (stores and not file.writable):
                raise error(errno.EACCES)
            with process.lock:
                descriptors.show_in_map(process, fileno, stores)
            recorded = (process, file, offset) if stores else None
        self = RealMap.__new__(cls, fileno, length, flags, prot, access, offset, **more)
        self._recorded = recorded
        return self

    def flush(self, start: int = 0, size: int = -1, /, **keywords: int) -> None:
        size = len(self) - start if size == -1 else size
        super().flush(start, size, **keywords)
        if self._recorded and ("flags" not in keywords or keywords["flags"] & MS_SYNC):
            process, file, base = self._recorded
            with process.lock:
                process.look()
                if size and file.inode is not None:
                    span = base + start, blocks_in(base + start + size) * BLOCK
                    process.recording.emit(
                        Sync(file.inode, "msync", span=span, site=process.site())
                    )

    def resize(self, size: int, /) -> None:
        if self._recorded:
            process, file, base = self._recorded
            with process.lock:
                descriptors.resize(process, file, base + size)
        super().resize(size)
