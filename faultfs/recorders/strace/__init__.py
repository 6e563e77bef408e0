"""Records any program through stock strace.

session                  runs the workload once, with `tracer` attached
parser, tasks            strace's text as calls, in order, each with its thread's state
interpreter, journal     the calls as a trace, by way of `names`, `files`, `descriptors` and `maps`
verification             holds the trace to the real directory
listener                 holds calls, for `injector` (the error faults) and `mapped_files`
notes, lines, frames     the source line of each call
"""

import os
import sys
from contextlib import suppress

from faultfs.processes.scratch import remove
from faultfs.recorders import Job, Recorded
from faultfs.recorders import Unavailable as Unavailable
from faultfs.recorders.modes import DEFAULT_ACL, default_acls
from faultfs.recorders.sites import is_source_line
from faultfs.snapshot import write_tree
from faultfs.trace.operations import Ack, Map
from faultfs.trace.tree import ROOT

_ATTEMPTS = 3


def record(job: Job) -> Recorded:
    if sys.platform != "linux":
        raise Unavailable(
            "The strace recorder needs Linux. Use the Python recorder, or a Linux container."
        )
    acls = default_acls(job.base, job.root)
    recorded = _record(job, acls, stacks=False)
    unplaced = (
        op for op in recorded.trace.ops if not is_source_line(op.site) and not isinstance(op, Ack)
    )
    if job.native_sites and any(unplaced):  # only now, since stacks slow a run a hundredfold
        _restore(job, acls)
        with suppress(Unavailable):  # some builds of strace cannot show stacks
            return _record(job, acls, stacks=True)
    return recorded


def _record(job: Job, acls: dict[str, bytes], stacks: bool) -> Recorded:
    from faultfs.recorders.strace.session import NoListener, Session, run
    from faultfs.recorders.strace.verification import conclude

    def attempt(take_turns: bool = False, by_folder: bool = False) -> tuple[Session, Recorded]:
        for attempts_left in reversed(range(_ATTEMPTS)):
            session = run(job, acls, stacks, take_turns, by_folder)
            if not (session.interruption and attempts_left and can_repeat(session)):
                break
            _restore(job, acls)
        return session, conclude(session)

    def can_repeat(session: Session) -> bool:
        # A workload that has taken a file from outside would not find it there again.
        return not (session.ended.timed_out or job.pause or session.interpreter.names.consumed)

    session, recorded = attempt()
    if not can_repeat(session) or recorded.injected:
        return recorded
    if job.injection:
        _restore(job, acls)  # the call's path did not come again, so it has a random part
        return attempt(by_folder=True)[1]
    journal = session.interpreter.journal
    maps = bool(journal.mapped) and any(isinstance(op, Map) for op in recorded.trace.ops)
    # strace shows when calls begin and return, but not which of two the kernel took first.
    if maps or journal.raced or (recorded.gaps and journal.order_may_matter):
        _restore(job, acls)
        try:
            session, again = attempt(take_turns=True)
        except NoListener:
            if maps:
                raise
            return recorded
        worse = session.interruption or (again.failure and not recorded.failure)
        return recorded if worse and not maps else again
    return recorded


def _restore(job: Job, acls: dict[str, bytes]) -> None:
    remove(job.root)
    write_tree(job.base, job.root)
    job.root.chmod(job.base.directory(ROOT).mode)
    for path, acl in acls.items():
        os.setxattr(job.root / path, DEFAULT_ACL, acl)
