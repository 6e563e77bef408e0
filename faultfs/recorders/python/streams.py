"""`open` and `io.FileIO`. Only the raw layer is ours: the buffers above it are Python's own, so
data reaches the trace in the same calls in which it would reach the kernel."""

import errno
import io
import os
import posix
import sys
import warnings
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any

from faultfs.recorders.python import descriptors
from faultfs.recorders.python.state import Process
from faultfs.trace.tree import BLOCK

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

RealFileIO = io.FileIO
Opener = Callable[[Any, int], int]

_BUFFER_BYTES = BLOCK if sys.version_info < (3, 14) else io.DEFAULT_BUFFER_SIZE


class RawFile(RealFileIO):
    """A `FileIO` that turns to the process for as long as its descriptor is a recorded one."""

    _process: Process | None = None
    _descriptor = -1
    _owns_descriptor = False

    def attach(
        self,
        process: Process | None,
        file: Any,
        mode: str = "r",
        closefd: bool = True,
        opener: Opener | None = None,
    ) -> None:
        files = process.table.files if process else {}

        def open_a_copy(path: Any, flags: int) -> int:
            self._descriptor = (opener or _open_by_name)(path, flags)
            return posix.dup(self._descriptor) if self._descriptor in files else self._descriptor

        if isinstance(file, int):
            self._descriptor = file
        RealFileIO.__init__(
            self, file, mode, closefd and self._descriptor not in files, open_a_copy
        )
        if (opened := files.get(self._descriptor)) is None:
            return
        # The real layer must never close the number, which after a crash may be another file's.
        RealFileIO.__init__(self, self._descriptor, mode, closefd=False)
        self.name, self._process, self._owns_descriptor = file, process, closefd
        if hasattr(opened.node, "entries"):
            if not isinstance(file, int):
                self.close()
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), file)
        if "a" in mode:
            posix.lseek(self._descriptor, 0, os.SEEK_SET)  # Python has just moved the stand-in
            self.seek(0, os.SEEK_END)

    def _call(self, function: Callable[..., Any], *arguments: object, allowed: bool = True) -> Any:
        assert self._process is not None
        if not allowed:
            raise io.UnsupportedOperation("File not open for that")
        with self._process.lock:
            return function(self._process, self.fileno(), *arguments)

    def read(self, size: int | None = -1, /) -> bytes:
        if self._process is None:
            return super().read(size)
        length = sys.maxsize if size is None or size < 0 else size
        data: bytes = self._call(descriptors.read, length, allowed=self.readable())
        return data

    def readall(self) -> bytes:
        return super().readall() if self._process is None else self.read()

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        if self._process is None:
            return super().readinto(buffer)
        return int(self._call(descriptors.readinto, buffer, allowed=self.readable()))

    def write(self, data: "ReadableBuffer", /) -> int:
        if self._process is None:
            return super().write(data)
        if self._process.dead:  # its descriptors may be gone already
            return memoryview(data).nbytes
        return int(self._call(descriptors.write, data, allowed=self.writable()))

    def seek(self, position: int, whence: int = os.SEEK_SET, /) -> int:
        if self._process is None:
            return super().seek(position, whence)
        if self._process.dead and self._descriptor not in self._process.table.files:
            return 0
        return int(self._call(descriptors.lseek, position, whence))

    def tell(self) -> int:
        return self.seek(0, os.SEEK_CUR)

    def truncate(self, size: int | None = None, /) -> int:
        if self._process is None:
            return super().truncate(size)
        size = self.tell() if size is None else size
        self._call(descriptors.ftruncate, size, allowed=self.writable())
        return size

    @property
    def closefd(self) -> bool:
        return self._owns_descriptor or super().closefd

    def close(self) -> None:
        was_open = not self.closed
        super().close()
        if (process := self._process) and was_open and self._owns_descriptor:
            with process.lock:
                if self._descriptor in process.table.files:
                    descriptors.close(process, self._descriptor)


def _open_by_name(path: Any, flags: int) -> int:
    return os.open(path, flags, 0o666)


def open(
    process: Process,
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Opener | None = None,
) -> IO[Any]:
    binary = "b" in mode
    if len(set(mode)) < len(mode) or not set(mode) <= set("rwax+bt") or (binary and "t" in mode):
        raise ValueError(f"invalid mode: {mode!r}")
    if binary and (encoding, errors, newline) != (None, None, None):
        raise ValueError("binary mode doesn't take an encoding, errors or newline argument")
    if buffering == 0 and not binary:
        raise ValueError("can't have unbuffered text I/O")
    if buffering == 1 and binary:
        warnings.warn("line buffering isn't supported in binary mode", RuntimeWarning, stacklevel=3)
    raw = RawFile.__new__(RawFile)
    name = file if isinstance(file, int) else os.fspath(file)
    raw.attach(process, name, mode.replace("t", ""), closefd, opener)
    if buffering == 0:
        return raw
    try:
        buffer = _buffered(process, raw, mode, buffering if buffering > 1 else _BUFFER_BYTES)
        if binary:
            return buffer
        by_line = buffering == 1 or (buffering < 0 and raw.isatty())
        text = io.TextIOWrapper(buffer, encoding, errors, newline, by_line)
        text.mode = mode  # type: ignore[misc]
    except BaseException:
        raw.close()
        raise
    return text


def _buffered(process: Process, raw: RawFile, mode: str, size_bytes: int) -> IO[bytes]:
    one_way = io.BufferedReader if "r" in mode else io.BufferedWriter
    kind = process.buffer_type(io.BufferedRandom if "+" in mode else one_way)
    buffer: IO[bytes] = kind(raw, size_bytes)
    return buffer
