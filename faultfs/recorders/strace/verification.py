"""Makes a session's result, once its trace has been held to the real directory."""

import contextlib
import os
import stat
from pathlib import Path

from msgspec import structs

from faultfs.recorders import Recorded
from faultfs.recorders.outside import (
    changed_since,
    cut_without_outsiders,
    data_outside,
    without_outsiders,
)
from faultfs.recorders.strace.interpreter import MALFORMED, Interpreter
from faultfs.recorders.strace.session import Session
from faultfs.snapshot import differences, read_tree
from faultfs.trace.operations import Ack, Allocate, Create, Map, Sync, Trace, Truncate, Write

_MAX_GAPS = 10


def conclude(session: Session) -> Recorded:
    interpreter, journal = session.interpreter, session.interpreter.journal
    mismatches = _compare(interpreter, Path(interpreter.paths.root))
    ops = journal.recording.ops
    for index, origin in journal.origins.items():
        structs.force_setattr(ops[index], "site", session.sites.of(*origin))
    whole = journal.recording.trace()
    trace = without_outsiders(whole)
    ended = session.ended
    if ended.printed.count(b"\n") > interpreter.terminal.line_count and not interpreter.cut_short:
        journal.lose_track("A line reached the terminal through no write that was traced.")
    gaps = [*journal.gaps, *_spoiled(session, trace)]
    gaps += [f"The recorded calls do not explain the real directory: {m}." for m in mismatches]
    return Recorded(
        trace,
        ended.failure,
        ended.timed_out,
        gaps[:_MAX_GAPS],
        session.injections,
        session.injected_at is not None,
        list(journal.ack_gaps)[:_MAX_GAPS],
        injected_at=cut_without_outsiders(whole, session.injected_at or 0),
        changed_outside=_changed_outside(session),
        left_running=ended.left_running,
    )


def _changed_outside(session: Session) -> list[str]:
    names = session.interpreter.names
    # An open with O_CREAT looks the same whether or not its file was there already.
    created = (
        path
        for path in names.created
        if changed_since(path, session.started_ns) or not os.path.lexists(path)
    )
    return data_outside([*names.changed, *created], Path(session.interpreter.paths.root))


def _compare(interpreter: Interpreter, root: Path) -> list[str]:
    try:
        if not stat.S_ISDIR(root.lstat().st_mode):
            return ["the root has been replaced"]
        real = read_tree(root)
    except OSError as error:
        return [f"it cannot be read ({error})"]
    journal = interpreter.journal
    found = differences(journal.recording.live, real, journal.mapped)
    ops = journal.recording.ops
    for call, task, cut in interpreter.cut_short:
        # It goes at the end of the trace, which would hide it from a later sync or ack.
        if found and not any(isinstance(op, Sync | Ack) for op in ops[cut:]):
            with contextlib.suppress(*MALFORMED):
                interpreter.assume_made(call, task)
            found = differences(journal.recording.live, real, journal.mapped)
    return found


def _spoiled(session: Session, trace: Trace) -> list[str]:
    journal, adopted = session.interpreter.journal, session.interpreter.names.adopted
    spoiled = journal.spoiled if session.took_turns else journal.read_late | journal.spoiled
    if not spoiled and not adopted:
        return []
    held = trace.base.nodes.keys() | {op.inode for op in trace.ops if isinstance(op, Create)}
    found = [sentence for inode, sentence in spoiled.items() if inode in held]
    changes = Write | Truncate | Allocate | Map
    if not session.took_turns and any(
        isinstance(op, changes) and op.inode in adopted for op in trace.ops
    ):
        found.append(
            "A file that was outside the root before the run came in and was changed before it "
            "could be read. Let the workload make that file, or let setup put it under the root."
        )
    return found
