"""The two protocols through which the store does all of its I/O.

Failures are `OSError`s with the errno that the system call would give.
"""

from typing import Protocol


class BlockDevice(Protocol):
    """One open file."""

    def read(self, offset: int, length: int, /) -> bytes:
        """Return `length` bytes, or fewer only where the file ends."""

    def write(self, offset: int, data: bytes | bytearray | memoryview, /) -> int:
        """Store `data`, or a first part of it, and return how many bytes were stored."""

    def sync(self) -> None:
        """Make the file's bytes and size durable, but not its name."""

    def size(self) -> int:
        """Return the file's size in bytes."""

    def allocate(self, size: int, /) -> None:
        """Grow a shorter file to `size` bytes with zeros, and reserve the space for those."""

    def truncate(self, size: int, /) -> None:
        """Set the file's size."""

    def is_in_place(self) -> bool:
        """Tell whether the name that the file was opened by still leads to it."""

    def close(self) -> None:
        """Release the file without syncing it."""


class Disk(Protocol):
    """One directory."""

    def open(self, name: str, /, *, create: bool = False, read_only: bool = False) -> BlockDevice:
        """Open a file, keeping its content. With `create`, a missing one is made empty."""

    def directory(self, name: str, /, *, create: bool = False) -> "Disk":
        """Return a subdirectory. With `create`, a missing one is made."""

    def names(self) -> list[str]:
        """Return the names of all entries, sorted."""

    def rename(self, old: str, new: str, /) -> None:
        """Rename an entry atomically, replacing a file named `new`."""

    def remove(self, name: str, /) -> None:
        """Remove a file or an empty subdirectory."""

    def sync_directory(self) -> None:
        """Make the directory's entries durable."""

    def lock(self) -> None:
        """Hold the directory until `unlock` or exit. Raise `BlockingIOError` if it is held."""

    def unlock(self) -> None:
        """Release the lock, if this object holds it."""
