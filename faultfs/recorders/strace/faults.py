"""Which calls each error fault can hit, and how a later run finds the same call again."""

import os
from collections import Counter
from typing import NamedTuple

from faultfs import faults
from faultfs.recorders.injections import Target
from faultfs.recorders.strace.interpreter import Interpreter
from faultfs.recorders.strace.lines import Sites
from faultfs.recorders.strace.names import is_temporary, open_flags
from faultfs.recorders.strace.parser import Call
from faultfs.recorders.strace.syscalls import (
    COPIES,
    KINDS,
    OPENS,
    PATHS,
    READS,
    WRITES,
    destination_index,
)
from faultfs.recorders.strace.tasks import Open, Program, Task
from faultfs.trace.tree import OUTSIDE, File, Tree


class Access(NamedTuple):
    """A call's use of a path under the root."""

    path: str
    """Relative to the root."""
    inode: int = OUTSIDE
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


def access(interpreter: Interpreter, call: Call, task: Task) -> Access | None:
    """What a call that is about to run uses under the root, if anything."""
    paths = interpreter.paths
    if call.name not in KINDS:
        return None
    if call.name in PATHS:
        flags = open_flags(call) if call.name in OPENS else 0
        follow = call.name in OPENS or call.name.startswith("truncate")
        for which in reversed(range(len(PATHS[call.name]))):
            place = paths.argument(call, task, which, follow and not flags & os.O_NOFOLLOW)
            if paths.inside(place.path) and not interpreter.names.is_special(place):
                creates = is_temporary(flags) or bool(flags & os.O_CREAT and place.inode is None)
                return Access(paths.shown(place.path), place.inode or OUTSIDE, creates=creates)
        return None
    if call.name in READS:
        uses = [(task.open(call.number(0)), False)]
    else:
        uses = [(interpreter.files.opened(call, task, destination_index(call.name)), True)]
        if call.name in COPIES:
            uses.append((interpreter.files.opened(call, task, COPIES[call.name][0]), False))
    for opened, changes in uses:
        if opened and opened.inode is not None and paths.inside(opened.path):
            writes = changes and call.name in WRITES
            return Access(paths.shown(opened.path), opened.inode, opened, writes=writes)
    return None


def described(interpreter: Interpreter, call: Call, used: Access, length: int) -> faults.Call:
    """A call that the trace does not hold yet, as the table of faults sees it."""
    kind, file = KINDS[call.name], interpreter.journal.recording.live.nodes[used.inode]
    if used.creates:
        return faults.Call("create")
    if kind == "write" and not used.writes:  # a copy to somewhere outside
        return faults.Call("read")
    if not isinstance(file, File):
        return faults.Call(kind)
    if kind == "write" and used.opened:
        offset = interpreter.files.write_offset(call, used.opened)
        return faults.Call(kind, offset, length, file.size)
    if kind == "truncate":
        return faults.Call.resizing(kind, file.size, call.number(1))
    if kind == "allocate" and call.number(1) == 0:
        return faults.Call.resizing(kind, file.size, call.number(2) + call.number(3))
    return faults.Call(kind)


class Planner:
    """Lists the calls that an error could have hit, in a run that has none."""

    def __init__(self, interpreter: Interpreter, base: Tree) -> None:
        self._interpreter = interpreter
        self._base = base
        self._targets: list[tuple[Target, int, Program]] = []
        self._counts: Counter[tuple[str, str]] = Counter()

    def watch(self, call: Call, task: Task) -> None:
        if call.returned == "?" or (used := access(self._interpreter, call, task)) is None:
            return
        name, counts = call.name, self._counts
        folders = ["", *(used.path[: i + 1] for i, char in enumerate(used.path) if char == "/")]
        counts.update((name, key) for key in (used.path, *folders))
        length = call.result if used.writes and call.succeeded else 0
        if not (call.succeeded or name in OPENS or name in READS) or (used.writes and not length):
            return
        folder = [each for each in folders if self._base.lookup(each) is not None][-1]
        nth = counts[name, used.path]
        selector = Selector(name, used.path, nth, folder, counts[name, folder])
        made = described(self._interpreter, call, used, length)
        target = Target(made, name, used.path, nth, selector, call.tid)
        if not call.succeeded:  # it would have created nothing
            target.call = faults.Call(KINDS[name])
        target.direct = bool(used.writes and used.opened and used.opened.flags & os.O_DIRECT)
        self._targets.append((target, call.time_us, task.program))

    def targets(self, sites: Sites) -> list[Target]:
        for target, time_us, program in self._targets:
            target.site = sites.line(target.thread, time_us, program)
        return [target for target, _, _ in self._targets]
