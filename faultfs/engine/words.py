"""Puts a trace and its crash into words, for reports."""

import json
from collections.abc import Iterator
from typing import Literal

from faultfs.explore import space_of
from faultfs.explore.effects import Data, Grow
from faultfs.explore.power import PowerLoss
from faultfs.explore.space import Space
from faultfs.explore.state import LOST, Crash
from faultfs.report.schema import Operation, OperationFate
from faultfs.trace.operations import (
    Ack,
    Allocate,
    Chmod,
    Create,
    Evict,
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

Kind = Literal["write", "size", "name", "sync", "ack", "other"]

_MAX_ACK_CHARACTERS = 200
_CREATIONS = {"file": "create", "directory": "mkdir", "symlink": "symlink"}


def describe(trace: Trace, crash: Crash) -> list[Operation]:
    """The trace in words: one entry for each operation, and the crash at position `crash.cut`."""
    return operations(space_of(trace, crash), crash)


def operations(space: Space, crash: Crash) -> list[Operation]:
    """One entry for each operation, and one for the crash at position `crash.cut`."""
    fates = space.fates(crash)
    remarks = dict(_remarks(space, crash)) if isinstance(space, PowerLoss) else {}
    unharmed: OperationFate = "durable" if crash.fault == "power" else "kept"
    paths, found = Paths(space.trace), []
    for index, op in enumerate(space.trace.ops):
        kind, file, text = _words(op, paths)
        fate: OperationFate = unharmed if kind in ("write", "size", "name") else ""
        if isinstance(op, Sync) and op.failed:
            fate = "failed"
        fate = fates.get(index, "later" if index >= crash.cut else fate)
        found.append(Operation(kind, file, text + remarks.get(index, ""), fate, op.site))
        paths.follow(op)
    text = "power lost" if crash.fault == "power" else "process killed"
    if crash.partial:
        text += f" {crash.partial:,} B into the next write"
    found.insert(crash.cut, Operation("cut", "", text))
    return found


def _remarks(space: PowerLoss, crash: Crash) -> Iterator[tuple[int, str]]:
    """What `torn` or `lost` alone would not tell."""
    for op, effects in space.moment(crash.cut).by_op.items():
        data = [crash.fates.get(e.number) for e in effects if isinstance(e, Data)]
        grows = [crash.fates.get(e.number) for e in effects if isinstance(e, Grow)]
        if data and grows and set(data) == {LOST} and grows[-1] is None:
            yield op, " (new size kept, data not)"
        elif data and grows and set(data) == {None} and grows[-1] is not None:
            yield op, " (new size not kept)"
    for reuse in crash.reused:
        yield space.effects[reuse.freer].op, " (a later write took the blocks that it freed)"


def _words(op: Op, paths: Paths) -> tuple[Kind, str, str]:
    match op:
        case Write(mapped=True):
            return (
                "write",
                paths.of(op.inode),
                f"store through a map, in the block at {op.offset:,}",
            )
        case Write():
            return "write", paths.of(op.inode), f"write {len(op.data):,} B at {op.offset:,}"
        case Truncate():
            return "size", paths.of(op.inode), f"truncate to {op.size:,} B"
        case Allocate():
            return "size", paths.of(op.inode), f"allocate {op.size:,} B"
        case Sync(kind="all"):
            return "sync", ".", "sync everything"
        case Sync(span=(start, end)):
            return "sync", paths.of(op.inode), f"msync {end - start:,} B at {start:,}"
        case Sync():
            return "sync", paths.of(op.inode), "O_DSYNC" if op.kind == "write" else op.kind
        case Ack():
            value = json.dumps(op.value, ensure_ascii=False, default=repr)
            cut_short = "…" * (len(value) > _MAX_ACK_CHARACTERS)
            return "ack", "", f"ack {value[:_MAX_ACK_CHARACTERS]}{cut_short}"
        case Create(name=str(name)):
            return "name", paths.entry(op.directory, name), _CREATIONS[op.kind]
        case Create():
            return "other", paths.of(op.inode), "create with O_TMPFILE"
        case Link():
            return "name", paths.entry(op.directory, op.name), f"link to {paths.of(op.inode)}"
        case Remove():
            return "name", paths.entry(op.directory, op.name), "remove"
        case Rename():
            verb = "exchange with" if op.exchange else "rename to"
            new = paths.entry(op.new_directory, op.new_name)
            return "name", paths.entry(op.old_directory, op.old_name), f"{verb} {new}"
        case Chmod():
            return "other", paths.of(op.inode), f"chmod {op.mode:o}"
        case Map():
            return "other", paths.of(op.inode), "map shared and writable"
        case Evict():
            return "other", paths.of(op.inode), "the cache drops the unwritten data"
