"""Finds the stores through shared maps, which make no call, by looking at the mapped files."""

import os
from collections.abc import Iterator, Mapping

from xxhash import xxh3_128_intdigest

from faultfs.snapshot import extents
from faultfs.trace.operations import Evict, Truncate, Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import BLOCK

UNORDERED_STORES = (
    "Stores through shared maps were seen at each call and acknowledgement. "
    "The stores within one sector were not ordered."
)

_CHUNK_BYTES = 32 * BLOCK
_MAX_PASSES = 4


class Looks:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._digests: dict[int, dict[int, int]] = {}
        """By inode and offset: the chunks that were last seen equal to the live tree."""
        self._known_ops = 0

    def look(self, descriptors: Mapping[int, int], running: bool, site: str = "") -> list[Write]:
        """The blocks that differ from the live tree, in the real files that are given by inode.

        The caller must emit them all. While other threads are `running`, the files may change as
        they are read, so they are read until two passes agree.
        """
        self._forget_what_calls_changed()
        blocks: dict[tuple[int, int], bytes] = {}
        for _ in range(_MAX_PASSES):
            changed = [self._pass(inode, real, blocks) for inode, real in descriptors.items()]
            if still := not (running and any(changed)):
                break
        return [
            Write(inode, offset, data, True, number < len(blocks) or not still, site=site)
            for number, ((inode, offset), data) in enumerate(sorted(blocks.items()), 1)
        ]

    def _forget_what_calls_changed(self) -> None:
        ops = self._recording.ops
        for op in ops[self._known_ops :]:
            if isinstance(op, Truncate | Evict) or (isinstance(op, Write) and not op.mapped):
                self._digests.pop(op.inode, None)
        self._known_ops = len(ops)

    def _pass(self, inode: int, real: int, blocks: dict[tuple[int, int], bytes]) -> bool:
        """Bring `blocks` up to date for one file, and say whether that changed any."""
        file, digests = self._recording.live.file(inode), self._digests.setdefault(inode, {})
        changed = False
        for start, chunk in _chunks(real, file.size):
            digest = xxh3_128_intdigest(chunk)
            if digests.get(start) == digest:
                continue
            digests[start] = digest
            for offset in range(start, start + len(chunk), BLOCK):
                block = chunk[offset - start : offset - start + BLOCK]
                if block != (blocks.get((inode, offset)) or file.read(offset, len(block))):
                    blocks[inode, offset], changed = block, True
        return changed


def _chunks(descriptor: int, size: int) -> Iterator[tuple[int, bytes]]:
    """The aligned chunks that hold data. A map is often far larger than what it has touched."""
    done = 0
    for start, end in list(extents(descriptor, size)):
        for offset in range(max(start - start % _CHUNK_BYTES, done), min(end, size), _CHUNK_BYTES):
            yield offset, os.pread(descriptor, min(_CHUNK_BYTES, size - offset), offset)
            done = offset + _CHUNK_BYTES
