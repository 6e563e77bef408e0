"""Which calls each error fault can hit, and how a later run finds the same call again."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from faultfs.recorders import ErrorFault, Injection
from faultfs.recorders.strace.interpreter import Interpreter
from faultfs.recorders.strace.names import is_temporary, open_flags
from faultfs.recorders.strace.parser import Call
from faultfs.recorders.strace.syscalls import (
    CHANGES,
    COPIES,
    FILE_SYNCS,
    NEED_SPACE,
    OPENS,
    PATHS,
    READS,
    WRITES,
    destination_index,
)
from faultfs.recorders.strace.tasks import Open, Task
from faultfs.trace.tree import BLOCK, Tree

ELIGIBLE = OPENS | READS | CHANGES | FILE_SYNCS


class Access(NamedTuple):
    """A call's use of a path under the root."""

    path: str
    """Relative to the root."""
    opened: Open | None = None
    creates: bool = False
    writes: bool = False


class Selector(NamedTuple):
    """A call is known by its path, since threads interleave differently in each run.

    A path with a random part never comes again, so it is also known by its directory.
    """

    name: str
    path: str
    nth: int
    folder: str
    """The deepest directory above `path` that setup made: empty, or with a final slash."""
    nth_in_folder: int
    length: int


def access(interpreter: Interpreter, call: Call, task: Task) -> Access | None:
    """What a call that is about to run uses under the root, if anything."""
    paths = interpreter.paths
    if call.name not in ELIGIBLE:
        return None
    if call.name in PATHS:
        flags = open_flags(call) if call.name in OPENS else 0
        follow = call.name in OPENS or call.name.startswith("truncate")
        for which in reversed(range(len(PATHS[call.name]))):
            place = paths.argument(call, task, which, follow and not flags & os.O_NOFOLLOW)
            if paths.inside(place.path) and not interpreter.names.is_special(place):
                creates = is_temporary(flags) or bool(flags & os.O_CREAT and place.inode is None)
                return Access(paths.shown(place.path), creates=creates)
        return None
    if call.name in READS:
        uses = [(task.open(call.number(0)), False)]
    else:
        uses = [(interpreter.files.opened(call, task, destination_index(call.name)), True)]
        if call.name in COPIES:
            uses.append((interpreter.files.opened(call, task, COPIES[call.name][0]), False))
    for opened, changes in uses:
        if opened and opened.inode is not None and paths.inside(opened.path):
            return Access(paths.shown(opened.path), opened, writes=changes and call.name in WRITES)
    return None


class Planner:
    """Lists an injection for each eligible call of a run that has none."""

    def __init__(self, interpreter: Interpreter, base: Tree, faults: frozenset[ErrorFault]) -> None:
        self.injections: list[Injection] = []
        self._interpreter = interpreter
        self._base = base
        self._faults = faults
        self._counts: Counter[tuple[str, str]] = Counter()

    def watch(self, call: Call, task: Task) -> None:
        if (used := access(self._interpreter, call, task)) is None:
            return
        name, counts = call.name, self._counts
        folders = ["", *(used.path[: i + 1] for i, char in enumerate(used.path) if char == "/")]
        counts.update((name, key) for key in (used.path, *folders))
        folder = [each for each in folders if self._base.lookup(each) is not None][-1]
        length = call.result if used.writes and call.succeeded else 0
        nth = counts[name, used.path]
        selector = Selector(name, used.path, nth, folder, counts[name, folder], length)
        self.injections += [
            Injection(fault, f"{name} {nth} of {used.path}", tuple(selector), variant)
            for fault, variant in _faults(call, used, length)
            if fault in self._faults
        ]


def _faults(
    call: Call, used: Access, length: int
) -> Iterator[tuple[ErrorFault, Literal["", "short", "evict"]]]:
    if call.name in FILE_SYNCS:
        if call.succeeded:
            yield "fsync", ""
            yield "fsync", "evict"
        return
    has_effects = call.succeeded and (length > 0 or not used.writes)
    if has_effects or call.name in OPENS or call.name in READS:
        yield "eio", ""
    only_reads = call.name in COPIES and not used.writes
    if has_effects and (used.creates or call.name in NEED_SPACE) and not only_reads:
        yield "enospc", ""
    # The kernel would refuse a direct write that stops inside a block.
    unaligned = used.opened and used.opened.flags & os.O_DIRECT and length // 2 % BLOCK
    if length >= 2 and not unaligned:
        yield "short", ""
        yield "enospc", "short"
