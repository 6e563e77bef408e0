"""The one case builder: makes a finding of each cause that fails again when it is run again."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from faultfs.engine.advice import advise
from faultfs.engine.case import Case
from faultfs.engine.causes import Cause, Causes
from faultfs.engine.changes import Change
from faultfs.engine.judge import Failure, OutOfTime
from faultfs.engine.sweep import Lane
from faultfs.engine.tally import Tally
from faultfs.engine.words import operations as operations_of
from faultfs.engine.wrecks import CAN_FAIL
from faultfs.explore import Crash, Space
from faultfs.faults import FAULTS
from faultfs.models import MODELS
from faultfs.report.schema import Evidence, Finding, Kind, Operation
from faultfs.report.verdict import STEADY_REPEATS, identity
from faultfs.text import counted
from faultfs.trace.tree import Tree

_MAX_PASSES = 2
_FEWEST_REPEATS = 3
_REPEAT_SECONDS = 0.5

SHRINK_CUT_SHORT = "The shrink was cut short, so no file has been shown to be at fault."
ADVICE_CUT_SHORT = "The proof of advice was cut short, so there is none."


@dataclass(frozen=True)
class Origin:
    """How a trace came about. The default is the plain run of a workload."""

    error: str = ""
    """The injected error, to follow `If`: `write 3 of queue.db finds the disk full`."""
    call: str = ""
    """The name of the call that it hit, such as `write`."""
    crashes: Sequence[Crash] = ()
    """The crash that the trace recovers from."""
    operations: Sequence[Operation] = ()
    """That crash in words. They stand in for the trace's operations before the lanes' start."""
    after: str = ""
    """What the subject does after that crash, to begin a sentence."""
    example: int | None = None


PLAIN = Origin()

CaseOf = Callable[[Finding, Cause, Origin, Tree], Case]
"""Adds what only the subject knows: how to run it again."""


def finding_id(mode: str, kind: Kind, change: Change, *more: object) -> str:
    """The identity of a finding: what is wrong, with which file, and in which mode.

    It holds no fault, so that one cause is one finding, under the mildest fault that has it.
    """
    return identity(mode, kind, *change, *more)


def confirm(attempt: Callable[[], Failure | None], tally: Tally) -> tuple[Failure, int] | None:
    """Run a failure again, and return it with how often it came in a row. None if it once passed.

    A few times are enough, unless the run has seen a check flip. Where it is cheap, it goes on
    looking for a flip, but the count does not depend on the clock.
    """
    start, first = time.monotonic(), None
    for repeats in range(1, STEADY_REPEATS + 1):
        if (failure := attempt()) is None:
            tally.flips += 1
            return None
        first, enough = first or failure, 1 if failure.hung else _FEWEST_REPEATS
        if repeats >= enough and time.monotonic() - start > _REPEAT_SECONDS and not tally.flips:
            break
    assert first is not None
    return first, STEADY_REPEATS if tally.flips else enough


def lanes_allowing(lanes: Iterable[Lane], space: Space, crash: Crash) -> list[Lane]:
    """Those that can leave the same files. What a kill leaves, a power loss leaves too."""
    return [
        lane
        for lane in lanes
        if lane.space is space
        or (lane.place.model and not crash.damage and lane.space.translated(space, crash))
    ]


class Explainer:
    """Turns the failures of one subject's sweeps into cases."""

    def __init__(self, case_of: CaseOf) -> None:
        self._case_of = case_of
        self._made: dict[tuple[str, str], Case] = {}
        """An error at each of a thousand calls may have one cause, which needs only one case."""

    def explain(
        self,
        causes: Causes,
        lanes: Sequence[Lane],
        origin: Origin = PLAIN,
        advise_by: float | None = None,
    ) -> None:
        """The shrinks end by the judge's deadline, and so does the advice unless `advise_by`."""
        tally, new = causes.tally, []
        for _ in range(_MAX_PASSES):
            flips, found = tally.flips, causes.find()
            cases = [
                self._made.get(_key(c, origin)) or self._case(causes, c, origin) for c in found
            ]
            if tally.flips == flips:
                break
            self._made.clear()  # a failure by chance may have led any of the shrinks astray
        for cause, case in zip(found, cases, strict=True):
            if case is None:
                continue
            if _key(cause, origin) not in self._made:
                new.append((cause, case.finding))
            self._made[_key(cause, origin)] = case
            failing = [*cause.states]
            for lane, crash in cause.crashes:
                failing += lanes_allowing(lanes, lane.space, crash)
            for lane in dict.fromkeys(failing):
                tally.explain(lane.place, cause.kind, cause.states[lane])
            _complete(case.finding, cause, failing)
            tally.keep(replace(case, finding=replace(case.finding)))
            tally.need(CAN_FAIL, Evidence(True, ""))
        if advise_by is not None:
            causes.judge.deadline = advise_by
        for cause, finding in new:  # last, so that an interruption costs no finding
            add_advice(causes, cause, finding)
            for kept in (tally.findings[finding.id], tally.cases[finding.id].finding):
                if kept.operations is finding.operations:
                    kept.advice, kept.cut_short = finding.advice, finding.cut_short

    def _case(self, causes: Causes, cause: Cause, origin: Origin) -> Case | None:
        judge, space = causes.judge, cause.lane.space
        image, promise, question = judge.posed(space, cause.crash)

        def attempt() -> Failure | None:
            failure = judge.check(image, promise, explain=True)
            return None if failure and failure.refused and cause.crash.damage else failure

        if confirmed := confirm(attempt, causes.tally):
            return self._case_of(_finding(cause, *confirmed, origin), cause, origin, image)
        judge.answers[question] = None
        return None


def _key(cause: Cause, origin: Origin) -> tuple[str, str]:
    return _id(cause, origin), cause.lane.place.fault


def _id(cause: Cause, origin: Origin) -> str:
    place, more = cause.lane.place, []
    if cause.change.aspect == "error":
        more = [FAULTS[place.fault].family or place.fault, origin.call]
    elif origin.crashes and (cause.culprit or 0) >= cause.lane.source.cuts.start:
        more = [place.fault]  # the recovery's own code is at fault
    return finding_id(place.mode, cause.kind, cause.change, *more)


def _complete(finding: Finding, cause: Cause, failing: Sequence[Lane]) -> None:
    models = {lane.place.model for lane in failing}
    # The lanes share most of their states, so their counts must not be added.
    finding.states = max([1, *cause.states.values()])
    if cause.lane.place.model:
        finding.models = [name for name in MODELS if name in models]
    elif finding.fault == "kill" and len(models) > 1:
        finding.summary += " A power loss can do the same."


def add_advice(causes: Causes, cause: Cause, finding: Finding) -> None:
    if cause.change.aspect in ("error", "damage"):
        finding.advice = [FAULTS[finding.fault].advice]
    elif cause.is_shrunk and cause.crash.real is None:
        try:
            finding.advice = [advise(causes, cause)]
        except OutOfTime:
            finding.cut_short = [*finding.cut_short, ADVICE_CUT_SHORT]


def _finding(cause: Cause, failure: Failure, repeats: int, origin: Origin) -> Finding:
    lane, crash = cause.lane, cause.crash
    operations, lost_count = operations_of(lane.space, crash), len(lane.space.harmed(crash))
    summary = _summary(cause, operations, lost_count, failure, origin)
    if (cause.change.aspect == "error" and crash.fault == "kill") or crash.damage:
        ending = "the workload has ended" + (f", then {crash.damage}" if crash.damage else "")
        operations[crash.cut] = replace(operations[crash.cut], text=ending)
    if origin.crashes:
        operations[: lane.source.cuts.start] = origin.operations
        summary = f"{origin.after}: {summary[0].lower()}{summary[1:]}"
    return Finding(
        id=_id(cause, origin),
        kind=cause.kind,
        fault=lane.place.fault,
        models=[],
        mode=lane.place.mode,
        file=cause.change.file_at_fault,
        summary=summary,
        steps=lost_count,
        example=origin.example,
        operations=operations,
        expected=failure.expected,
        recovered=failure.recovered,
        error=failure.error,
        cut_short=[] if cause.is_shrunk else [SHRINK_CUT_SHORT],
        repeats=repeats,
    )


def _summary(
    cause: Cause, operations: list[Operation], lost_count: int, failure: Failure, origin: Origin
) -> str:
    crash, aspect = cause.crash, cause.change.aspect
    harm = "an acknowledged change is gone" if cause.kind == "lost" else "the check fails"
    harm = "recovery hangs" if failure.hung else failure.summary or harm
    if aspect == "damage":
        return f"With {crash.damage}, {harm}, and the files are not refused."
    if aspect == "error":
        return f"If {origin.error}{', and power is lost later' * (crash.fault == 'power')}, {harm}."
    if aspect == "real":
        return f"After a real power cut, {harm}. No simulated crash was found to leave its files."
    if aspect == "unknown":
        event = f"after a crash that harms {counted(lost_count, 'operation')}"
    elif cause.culprit is None:
        event = "after a crash before the first change"
    else:
        file = cause.change.file_at_fault
        event = event_words(file, crash, cause.culprit, operations, lost_count)
    sentence = f"if {origin.error}, then {event}" if origin.error else event
    return f"{sentence[0].upper()}{sentence[1:]}, {harm}."


def event_words(
    file: str, crash: Crash, culprit: int, operations: Sequence[Operation], lost_count: int
) -> str:
    """What `crash` does to the operation that is to blame, as part of a sentence."""
    op = operations[culprit + (culprit >= crash.cut)]
    text = op.text.partition(" (")[0]
    is_named = file == op.file or "*" in file or text.endswith(f" {file}")
    name = op.file if is_named else f"{op.file}, also named {file}"
    place = ", ".join(filter(None, (name, op.site)))
    words = f"`{text}`" + (f" ({place})" if place else "")
    if not (lost_count and crash.fault == "power"):
        return f"after a crash {'inside' if crash.partial else 'right after'} {words}"
    others = f", along with {counted(lost_count - 1, 'later operation')}" if lost_count > 1 else ""
    return f"if {words} is {op.fate}{others}"
