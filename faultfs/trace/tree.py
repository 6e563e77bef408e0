"""A directory tree in memory, whose copies share every block that they do not change."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

BLOCK = 4096
ZEROS = bytes(BLOCK)

ROOT = 1
"""The inode of the directory under test."""
OUTSIDE = 0
"""A directory that no crash state shows. It holds, by full path, what moves in or out of ROOT."""

_FOLD_AT_BLOCKS = 64


def blocks_in(size: int) -> int:
    """How many blocks `size` bytes reach into."""
    return -(-size // BLOCK)


def _weight(index: int, block: bytes | None) -> int:
    """A block's share of its file's digest. Zeros weigh what a hole does."""
    return 0 if block is None or block == ZEROS else xxh3_64_intdigest(block, index)


class File:
    """A regular file: a size and whole blocks. A block that is `None` holds no written data.

    Blocks lie in a shared layer that never changes and a small private one, so that copying,
    comparing and hashing cost what changed and not what is there.
    """

    __slots__ = ("_own", "_shared", "_shared_weight", "_weight", "mode", "size")

    def __init__(self, mode: int = 0o644) -> None:
        self.mode = mode
        self.size = 0
        self._shared: dict[int, bytes | None] = {}
        self._shared_weight = 0
        self._own: dict[int, bytes | None] = {}
        self._weight: int | None = 0

    @classmethod
    def of(cls, data: bytes, mode: int = 0o644) -> "File":
        file = cls(mode)
        file.write(0, data)
        return file

    def copy(self) -> "File":
        if len(self._own) > _FOLD_AT_BLOCKS:
            self._shared_weight = self.weight()
            self._shared, self._own = self._shared | self._own, {}
        twin = File.__new__(File)
        twin.mode, twin.size, twin._weight = self.mode, self.size, self._weight
        twin._shared, twin._shared_weight = self._shared, self._shared_weight
        twin._own = self._own.copy()
        return twin

    def block(self, index: int) -> bytes | None:
        own = self._own
        return own[index] if index in own else self._shared.get(index)

    def store(self, index: int, block: bytes | None) -> None:
        """Replace one whole block, leaving the size alone."""
        self._own[index] = block
        self._weight = None

    def written(self, first: int = 0) -> list[int]:
        """The indexes, from `first` on, of the blocks that hold written data."""
        blocks = self._shared | self._own
        return sorted(i for i, block in blocks.items() if i >= first and block is not None)

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        end = self.size if length is None else min(offset + length, self.size)
        if end <= offset:
            return b""
        first, skip = divmod(offset, BLOCK)
        block, indexes = self.block, range(first, blocks_in(end))
        if self._own.keys().isdisjoint(indexes) and self._shared.keys().isdisjoint(indexes):
            return bytes(end - offset)  # most of a preallocated file
        data = b"".join([block(index) or ZEROS for index in indexes])
        return data[skip : skip + end - offset]

    def write(self, offset: int, data: bytes) -> None:
        if not data:
            return
        index, skip = divmod(offset, BLOCK)
        for start in range(-skip, len(data), BLOCK):
            part = data[max(start, 0) : start + BLOCK]
            if len(part) < BLOCK:
                old = self.block(index) or ZEROS
                part = old[:skip] + part + old[skip + len(part) :]
            self._own[index] = part
            index, skip = index + 1, 0
        self._weight = None
        self.size = max(self.size, offset + len(data))

    def discard(self, first: int, stop: int) -> None:
        """Drop the blocks `first` to `stop`, leaving the size alone."""
        sparse = stop - first > len(self._shared) + len(self._own)
        for index in self.written(first) if sparse else range(first, stop):
            if index < stop and self.block(index) is not None:
                self.store(index, None)

    def truncate(self, size: int, extent: int = 0) -> None:
        """Set the size and forget all past it, up to the old size or to `extent` if larger."""
        end = max(self.size, extent)
        self.size = size
        if size < end:
            self.discard(blocks_in(size), blocks_in(end))
            index, keep = divmod(size, BLOCK)
            if keep and (last := self.block(index)) is not None and not last.endswith(ZEROS[keep:]):
                self.store(index, last[:keep] + ZEROS[keep:])

    def weight(self) -> int:
        """A hash of the blocks that is the same in every process."""
        if self._weight is None:
            total, shared = self._shared_weight, self._shared
            for index, block in self._own.items():
                total += _weight(index, block)
                if index in shared:
                    total -= _weight(index, shared[index])
            self._weight = total
        return self._weight

    def blocks_unlike(self, other: "File") -> list[int]:
        """The indexes of the blocks that read differently in `other`."""
        suspects = self._own.keys() | other._own.keys()
        if self._shared is not other._shared:
            ours, theirs = self._shared, other._shared
            suspects |= {index for index, block in ours.items() if block != theirs.get(index)}
            suspects |= theirs.keys() - ours.keys()
        return sorted(i for i in suspects if (self.block(i) or ZEROS) != (other.block(i) or ZEROS))


@dataclass(slots=True)
class Directory:
    entries: dict[str, int] = field(default_factory=dict)
    mode: int = 0o755

    def copy(self) -> "Directory":
        return Directory(self.entries.copy(), self.mode)


@dataclass(slots=True)
class Symlink:
    target: str
    mode: int = 0o777

    def copy(self) -> "Symlink":
        return Symlink(self.target, self.mode)


Node = File | Directory | Symlink


class Tree:
    """Nodes by inode. Only what can be reached from ROOT counts.

    Trees share nodes, so never change a node of a tree that you were given: `copy` the node, or
    start a `Recording` from the tree.
    """

    __slots__ = ("nodes",)

    def __init__(self, nodes: dict[int, Node] | None = None) -> None:
        self.nodes: dict[int, Node] = nodes or {OUTSIDE: Directory(), ROOT: Directory()}

    def file(self, inode: int) -> File:
        node = self.nodes[inode]
        assert isinstance(node, File), f"inode {inode} is not a file"
        return node

    def directory(self, inode: int) -> Directory:
        node = self.nodes[inode]
        assert isinstance(node, Directory), f"inode {inode} is not a directory"
        return node

    def lookup(self, path: str) -> int | None:
        """The inode at a relative path such as `a/b`. Symbolic links are not followed."""
        inode = ROOT
        for name in filter(None, path.split("/")):
            node = self.nodes[inode]
            if not isinstance(node, Directory) or name not in node.entries:
                return None
            inode = node.entries[name]
        return inode

    def walk(self) -> Iterator[tuple[str, int, Node]]:
        """Yield (path, inode, node) for all below ROOT, in a fixed order, parents first."""
        folders = [("", self.directory(ROOT))]
        for prefix, folder in folders:
            for name, inode in sorted(folder.entries.items()):
                node = self.nodes[inode]
                yield prefix + name, inode, node
                if isinstance(node, Directory):
                    folders.append((f"{prefix}{name}/", node))

    def files(self) -> dict[str, bytes]:
        """The bytes of every regular file, by path."""
        return {path: node.read() for path, _, node in self.walk() if isinstance(node, File)}

    def replacing(self, inode: int, node: Node) -> "Tree":
        return Tree(self.nodes | {inode: node})

    def digest(self) -> int:
        """Equal, in every process, for trees with the same names, links, modes and bytes."""
        first_path: dict[int, str] = {}
        parts = []
        for path, inode, node in self.walk():
            if isinstance(node, File):
                what = f"f{node.size},{node.weight()},{first_path.setdefault(inode, path)}"
            else:
                what = f"l{node.target}" if isinstance(node, Symlink) else "d"
            parts.append(f"{path}\0{node.mode}{what}")
        return xxh3_128_intdigest("\0".join(parts).encode(errors="surrogateescape"))
