"""One example, the unit of work: a history, its variations under one fault, and their sweeps.

An example depends only on the seed and its number, so any worker or shard gives the same result.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random
from typing import cast

from faultfs.machine.generate import HistoryGenerator
from faultfs.machine.history import History
from faultfs.machine.hypothesis_api import Statistics, current_draws, maximize
from faultfs.machine.job import FIRST_LONG_EXAMPLE, Job
from faultfs.machine.journal import PowerCycle
from faultfs.machine.outcomes import Symptom, Witness, outcome_of, symptom_of
from faultfs.machine.runner import Runner
from faultfs.machine.search import Search, reproduce, run_steps
from faultfs.machine.steps import OPEN, Step, Steps, fault_of
from faultfs.machine.sweep import Judged, SweepSpec, sweep
from faultfs.machine.terms import Loss, Violation
from faultfs.machine.values import call_text
from faultfs.recorders.simdisk.faults import CALLS, FaultKind
from faultfs.text import printable

_VARIATIONS = (
    *("sweep", "fsync", "again", "eio", "recovery", "damage"),
    *("sweep", "short", "fsync", "enospc", "damage", "capacity"),
)
"""What successive examples of a mode do. `again` crashes inside the history, which goes on."""
_LENGTHS = (0.15, 0.3, 0.5, 0.5, 0.75, 1)
"""As parts of the machine's `max_steps`."""
_BRANCHES, _ERROR_BRANCHES, _FORGOTTEN_SYNCS = 3, 4, 2
_CLIMB_TURNS, _CLIMB_CASES_PER_TURN, _MAX_CLIMB_CASES = 8, 25, 800
_POWER_STATES, _BRANCH_POWER_STATES, _DAMAGE_STATES = 40, 10, 60


@dataclass
class Failure:
    witness: Witness
    """Replayed, and with no fault that it can plainly do without."""
    seen_under: str
    states: int


@dataclass
class Result:
    histories: int = 0
    cut_points: int = 0
    rules: set[str] = field(default_factory=set)
    """Those that ran. The next two say whether any of them did so."""
    wrote: bool = False
    acknowledged: bool = False
    digests: set[int] = field(default_factory=set)
    states_by_fault: Counter[str] = field(default_factory=Counter)
    cuts_by_phase: Counter[str] = field(default_factory=Counter)
    models: set[str] = field(default_factory=set)
    devices: set[str] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    unrepeatable: list[Symptom] = field(default_factory=list)
    commits_lost_max: int = 0
    allowed: set[tuple[str, str]] = field(default_factory=set)
    """The faults and guarantees under which the mode allowed a loss."""
    loss: Witness | None = None
    statistics: Statistics = field(default_factory=Statistics)


def run_example(job: Job, number: int, stop_at_call: int | None = None) -> Result:
    return job.run(number, lambda runner: _Example(job, runner, number).run(), stop_at_call)


def first_failure(job: Job, number: int) -> Witness | None:
    """Run an example only up to its first failure, and return that if its steps repeat it."""

    def work(runner: Runner) -> Witness | None:
        try:
            _ExampleUntilFailure(job, runner, number).run()
        except _Failed as failed:
            return reproduce(runner, failed.args[0])
        return None

    return job.run(number, work)


def variations(job: Job) -> list[str]:
    """What the successive examples of each mode do."""
    crashes = not {"kill", "power"}.isdisjoint(job.faults)
    return [v for v in _VARIATIONS if v in job.faults or (crashes and v in ("sweep", "again"))]


class _Example:
    def __init__(self, job: Job, runner: Runner, number: int) -> None:
        self._job, self._runner, self._number = job, runner, number
        self._random = Random(f"{job.seed}/{number}")
        self._generator = HistoryGenerator(job, list(runner.rules.rules), self._random)
        self._result = Result()
        self._first_failures: dict[tuple[Symptom, str], Steps] = {}
        self._failing_states: Counter[tuple[Symptom, str]] = Counter()
        self._loss: Witness | None = None
        self._states: set[tuple[str, int]] = set()

    def run(self) -> Result:
        started = time.monotonic()
        if self._number < 0:
            self._count_history(run_steps(self._runner, self._job.earlier[self._number][1]))
        elif self._job.configuration and self._number >= FIRST_LONG_EXAMPLE:
            self._long(self._job.configuration.steps, self._job.configuration.states)
        else:
            self._short(self._variation())
            self._climb()
        result, draws = self._result, current_draws()
        example = bool(self._first_failures), time.monotonic() - started, draws.events
        result.statistics.add(Statistics([example], draws.scores))
        result.digests = self._runner.digests.copy()  # the replays below are not new states
        result.states_by_fault.update(fault for fault, _ in self._states)
        for (symptom, fault), steps in self._first_failures.items():
            if witness := reproduce(self._runner, steps):
                simplest = Search(self._job, self._runner, witness.outcome.symptom).attribute(
                    witness
                )
                result.failures.append(
                    Failure(simplest, fault, self._failing_states[symptom, fault])
                )
            else:
                result.unrepeatable.append(symptom)
        if self._loss:
            # A long history is slow to replay, and its loss is shown only if no short one has any.
            replayed = partial(reproduce, self._runner, self._loss.steps, allowed=True)
            result.loss = self._loss if self._number >= FIRST_LONG_EXAMPLE else replayed()
        return result

    def _variation(self) -> str:
        job = self._job
        names = variations(job)
        turn, mode = divmod(self._number, len(job.modes))
        # The modes start at different variations, so that the first few examples try them all.
        return names[(turn + mode * len(names) // len(job.modes)) % len(names)]

    def _short(self, variation: str) -> None:
        random, generator = self._random, self._generator
        rules = max(1, round(self._job.max_steps * random.choice(_LENGTHS)))
        # A final recovery checks the whole history at once, and gives errors a recovery to hit.
        recover = variation not in ("sweep", "damage")
        base = self._base(rules, crash_rate=random.choice((0, 0, 0.1)), recover=recover)
        if base.failure and not recover:
            return
        if variation == "sweep":
            with_creation = self._number < len(self._job.modes) or random.random() < 0.25
            self._sweep_crashes(base, 0, _POWER_STATES, power_skips_creation=not with_creation)
        elif variation == "damage":
            spec = SweepSpec("damage", "", random.choice(self._job.machine.devices), _DAMAGE_STATES)
            self._sweep(base, [(spec, 0)])
        elif variation in ("again", "recovery"):
            for _ in range(_BRANCHES):
                go_on = self._after_crash if variation == "again" else self._during_recoveries
                self._branch(generator.with_crash(base), go_on)
        else:
            self._errors(base, cast("FaultKind", variation))

    def _climb(self) -> None:
        """If the machine calls `target`, have Hypothesis raise its scores, and sweep the best."""
        job, turn = self._job, self._number // len(self._job.modes) + 1
        # Every 8th turn gets 200 histories, every 16th 400 and every 32nd 800.
        cases = min(_CLIMB_CASES_PER_TURN * (turn & -turn), _MAX_CLIMB_CASES)
        if turn % _CLIMB_TURNS or "target" not in job.settings.phases or not current_draws().scores:
            return
        best: dict[str, tuple[float, History]] = {}

        def generate() -> None:
            # The same draws must lead to the same history, so nothing else may differ.
            generator = HistoryGenerator(job, list(self._runner.rules.rules), Random(self._number))
            with History(self._runner) as history:
                generator.begin(history)
                generator.extend(history, job.max_steps)
            self._count_history(history)
            for label, score in current_draws().scores.items():
                if not history.failure and (label not in best or score > best[label][0]):
                    best[label] = score, history

        maximize((job.seed, self._number), cases, generate)
        for label, (score, history) in best.items():
            self._result.statistics.add(Statistics([], {label: score}))
            self._sweep_crashes(history, 0, _POWER_STATES, power_skips_creation=True)

    def _errors(self, base: History, kind: FaultKind) -> None:
        generator = self._generator
        if all(call not in CALLS[kind] for done in base.done for call in done.calls):
            base = self._base(2 * self._job.max_steps, crash_rate=0, recover=True)
        prefixes = [generator.with_fault(base, kind) for _ in range(_ERROR_BRANCHES)]
        if kind != "capacity":
            prefixes.append(generator.with_swallowed_fault(base, kind))
        go_on = generator.go_on_after_failed_sync if kind == "fsync" else self._after_error
        for prefix in filter(None, prefixes):
            self._branch(prefix, go_on)
        if kind == "fsync":
            for prefix in generator.with_forgotten_syncs(base, _FORGOTTEN_SYNCS):
                self._branch(prefix, lambda history: None, _POWER_STATES)

    def _long(self, rules: int, states: int) -> None:
        base = self._base(rules, crash_rate=2 / rules)
        if not base.failure:
            share = max(2, states // len(base.journal.cycles) // len(self._job.crash_kinds))
            specs = self._crash_specs(share)
            self._sweep(base, [(replace(spec, sampled=True), 0) for spec in specs])

    def _after_crash(self, history: History) -> None:
        self._generator.extend(history, self._random.randint(1, 5), crash_rate=0.1)

    def _during_recoveries(self, history: History) -> None:
        self._generator.crash_recoveries(history, self._random.randint(0, 3))
        history.perform(Step(OPEN))

    def _after_error(self, history: History) -> None:
        self._generator.extend(history, self._random.randint(1, 4), crash_rate=0.05)

    def _base(self, rules: int, crash_rate: float, recover: bool = False) -> History:
        with History(self._runner) as history:
            self._generator.begin(history)
            self._generator.extend(history, rules, crash_rate)
            if recover:
                self._generator.crash_and_recover(history)
            history.refuse_stateful_check()
        if self._job.settings.verbose:
            calls = (call_text(step.rule, step.args) for step in history.steps if step.is_rule)
            print(printable("\n  ".join([f"Example {self._number}:", *calls])), flush=True)
        self._count_history(history)
        return history

    def _branch(
        self, prefix: Steps, go_on: Callable[[History], None], states: int = _BRANCH_POWER_STATES
    ) -> None:
        with History(self._runner) as history:
            history.run(prefix[:-1]).perform(prefix[-1], self._random)
            go_on(history)
        self._count_history(history)
        if not history.failure:
            self._sweep_crashes(history, len(prefix) - 1, states)

    def _count_history(self, history: History) -> None:
        self._result.histories += 1
        for step, done in zip(history.steps, history.done, strict=True):
            if step.is_rule and not done.rejected:
                self._result.rules.add(step.rule)
                self._result.wrote |= done.wrote
                self._result.acknowledged |= done.acknowledged
        self._result.commits_lost_max = max(self._result.commits_lost_max, history.commits_lost_max)
        if history.failure:
            steps = tuple(history.steps)
            self._fail(history.failure, fault_of(steps, self._job.faults), lambda: steps)

    def _crash_specs(self, states: int) -> list[SweepSpec]:
        return [
            self._generator.power_spec(states)
            if kind == "power"
            else SweepSpec("kill", states=states)
            for kind in self._job.crash_kinds
        ]

    def _sweep_crashes(
        self, history: History, since_step: int, states: int, power_skips_creation: bool = False
    ) -> None:
        skipped = len(history.setup) + 1 if power_skips_creation else since_step
        specs = self._crash_specs(states)
        self._sweep(history, [(x, skipped if x.fault == "power" else since_step) for x in specs])

    def _sweep(self, history: History, specs: list[tuple[SweepSpec, int]]) -> None:
        cuts: dict[int, tuple[PowerCycle, set[int]]] = {}
        for spec, since_step in specs:
            for judged in sweep(history, spec, self._random, since_step):
                cuts.setdefault(id(judged.cycle), (judged.cycle, set()))[1].update(
                    judged.state.cuts
                )
                self._count(judged)
            if spec.fault == "power" and cuts:
                self._result.models.add(spec.model)
                self._result.devices.add(str(spec.device))
        for cycle, positions in cuts.values():
            self._result.cut_points += len(positions)
            for phase in {phase for phase, _ in cycle.marks}:
                inside = {cut for name, span in cycle.marks if name == phase for cut in span}
                self._result.cuts_by_phase[phase] += len(inside & positions)

    def _count(self, judged: Judged) -> None:
        crash, verdict, result = judged.crash, judged.verdict, self._result
        fault: str = "damage" if crash.damage else crash.crashes[-1]
        if crash.fault and not crash.damage:
            fault = crash.fault.kind
        elif (len(crash.crashes) > 1 or crash.shown) and not crash.damage:
            fault = "recovery" if "recovery" in self._job.faults else fault
        self._states.add((fault, judged.state.digest))
        if isinstance(verdict, Loss):
            result.commits_lost_max = max(result.commits_lost_max, verdict.commits)
            by_power = crash.power_lost and "power" in self._job.faults
            result.allowed.add(("power" if by_power else fault, verdict.guarantee))
            if self._loss is None and not crash.fault and not crash.damage:
                self._loss = Witness(outcome_of(verdict), judged.steps())
        elif verdict is not None:
            self._fail(verdict, fault, judged.steps)

    def _fail(self, error: Exception, fault: str, steps: Callable[[], Steps]) -> None:
        if isinstance(error, Violation):
            self._result.commits_lost_max = max(self._result.commits_lost_max, error.commits)
        key = symptom_of(error), fault
        self._failing_states[key] += 1
        if key not in self._first_failures:
            self._first_failures[key] = steps()


class _Failed(Exception):
    """Its argument is the steps."""


class _ExampleUntilFailure(_Example):
    def _fail(self, error: Exception, fault: str, steps: Callable[[], Steps]) -> None:
        raise _Failed(steps())
