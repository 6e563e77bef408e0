"""Shrinks steps, crashes, errors and arguments together, until dropping any one of them passes."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import combinations, count, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from faultfs.engine.judge import OutOfTime
from faultfs.explore import Crash, ShrinkCutShort, space_of
from faultfs.explore.state import LOST
from faultfs.faults import rank
from faultfs.machine.cuts import detach
from faultfs.machine.history import History
from faultfs.machine.hypothesis_api import Unfit, with_simplest
from faultfs.machine.job import Job
from faultfs.machine.outcomes import Witness
from faultfs.machine.runner import Runner
from faultfs.machine.search import run_steps, with_kills_for_errors, with_power_loss_before_error
from faultfs.machine.shrink_values import shrink_values
from faultfs.machine.simpler_calls import with_simpler_call
from faultfs.machine.steps import EVICT, OPEN, Step, Steps, fault_of, saved, with_changes
from faultfs.machine.threads.shrink import shrink_schedules
from faultfs.models import DEFAULT_DEVICE

Attempt = Callable[[Steps], Witness | None]

_MAX_STEPS_FOR_PAIRS = 8
_MAX_ARGUMENT_TRIALS = 2000
_SHAPE = 6
"""The parts of a size that simpler arguments may not raise. The rest count lost writes."""


class Shrunk(NamedTuple):
    witness: Witness
    is_finished: bool


def shrink(
    job: Job, runner: Runner, witness: Witness, exactly: Attempt, nearby: Attempt, deadline: float
) -> Shrunk:
    """`exactly` runs steps as they are. `nearby` may also move their last crash."""
    shrinker = _Shrinker(job, runner, witness, exactly, nearby, deadline)
    try:
        shrinker.run()
    except OutOfTime:
        return Shrunk(shrinker.best, False)
    return Shrunk(shrinker.best, shrinker.is_finished)


def without_needless_faults(
    job: Job, runner: Runner, witness: Witness, exactly: Attempt
) -> Witness:
    """Drop errors, crashes and losses, and only such steps as go with them."""
    shrinker = _Shrinker(job, runner, witness, exactly, exactly, math.inf)
    if runner.is_slow:
        shrinker.simplify_calls()
    shrinker.drop_faults()
    shrinker.lose_less()
    return shrinker.best


def with_rule_for_fault(
    job: Job, runner: Runner, witness: Witness, exactly: Attempt, deadline: float
) -> Witness | None:
    """An error or a crash may only do what some rule does too, such as restart the store."""
    shrinker = _Shrinker(job, runner, witness, exactly, exactly, deadline)
    with suppress(OutOfTime):
        shrinker.replace_faults()
    return None if shrinker.best is witness else shrinker.best


class _Shrinker:
    def __init__(
        self,
        job: Job,
        runner: Runner,
        witness: Witness,
        exactly: Attempt,
        nearby: Attempt,
        deadline: float,
    ) -> None:
        self._job, self._runner, self._deadline = job, runner, deadline
        self._exactly, self._nearby = self._in_time(exactly), self._in_time(nearby)
        self.best, self.is_finished = witness, True
        self._setup = len(runner.rules.initializers)
        self._passed: set[str] = set()
        self._simplified = ""

    def _in_time(self, attempt: Attempt) -> Attempt:
        def timed(steps: Steps) -> Witness | None:
            if time.time() > self._deadline:
                raise OutOfTime
            return attempt(steps)

        return timed

    def run(self) -> None:
        before = None
        while before != (now := (self._size(self.best.steps), _calls(self.best.steps))):
            before = now
            self._drop_runs()
            self.simplify_calls()
            self.drop_faults()
            self._exhaust(self._without_pairs)
            self._exhaust(self._with_one_step_for_two)
            self._simplify_arguments()
            self.lose_less()

    def drop_faults(self) -> None:
        self._exhaust(self._fewer_faults)
        self._exhaust(partial(with_kills_for_errors, self._job, self._runner))
        self._exhaust(partial(with_power_loss_before_error, self._runner))

    def replace_faults(self) -> None:
        self._exhaust(self._with_rules_for_faults)

    def _with_rules_for_faults(self, steps: Steps) -> Iterator[Steps]:
        number = 1 + max(step.number for step in steps)
        own = [replace(s, fault=None, cut=None) for s in steps[self._setup :] if s.is_rule]
        others = self._job.without_checks(
            tuple(Step(name, number=number) for name in self._runner.rules.rules)
        )
        for index, step in enumerate(steps):
            if not (step.fault or step.cut) or (step.cut and step.cut.damage):
                continue
            plain = replace(step, fault=None) if step.fault else replace(step, cut=None)
            rest = tuple(each for each in steps[index + 1 :] if each != Step(EVICT))
            for other in (*own, *others):
                after = replace(plain, cut=None), replace(other, cut=plain.cut)
                for middle in (after, after[1:]) if step.is_rule else (after,):
                    if time.time() > self._deadline:
                        raise OutOfTime
                    if drawn := self._with_arguments((*steps[:index], *middle, *rest)):
                        yield drawn

    def _with_arguments(self, steps: Steps) -> Steps | None:
        """The steps with the simplest arguments for those that have none, if they then fail."""

        def run() -> Steps | None:
            with History(self._runner) as history:
                for step in steps:
                    history.perform(step, redraw=True)
            return tuple(history.steps) if history.failure else None

        with suppress(Unfit):
            return with_simplest(run)
        return None

    def simplify_calls(self) -> None:
        for index in reversed(range(self._setup, len(self.best.steps))):
            for steps in with_simpler_call(self._job.machine, self.best.steps, index):
                found, shape = self._nearby(steps), self._size(self.best.steps)[:_SHAPE]
                if found and self._size(found.steps)[:_SHAPE] <= shape:
                    self.best = found
                    break

    def _size(self, steps: Steps) -> tuple[int, ...]:
        cuts = [step.cut for step in steps if step.cut]
        faults = [step.fault for step in steps if step.fault]
        return (
            sum(step.is_rule for step in steps) + len(cuts) + len(faults),
            rank(fault_of(steps, self._job.faults)),
            len(cuts) + len(faults),
            len(steps),
            sum(
                (cut.crash.fault == "power") + (cut.crash.device != DEFAULT_DEVICE) for cut in cuts
            ),
            sum(len(list(fault.simpler())) for fault in faults),
            sum(len(cut.crash.fates) + len(cut.crash.reused) for cut in cuts),
            sum(fate != LOST for cut in cuts for fate in cut.crash.fates.values()),
            sum(cut.crash.partial for cut in cuts),
        )

    def _try(self, steps: Steps) -> bool:
        if (key := repr(steps)) in self._passed:
            return False
        found = self._nearby(steps)
        if found and self._size(found.steps) < self._size(self.best.steps):
            self.best = found
            return True
        self._passed.add(key)
        return False

    def _exhaust(self, candidates: Callable[[Steps], Iterator[Steps]]) -> None:
        while any(map(self._try, candidates(self.best.steps))):
            pass

    def _droppable(self, steps: Steps) -> list[int]:
        return [i for i in range(self._setup, len(steps)) if steps[i].rule != OPEN]

    def _drop_runs(self) -> None:
        """Drop long runs of steps first, then ever shorter ones."""
        length = len(self._droppable(self.best.steps))
        while length:
            start = 0
            while run := self._droppable(self.best.steps)[start : start + length]:
                if not self._try(_without(self.best.steps, run)):
                    start += length
            length = length // 2 if length > 3 else length - 1

    def _without_pairs(self, steps: Steps) -> Iterator[Steps]:
        """Some steps only go together, such as a put and its get."""
        if len(indexes := self._droppable(steps)) <= _MAX_STEPS_FOR_PAIRS:
            yield from (_without(steps, list(pair)) for pair in combinations(indexes, 2))

    def _with_one_step_for_two(self, steps: Steps) -> Iterator[Steps]:
        """Where steps only add up to enough, such as a full log, a large one does for two small."""
        plain = [i for i in self._droppable(steps) if not (steps[i].fault or steps[i].cut)]
        rules = [replace(s, fault=None, cut=None) for s in steps[self._setup :] if s.is_rule]
        for first, second in pairwise(plain) if len(plain) <= _MAX_STEPS_FOR_PAIRS else ():
            for step in rules:
                if step not in (steps[first], steps[second]):
                    yield *steps[:first], step, *steps[first + 1 : second], *steps[second + 1 :]

    def _fewer_faults(self, steps: Steps) -> Iterator[Steps]:
        for index, step in enumerate(steps):
            if fault := step.fault:
                yield with_changes(steps, index, fault=None)
                yield from (with_changes(steps, index, fault=each) for each in fault.simpler())
            if not (cut := step.cut):
                continue
            yield with_changes(steps, index, cut=None)
            if step.rule != OPEN:
                yield (*steps[:index], *steps[index + 1 :])
            after = steps[index + 1] if index + 1 < len(steps) else None
            if after and after.cut:  # of two crashes in a row, keep only the second
                merged = replace(step, cut=replace(after.cut, after_events=cut.after_events))
                yield (*steps[:index], merged, *steps[index + 2 :])
            yield with_changes(steps, index, cut=replace(cut, damage=None))
            if "kill" in self._job.crash_kinds:
                yield with_changes(steps, index, cut=replace(cut, crash=Crash("kill", 0)))
            if DEFAULT_DEVICE in self._job.machine.devices:
                plain = replace(cut.crash, device=DEFAULT_DEVICE)
                yield with_changes(steps, index, cut=replace(cut, crash=plain))

    def _simplify_arguments(self) -> None:
        start, trials = self.best, count()
        if _calls(start.steps) == self._simplified:
            return

        def fails(steps: Steps) -> bool:
            self.is_finished &= next(trials) < _MAX_ARGUMENT_TRIALS
            if not self.is_finished or (key := repr(saved(steps))) in self._passed:
                return False
            found = self._nearby(steps)
            if found and self._size(found.steps)[:_SHAPE] <= self._size(start.steps)[:_SHAPE]:
                self.best = found
                return True
            self._passed.add(key)
            return False

        steps = shrink_schedules(start.steps, fails) if self._job.machine.threaded else start.steps
        shrink_values(self._runner, steps, start.symptom.fatal, fails)
        self._simplified = _calls(self.best.steps)

    def lose_less(self) -> None:
        for index in reversed(range(len(self.best.steps) - 1)):
            if index < len(self.best.steps) - 1 and self.best.steps[index].cut:
                self._lose_less_at(index)

    def _lose_less_at(self, index: int) -> None:
        steps = self.best.steps
        cut, ending = steps[index].cut, run_steps(self._runner, steps[: index + 1]).last_crash
        if cut is None or ending is None:
            return
        space = space_of(*ending)

        def fails(crash: Crash) -> bool:
            found = self._exactly(
                with_changes(steps, index, cut=replace(cut, crash=detach(space, crash)))
            )
            if found and self._size(found.steps) < self._size(self.best.steps):
                self.best = found
                return True
            return False

        try:
            space.shrink(ending[1], fails)
        except ShrinkCutShort:
            self.is_finished = False


def _without(steps: Steps, indexes: list[int]) -> Steps:
    """The crash of a dropped step moves to the end of the step before it."""
    kept: list[Step] = []
    for index, step in enumerate(steps):
        if index not in indexes:
            kept.append(step)
        elif step.cut and kept and not kept[-1].cut:
            kept[-1] = replace(kept[-1], cut=replace(step.cut, after_events=None))
    return tuple(kept)


def _calls(steps: Steps) -> str:
    return repr([(step.rule, step.args) for step in steps if step.is_rule])
