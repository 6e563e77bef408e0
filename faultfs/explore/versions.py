"""The contents that a block has over a trace.

A copy of the block for each write would take 4 KB, however small the write. So in a trace with many
writes, most versions are a reference to the write and to the version under it.
"""

from collections.abc import Sequence

from msgspec import Struct

from faultfs.trace.operations import Op, Truncate, Write
from faultfs.trace.tree import BLOCK, ZEROS

MOST_COPIED_BLOCKS = 4096
_MOST_PATCHES = 16


class _Patch(Struct, frozen=True, eq=False, gc=False):
    under: "Version"
    data: bytes
    start: int
    """Where `data` begins, counted from the start of the block. It is negative in a later block."""
    depth: int


Version = bytes | _Patch


def bytes_of(version: Version) -> bytes:
    if isinstance(version, bytes):
        return version
    patches = []
    while isinstance(version, _Patch):
        patches.append(version)
        version = version.under
    block = bytearray(version)
    for patch in reversed(patches):
        start = max(patch.start, 0)
        part = patch.data[start - patch.start : BLOCK - patch.start]
        block[start : start + len(part)] = part
    return bytes(block)


class Versions:
    def __init__(self, ops: Sequence[Op]) -> None:
        blocks = sum(len(op.data) // BLOCK + 1 for op in ops if isinstance(op, Write))
        self._patches = blocks > MOST_COPIED_BLOCKS
        self._latest: dict[int, dict[int, tuple[bytes, Version]]] = {}

    def follow(
        self, op: Write | Truncate, block: int, before: bytes | None, after: bytes
    ) -> tuple[Version | None, Version]:
        """The versions that stand for `before` and `after`, between which `op` came."""
        if not self._patches or isinstance(op, Truncate):
            return before, after
        latest = self._latest.setdefault(op.inode, {})
        content, known = latest.get(block, (None, None))
        previous = known if content is before else before
        start = op.offset - block * BLOCK
        covers = start <= 0 and start + len(op.data) >= BLOCK
        under = ZEROS if covers or previous is None else previous
        depth = under.depth + 1 if isinstance(under, _Patch) else 1
        version = after if depth > _MOST_PATCHES else _Patch(under, op.data, start, depth)
        latest[block] = after, version
        return previous, version

    def forget(self, inode: int) -> None:
        self._latest.pop(inode, None)
