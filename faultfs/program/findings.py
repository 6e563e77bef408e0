"""Makes a finding and a case of each cause that fails again when it is replayed."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from faultfs import documents
from faultfs.engine.case import Case, pack
from faultfs.engine.words import describe
from faultfs.explore import Crash
from faultfs.faults import FAULTS
from faultfs.models import MODELS
from faultfs.program.advice import advise
from faultfs.program.causes import Cause, Causes, Change, harmed, pattern
from faultfs.program.checker import Checked
from faultfs.program.harvest import Harvest
from faultfs.program.judge import Judge
from faultfs.program.sweep import Lane
from faultfs.recorders import Injection
from faultfs.report.schema import Finding, Operation
from faultfs.report.verdict import identity
from faultfs.text import counted

RECOVERY = "recovery"
"""The fault, in the grid and in findings, of a second crash during the check's recovery."""
MAPPED = (
    "The check depends on a file that the workload maps shared and writable, and stores through a "
    "map cannot be recorded. `faultfs run --kernel ext4` sees them."
)
UNSTEADY = (
    "The check failed on a crash state and then passed on the same one. "
    "It must depend on nothing but the directory and the acknowledgements."
)
_ERROR_ADVICE = {
    "short": "Look at the count that the write returns, and write the rest.",
    "enospc": "After a failed or short write, keep the old data in place and acknowledge nothing.",
    "eio": "After a failed call, keep the old data in place and acknowledge nothing.",
    "fsync": "A second sync does not bring back what a failed one dropped. "
    "Write the data again, or stop without acknowledging it.",
}


@dataclass(frozen=True)
class Origin:
    """How a trace came about, if it is not the workload's plain run."""

    injection: Injection | None = None
    crashes: Sequence[Crash] = ()
    """The crash that the trace recovers from."""
    operations: Sequence[Operation] = ()
    """That crash in words. They stand in for the trace's operations before the lane's start."""


PLAIN = Origin()


def tally(judge: Judge, lanes: list[Lane]) -> Harvest:
    """What is known before any failure is looked into."""
    harvest = Harvest(checks=judge.checks, images=sum(map(bool, judge.answers.values())))
    for lane in lanes:
        harvest.count(lane.fault, lane.model, "pass", lane.states)
        results = {result for result, _ in lane.failing}
        if results:
            harvest.count(lane.fault, lane.model, "inconclusive")
        if "inconclusive" in results:
            harvest.doubts.append(MAPPED)
    return harvest


def explain(judge: Judge, lanes: list[Lane], harvest: Harvest, origin: Origin = PLAIN) -> None:
    """Add the causes of the lanes' failures to `harvest`."""
    if not any(lane.failing for lane in lanes):
        return
    injection = origin.injection
    causes = Causes(judge, Change("data", pattern(injection.call)) if injection else None)
    made = []
    for cause in causes.find(lanes):
        image, acked = cause.lane.space.image(cause.crash), judge.trace.acked(cause.crash.cut)
        failure = judge.lab.check(image, acked, explain=True)
        if failure is None:
            harvest.doubts.append(UNSTEADY)
            continue
        finding = _finding(judge, cause, failure, origin)
        made.append((cause, finding))
        for lane, _ in cause.seen_in:
            harvest.count(lane.fault, lane.model, finding.kind)
        harvest.keep(
            Case(
                kind="program",
                target=judge.lab.program.target,
                settings={"options": documents.plain(judge.lab.options.portable())},
                steps=acked,
                trace="" if origin is not PLAIN else judge.fingerprint,
                crashes=[*origin.crashes, cause.crash],
                finding=finding,
                files=pack(image),
            )
        )
    for cause, finding in made:  # last, so that an interruption costs no finding
        if injection:
            finding.advice = [_ERROR_ADVICE[injection.fault]]
        else:
            finding.advice = advise(causes, cause)


def _finding(judge: Judge, cause: Cause, failure: Checked, origin: Origin) -> Finding:
    lane, crash = cause.lane, cause.crash
    operations = describe(judge.trace, crash)
    lost = harmed(lane.space, crash)
    summary = _summary(cause, operations, len(lost), origin.injection)
    if origin.injection and crash.fault == "kill":
        operations[crash.cut] = replace(operations[crash.cut], text="the workload has ended")
    if origin.crashes:
        operations[: lane.start] = origin.operations
        summary = f"During recovery from an earlier crash: {summary[0].lower()}{summary[1:]}"
    models = {seen.model for seen, _ in cause.seen_in}
    if not lane.model and len(models) > 1:
        summary += " A power loss can do the same."
    return Finding(
        id=identity(
            "run", "" if origin is PLAIN else lane.fault, cause.key.kind, *cause.key.change
        ),
        kind=cause.key.kind,
        fault=lane.fault,
        models=[name for name in MODELS if name in models and lane.model],
        summary=summary,
        steps=len(lost),
        states=max(cause.failures.values()),
        operations=operations,
        expected=failure.expected,
        recovered=failure.recovered,
        error=failure.error,
    )


def _summary(
    cause: Cause, operations: list[Operation], lost_count: int, injection: Injection | None
) -> str:
    crash = cause.crash
    harm = "an acknowledged change is gone" if cause.key.kind == "lost" else "the check fails"
    if injection:
        error = (FAULTS[injection.fault].happens or str)(injection.variant)
        then = ", and power is lost later" if crash.fault == "power" else ""
        return f"If {injection.call} {error}{then}, {harm}."
    if cause.culprit is None:
        return f"After a crash before the first change, {harm}."
    op = operations[cause.culprit + (cause.culprit >= crash.cut)]
    place = ", ".join(filter(None, (op.file, op.site)))
    words = f"`{op.text.partition(' (')[0]}`" + (f" ({place})" if place else "")
    if not cause.key.lost:
        return f"After a crash {'inside' if crash.partial else 'right after'} {words}, {harm}."
    others = f", along with {counted(lost_count - 1, 'later operation')}" if lost_count > 1 else ""
    return f"If {words} is {op.fate}{others}, {harm}."
