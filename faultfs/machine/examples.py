"""One example, the unit of work: a history, its variations under one fault, and their sweeps.

An example depends only on the seed and its number, so any worker or shard gives the same result.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import cast

from faultfs.engine.tally import Tally
from faultfs.engine.wrecks import CAN_FAIL, challenge
from faultfs.explore import Kill
from faultfs.faults import ERRORS
from faultfs.machine.gather import Gatherer, Result
from faultfs.machine.generate import HistoryGenerator
from faultfs.machine.history import History
from faultfs.machine.hypothesis_api import Statistics, current_draws, maximize
from faultfs.machine.job import FIRST_LONG_EXAMPLE, Job
from faultfs.machine.judge import CycleJudge
from faultfs.machine.outcomes import Symptom, Witness
from faultfs.machine.runner import Runner
from faultfs.machine.search import reproduce, run_steps
from faultfs.machine.steps import OPEN, Step, Steps
from faultfs.machine.sweep import SweepSpec
from faultfs.machine.tour import tour
from faultfs.machine.values import call_text
from faultfs.recorders.simdisk.faults import CALLS, FaultKind
from faultfs.report.schema import Evidence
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
_RETRY_SHARE = 0.35
_MAX_SLOW_BRANCH_EVENTS = 900
_CRASH_RATES, _SLOW_CRASH_RATES = (0, 0, 0.1), (0, 0.25)
"""By step. Where few histories can run, each must hold more work after a crash."""
_ROUNDS_BETWEEN_TOURS = 8
_SCHEDULE_ERRORS = 3
_TURNS_BETWEEN_SWEEPS = 13
"""For a threaded machine, once each variation has had its turn. A prime, so that all come up."""
PLAIN_TURNS, _CHECKING_TURNS = 2, 15
"""The first examples of each mode are short, so that a gross bug shows at once."""
_CHALLENGED_HISTORIES = 8
_CHECK_REPAIRS = "If it rightly repairs whatever it finds, give the machine `check_repairs = True`."


def run_example(job: Job, number: int, stop_at_call: int | None = None) -> Result:
    def work(runner: Runner) -> Result:
        return Example(Gatherer(job, runner, number)).run()

    return job.run(number, work, stop_at_call)


def first_failure(
    job: Job, number: int, kind: Callable[[Gatherer], "Example"] | None = None
) -> Witness | None:
    """Run an example only up to its first failure, and return that if its steps repeat it."""
    job = replace(job)  # the code under test may have changed, and so may its tours

    def work(runner: Runner) -> Witness | None:
        try:
            (kind or Example)(_UntilFailure(job, runner, number)).run()
        except _Failed as failed:
            return reproduce(runner, failed.args[0])
        return None

    return job.run(number, work)


def challenge_check(job: Job, example: int) -> Tally:
    """Give wrecked states to the check, in the mode of `example`, until it has shown all it can."""

    def work(runner: Runner) -> Tally:
        tally, random = Tally(), Random(job.seed)
        for _ in range(_CHALLENGED_HISTORIES):
            generator = HistoryGenerator(job, list(runner.rules.rules), random)
            with History(runner) as history:
                generator.begin(history)
                if runner.is_slow:  # only the first process is used, and each further one is costly
                    for _ in range(job.max_steps):
                        generator.extend(history, int(history.is_open))
                else:
                    generator.extend(history, job.max_steps)
            if history.failure:
                tally.need(CAN_FAIL, Evidence(True, ""))
                continue
            runner.use_setup(history.setup)
            cycle = history.journal.cycles[0]
            judge = CycleJudge(runner, history.steps, history.journal, cycle, Kill(cycle.trace))
            is_shown = job.machine.check_repairs or (
                CAN_FAIL in tally.evidence and tally.evidence[CAN_FAIL].seen
            )
            challenge(judge, tally, _CHECK_REPAIRS, is_shown)
            if all(evidence.seen for evidence in tally.evidence.values()):
                break
        return tally

    return job.run(example, work)


def variations(job: Job) -> list[str]:
    """What the successive examples of each mode do."""
    crashes = not {"kill", "power"}.isdisjoint(job.faults)
    return [v for v in _VARIATIONS if v in job.faults or (crashes and v in ("sweep", "again"))]


def fewest_examples(job: Job) -> int:
    """Of each mode. With fewer, some kind of state might not come up."""
    return len(variations(job)) * (2 if job.machine.phases else 1)


def _branch_count(base: History, most: int) -> int:
    """Each branch runs its whole prefix again, so a long history of real processes gets fewer."""
    events = sum(done.events for done in base.done) if base.runner.is_slow else 0
    return max(1, min(most, _MAX_SLOW_BRANCH_EVENTS // max(events, 1)))


class Example:
    _phase_states = 8
    """For each pair of phase and fault that a tour tries."""

    def __init__(self, gatherer: Gatherer) -> None:
        self._gatherer, self._random = gatherer, gatherer.random
        self._job, self._runner, self._number = gatherer.job, gatherer.runner, gatherer.example
        self._generator = HistoryGenerator(self._job, list(self._runner.rules.rules), self._random)

    def run(self) -> Result:
        started, job, gatherer = time.monotonic(), self._job, self._gatherer
        if self._number < 0:
            gatherer.count(run_steps(self._runner, job.earlier[self._number][1]))
        elif job.configuration and self._number >= FIRST_LONG_EXAMPLE:
            self._long(job.configuration.steps, job.configuration.states)
        else:
            self._take_turn()
            self._climb()
        draws = current_draws()
        example = gatherer.has_failed, time.monotonic() - started, draws.events
        gatherer.result.statistics.add(Statistics([example], draws.scores))
        return gatherer.finish()

    def _run_checks(self) -> None:
        """Chance might pass over a rule that only checks, so each gets a turn in each mode."""
        job, rules = self._job, self._job.machine.only_checking
        turn, mode = divmod(self._number % FIRST_LONG_EXAMPLE, len(job.modes))
        each_turn = -(-len(rules) // _CHECKING_TURNS)
        first = (turn - PLAIN_TURNS) * each_turn
        # The modes start at different rules, so that all have soon run once.
        start = mode * len(rules) // len(job.modes)
        for index in range(max(first, 0), min(first + each_turn, len(rules))):
            with History(self._runner) as history:
                self._generator.begin(history)
                name = rules[(start + index) % len(rules)]
                history.perform(Step(name, number=len(history.steps)), self._random)
            self._gatherer.count(history)

    def _take_turn(self) -> None:
        self._run_checks()
        job, names = self._job, variations(self._job)
        turn, mode = divmod(self._number, len(job.modes))
        # The modes start at different variations, so that the first few examples try them all.
        index = (turn + mode * len(names) // len(job.modes)) % len(names)
        tours, round_ = divmod(turn // len(names), _ROUNDS_BETWEEN_TOURS)
        name = names[index]
        if job.machine.threaded:
            self._many_schedules()
            is_companion = self._number > FIRST_LONG_EXAMPLE  # its share has no time for a sweep
            if is_companion or (turn >= fewest_examples(job) and turn % _TURNS_BETWEEN_SWEEPS):
                return
        if self._gatherer.phases and round_ == 1 and name != "again" and names.index(name) == index:
            self._in_every_phase(name, tours)
        else:
            self._short(name)

    def _many_schedules(self) -> None:
        """A race needs a rare schedule, so many histories get a few crash states each."""
        job, random = self._job, self._random
        errors = [cast("FaultKind", name) for name in variations(job) if name in ERRORS]
        errors += [kind for kind in errors if kind == "fsync"]  # others run beside a sync
        # An error costs a second run of the steps before it, so those histories are short.
        for rules in (job.max_steps, job.max_steps, 1, 1):
            generator = self._generator = HistoryGenerator(job, [*self._runner.rules.rules], random)
            history = self._base(rules, crash_rate=0.05)
            if history.failure:
                return
            self._sample_crashes(history, len(history.setup) + 1, "", 2 * rules)
            for kind in random.choices(errors, k=_SCHEDULE_ERRORS) if errors and rules == 1 else ():
                if prefix := generator.with_fault(history, kind):
                    self._gatherer.count(branch := run_steps(self._runner, prefix))
                    if not branch.failure and branch.steps[-1].fault:
                        self._sample_crashes(branch, len(prefix) - 1, kind, 2)

    def _sample_crashes(self, history: History, since_step: int, fault: str, states: int) -> None:
        """What a kill leaves, a power loss leaves too, so kills get few turns."""
        specs = self._crash_specs(max(2, states // len(history.journal.cycles)))
        spec = specs[0 if self._random.random() < 0.15 else -1]
        self._gatherer.sweep(history, [(replace(spec, sampled=True), since_step)], fault)

    def _in_every_phase(self, variation: str, number: int) -> None:
        """Chance would seldom bring a rare phase and each fault together."""
        gatherer, seen = self._gatherer, set[str]()
        for base in tour(self._job, self._runner, number):
            if base.failure:
                gatherer.count(run_steps(self._runner, tuple(base.steps)))
                return
            seen |= base.journal.phases()
            if variation in ERRORS:
                self._errors_in_phases(base, cast("FaultKind", variation))
            else:
                self._crashes_in_phases(base, variation)
        if variation != "sweep":
            gatherer.absent[variation] = seen - gatherer.tried[variation]

    def _errors_in_phases(self, base: History, kind: FaultKind) -> None:
        tried = self._gatherer.tried[kind]
        waiting = set(self._gatherer.phases) - tried
        while found := self._generator.with_fault_in(base, kind, waiting):
            prefix, phases = found
            history = self._branch(
                prefix, self._after(kind), kind, self._phase_states, sampled=True
            )
            # A machine that marks a phase once it is over does not mark one that has failed.
            tried |= phases if any(done.hit for done in history.done) else set()
            waiting -= phases | tried

    def _crashes_in_phases(self, base: History, variation: str) -> None:
        gatherer, fault = self._gatherer, "recovery" * (variation == "recovery")
        specs = [self._damage_spec()] if variation == "damage" else self._crash_specs(0)
        places = [
            (index, cut, cycle.phases_at(cut))
            for index, cycle in enumerate(base.journal.cycles)
            for span in cycle.spans
            if not fault or base.done[span.step].recovers
            for cut in range(span.first + 1, span.last + 1)
        ]
        for spec in specs:
            at: list[tuple[int, int]] = []
            for phase in gatherer.phases:
                inside = [(index, cut) for index, cut, phases in places if phase in phases]
                if inside and phase not in gatherer.tried[fault or spec.fault]:
                    at += self._random.choices(inside, k=self._phase_states)
            if at:
                gatherer.sweep(base, [(replace(spec, at=tuple(at)), 0)], fault)

    def _damage_spec(self) -> SweepSpec:
        device = self._random.choice(self._job.machine.devices)
        return SweepSpec("damage", "", device, _DAMAGE_STATES)

    def _after(self, kind: FaultKind) -> Callable[[History], None]:
        return self._generator.go_on_after_failed_sync if kind == "fsync" else self._after_error

    def _short(self, variation: str) -> None:
        random, generator = self._random, self._generator
        rules = max(1, round(self._job.max_steps * random.choice(_LENGTHS)))
        # A final recovery checks the whole history at once, and gives errors a recovery to hit.
        recover = variation not in ("sweep", "damage")
        rates = _SLOW_CRASH_RATES if self._runner.is_slow else _CRASH_RATES
        base = self._base(rules, crash_rate=random.choice(rates), recover=recover)
        if base.failure and not recover:
            return
        if variation == "sweep":
            with_creation = self._number < len(self._job.modes) or random.random() < 0.25
            self._sweep_crashes(base, 0, _POWER_STATES, power_skips_creation=not with_creation)
        elif variation == "damage":
            self._gatherer.sweep(base, [(self._damage_spec(), 0)], "")
        elif variation == "again":
            for _ in range(_branch_count(base, _BRANCHES)):
                self._branch(generator.with_crash(base), self._after_crash, "")
        elif variation == "recovery":
            for _ in range(_branch_count(base, _BRANCHES)):
                self._branch(generator.with_crash(base), self._during_recoveries, variation)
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
            self._gatherer.count(history)
            for label, score in current_draws().scores.items():
                if not history.failure and (label not in best or score > best[label][0]):
                    best[label] = score, history

        maximize((job.seed, self._number), cases, generate)
        for label, (score, history) in best.items():
            self._gatherer.result.statistics.add(Statistics([], {label: score}))
            self._sweep_crashes(history, 0, _POWER_STATES, power_skips_creation=True)

    def _errors(self, base: History, kind: FaultKind) -> None:
        generator = self._generator
        if all(call not in CALLS[kind] for done in base.done for call in done.calls):
            base = self._base(2 * self._job.max_steps, crash_rate=0, recover=True)
        count = _branch_count(base, _ERROR_BRANCHES)
        prefixes = [generator.with_fault(base, kind) for _ in range(count)]
        if kind != "capacity":
            prefixes.append(generator.with_swallowed_fault(base, kind))
        for prefix in filter(None, prefixes):
            self._branch(prefix, self._after(kind), kind)
        if kind == "fsync":
            for prefix in generator.with_forgotten_syncs(base, _FORGOTTEN_SYNCS):
                self._branch(prefix, lambda history: None, kind, _POWER_STATES)

    def _long(self, rules: int, states: int) -> None:
        base = self._base(rules, crash_rate=2 / rules)
        if not base.failure:
            share = max(2, states // len(base.journal.cycles) // len(self._job.crash_kinds))
            specs = self._crash_specs(share)
            self._gatherer.sweep(base, [(replace(spec, sampled=True), 0) for spec in specs], "")

    def _after_crash(self, history: History) -> None:
        self._maybe_retry(history)
        self._generator.extend(history, self._random.randint(1, 5), crash_rate=0.1)

    def _during_recoveries(self, history: History) -> None:
        self._generator.crash_recoveries(history, self._random.randint(0, 3))
        history.perform(Step(OPEN))

    def _maybe_retry(self, history: History) -> None:
        if self._random.random() < _RETRY_SHARE:
            self._generator.retry(history)

    def _after_error(self, history: History) -> None:
        self._maybe_retry(history)
        self._generator.extend(history, self._random.randint(1, 4), crash_rate=0.05)

    def _base(
        self, rules: int, crash_rate: float, recover: bool = False, start: Steps = ()
    ) -> History:
        with History(self._runner) as history:
            self._generator.begin(history.run(self._job.without_checks(start)))
            self._generator.extend(history, rules, crash_rate)
            if recover:
                self._generator.crash_and_recover(history)
            history.refuse_stateful_check()
        if self._job.settings.verbose:
            calls = (call_text(step.rule, step.args) for step in history.steps if step.is_rule)
            print(printable("\n  ".join([f"Example {self._number}:", *calls])), flush=True)
        self._gatherer.count(history)
        return history

    def _branch(
        self,
        prefix: Steps,
        go_on: Callable[[History], None],
        fault: str,
        states: int = _BRANCH_POWER_STATES,
        sampled: bool = False,
    ) -> History:
        """Its states count toward `fault`, if that has really come."""
        self._generator.leave_out(self._job.machine.only_checking)
        with History(self._runner) as history:
            since = len(history.run(self._job.without_checks(prefix[:-1])).steps)
            history.perform(prefix[-1], self._random)
            go_on(history)
        self._gatherer.count(history)
        if fault in ERRORS and not any(step.fault for step in history.steps):
            fault = ""
        if not history.failure:
            self._sweep_branch(history, since, fault, states, sampled)
        return history

    def _sweep_branch(
        self, history: History, since: int, fault: str, states: int, sampled: bool
    ) -> None:
        specs = [replace(spec, sampled=sampled) for spec in self._crash_specs(states)]
        self._gatherer.sweep(history, [(spec, since) for spec in specs], fault)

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
        starts = [(spec, skipped if spec.fault == "power" else since_step) for spec in specs]
        self._gatherer.sweep(history, starts, "")


class _Failed(Exception):
    """Its argument is the steps."""


class _UntilFailure(Gatherer):
    def fail(self, symptom: Symptom, fault: str, cause: object, steps: Steps, states: int) -> None:
        raise _Failed(steps)
