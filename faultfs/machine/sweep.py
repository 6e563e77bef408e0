"""Cuts a finished history everywhere, recovers each state once, and judges it at each cut."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Literal

from msgspec.structs import replace

from faultfs.explore import Crash, Damage, Space, State, space_of
from faultfs.faults.damage import choose_damage, damaged
from faultfs.machine.cuts import detach
from faultfs.machine.history import History
from faultfs.machine.journal import PowerCycle, Span
from faultfs.machine.runner import Verdict
from faultfs.machine.steps import OPEN, Cut, Step, Steps
from faultfs.machine.terms import Aftermath
from faultfs.models import DEFAULT_DEVICE, Device
from faultfs.trace.tree import Tree


@dataclass(frozen=True)
class SweepSpec:
    """Which crashes a sweep tries."""

    fault: Literal["kill", "power", "damage"]
    model: str = ""
    device: Device = DEFAULT_DEVICE
    states: int = 30
    """About how many for each process, besides the one or two at each write and sync."""
    sampled: bool = False
    """Try only `states` states, at random cuts."""

    @staticmethod
    def of(cut: Cut, states: int) -> "SweepSpec":
        crash = cut.crash
        return SweepSpec("damage" if cut.damage else crash.fault, crash.model, crash.device, states)

    def crash(self) -> Crash:
        if self.fault == "power":
            return Crash("power", 0, self.model, self.device)
        return Crash("kill", 0)


@dataclass(slots=True)
class Judged:
    """One state, held to what was known during one span."""

    history: History
    cycle: PowerCycle
    space: Space
    state: State
    span: Span
    crash: Aftermath
    verdict: Verdict

    def steps(self) -> Steps:
        return _steps(self.history, self.space, self.state, self.span, self.crash.damage)


def sweep(
    history: History, spec: SweepSpec, random: Random, since_step: int = 0
) -> Iterator[Judged]:
    """Judge the crashes in the steps from `since_step` on. `history` must have been closed."""
    runner = history.runner
    runner.use_setup(history.setup)
    for cycle in history.journal.cycles:
        start = next((span.first for span in cycle.spans if span.step >= since_step), None)
        if start is None or cycle.spans[0].known.damage:
            continue
        processes = 1 + sum(start <= crash.cut < len(cycle.trace.ops) for _, crash in cycle.endings)
        budget = spec.states * (1 if spec.sampled or spec.fault == "damage" else processes)
        space = space_of(cycle.trace, spec.crash())
        for state, files, damage in _states(space, spec, budget, random, start):
            spans = _distinct_spans(cycle, state, since_step)
            if not spans:
                continue
            steps = partial(_steps, history, space, state, spans[0], damage)
            recovered = runner.recover(state.image, state.digest, steps)
            for span in spans:
                crashes = (*span.known.crashes, state.crash.fault)
                crash = replace(span.known, crashes=crashes, files=files, damage=damage)
                yield Judged(
                    history, cycle, space, state, span, crash, runner.judge(recovered, crash)
                )


def _states(
    space: Space, spec: SweepSpec, budget: int, random: Random, start: int
) -> Iterator[tuple[State, Tree, Damage | None]]:
    """Each state, with its files before any damage."""
    if spec.fault != "damage" and not spec.sampled:
        for state in space.explore(budget, random.getrandbits(32), start):
            yield state, state.image, None
        return
    end = len(space.trace.ops)
    # The end of a history has the most to lose, so half of the damage goes there.
    at_end = budget // 2 if spec.fault == "damage" else 1
    cuts = sorted(random.randint(start, end) for _ in range(budget - at_end))
    for cut in cuts + [end] * at_end:
        crash = Crash("kill", cut) if spec.fault == "damage" else space.sample(cut, random)
        files = space.image(crash)
        image, damage = files, None
        if spec.fault == "damage":
            damage = choose_damage(files, spec.device.sector, random)
            if not (harmed := damage and damaged(files, damage)):
                continue
            image = harmed
        yield State(crash, image, image.digest(), range(cut, cut + 1)), files, damage


def _distinct_spans(cycle: PowerCycle, state: State, since_step: int) -> list[Span]:
    """The first span, for each thing that the machine knew at the state's cuts."""
    spans: list[Span] = []
    for span in cycle.spans_at(state.cuts):
        if span.step < since_step or (state.crash.partial and span.last == state.crash.cut):
            continue  # a write that is half done has begun, after all that was noted before it
        if not spans or spans[-1].known is not span.known:
            spans.append(span)
    return spans


def _steps(
    history: History, space: Space, state: State, span: Span, damage: Damage | None
) -> Steps:
    """The history that ends with this crash and its recovery."""
    position = max(span.first, state.cuts.start)
    crash = detach(space, space.at(state.crash, position))
    cut = Cut(crash, span.events + position - span.first, damage)
    return *history.steps[: span.step], replace(history.steps[span.step], cut=cut), Step(OPEN)
