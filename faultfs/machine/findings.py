"""Turns a witness into a shrunk case, and tells it in words."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from faultfs import documents
from faultfs.engine.case import Case, pack
from faultfs.engine.words import describe
from faultfs.explore import Crash
from faultfs.machine import values
from faultfs.machine.history import Done, History
from faultfs.machine.hypothesis_api import current_draws, with_notes
from faultfs.machine.isolation import dies
from faultfs.machine.job import Job
from faultfs.machine.journal import PowerCycle
from faultfs.machine.outcomes import Witness
from faultfs.machine.runner import Runner
from faultfs.machine.search import Search, reproduce, witness_of
from faultfs.machine.shrink import shrink
from faultfs.machine.steps import EVICT, OPEN, Step, Steps, fault_of, final_cut, saved
from faultfs.models import DEFAULT_DEVICE
from faultfs.report import schema
from faultfs.report.verdict import identity

_FAMILIES = dict.fromkeys(("short", "enospc", "eio", "capacity"), "error")
"""Code that mishandles one of these errors mostly mishandles the others in the same line."""
_HANG_SHARE, _SHORTEST_HANG_SECONDS = 0.1, 0.5
"""While shrinking, this part of the time limit counts as a hang."""


def cause_of(job: Job, witness: Witness, mode: str) -> str:
    """A finding's id. Failures of one guarantee, in one way, under one fault are one finding."""
    name, fault = job.machine.__qualname__, fault_of(witness.steps, job.faults)
    if witness.outcome.kind == "allowed":
        return identity(name, "allowed", mode)
    return identity(name, witness.outcome.symptom, _FAMILIES.get(fault, fault))


def build_case(job: Job, example: int, witness: Witness, shrinking: bool = True) -> Case | None:
    """Return None if the witness does not fail again."""
    return job.run(example, partial(_build_case, job, example, witness, shrinking))


def _build_case(
    job: Job, example: int, witness: Witness, shrinking: bool, runner: Runner
) -> Case | None:
    cause, fatal = cause_of(job, witness, job.mode_of(example)), witness.outcome.fatal
    shrinking &= "shrink" in job.settings.phases
    if fatal:
        if not (confirmed := _confirm_fatal(job, runner, witness, shrinking)):
            return None
        witness = confirmed
    elif shrinking:
        witness = _shrink(job, runner, witness)
    if case := case_of(job, runner, witness, cause):
        case.finding.example = example
        if (shrunk := cause_of(job, witness, runner.mode)) != cause:
            case.finding.same_as = shrunk
        if shrinking and not fatal:
            case.finding.models = _models(job, runner, witness) or case.finding.models
    return case


def _shrink(job: Job, runner: Runner, witness: Witness) -> Witness:
    """First keep the symptom. Then take any failure, so that whatever is dropped makes a pass."""
    while True:
        symptom, anyhow = witness.outcome.symptom, partial(reproduce, runner)
        search = Search(job, runner, symptom)
        witness = shrink(job, runner, witness, search.exactly, search.nearby)
        if witness.outcome.kind != "allowed" and not job.keeps_symptoms:
            witness = shrink(job, runner, witness, anyhow, anyhow)
        if witness.outcome.symptom == symptom:
            return witness


def _confirm_fatal(job: Job, runner: Runner, witness: Witness, shrinking: bool) -> Witness | None:
    def attempt(seconds: float, steps: Steps) -> Witness | None:
        found = dies(job, runner, seconds, steps)
        return found if found and found.outcome.symptom == witness.outcome.symptom else None

    quickly = partial(attempt, max(job.limit_seconds * _HANG_SHARE, _SHORTEST_HANG_SECONDS))
    small = shrink(job, runner, witness, quickly, quickly) if shrinking else witness
    return attempt(job.limit_seconds, small.steps)


def _models(job: Job, runner: Runner, witness: Witness) -> list[str]:
    """Those in which the same steps fail in the same way."""
    if not any(step.cut and step.cut.crash.model for step in witness.steps):
        return []
    search = Search(job, runner, witness.outcome.symptom)
    return [
        model
        for model in job.models
        if search.nearby(tuple(_in_model(step, model) for step in witness.steps), effort=4)
    ]


def _in_model(step: Step, model: str) -> Step:
    if not (step.cut and step.cut.crash.model):
        return step
    return replace(step, cut=replace(step.cut, crash=replace(step.cut.crash, model=model)))


def case_of(job: Job, runner: Runner, witness: Witness, cause: str) -> Case | None:
    """Run the steps once more, with source lines. A step that is fatal is left out of that run."""
    outcome, steps, allowed = witness.outcome, witness.steps, witness.outcome.kind == "allowed"
    history = with_notes(partial(_run_with_notes, runner, steps[:-1] if outcome.fatal else steps))
    if not outcome.fatal:
        if not (again := witness_of(history, allowed)):
            return None
        outcome, steps = again.outcome, again.steps
    lines = dict(_lines(steps, history, len(runner.rules.initializers)))
    cuts = [step.cut for step in steps if step.cut]
    ends_in_crash = final_cut(steps) is not None
    finding = schema.Finding(
        id=cause,
        kind="corrupt" if outcome.kind == "corrupt" else "lost",
        fault=fault_of(steps, job.faults),
        models=sorted({cut.crash.model for cut in cuts} - {""}),
        mode=runner.mode,
        guarantee=outcome.guarantee,
        summary=outcome.summary,
        steps=sum(step.rule in runner.rules.rules for step in steps) + len(cuts) - ends_in_crash,
        history=list(lines.values()),
        operations=_operations(history, list(lines), ends_in_crash),
        expected=outcome.expected,
        recovered=outcome.recovered,
        error=outcome.error,
    )
    settings = {"mode": runner.mode, "plant": job.plant, "configured": runner.configured}
    ending, files = history.last_crash, history.crashed
    return Case(
        kind="machine",
        target=dict(job.target),
        settings=settings | {"faults": list(job.faults), "allowed": allowed},
        steps=documents.plain(saved(steps)),
        trace=ending[0].fingerprint() if ending else "",
        crashes=[ending[1]] if ending else [],
        finding=finding,
        files=pack(history.files() if files is None else files),
    )


def _run_with_notes(runner: Runner, steps: Steps) -> History:
    def attach_notes() -> None:
        if history.done:
            history.done[-1].notes += current_draws().take_notes()

    with History(runner, sites=True) as history:
        for step in steps:
            history.perform(step)
            attach_notes()
    attach_notes()
    return history


def _lines(steps: Steps, history: History, setup: int) -> Iterator[tuple[int, schema.Step]]:
    """Each step worth showing, by its index."""
    for index, step in enumerate(steps):
        done = history.done[index] if index < len(history.done) else Done()
        notes = ["settings"] if index < setup else list(_notes(step, done))
        notes += done.notes
        if index == len(steps) - 1 and not final_cut(steps):
            notes.append("fails here")
        if step.rule == OPEN:
            text = "create the store" if index == setup else "recover"
            if not notes and index in (setup, len(steps) - 1):
                continue
        elif step.is_rule:
            text = _call(step, history.runner)
        else:
            text = "the cache drops what was never written" if step.rule == EVICT else "then"
        yield index, schema.Step(text, ", ".join(notes))


def _call(step: Step, runner: Runner) -> str:
    names = "".join(f"{target}_{step.number} = " for target in runner.rule(step.rule).targets)
    return names + values.call_text(step.rule, step.args)


def _notes(step: Step, done: Done) -> Iterator[str]:
    if step.fault:
        yield str(step.fault)
    if done.acknowledged:
        yield "acknowledged"
    if done.restart:
        yield done.restart
    if cut := step.cut:
        what = "power lost" if cut.crash.fault == "power" else "process killed"
        device = "" if cut.crash.device == DEFAULT_DEVICE else f" ({cut.crash.device})"
        yield f"{what} {'after' if cut.after_events is None else 'during'} it{device}"
        if cut.damage:
            yield f"then {cut.damage}"


def _operations(history: History, shown: list[int], ends_in_crash: bool) -> list[schema.Operation]:
    """Those of the whole history, but not of a recovery that comes last."""
    cycles = history.journal.cycles
    if ends_in_crash and not cycles[-1].endings:
        cycles = cycles[:-1]
    found = []
    for cycle in cycles:
        goes_on = cycle is cycles[-1] and not ends_in_crash
        goes_on &= not cycle.endings or cycle.endings[-1][1].fault == "kill"
        endings = cycle.endings + [(cycle.trace, Crash("kill", len(cycle.trace.ops)))] * goes_on
        operations = _numbered(describe(*endings[-1]), cycle, shown)
        if goes_on:
            operations.pop()
        for _, kill in reversed(endings[:-1]):
            cut = schema.Operation("cut", "", "process ended")
            operations.insert(kill.cut + bool(kill.partial), cut)
        found += operations
    return found


def _numbered(
    operations: list[schema.Operation], cycle: PowerCycle, shown: list[int]
) -> list[schema.Operation]:
    lines = {step: line for line, step in enumerate(shown)}
    end = next(index for index, operation in enumerate(operations) if operation.kind == "cut")
    steps = {cut: span.step for span in cycle.spans for cut in range(span.first, span.last + 1)}
    steps[end] = steps.get(end - 1, -1)  # the crash goes with the operation before it
    return [
        replace(operation, step=lines.get(steps.get(min(index, end), -1)))
        for index, operation in enumerate(operations)
    ]
