"""What an injected error does to the call that it hits, and to the calls after it."""

import errno
from typing import NamedTuple

from faultfs.faults import Call, Variant
from faultfs.trace.tree import BLOCK, File, Tree, blocks_in


class Outcome(NamedTuple):
    stored_bytes: int
    """How much of the call's `length` takes effect. Only `allocate` has both this and an error."""
    error: int = 0
    evicts: bool = False
    """The cache at once drops the data that this failed sync strands."""


def used_blocks(live: Tree) -> int:
    """Every file that has a name takes its size in whole blocks, holes included."""
    nodes = {inode: node for _, inode, node in live.walk()}
    return sum(blocks_in(node.size) for node in nodes.values() if isinstance(node, File))


def within_capacity(call: Call, live: Tree, capacity_blocks: int) -> Outcome | None:
    """What becomes of a call on a disk of this size, or None if it fits."""
    if not call.new_blocks:
        return None
    free_blocks = max(0, capacity_blocks - used_blocks(live))
    if call.new_blocks <= free_blocks:
        return None
    fits = (blocks_in(call.size) + free_blocks) * BLOCK - call.offset
    return Outcome(fits) if call.kind == "write" and fits > 0 else Outcome(0, errno.ENOSPC)


def when_hit(fault: str, variant: Variant, call: Call) -> Outcome | None:
    """What becomes of the call that an error hits, or None if it is too small to be cut short."""
    stored_bytes = max(0, min(variant.stored_bytes, call.length - 1))
    if call.kind == "write" and stored_bytes:
        return Outcome(stored_bytes)
    if fault == "short":
        return None
    return Outcome(stored_bytes, errno.ENOSPC if fault == "enospc" else errno.EIO, variant.evicts)


class FailingDisk:
    """Carries out one variant of one fault. Asking changes nothing: only `happened` does."""

    def __init__(self, fault: str, variant: Variant) -> None:
        self.fault, self.variant = fault, variant
        self.was_hit = False
        self._capacity_blocks = 0
        self._cut_short: int | None = None
        """The file whose write the full disk has cut short. Its next write gets the error."""

    def outcome(self, call: Call, inode: int, live: Tree) -> Outcome | None:
        """For the selected call, and each one after it. None lets the call run as it is."""
        if self.fault == "capacity":
            if not self.was_hit:
                self._capacity_blocks = used_blocks(live)
            return within_capacity(call, live, self._capacity_blocks)
        if not self.was_hit:
            return when_hit(self.fault, self.variant, call)
        full = self.variant.persistent or inode == self._cut_short
        if full and call.kind in ("write", "allocate") and call.length:
            return Outcome(0, errno.ENOSPC)
        return None

    def happened(self, outcome: Outcome, inode: int) -> None:
        self.was_hit = True
        self._cut_short = inode if self.fault == "enospc" and not outcome.error else None
