"""A check must be able to fail. These are states that any useful one rejects some of."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from faultfs.engine.judge import Judge, OutOfTime
from faultfs.engine.tally import Tally
from faultfs.explore import GARBAGE, Crash, Kill
from faultfs.report.schema import Evidence
from faultfs.trace.operations import Ack, Chmod, Map, Sync
from faultfs.trace.tree import BLOCK, ROOT, Directory, File, Tree, blocks_in

MAX_WRECKS = 400
CAN_FAIL = "the check can fail"


def _emptied(file: File) -> File:
    return File(file.mode)


def _cut(file: File) -> File:
    file = file.copy()
    file.truncate(file.size // 2)
    return file


def _garbled(file: File) -> File:
    garbled, size = File(file.mode), file.size or 1
    for index in range(blocks_in(size)):
        garbled.store(index, GARBAGE)
    garbled.truncate(size, extent=size + BLOCK)
    return garbled


_HARMS: tuple[Callable[[File], File], ...] = (_garbled, _emptied, _cut)


def _harmed(tree: Tree, inodes: list[int]) -> Iterator[Tree]:
    files = {inode: node for inode in inodes if isinstance(node := tree.nodes[inode], File)}
    for harm in _HARMS:
        yield Tree(tree.nodes | {inode: harm(file) for inode, file in files.items()})
    gone = set(inodes)
    folders = {
        inode: Directory({k: v for k, v in node.entries.items() if v not in gone}, node.mode)
        for inode, node in tree.nodes.items()
        if isinstance(node, Directory)
    }
    yield Tree(tree.nodes | folders)


def wrecks(setup: Tree, final: Tree) -> Iterator[Tree]:
    """The untouched setup, then both trees with files harmed: all together, then each alone."""
    yield setup
    for tree in (final, setup):
        yield from _harmed(tree, [i for _, i, n in tree.walk() if not isinstance(n, Directory)])
        yield tree.replacing(ROOT, Directory(mode=tree.directory(ROOT).mode))
    each = [(tree, inode) for tree in (final, setup) for _, inode, _ in tree.walk()]
    # The files that the workload has changed are the likeliest to be read.
    each.sort(key=lambda pair: setup.nodes.get(pair[1]) is final.nodes.get(pair[1]))
    for tree, inode in each:
        yield from _harmed(tree, [inode])


def challenge(judge: Judge, tally: Tally, remedy: str, is_exempt: bool = False) -> None:
    """Hold wrecked states to the trace's last promise, and note what that shows in `tally`.

    `remedy` tells the user how to declare a check that rightly accepts anything.
    """
    trace = judge.trace
    final, promise = judge.at_cut(Kill(trace), Crash("kill", len(trace.ops)))

    def rejects(tree: Tree) -> bool:
        return judge.ask(lambda: tree, tree.digest(), promise) is not None

    def rejects_any(trees: Iterable[Tree]) -> bool:
        return any(map(rejects, islice(trees, MAX_WRECKS)))

    # However late it is, a few of these are cheaper than a run that says nothing.
    judge.deadline = max(judge.deadline, time.time() + 10)
    missing = (
        "The check accepted every wrecked state that it was given: files emptied, cut, garbled and "
        "missing. So it cannot fail, and its passes mean nothing. Let its errors out, and look at "
        f"what it recovers. {remedy}"
    )
    try:
        gap = _durability_gap(judge, lambda: rejects(trace.base))
        tally.need("durability", Evidence(not gap, gap, required=False))
        can_fail = is_exempt or rejects_any(wrecks(trace.base, final.image))
    except OutOfTime:
        can_fail, missing = False, "Time ran out before the check had rejected a wrecked state."
    tally.need(CAN_FAIL, Evidence(can_fail, missing))


def _durability_gap(judge: Judge, rejects_setup: Callable[[], bool]) -> str:
    """Consistent is not durable. Say why this trace tests only the first, if it does."""
    trace, first_ack = judge.trace, judge.first_acknowledgement()
    if first_ack is None:
        return "durability: nothing was acknowledged, so no loss could be noticed"
    if not rejects_setup():
        return "durability: with every acknowledgement, the check accepts the untouched setup"
    if all(isinstance(op, Ack | Sync | Map | Chmod) for op in trace.ops[first_ack:]):
        return (
            "durability along the way: every acknowledgement comes after the last change, "
            "so only the final files were held to them"
        )
    return ""
