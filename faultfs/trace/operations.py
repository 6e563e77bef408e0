"""What a recorder hands on: a durable tree, and the successful calls made on it, in order.

Operations name inodes, not paths. A **cut** is a count: at cut `n`, `ops[:n]` have happened.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct, structs
from xxhash import xxh3_64_hexdigest

from faultfs.trace.tree import Tree


class _Op(Struct, frozen=True, kw_only=True, gc=False):
    site: str = ""
    """Where the call was made, such as `store.py:41`."""


class Create(_Op, frozen=True):
    """A new and empty file, directory or symbolic link. With no name it is an `O_TMPFILE`."""

    directory: int
    name: str | None
    inode: int
    kind: Literal["file", "directory", "symlink"]
    mode: int
    target: str = ""


class Link(_Op, frozen=True):
    directory: int
    name: str
    inode: int


class Remove(_Op, frozen=True):
    """`unlink` or `rmdir`."""

    directory: int
    name: str


class Rename(_Op, frozen=True):
    old_directory: int
    old_name: str
    new_directory: int
    new_name: str
    exchange: bool = False


class Write(_Op, frozen=True):
    inode: int
    offset: int
    data: bytes
    mapped: bool = False
    """It is a block that stores through a shared map have changed since the last look."""
    midway: bool = False
    """No look saw the files as they are after it, since more of the same look's blocks follow."""


class Truncate(_Op, frozen=True):
    inode: int
    size: int


class Allocate(_Op, frozen=True):
    """`fallocate` up to `size`. It changes nothing in a file that is as long already."""

    inode: int
    size: int


class Sync(_Op, frozen=True):
    """A sync, placed where it returned.

    `write` is the second half of an `O_SYNC` or `O_DSYNC` write, and follows its `Write` at once.
    `all` is `sync` or `syncfs`, and ignores `inode`. `msync` is an `fdatasync` of `span`.
    """

    inode: int
    kind: Literal["fsync", "fdatasync", "write", "msync", "all"] = "fsync"
    began: int | None = None
    """The cut at which the call began, if other threads' calls returned while it ran."""
    failed: bool = False
    span: tuple[int, int] | None = None
    """The first byte that `msync` covers, and the one after its last."""


class Evict(_Op, frozen=True):
    """The cache drops a file's stranded data, and these blocks read as given from now on."""

    inode: int
    blocks: tuple[tuple[int, bytes | None], ...]


class Chmod(_Op, frozen=True):
    """Modes are never lost, so this holds in every state from here on."""

    inode: int
    mode: int


class Map(_Op, frozen=True):
    """The file is mapped shared and writable. This only marks the place, and changes nothing."""

    inode: int


class Ack(_Op, frozen=True):
    """The program has said that something is done. The value is any JSON value."""

    value: Any


NameOp = Create | Link | Remove | Rename
Op = NameOp | Write | Truncate | Allocate | Sync | Evict | Chmod | Map | Ack


@dataclass(frozen=True, slots=True)
class Trace:
    base: Tree
    ops: Sequence[Op]

    def acked(self, cut: int) -> list[Any]:
        return [op.value for op in self.ops[:cut] if isinstance(op, Ack)]

    def fingerprint(self) -> str:
        """Equal for two traces that start from the same tree and differ at most in sites."""
        parts = [str(self.base.digest())]
        for op in self.ops:
            if isinstance(op, Write):
                op = Write(op.inode, op.offset, xxh3_64_hexdigest(op.data).encode())
            text = repr(structs.replace(op, site=""))
            # Cases hold fingerprints, so fields that the first format lacked must not show.
            parts.append(
                text.replace(" mapped=False, midway=False,", "").replace(" span=None,", "")
            )
        return xxh3_64_hexdigest("\n".join(parts).encode())
