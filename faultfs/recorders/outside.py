"""Files outside the root join the trace only if they come into it. The rest are only listed."""

import os
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, compress
from pathlib import Path

from msgspec import structs

from faultfs.processes.scratch import temporary_of
from faultfs.trace.operations import Ack, Create, Link, NameOp, Op, Remove, Rename, Sync, Trace
from faultfs.trace.recording import Recording
from faultfs.trace.tree import OUTSIDE, ROOT, Directory, Node, Tree

FILE_CLOCK_LAG_NS = 20_000_000
"""The times of files come from a clock that ticks only now and then."""


def is_system_path(path: str) -> bool:
    system = path.startswith(("/dev/", "/proc/", "/sys/", "/memfd:"))
    return system and not path.startswith("/dev/shm/")


def data_outside(paths: Iterable[str], root: Path) -> list[str]:
    """Those of the paths that lie outside the root, and could hold data that a check reads."""
    own = f"{root}/", f"{temporary_of(root)}/"
    return sorted(
        path
        for path in set(paths)
        if not (f"{path}/".startswith(own) or is_system_path(path) or "/__pycache__/" in f"{path}/")
        and (os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path))
    )


def changed_since(path: str, time_ns: int) -> bool:
    try:
        return os.lstat(path).st_ctime_ns > time_ns - FILE_CLOCK_LAG_NS
    except OSError:
        return False


def adopt(recording: Recording, path: str, node: Node) -> int:
    """Add what lay at `path`, outside the root, before the run. It counts as durable."""
    inode = max(recording.live.nodes) + 1
    # This takes the inode and the name. It is no call of the program's, so no subclass sees it.
    Recording.emit(recording, Create(OUTSIDE, path, inode, "file", node.mode))
    recording.ops.pop()
    recording.live.nodes[inode] = node.copy()
    outside = recording.base.directory(OUTSIDE).copy()
    outside.entries[path] = inode
    recording.base = Tree(recording.base.nodes | {inode: node, OUTSIDE: outside})
    return inode


def without_outsiders(trace: Trace) -> Trace:
    """Drop the operations on all that never lies under the root.

    Such a file may be on another file system, where its sync would force nothing of ours.
    """
    kept = insiders(trace)
    new_cut = list(accumulate(kept, initial=0))
    return Trace(trace.base, renumbered(compress(trace.ops, kept), new_cut))


def renumbered(ops: Iterable[Op], new_cut: list[int]) -> tuple[Op, ...]:
    """The operations of a trace that has gained or lost some, with the cuts that they name."""
    return tuple(
        structs.replace(op, began=new_cut[op.began]) if isinstance(op, Sync) and op.began else op
        for op in ops
    )


def cut_without_outsiders(trace: Trace, cut: int) -> int:
    return sum(insiders(trace)[:cut]) if cut else 0


def insiders(trace: Trace) -> list[bool]:
    """By operation: whether `without_outsiders` keeps it."""
    subjects, children = _subjects(trace)
    inside = _reach({ROOT}, children)
    parents = defaultdict(set)
    for directory, held in children.items():
        for inode in held:
            parents[inode].add(directory)
    named = _reach(inside, parents)

    def matters(index: int, op: Op) -> bool:
        if isinstance(op, NameOp):
            return not named.isdisjoint(subjects[index])
        everywhere = isinstance(op, Sync) and (op.kind == "all" or op.inode == OUTSIDE)
        return everywhere or isinstance(op, Ack) or op.inode in inside

    return [matters(index, op) for index, op in enumerate(trace.ops)]


def _subjects(trace: Trace) -> tuple[dict[int, list[int]], dict[int, set[int]]]:
    """The inodes that each name operation moves, and those that each directory ever holds."""
    children: dict[int, set[int]] = defaultdict(set)
    for inode, node in trace.base.nodes.items():
        if isinstance(node, Directory):
            children[inode].update(node.entries.values())
    names = Recording(trace.base)
    subjects = {}
    for index, op in enumerate(trace.ops):
        if isinstance(op, NameOp):
            places = _places(op, names.live)
            subjects[index] = [inode for _, inode in places]
            for directory, inode in places:
                children[directory].add(inode)
            names.emit(op)
    return subjects, children


def _places(op: NameOp, before: Tree) -> list[tuple[int, int]]:
    """(directory, inode) for each inode that `op` puts somewhere, or removes."""
    if isinstance(op, Create | Link):
        return [(op.directory, op.inode)]
    if isinstance(op, Remove):
        return [(op.directory, before.directory(op.directory).entries[op.name])]
    assert isinstance(op, Rename)
    places = [(op.new_directory, before.directory(op.old_directory).entries[op.old_name])]
    if op.exchange:
        places.append((op.old_directory, before.directory(op.new_directory).entries[op.new_name]))
    return places


def _reach(start: set[int], edges: dict[int, set[int]]) -> set[int]:
    found, waiting = set(start), list(start)
    while waiting:
        new = edges.get(waiting.pop(), set()) - found - {OUTSIDE}
        found |= new
        waiting += new
    return found
