"""Known bugs of Linux's file systems, which the models leave out. docs/kernel.md describes them.

A state is put down to one only if the model allows it once that bug's harm, and nothing else, is
undone. So a bug cannot cover for another miss.
"""

from collections.abc import Iterator
from itertools import product

from faultfs.kernel.blocklog import Played
from faultfs.kernel.conformance.states import RealState
from faultfs.trace.operations import Ack, Sync, Trace, Truncate
from faultfs.trace.recording import Recording
from faultfs.trace.tree import BLOCK, File, Tree

UNFLUSHED_SYNC = "syncfs returned without flushing the disk"
UNCUT_TAIL = "bytes that a synced truncation had cut off came back when the file grew"


def without_bugs(
    fs: str, trace: Trace, played: Played, state: RealState
) -> Iterator[tuple[str, Trace, Tree]]:
    """Each bug that may have shaped `state`, with a trace and a tree to explain instead."""
    if fs == "xfs":
        # The image's run of unflushed writes began before such a call returned, and outlasted it.
        unflushed = {
            index
            for index, op in enumerate(trace.ops)
            if isinstance(op, Sync)
            and op.kind == "all"
            and state.image.prefix < played.returned[index] <= state.image.latest
        }
        if unflushed:
            ops = [Ack(None) if index in unflushed else op for index, op in enumerate(trace.ops)]
            yield UNFLUSHED_SYNC, Trace(trace.base, ops), state.tree
    if fs == "btrfs":
        for tree in _with_tails_cut(trace, state.tree):
            yield UNCUT_TAIL, trace, tree


def _cut_blocks(trace: Trace) -> dict[tuple[int, bytes], set[bytes]]:
    """By its index and a content that it once had: each block as a truncation would leave it."""
    recording = Recording(trace.base)
    versions: dict[tuple[int, int], set[bytes]] = {}
    cut: dict[tuple[int, bytes], set[bytes]] = {}
    for op in trace.ops:
        for inode, node in recording.live.nodes.items():
            for index in node.written() if isinstance(node, File) else ():
                versions.setdefault((inode, index), set()).add(_block(recording.live, inode, index))
        if isinstance(op, Truncate) and op.size < recording.live.file(op.inode).size:
            index, keep = divmod(op.size, BLOCK)
            for old in versions.get((op.inode, index), ()) if keep else ():
                cut.setdefault((index, old), set()).add(old[:keep].ljust(BLOCK, b"\0"))
        recording.emit(op)
    return cut


def _block(tree: Tree, inode: int, index: int) -> bytes:
    return tree.file(inode).block(index) or b""


def _with_tails_cut(trace: Trace, real: Tree) -> Iterator[Tree]:
    cut, choices = _cut_blocks(trace), []
    for inode in (inode for inode, node in real.nodes.items() if isinstance(node, File)):
        for index in real.file(inode).written():
            shown = real.file(inode).read(index * BLOCK, BLOCK)
            blocks = {
                new[: len(shown)]
                for (at, old), news in cut.items()
                if at == index and old.startswith(shown)
                for new in news
            }
            choices.append([(inode, index, block) for block in sorted({shown, *blocks})])
    for choice in product(*choices):
        tree = real
        for inode, index, block in choice:
            file = tree.file(inode).copy()
            file.write(index * BLOCK, block)
            tree = tree.replacing(inode, file)
        yield tree
