"""A machine as a subject of the engine. A task is one example."""

import gc
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from faultfs.engine import environment, project
from faultfs.engine.case import Case
from faultfs.engine.run import Run, Subject
from faultfs.engine.tally import Place
from faultfs.engine.wrecks import CAN_FAIL
from faultfs.errors import UsageError
from faultfs.faults import named, rank
from faultfs.machine import probes, source
from faultfs.machine.companions import Jobs
from faultfs.machine.examples import challenge_check, run_example
from faultfs.machine.findings import CaseBuilder, cause_id, shown_as
from faultfs.machine.gather import Result, Suspect, guarantees_of, note_needs, phases_of_mode
from faultfs.machine.guide import Experience, Guide
from faultfs.machine.guided import can_guide, run_guided
from faultfs.machine.hypothesis_api import Statistics, rules_of
from faultfs.machine.isolation import locate
from faultfs.machine.job import FIRST_LONG_EXAMPLE, Job
from faultfs.machine.outcomes import WORKS, WORKS_STATEMENT
from faultfs.machine.steps import fault_of
from faultfs.machine.terms import ALL_DEVICES, ALL_FAULTS
from faultfs.processes.capacity import cores
from faultfs.processes.pool import Died
from faultfs.report.schema import Evidence, Mode, Report, Scope
from faultfs.report.verdict import run_key
from faultfs.report.words import listed
from faultfs.text import counted

DEFAULT_SECONDS, _RECORDED_SECONDS = 20.0, 60.0
_MAX_STRETCH = 3
_GRACE_SECONDS = 0.3
"""A timed run goes on for so long after a new failure, to meet it in the other modes."""
_GC_ALLOCATIONS = 20_000
"""Between two collections in a worker. At the usual 700 they take a tenth of its time."""
_MAX_STATISTICS = 100_000
_SHRINK_LIMITS = 5
"""Shrinking a hang waits out the time limit twice, in a process of its own."""
_COMPLETING_SHARE, _MAX_COMPLETING_SECONDS = 0.65, 13
"""When a guided run turns to the kinds that it has not met."""
_TURNS_BETWEEN_COMPLETING = 3


class Task(NamedTuple):
    example: int
    guide: Guide | None = None


class MachineSubject(Subject):
    shrinks = True

    def __init__(
        self,
        job: Job,
        examples: int | None,
        costs_in: Path | None = None,
        histories: Path | None = None,
    ) -> None:
        is_guided = not examples and can_guide(job)
        if histories and not is_guided:
            raise UsageError(
                "--histories needs a run that is timed, not counted, of a machine that is neither "
                "threaded nor on strace. Leave it out, or give --time."
            )
        self._experience = Experience(job, histories) if is_guided else None
        self.job, self.limit_seconds = job, job.limit_seconds
        self.jobs = Jobs(job)
        self.statistics, self.example_count = Statistics(), 0
        self._examples, self._costs_in = examples, costs_in
        self._suspects: dict[str, Suspect] = {}
        self._broken: set[str] = set()
        self._completing_due: dict[str, float] = {}
        """By mode, the example from which `_completing` may try again."""
        self._cut_points = 0
        self._seconds: float | None = None
        self._stopped_early = False
        is_recorded = job.machine.recorder == "strace"
        self._default_seconds = _RECORDED_SECONDS if is_recorded else DEFAULT_SECONDS
        # Most real stores have several weaknesses, and the first to show must not hide the rest.
        self._least_seconds = _RECORDED_SECONDS / 2 if is_recorded else 0

    @cached_property
    def variables(self) -> dict[str, str]:
        return _variables(self.job)

    def heading(self) -> Report:
        job, machine = self.job, self.job.machine
        shape = job.modes, job.faults, job.models, job.seed, job.plant, job.configuration
        code = project.outline(source.defining_files(machine)), job.max_steps
        names = dict.fromkeys([*guarantees_of(job), *sorted(self._broken)])
        statements = {WORKS: WORKS_STATEMENT, **machine.guarantees}
        return Report(
            command="verify",
            target=job.target["machine"],
            planted=f"{job.plant}: {machine.plants()[job.plant].description}" if job.plant else "",
            seed=job.seed,
            run_key=run_key(job.target["machine"], shape, code, self._examples, self._seconds),
            guarantees={name: statements.get(name, "") for name in names},
            scope=Scope(faults=list(job.faults), cut_points=self._cut_points),
        )

    def prepare(self, run: Run) -> int:
        job, tally, self._seconds = self.job, run.tally, run.options.seconds
        tally.exhaustive = False
        tally.modes = {name: self._mode(name) for name in job.modes}
        tally.notes += [*job.machine.notes, *(job.configuration.notes if job.configuration else ())]
        if modes := [name for name in job.machine.modes if name not in job.modes]:
            tally.untested.append(f"the mode{'s' * (len(modes) > 1)} {listed(modes)}")
        if faults := [name for name in ALL_FAULTS if name not in (*job.faults, *job.crash_kinds)]:
            tally.untested.append(named(*faults))
        devices = list(map(str, job.machine.devices))
        tally.untested += [f"device {each}" for each in ALL_DEVICES if str(each) not in devices]
        if not job.machine.crashes_creation:
            tally.untested.append(
                "a crash while the store is created (set crashes_creation = True)"
            )
        self.note_needs(run)
        return cores()

    def note_needs(self, run: Run) -> None:
        note_needs(self.job, run.tally, rules_of(self.job.machine).rules)

    def _mode(self, name: str) -> Mode:
        configuration = self.job.configuration
        declared = (configuration and configuration.modes.get(name)) or self.job.machine.modes[name]
        return Mode(
            promise=declared.promise,
            setting=declared.setting,
            bound=declared.bound,
            configured=configuration is not None and configuration.mode == name,
            phases=dict.fromkeys(phases_of_mode(self.job, name), 0),
        )

    # The search

    def worker(self) -> Callable[[Task, float], Any]:
        return partial(measured_example, self.jobs)

    def work_until(self, task: Task) -> Callable[[int | None], object]:
        """The task again, to be stopped at a given call."""
        return partial(_run_task, self.jobs, task)

    def rounds(self, run: Run) -> Iterator[Iterable[Task]]:
        if self.job.earlier:
            yield map(Task, range(-len(self.job.earlier), 0))
        if "generate" not in self.job.settings.phases:
            run.tally.doubts.append("Hypothesis's settings leave out Phase.generate. Put it back.")
        elif not self._has_failed:
            yield self._tasks(run)

    @property
    def _has_failed(self) -> bool:
        return any(each.witness.outcome.kind != "allowed" for each in self._suspects.values())

    def _tasks(self, run: Run) -> Iterator[Task]:
        job, shard = self.job, run.options.shard
        long = job.configuration and job.configuration.mode in job.modes and job.configuration
        first = range(FIRST_LONG_EXAMPLE, FIRST_LONG_EXAMPLE + (long.histories if long else 0))
        own = range(self._examples) if self._examples else count()
        seconds = run.options.seconds or self._default_seconds
        completing_at = min(_COMPLETING_SHARE * seconds, _MAX_COMPLETING_SECONDS)
        for number in chain(first, self.jobs.with_companions(own)):
            if self._has_done_enough(run):
                return
            if shard and not shard.takes(number):
                continue
            if not self._experience or number >= FIRST_LONG_EXAMPLE:
                yield Task(number)
                continue
            yield Task(number, self._experience.guide(number))
            if run.elapsed_seconds > completing_at and not run.first_failure:
                yield from self._completing(run, self._experience, number)

    def _completing(self, run: Run, experience: Experience, first: int) -> Iterator[Task]:
        """For each mode that needs one, an example that looks for the kinds not yet tried."""
        for number in range(first, first + len(self.job.modes)):
            phases = phases_of_mode(self.job, mode := self.job.mode_of(number))
            lacking = {
                place.fault: frozenset(p for n, p in enumerate(phases) if row.kind_mask >> n & 1)
                for place, row in run.tally.coverage.items()
                if place.mode == mode and row.kinds_tried < row.kinds_possible
            }
            if lacking and self._completing_due.get(mode, 0) <= first:
                self._completing_due[mode] = math.inf
                yield Task(number, experience.guide_for(lacking))

    def _has_done_enough(self, run: Run) -> bool:
        options, tally, seconds = run.options, run.tally, run.elapsed_seconds
        # A number of examples promises the same result every time, and under a baseline this
        # failure may be known. Otherwise the verdict is settled.
        if run.first_failure and not options.baseline:
            settled_at = max(run.first_failure[0] + _GRACE_SECONDS, self._least_seconds)
            is_settled = not self._examples and seconds > settled_at
            if is_settled or not self.job.settings.report_multiple_bugs:
                self._stopped_early = True
                return True
        if self._examples or options.seconds or seconds < self._default_seconds:
            return False
        # On a slow machine the default budget stretches, to spare an inconclusive run.
        is_short = any(row.kinds_tried < row.kinds_possible for row in tally.coverage.values())
        may_pass = tally.evidence["wrote"].seen and not (tally.doubts or options.shard)
        return not (is_short and may_pass and seconds < _MAX_STRETCH * self._default_seconds)

    def fraction_done(self, run: Run) -> float | None:
        share = (self._examples or math.inf) / (run.options.shard.count if run.options.shard else 1)
        seconds = run.options.seconds or (math.inf if self._examples else self._default_seconds)
        return max(run.elapsed_seconds / seconds, self.example_count / share)

    def collect(self, run: Run, task: Task, result: Result) -> None:
        if self.jobs.of(task.example) is self.job:
            self.example_count += 1
        else:  # a companion cannot make up for what the machine itself has not reached
            result.tally.coverage.clear()
            result.tally.evidence.clear()
            # One case of a loss that the mode allows is enough, and each costs a shrink.
            result.suspects = [s for s in result.suspects if s.witness.outcome.kind != "allowed"]
        run.tally.add(result.tally)
        if self._experience and task.guide:
            if task.guide.lacking:
                due = task.example + _TURNS_BETWEEN_COMPLETING * len(self.job.modes)
                self._completing_due[self.job.mode_of(task.example)] = due
            self._experience.learn(result)
        self._cut_points += result.cut_points
        if self.example_count <= _MAX_STATISTICS:
            self.statistics.add(result.statistics)
        for suspect in result.suspects:
            self._keep(suspect)

    def died(self, run: Run, task: Task, died: Died) -> None:
        job, example = self.jobs.of(task.example), task.example
        if not (witness := locate(self.work_until(task), died, job.limit_seconds)):
            super().died(run, task, died)
            return
        mode, fault = job.mode_of(example), fault_of(witness.steps, job.faults)
        suspect = Suspect(cause_id(job, mode, witness, None), example, witness, None)
        suspect.states[place := Place(mode, fault, "", witness.outcome.guarantee), "corrupt"] = 1
        run.tally.fail(place)
        self._keep(suspect)

    def _keep(self, new: Suspect) -> None:
        """The lowest example stands for a cause, so that any split of a run shows the same."""
        kept = self._suspects.setdefault(new.id, new)
        if kept is not new:
            kept.states.update(new.states)
            if new.example < kept.example:
                self._suspects[new.id] = replace(new, states=kept.states)

    # After the search

    def explain(self, run: Run) -> None:
        if self._experience:
            self._experience.save()
        if run.cut_short and self._examples and not run.options.fail_fast:
            run.tally.doubts.append(f"Time ran out before all {self._examples} examples.")
        if self._stopped_early:
            note = "The run ended soon after its first failure. With --examples it goes on."
            run.tally.notes.append(note)
        if run.tally.images.one_in > 1:
            note = "The number of distinct states is estimated, to about one percent."
            run.tally.notes.append(note)
        is_hurried = self._stopped_early or (run.options.fail_fast and self._has_failed)
        waiting = {
            name: suspect
            for name, suspect in sorted(self._suspects.items())
            if not (is_hurried and suspect.witness.outcome.kind == "allowed")
        }
        if is_hurried and not run.options.shard:
            waiting = _one_of_each(waiting.values())
        if waiting:
            run.advance(None, f"shrinking {counted(len(waiting), 'case')}")
        builder = CaseBuilder(self.job, run.explain_by, run.tally.flips, self.shrinks)
        # A smaller history may hang where the one that was found does not.
        waiting = self._build(run, builder, waiting)
        for suspect in self._build(run, replace(builder, deadline=-math.inf), waiting).values():
            _doubt(run, suspect)

    def _build(
        self, run: Run, builder: CaseBuilder, suspects: dict[str, Suspect]
    ) -> dict[str, Suspect]:
        """Return those whose workers died."""
        tasks = [(name, each.example, each.witness) for name, each in suspects.items()]
        limit_seconds, died = _SHRINK_LIMITS * self.job.limit_seconds, {}
        for (name, *_), built in run.map(partial(_build, builder, self.jobs), tasks, limit_seconds):
            if isinstance(built, Died):
                died[name] = suspects[name]
                continue
            case, flips = built
            run.tally.flips += flips
            if case is None:
                _doubt(run, suspects[name])
            else:
                self.keep_case(run, suspects[name], case)
        return died

    def keep_case(self, run: Run, suspect: Suspect, case: Case) -> None:
        tally, finding = run.tally, case.finding
        job = self.jobs.of(suspect.example)
        case.settings["environment"] = self.variables if job is self.job else _variables(job)
        case.settings["outline"] = project.outline(source.defining_files(job.machine))
        finding.states = max(suspect.states.total(), 1)
        finding.causes += [[name] for name in suspect.others]
        is_allowed = suspect.witness.outcome.kind == "allowed"
        tally.keep(case, is_allowed)
        if not is_allowed:
            shown = Place(finding.mode, finding.fault, "", finding.guarantee), finding.kind
            tally.explain(*shown)
            for (place, outcome), states in suspect.states.items():
                tally.explain(place, outcome, states)
                self._broken.add(place.guarantee)
            self._broken.add(finding.guarantee)
            tally.need(CAN_FAIL, Evidence(True, ""))

    def conclude(self, run: Run) -> None:
        tally = run.tally
        if tally.findings and not run.options.baseline:
            return
        run.advance(None, "trying wrecked states")
        work, modes = partial(challenge_check, self.job), range(len(self.job.modes))
        for number, result in run.map(work, modes, self.job.limit_seconds):
            # A recovery that hangs or dies on a wreck has not accepted it.
            found = {CAN_FAIL: Evidence(True, "")} if isinstance(result, Died) else result.evidence
            for name, evidence in found.items():
                mode = f"In mode {self.job.modes[number]}: " * (
                    len(modes) > 1 and evidence.required
                )
                each = Evidence(evidence.seen, mode + evidence.missing, evidence.required)
                tally.need(f"{mode}{name}", each)
        self._measure_costs(run)

    def _measure_costs(self, run: Run) -> None:
        job, shard = self.job, run.options.shard
        if self._costs_in is None or job.plant or (shard and shard.index > 1):
            return
        for name, mode in run.tally.modes.items():
            run.advance(None, f"measuring {name}")
            settings = job.configuration.settings if job.configuration and mode.configured else None
            try:
                with tempfile.TemporaryDirectory(prefix=".faultfs-", dir=self._costs_in) as path:
                    mode.costs = job.machine.costs(name, settings, Path(path))
            except job.machine.errors as error:  # a full disk must not cost the verdict
                run.tally.notes.append(f"The costs of {name} could not be measured: {error}")


def _variables(job: Job) -> dict[str, str]:
    return environment.digests([], environment.with_imports(source.defining_files(job.machine)))


def measured_example(jobs: Jobs, task: Task, deadline: float = math.inf) -> Result:
    """It changes this process for good, so only a worker may call it."""
    gc.set_threshold(_GC_ALLOCATIONS)
    if (machine := jobs.of(0).machine).recorder != "strace":
        probes.install(source.code_under_test(machine))
    result = _run_task(jobs, task)
    result.tally.code = probes.reached()
    return result


def _run_task(jobs: Jobs, task: Task, stop_at_call: int | None = None) -> Result:
    job, (number, guide) = jobs.of(task.example), task
    if guide:
        return run_guided(job, number, guide, stop_at_call)
    return run_example(job, number, stop_at_call)


def _build(builder: CaseBuilder, jobs: Jobs, task: tuple[Any, ...]) -> tuple[Case | None, int]:
    return replace(builder, job=jobs.of(task[1])).build(*task)


def _one_of_each(suspects: Iterable[Suspect]) -> dict[str, Suspect]:
    """Of those that blame one change, shrink only the first.

    Only a run that ends early may do so, as it does not promise the same result every time.
    """
    first: dict[object, Suspect] = {}
    for each in sorted(
        suspects, key=lambda each: (rank(fault_of(each.witness.steps)), each.example)
    ):
        key = shown_as(each.witness, each.blame) if each.blame else each.id
        if (kept := first.setdefault(key, each)) is not each:
            kept.states.update(each.states)
            kept.others.append(each.id)
    return {each.id: each for each in first.values()}


def _doubt(run: Run, suspect: Suspect) -> None:
    outcome = suspect.witness.outcome
    text = f"This was seen, but not when it was replayed: {outcome.summary}\n{outcome.error}"
    run.tally.doubts.append(text.strip())
