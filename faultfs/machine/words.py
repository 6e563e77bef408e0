"""Puts a history into words, for reports."""

from collections.abc import Iterator

from msgspec.structs import replace

from faultfs.engine.words import describe
from faultfs.explore import Crash
from faultfs.machine import values
from faultfs.machine.history import Done, History
from faultfs.machine.journal import PowerCycle
from faultfs.machine.runner import Runner
from faultfs.machine.steps import EVICT, OPEN, Step, Steps, final_cut
from faultfs.models import DEFAULT_DEVICE
from faultfs.report import schema


def step_lines(steps: Steps, history: History, setup: int) -> Iterator[tuple[int, schema.Step]]:
    """Each step worth showing, by its index."""
    for index, step in enumerate(steps):
        done = history.done[index] if index < len(history.done) else Done()
        notes = ["settings"] if index < setup else list(_notes(step, done))
        notes += done.notes
        if index == len(steps) - 1 and not final_cut(steps):
            notes.append("fails here")
        if step.rule == OPEN:
            first = "create the store" if history.machine.crashes_creation else "open a new store"
            text = first if index == setup else "recover"
            if not notes and index in (setup, len(steps) - 1):
                continue
        elif step.is_rule:
            text = _call(step, history.runner)
        else:
            text = "the cache drops what was never written" if step.rule == EVICT else "then"
        yield index, schema.Step(text, ", ".join(notes), done.threads)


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


def operations_of(
    history: History, shown: list[int], ends_in_crash: bool
) -> list[schema.Operation]:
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
