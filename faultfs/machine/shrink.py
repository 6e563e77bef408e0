"""Shrinks steps, crashes, errors and arguments together, until dropping any one of them passes."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from typing import Any

from msgspec.structs import replace

from faultfs.explore import Crash, space_of
from faultfs.explore.state import LOST
from faultfs.machine.cuts import detach
from faultfs.machine.job import Job
from faultfs.machine.outcomes import Witness
from faultfs.machine.runner import Runner
from faultfs.machine.search import run_steps, with_kills_for_errors
from faultfs.machine.steps import OPEN, Step, Steps, fault_of, rank, with_changes
from faultfs.models import DEFAULT_DEVICE

Attempt = Callable[[Steps], Witness | None]

_MAX_STEPS_FOR_PAIRS = 8
_MAX_ARGUMENT_TRIALS = 250


def shrink(
    job: Job, runner: Runner, witness: Witness, exactly: Attempt, nearby: Attempt
) -> Witness:
    """`exactly` runs steps as they are. `nearby` may also move their last crash."""
    return _Shrinker(job, runner, witness, exactly, nearby).run()


class _Shrinker:
    def __init__(
        self, job: Job, runner: Runner, witness: Witness, exactly: Attempt, nearby: Attempt
    ) -> None:
        self._job, self._runner, self._exactly, self._nearby = job, runner, exactly, nearby
        self._best = witness
        self._setup = len(runner.rules.initializers)
        self._passed: set[str] = set()
        self._argument_trials = 0

    def run(self) -> Witness:
        before = None
        while before != self._size(self._best.steps):
            before = self._size(self._best.steps)
            self._drop_runs()
            self._exhaust(self._fewer_faults)
            self._exhaust(partial(with_kills_for_errors, self._job, self._runner))
            self._exhaust(self._without_pairs)
            self._simplify_arguments()
            self._lose_less()
        return self._best

    def _size(self, steps: Steps) -> tuple[int, ...]:
        cuts = [step.cut for step in steps if step.cut]
        faults = [step.fault for step in steps if step.fault]
        choices = [choice for step in steps for drawn in step.choices.values() for choice in drawn]
        return (
            sum(step.is_rule for step in steps) + len(cuts) + len(faults),
            rank(fault_of(steps, self._job.faults)),
            len(steps),
            sum(
                (cut.crash.fault == "power") + (cut.crash.device != DEFAULT_DEVICE) for cut in cuts
            ),
            sum(len(list(fault.simpler())) for fault in faults),
            len(choices),
            sum(map(_magnitude, choices)),
            sum(len(cut.crash.fates) + len(cut.crash.reused) for cut in cuts),
            sum(fate != LOST for cut in cuts for fate in cut.crash.fates.values()),
            sum(cut.crash.partial for cut in cuts),
        )

    def _try(self, steps: Steps) -> bool:
        if (key := repr(steps)) in self._passed:
            return False
        found = self._nearby(steps)
        if found and self._size(found.steps) < self._size(self._best.steps):
            self._best = found
            return True
        self._passed.add(key)
        return False

    def _exhaust(self, candidates: Callable[[Steps], Iterator[Steps]]) -> None:
        while any(map(self._try, candidates(self._best.steps))):
            pass

    def _droppable(self, steps: Steps) -> list[int]:
        return [i for i in range(self._setup, len(steps)) if steps[i].rule != OPEN]

    def _drop_runs(self) -> None:
        """Drop long runs of steps first, then ever shorter ones."""
        length = len(self._droppable(self._best.steps))
        while length:
            start = 0
            while run := self._droppable(self._best.steps)[start : start + length]:
                if not self._try(_without(self._best.steps, run)):
                    start += length
            length = length // 2 if length > 3 else length - 1

    def _without_pairs(self, steps: Steps) -> Iterator[Steps]:
        """Some steps only go together, such as a put and its get."""
        if len(indexes := self._droppable(steps)) <= _MAX_STEPS_FOR_PAIRS:
            yield from (_without(steps, list(pair)) for pair in combinations(indexes, 2))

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
        index = 0
        while index < len(self._best.steps):
            for name in list(self._best.steps[index].choices):
                while any(map(self._try, self._simpler(index, name))):
                    pass
            index += 1

    def _simpler(self, index: int, name: str) -> Iterator[Steps]:
        """Hypothesis draws again from simpler choices, so the value always fits its strategy."""
        steps = self._best.steps
        if index >= len(steps) or name not in (step := steps[index]).choices:
            return
        args = {other: value for other, value in step.args.items() if other != name}
        for choices in _simpler_choices(step.choices[name]):
            self._argument_trials += 1
            if self._argument_trials > _MAX_ARGUMENT_TRIALS:
                return
            yield with_changes(steps, index, args=args, choices=step.choices | {name: choices})

    def _lose_less(self) -> None:
        for index in reversed(range(len(self._best.steps) - 1)):
            if index < len(self._best.steps) - 1 and self._best.steps[index].cut:
                self._lose_less_at(index)

    def _lose_less_at(self, index: int) -> None:
        steps = self._best.steps
        cut, ending = steps[index].cut, run_steps(self._runner, steps[: index + 1]).last_crash
        if cut is None or ending is None:
            return
        space = space_of(*ending)

        def fails(crash: Crash) -> bool:
            found = self._exactly(
                with_changes(steps, index, cut=replace(cut, crash=detach(space, crash)))
            )
            if found and self._size(found.steps) < self._size(self._best.steps):
                self._best = found
                return True
            return False

        space.shrink(ending[1], fails)


def _without(steps: Steps, indexes: list[int]) -> Steps:
    """The crash of a dropped step moves to the end of the step before it."""
    kept: list[Step] = []
    for index, step in enumerate(steps):
        if index not in indexes:
            kept.append(step)
        elif step.cut and kept and not kept[-1].cut:
            kept[-1] = replace(kept[-1], cut=replace(step.cut, after_events=None))
    return tuple(kept)


def _magnitude(choice: object) -> int:
    if isinstance(choice, bytes | str):
        return sum(1 + (unit not in (0, "0")) for unit in choice)
    return abs(choice) if isinstance(choice, int) else int(choice != 0)


def _simpler_choices(choices: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """Where choices run out or do not fit, Hypothesis takes the simplest."""
    if not any(map(_magnitude, choices)):
        return
    yield ()
    for length in (len(choices) // 2, 4, 3, 2):  # an element of a list takes two choices or more
        if 1 < length < len(choices):
            for start in range(len(choices) - length):
                yield choices[:start] + choices[start + length :]
    for index, choice in enumerate(choices):
        for simpler in dict.fromkeys(_simpler_values(choice)):
            if _magnitude(simpler) < _magnitude(choice):
                yield *choices[:index], simpler, *choices[index + 1 :]


def _simpler_values(choice: Any) -> list[Any]:
    if isinstance(choice, bytes | str):
        zero: Any = b"\0" if isinstance(choice, bytes) else "0"
        count = len(choice)
        shorter = [choice[:0], choice[: count // 2], choice[count // 2 :], choice[:-1], choice[1:]]
        return [*shorter[:3], zero * count, *shorter[3:]]
    if isinstance(choice, bool | float):
        return [type(choice)(0)]
    return [0, 1, *(choice - (choice >> shift) for shift in range(1, 5)), choice - 1]
