"""Advice on syncs. None is given until the trace, changed as advised, has been explored again."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from faultfs.explore import space_of
from faultfs.program.causes import Cause, Causes, Change, harmed, pattern
from faultfs.program.judge import Judge, OutOfTime
from faultfs.program.sweep import Lane, lanes_of
from faultfs.trace.operations import Ack, Chmod, Create, Link, Map, Op, Remove, Rename, Sync, Trace
from faultfs.trace.paths import Paths
from faultfs.trace.recording import Recording
from faultfs.trace.tree import OUTSIDE, Directory, Node

_MAX_CHECKS = 600
"""For each piece of advice, besides one for each operation. What needs more is not given."""
_PROOF_STATES = 1000
_MAX_SITES = 3

ATOMIC = (
    "No sync can help: the update needs to be atomic. Write a new file, sync it and rename it over "
    "the old one, or make recovery recognise and repair a partial update."
)
_ACKNOWLEDGED_EARLY = (
    "No sync can help: the change had not reached the operating system when it was acknowledged. "
    "Flush or finish the write first."
)
_NOT_SET_UP = (
    "The check rejects the directory before the workload has changed anything. "
    "Create the first state in the setup, or let recovery accept its absence."
)


class _Placement(NamedTuple):
    """Where to add syncs: by the operation that they go before, the inodes to sync."""

    where: str
    syncs: dict[int, list[int]]
    shift: int = 0
    """From each of those operations to the one that the advice names."""


def advise(causes: Causes, cause: Cause) -> list[str]:
    if cause.key.change.aspect == "start":
        return [_NOT_SET_UP]
    if not cause.key.lost:
        return [_ACKNOWLEDGED_EARLY if cause.key.change.aspect == "ack" else ATOMIC]
    try:
        for placement in _placements(causes, cause.key.change):
            if _cures(causes.judge, cause, placement.syncs):
                return [_words(causes.judge.trace, placement)]
    except OutOfTime:
        return []
    return [ATOMIC]


def _placements(causes: Causes, change: Change) -> list[_Placement]:
    """The fewest syncs first. The last, one after each operation, is all that syncs can do."""
    ops, changes = causes.judge.trace.ops, causes.changes

    def before(is_due: Callable[[int, Op], bool]) -> dict[int, list[int]]:
        syncs: dict[int, list[int]] = {}
        unsynced: set[int] = set()
        for index, op in enumerate(ops):
            if isinstance(op, Sync | Map | Chmod):
                continue
            if unsynced and is_due(index, op):
                syncs[index], unsynced = sorted(unsynced), set()
            if changes[index] == change:
                unsynced.update(_to_sync(op))
        return syncs

    each = {
        index + 1: _to_sync(op)
        for index, op in enumerate(ops)
        if changes[index] == change and not isinstance(op, Sync | Map | Chmod) and _to_sync(op)
    }
    own_name = change._replace(aspect="name")
    placements = [
        _Placement("before", before(lambda index, _: changes[index] == own_name != change)),
        _Placement("before", before(lambda _, op: isinstance(op, Rename | Link))),
        _Placement("before", before(lambda _, op: isinstance(op, Ack))),
        _Placement("before", before(lambda index, _: changes[index] != change)),
        _Placement("before", before(lambda index, op: op.site != ops[index - 1].site)),
    ]
    placements.sort(key=lambda placement: sum(map(len, placement.syncs.values())))
    placements.append(_Placement("after", each, shift=-1))
    different = {repr(placement.syncs): placement for placement in reversed(placements)}
    return [p for p in placements if p.syncs and different[repr(p.syncs)] is p]


def _to_sync(op: Op) -> list[int]:
    if isinstance(op, Rename):
        return sorted({op.old_directory, op.new_directory} - {OUTSIDE})
    if isinstance(op, Create | Link | Remove):
        return [] if op.directory == OUTSIDE else [op.directory]
    return [] if isinstance(op, Ack) else [op.inode]


def _cures(judge: Judge, cause: Cause, syncs: dict[int, list[int]]) -> bool:
    trace, cuts = _edited(judge.trace, syncs)
    # A sync emits no effects, so a crash names the same ones in the changed trace.
    for crash in (crash for _, crash in cause.seen_in if crash.fault == "power"):
        if space_of(trace, crash).allows(replace(crash, cut=cuts[crash.cut])):
            return False
    again = Judge(judge.lab, trace, judge.answers)
    again.deadline = judge.deadline
    models = {lane.model for lane, _ in cause.seen_in}
    options = replace(judge.lab.options, models=("posix",) if "posix" in models else tuple(models))
    lanes = lanes_of(trace, options, ["power"], start=cuts[cause.lane.start])
    return not any(_still_has(Causes(again), lane, cause) for lane in lanes)


def _still_has(causes: Causes, lane: Lane, cause: Cause) -> bool:
    judge, space, options = causes.judge, lane.space, causes.judge.lab.options
    explained = set()
    for state in space.explore(min(options.states, _PROOF_STATES), options.seed, lane.start):
        changes = frozenset(causes.changes[op] for op in harmed(space, state.crash))
        if cause.key.change not in changes or changes in explained:
            continue
        if judge.checks > _MAX_CHECKS + len(judge.trace.ops):
            raise OutOfTime
        for trial in judge.trials(state):
            result, cut = judge.decide(trial, space)
            if result == cause.key.kind:
                crash = causes.shrink(lane, cause.key.kind, space.at(trial.crash, cut))
                if causes.key(cause.key.kind, crash, harmed(space, crash))[0] == cause.key:
                    return True
                explained.add(changes)
    return False


def _edited(
    trace: Trace, added: Mapping[int, list[int]], removed: Sequence[int] = ()
) -> tuple[Trace, list[int]]:
    """`trace` with syncs added and removed, and where each of its cuts now lies."""
    ops: list[Op] = []
    cuts, gone = [], set(removed)
    for index, op in enumerate(trace.ops):
        cuts.append(len(ops))
        ops += map(Sync, added.get(index, ()))
        if isinstance(op, Sync) and op.began is not None:
            op = replace(op, began=cuts[op.began])
        if index not in gone:
            ops.append(op)
    cuts.append(len(ops))
    return Trace(trace.base, [*ops, *map(Sync, added.get(len(trace.ops), ()))]), cuts


def _words(trace: Trace, placement: _Placement) -> str:
    paths, nodes = Paths(trace), Recording(trace.base, trace.ops).live.nodes
    files: dict[str, Node] = {}
    places = []
    for index, op in enumerate(trace.ops):
        if inodes := placement.syncs.get(index - placement.shift):
            files |= {paths.of(inode): nodes[inode] for inode in inodes}
            places.append(f"the {_verb(op)}" + (f" at `{op.site}`" if op.site else ""))
        paths.follow(op)
    alike = Counter(map(pattern, files))
    named = [_file_words(pattern(p) if alike[pattern(p)] > 1 else p, n) for p, n in files.items()]
    return f"Sync {_listed(named)} {placement.where} {_listed(places)}."


def _file_words(path: str, node: Node) -> str:
    if path == ".":
        return "the root directory"
    return f"the directory `{path}`" if isinstance(node, Directory) else f"`{path}`"


def _verb(op: Op) -> str:
    nouns = {Ack: "acknowledgement", Create: "creation", Remove: "removal"}
    return nouns.get(type(op), type(op).__name__.lower())


def _listed(items: list[str]) -> str:
    distinct = list(dict.fromkeys(items))
    more = len(distinct) - _MAX_SITES
    return " and ".join(distinct[:_MAX_SITES] + [f"{more:,} more"] * (more > 0))


def unneeded_syncs(judge: Judge) -> Iterator[str]:
    """For a trace that passes: syncs that can go, all together, with no checked state failing."""
    trace, options = judge.trace, judge.lab.options
    groups: dict[tuple[str, str], list[int]] = {}
    files, paths = {}, Paths(trace)
    for index, op in enumerate(trace.ops):
        if isinstance(op, Sync):
            files[index] = "everything" if op.kind == "all" else f"`{paths.of(op.inode)}`"
            groups.setdefault((op.site, pattern(files[index])), []).append(index)
        paths.follow(op)
    removed: list[int] = []
    for (site, _), indexes in groups.items():
        again = Judge(judge.lab, _edited(trace, {}, removed + indexes)[0], judge.answers)
        again.deadline = judge.deadline
        if all(
            again.decide(trial, lane.space)[0] == "pass"
            for lane in reversed(lanes_of(again.trace, options, ["power"]))
            for state in lane.space.explore(options.states, options.seed)
            for trial in again.trials(state)
        ):
            removed += indexes
            place = f" at `{site}`" if site else ""
            yield f"No checked state needs the sync of {files[indexes[0]]}{place}."
