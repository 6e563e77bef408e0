"""Records any program through stock strace.

session                  runs the workload once, with `tracer` attached
parser, tasks            strace's text as calls, in order, each with its thread's state
interpreter, journal     the calls as a trace, by way of `names`, `files`, `descriptors` and `maps`
verification             holds the trace to the real directory
faults, gate, injector   the error faults
notes, lines             the source line of each call
"""

import sys
from contextlib import suppress

from faultfs.processes.scratch import remove
from faultfs.recorders import Job, Recorded
from faultfs.recorders import Unavailable as Unavailable
from faultfs.snapshot import write_tree
from faultfs.trace.operations import Ack
from faultfs.trace.tree import ROOT


def record(job: Job) -> Recorded:
    if sys.platform != "linux":
        raise Unavailable(
            "The strace recorder needs Linux. Use the Python recorder, or a Linux container."
        )
    recorded = _record(job, stacks=False)
    unplaced = (op for op in recorded.trace.ops if ":" not in op.site and not isinstance(op, Ack))
    if job.native_sites and any(unplaced):  # only now, since stacks slow a run a hundredfold
        _restore(job)
        with suppress(Unavailable):  # some builds of strace cannot show stacks
            return _record(job, stacks=True)
    return recorded


def _record(job: Job, stacks: bool) -> Recorded:
    from faultfs.recorders.strace.session import NoGate, run
    from faultfs.recorders.strace.verification import conclude

    session = run(job, stacks)
    recorded = conclude(session)
    # A workload that has taken a file from outside would not find it there again.
    if recorded.timed_out or job.pause or session.interpreter.names.consumed:
        return recorded
    if job.injection:
        if recorded.injected:
            return recorded
        _restore(job)  # the call's path did not come again, so it has a random part
        return conclude(run(job, stacks, by_folder=True))
    journal = session.interpreter.journal
    if journal.raced or (recorded.gaps and journal.order_may_matter):
        # strace shows when calls begin and return, but not which of two the kernel took first.
        _restore(job)
        try:
            again = conclude(run(job, stacks, take_turns=True))
        except NoGate:
            return recorded
        return recorded if again.failure and not recorded.failure else again
    return recorded


def _restore(job: Job) -> None:
    remove(job.root)
    write_tree(job.base, job.root)
    job.root.chmod(job.base.directory(ROOT).mode)
