"""Advice on syncs. None is given until the trace, changed as advised, has been explored again."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from faultfs.engine.causes import Cause, Causes
from faultfs.engine.changes import Change, patterns
from faultfs.engine.edits import EditedJudge
from faultfs.engine.judge import Failure, Judge, OutOfTime
from faultfs.engine.sweep import Lane, Sweep, Trial, crash_lanes
from faultfs.engine.tally import Tally
from faultfs.explore import Search, space_of
from faultfs.models import Device
from faultfs.text import shortened
from faultfs.trace.operations import (
    Ack,
    Chmod,
    Create,
    Link,
    Map,
    Op,
    Remove,
    Rename,
    Sync,
    Trace,
    Truncate,
    Write,
)
from faultfs.trace.paths import Paths
from faultfs.trace.recording import Recording
from faultfs.trace.tree import BLOCK, OUTSIDE, Directory, Node

_MAX_CHECKS = 2000
"""For each piece of advice, besides one for each operation. What needs more is not given."""
_PROOF_STATES = 100
"""Or as many more as it takes to try each kind."""
_MAX_SITES = 3
_MAX_ACK_CHARACTERS = 40

_NO_SYNC = "No sync can help: the update needs to be atomic."
ATOMIC = (
    f"{_NO_SYNC} Write a new file, sync it and rename it over the old one, or make recovery "
    "recognise and repair a partial update."
)
ATOMIC_APPEND = (
    f"{_NO_SYNC} Give each record a length and a checksum, and make recovery drop a partial one at "
    "the end of the file."
)
ATOMIC_IN_PLACE = (
    f"{_NO_SYNC} Log and sync the whole page before it is overwritten, or write it to a free place "
    "and switch over afterwards, and let recovery tell a torn page by a checksum."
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


def advise(causes: Causes, cause: Cause) -> str:
    """Raises `OutOfTime` if the proof needs more time or checks than there are."""
    trace = causes.judge.trace
    if cause.change.aspect == "start":
        return _NOT_SET_UP
    if cause.change.aspect == "ack":
        return _ACKNOWLEDGED_EARLY
    for placement in _placements(causes, cause.change) if cause.loses else ():
        if _cures(causes.judge, cause, placement.syncs):
            return _words(trace, placement)
    return _atomic(trace, cause.culprit)


def _atomic(trace: Trace, culprit: int | None) -> str:
    """A file that is written whole can be replaced. A log or a file of pages cannot."""
    if culprit is None or not isinstance(op := trace.ops[culprit], Write):
        return ATOMIC
    earlier = trace.ops[:culprit]
    own = (o for o in reversed(earlier) if getattr(o, "inode", None) == op.inode)
    began = next((o for o in own if isinstance(o, Create | Truncate | Sync)), None)
    size = Recording(trace.base, earlier).live.file(op.inode).size
    is_rewritten = isinstance(began, Truncate) and not began.size
    if is_rewritten or (not op.offset and len(op.data) >= size) or op.offset < size <= BLOCK:
        return ATOMIC
    return ATOMIC_APPEND if op.offset >= size else ATOMIC_IN_PLACE


def _placements(causes: Causes, change: Change) -> list[_Placement]:
    """The fewest syncs first. The last, one after each operation, is all that syncs can do."""
    ops, changes = causes.judge.trace.ops, causes.changes

    def before(is_due: Callable[[int, Op], bool]) -> dict[int, list[int]]:
        syncs: dict[int, list[int]] = {}
        unsynced: set[int] = set()
        for index, op in enumerate(ops):
            if isinstance(op, Sync) and _syncs_it_all(op):
                unsynced.discard(op.inode)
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


def _syncs_it_all(op: Sync) -> bool:
    is_whole = op.kind in ("fsync", "fdatasync") and not op.span
    return is_whole and not op.failed and op.began is None


def _to_sync(op: Op) -> list[int]:
    if isinstance(op, Rename):
        return sorted({op.old_directory, op.new_directory} - {OUTSIDE})
    if isinstance(op, Create | Link | Remove):
        return [] if op.directory == OUTSIDE else [op.directory]
    return [] if isinstance(op, Ack) else [op.inode]


def _cures(judge: Judge, cause: Cause, syncs: dict[int, list[int]]) -> bool:
    again = EditedJudge(judge, syncs)
    trace, cuts = again.trace, again.new_cuts
    crashes = {crash.model: crash for _, crash in cause.crashes if crash.fault == "power"}
    # A sync emits no effects, so a crash names the same ones in the changed trace.
    if any(space_of(trace, c).allows(replace(c, cut=cuts[c.cut])) for c in crashes.values()):
        return False
    start, causes = cuts[cause.lane.source.cuts.start], Causes(again, Tally())
    for crash in [crashes["posix"]] if "posix" in crashes else crashes.values():
        space = space_of(trace, crash)
        lane = Lane(cause.lane.place, space, Search(space, start=start, effort=_PROOF_STATES))
        if _still_has(causes, lane, cause):
            return False
    return True


def _still_has(causes: Causes, lane: Lane, cause: Cause) -> bool:
    judge, space = causes.judge, lane.space
    explained = set()
    for state in lane.source.states():
        changes = frozenset(causes.changes[op] for op in space.harmed(state.crash))
        if cause.change not in changes or changes in explained:
            continue
        if judge.checks > _MAX_CHECKS + len(judge.trace.ops):
            raise OutOfTime
        for cut in dict.fromkeys((state.cuts[-1], state.cuts[0])):
            crash = space.at(state.crash, cut)
            if (failure := judge.result(space, crash)) and failure.kind == cause.kind:
                shrunk, is_shrunk = causes.shrink(lane, cause.kind, crash)
                if not is_shrunk:
                    judge.look_at_clock()
                elif space.harmed(shrunk) and causes.blame(space, shrunk)[0] == cause.change:
                    return True
                explained.add(changes)
    return False


def _words(trace: Trace, placement: _Placement) -> str:
    paths, nodes = Paths(trace), Recording(trace.base, trace.ops).live.nodes
    mapped = {op.inode for op in trace.ops if isinstance(op, Map)}
    files: dict[str, Node] = {}
    places: dict[tuple[type, str], str] = {}
    hint = ""
    for index, op in enumerate(trace.ops):
        if inodes := placement.syncs.get(index - placement.shift):
            files |= {paths.of(inode): nodes[inode] for inode in inodes}
            hint = hint or " For stores through a map, use msync." * bool(mapped & {*inodes})
            places[type(op), op.site] = _call_words(op, (type(op), op.site) in places)
        paths.follow(op)
    shown = patterns(files)
    alike = Counter(shown.values())
    named = [_file_words(shown[p] if alike[shown[p]] > 1 else p, n) for p, n in files.items()]
    return f"Sync {_listed(named)} {placement.where} {_listed([*places.values()])}.{hint}"


def _file_words(path: str, node: Node) -> str:
    if path == ".":
        return "the root directory `.`"
    return f"the directory `{path}`" if isinstance(node, Directory) else f"`{path}`"


def _call_words(op: Op, is_one_of_many: bool) -> str:
    noun = {Create: "creation", Remove: "removal"}.get(type(op), type(op).__name__.lower())
    if isinstance(op, Ack):
        text = op.value if isinstance(op.value, str) else json.dumps(op.value, default=repr)
        noun = f"acknowledgement{' such as' * is_one_of_many} "
        noun += f"`{shortened(text, _MAX_ACK_CHARACTERS)}`"
    site = f" at `{op.site}`" if ":" in op.site else f" by `{op.site}`" if op.site else ""
    return f"{'each' if is_one_of_many else 'the'} {noun}{site}"


def _listed(items: list[str]) -> str:
    distinct = list(dict.fromkeys(items))
    more = len(distinct) - _MAX_SITES
    return " and ".join(distinct[:_MAX_SITES] + [f"{more:,} more"] * (more > 0))


class _Failed(Exception):
    """Ends a sweep at its first failure."""


def _stop(trial: Trial, failure: Failure) -> None:
    raise _Failed


def unneeded_syncs(judge: Judge, models: Sequence[str], device: Device) -> Iterator[str]:
    """For a trace that passes: syncs that can go, all together, with no checked state failing."""
    files, paths = {}, Paths(judge.trace)
    for index, op in enumerate(judge.trace.ops):
        if isinstance(op, Sync):
            files[index] = "everything" if op.kind == "all" else f"`{paths.of(op.inode)}`"
        paths.follow(op)
    groups: dict[tuple[str, str], list[int]] = {}
    shown = patterns(files.values())
    for index, file in files.items():
        groups.setdefault((judge.trace.ops[index].site, shown[file]), []).append(index)
    removed: list[int] = []
    for (site, _), indexes in groups.items():
        again = EditedJudge(judge, {}, removed + indexes)
        try:
            lanes = crash_lanes(again.trace, ["power"], models, device)
            Sweep(again, lanes, Tally(), _stop).run()
        except _Failed:
            continue
        removed += indexes
        yield f"No checked state needs the sync of {files[indexes[0]]}{site and f' at `{site}`'}."
