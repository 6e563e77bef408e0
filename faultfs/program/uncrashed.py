"""The run with no fault, which must be sound before any crash of it means anything."""

from contextlib import suppress

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from faultfs.checks import Finished
from faultfs.errors import FaultfsError, InconclusiveError
from faultfs.program.findings import MAPPED
from faultfs.program.lab import Lab, require_success
from faultfs.program.options import ERROR_FAULTS
from faultfs.recorders import Recorded
from faultfs.trace.operations import Ack, Chmod, Map, Sync, Trace
from faultfs.trace.recording import Recording
from faultfs.trace.tree import Tree

_MAX_OPS_FOR_NATIVE_SITES = 500
_NATIVE_SITES_SECONDS = 10.0


def record(lab: Lab) -> Recorded:
    recorded = lab.record(plan=frozenset(f for f in ERROR_FAULTS if f in lab.options.faults))
    # What a recorder cannot see, it may have had to refuse, and then the failure is not the user's.
    if recorded.gaps and not recorded.timed_out:
        failure = [f"The workload also failed:\n{recorded.failure}"] * bool(recorded.failure)
        raise InconclusiveError("\n".join(recorded.gaps + failure))
    require_success("workload", recorded.failure, recorded.timed_out)
    return recorded


def vouch(lab: Lab, trace: Trace, real: Tree | None = None) -> None:
    """Raise unless the check passes with no crash, and could fail after one.

    `real` is what the workload truly left, stores through maps included, where that is known.
    """
    final = real or Recording(trace.base, trace.ops).live
    acked = trace.acked(len(trace.ops))
    # Hypothesis draws the smallest inputs too, for which a workload may rightly store nothing.
    generated = lab.program.target.get("generated")
    failure, looked = lab.first_check(final, acked if generated else Finished(acked))
    changes = any(not isinstance(op, Ack | Sync | Map | Chmod) for op in trace.ops)
    if real is not None:
        changes |= real.digest() != trace.base.digest()
    elif (failure or not changes) and any(isinstance(op, Map) for op in trace.ops):
        error = f"\nWithout them the check fails:\n{failure.error}" if failure else ""
        raise InconclusiveError(MAPPED + error)
    if failure:
        require_success("check", failure.error, failure.hung)
    if not changes:
        raise InconclusiveError(
            "The workload changed nothing under the root, so there is nothing to crash. "
            "Derive every path from `root` or $FAULTFS_ROOT."
        )
    if not looked and not lab.first_check(trace.base, [])[1]:
        raise InconclusiveError(
            "The check reads nothing under the root, so no crash state can fail it. "
            "Derive every path from `root` or $FAULTFS_ROOT."
        )


def shape(trace: Trace) -> str:
    """Equal for recordings that make the same calls in the same order, whatever they write."""
    calls = [(type(op).__name__, getattr(op, "inode", 0)) for op in trace.ops]
    return xxh3_64_hexdigest(repr(calls).encode())


def with_native_sites(lab: Lab, trace: Trace) -> Trace:
    """`trace` with native frames where it has no source line, if a second recording gives them."""
    placed = all(":" in op.site or isinstance(op, Ack) for op in trace.ops)
    if placed or lab.recorder != "strace" or len(trace.ops) > _MAX_OPS_FOR_NATIVE_SITES:
        return trace
    with suppress(FaultfsError):
        timeout_seconds = min(lab.options.timeout_seconds, _NATIVE_SITES_SECONDS)
        second = lab.record(native_sites=True, timeout_seconds=timeout_seconds).trace
        if shape(second) == shape(trace):
            pairs = zip(trace.ops, second.ops, strict=True)
            return Trace(trace.base, [replace(op, site=new.site or op.site) for op, new in pairs])
    return trace
