"""A whole run: spreads examples over workers, shrinks what fails, and gathers the report."""

import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from pathlib import Path

from faultfs.choices import chosen
from faultfs.engine.case import Case
from faultfs.errors import InconclusiveError, UsageError
from faultfs.machine.base import Machine
from faultfs.machine.examples import Failure, run_example, variations
from faultfs.machine.findings import build_case
from faultfs.machine.gaps import gaps, left_out
from faultfs.machine.hypothesis_api import Settings, settings_of
from faultfs.machine.isolation import locate
from faultfs.machine.job import FIRST_LONG_EXAMPLE, Job, plant_named
from faultfs.machine.mistakes import blamed
from faultfs.machine.steps import Steps, fault_of
from faultfs.machine.tally import Cause, Tally
from faultfs.machine.target import target_of, validate
from faultfs.machine.terms import ALL_DEVICES, ALL_FAULTS, Configuration
from faultfs.models import MODELS
from faultfs.processes.pool import Died, Executor, open_executor
from faultfs.report.progress import Advance, silent
from faultfs.report.schema import Finding, Report, Shard
from faultfs.report.verdict import run_key, settle
from faultfs.text import counted

DEFAULT_SECONDS = 20.0
_MAX_STRETCH = 3
_GRACE_SECONDS = 0.3
"""A timed run goes on for so long after a new failure, to meet it in the other modes."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Empty `modes`, `faults` and `models` stand for the machine's own."""

    modes: Sequence[str] = ()
    faults: Sequence[str] = ()
    models: Sequence[str] = ()
    seed: int | None = None
    """None takes the machine's `@seed`, or else 0."""
    seconds: float | None = None
    examples: int | None = None
    plant: str | None = None
    config: Path | None = None
    workers: int = 1
    scheduler: str | None = None
    shard: Shard | None = None
    baseline: Report | None = None
    costs_in: Path | None = None
    """An existing folder, on whose disk the modes' costs are measured."""
    settings: Settings | None = None
    """None reads Hypothesis's settings from the machine and the profile."""
    earlier: tuple[tuple[str, Steps], ...] = ()


def examine(
    machine: type[Machine], options: Options, advance: Advance | None = None
) -> tuple[Report, dict[str, Case]]:
    """Return the settled report, and the cases by id. Ctrl-C sets `Report.interrupted`."""
    job = job_of(machine, options)
    if job.settings.examples and not (options.examples or options.seconds):
        options = replace(options, examples=examples_for(job, job.settings.examples))
    return _Run(job, options, advance or silent).run()


def examples_for(job: Job, per_mode: int) -> int:
    """With fewer than one of each variation, a run could not pass."""
    return max(per_mode, len(variations(job))) * len(job.modes)


def job_of(machine: type[Machine], options: Options) -> Job:
    validate(machine)
    settings = options.settings or settings_of(machine)[0]
    return Job(
        machine,
        target_of(machine),
        chosen("mode", options.modes or ["all"], machine.modes),
        chosen("fault", options.faults or machine.faults, ALL_FAULTS),
        chosen("model", options.models or machine.models, MODELS),
        (settings.seed or 0) if options.seed is None else options.seed,
        None if options.plant is None else plant_named(machine, options.plant),
        None if options.config is None else _configuration(machine, options.config),
        keeps_symptoms=options.baseline is not None,
        settings=settings,
        earlier=options.earlier,
    )


def _configuration(machine: type[Machine], path: Path) -> Configuration:
    with blamed(f"{machine.__name__}.configure()"):
        configuration = machine.configure(path)
    if configuration is None:
        raise UsageError(f"{machine.__name__} takes no --config. Define configure() to read one.")
    if not isinstance(configuration, Configuration):
        raise UsageError(f"{machine.__name__}.configure() must return a faultfs.Configuration.")
    if configuration.mode not in machine.modes:
        raise UsageError(f"configure() gave {configuration.mode!r}, which is not among the modes.")
    return configuration


class _Run:
    def __init__(self, job: Job, options: Options, advance: Advance) -> None:
        self._job, self._options, self._advance = job, options, advance
        self._tally = Tally(job)
        self._cases: dict[str, Case] = {}
        self._started = time.monotonic()
        self._budget_seconds = options.seconds or (
            math.inf if options.examples else DEFAULT_SECONDS
        )
        self._deadline = self._started + self._budget_seconds
        self._stopped_early = False
        shape = job.modes, job.faults, job.models, job.seed, job.plant, job.configuration
        self._report = Report(
            command="verify",
            target=job.target["machine"],
            seed=job.seed,
            shard=options.shard,
            run_key=run_key(job.target["machine"], shape, options.examples, options.seconds),
        )

    def run(self) -> tuple[Report, dict[str, Case]]:
        report = self._report
        with open_executor(self._options.workers, self._options.scheduler) as executor:
            report.workers = executor.workers
            try:
                self._explore(executor, iter(range(-len(self._job.earlier), 0)))
                if not self._tally.causes:
                    self._explore(executor, self._numbers())
                self._build_cases(executor, shrinking=True)
                self._measure_costs()
            except InconclusiveError as error:
                self._tally.doubts.add(str(error))
                self._build_cases(executor, shrinking=False)
            except KeyboardInterrupt:
                report.interrupted = True
                self._build_cases(executor, shrinking=False)
        self._fill_report()
        why = "it was interrupted" if report.interrupted else f"{self._tally.examples} examples ran"
        self._tally.statistics.publish(len(report.findings), why)
        settle(report, self._options.baseline)
        return report, self._cases

    def _numbers(self) -> Iterator[int]:
        job, options = self._job, self._options
        if "generate" not in job.settings.phases:
            self._tally.doubts.add("Hypothesis's settings leave out Phase.generate. Put it back.")
            return
        long = job.configuration and job.configuration.mode in job.modes and job.configuration
        first = range(FIRST_LONG_EXAMPLE, FIRST_LONG_EXAMPLE + (long.histories if long else 0))
        for number in chain(first, range(options.examples) if options.examples else count()):
            if options.shard and not options.shard.takes(number):
                continue
            if self._tally.causes and not job.settings.report_multiple_bugs:
                return
            if self._is_time_up():
                if options.examples:
                    self._tally.doubts.add(f"Time ran out before all {options.examples} examples.")
                return
            yield number

    def _is_time_up(self) -> bool:
        """On a slow machine the default budget stretches, to spare an inconclusive run."""
        now, tally = time.monotonic(), self._tally
        if now < self._deadline:
            return False
        if (
            self._options.seconds
            or self._options.shard
            or tally.causes
            or tally.doubts
            or not tally.wrote
        ):
            return True
        return tally.is_complete() or now >= self._started + _MAX_STRETCH * self._budget_seconds

    def _explore(self, executor: Executor, numbers: Iterator[int]) -> None:
        job, tally, limit_seconds = self._job, self._tally, self._job.limit_seconds
        work = partial(run_example, job)
        for number, result in executor.map(
            work, numbers, limit_seconds=limit_seconds, ordered=False
        ):
            if not isinstance(result, Died):
                tally.add(number, result)
            elif witness := locate(partial(work, number), result, limit_seconds):
                tally.add_failure(number, Failure(witness, fault_of(witness.steps, job.faults), 1))
            else:
                tally.doubts.add(f"Example {number} {result.reason}, at no repeatable place.")
            self._show_progress()

    def _show_progress(self) -> None:
        tally, options, now = self._tally, self._options, time.monotonic()
        if self._report.first_failure is None and tally.causes:
            self._report.first_failure = round(now - self._started, 3), tally.states_checked
            # A number of examples promises the same result every time, and under a baseline this
            # failure may be known. Otherwise the verdict is settled.
            if not (options.examples or options.baseline) and now + _GRACE_SECONDS < self._deadline:
                self._deadline, self._stopped_early = now + _GRACE_SECONDS, True
        share = (options.examples or math.inf) / (options.shard.count if options.shard else 1)
        fraction = max((now - self._started) / self._budget_seconds, tally.examples / share)
        self._advance(fraction, counted(tally.states_checked, "state"))

    def _build_cases(self, executor: Executor, shrinking: bool) -> None:
        tally = self._tally
        causes = tally.causes if self._stopped_early else tally.causes | tally.losses
        waiting = [cause for cause in sorted(causes) if cause not in self._cases]
        if not waiting:
            return
        self._advance(None, f"shrinking {counted(len(waiting), 'case')}")
        work = partial(_build, self._job, causes, shrinking)
        # Shrinking a hang waits out the time limit twice, in a process of its own.
        limit_seconds = 5 * self._job.limit_seconds
        for cause, case in executor.map(work, waiting, limit_seconds=limit_seconds):
            if isinstance(case, Case):
                self._cases[cause] = case
            elif not shrinking:
                summary = causes[cause].witness.outcome.summary
                tally.doubts.add(f"This was seen, but not when it was replayed: {summary}")
        if shrinking:  # a smaller history may hang where the one that was found does not
            self._build_cases(executor, shrinking=False)

    def _measure_costs(self) -> None:
        job, options = self._job, self._options
        later_shard = options.shard is not None and options.shard.index > 1
        broken = job.plant or (self._tally.causes and not options.baseline)
        if options.costs_in is None or broken or later_shard:
            return
        for name, mode in self._tally.modes.items():
            self._advance(None, f"measuring {name}")
            settings = job.configuration.settings if job.configuration and mode.configured else None
            try:
                with tempfile.TemporaryDirectory(prefix=".faultfs-", dir=options.costs_in) as path:
                    mode.costs = job.machine.costs(name, settings, Path(path))
            except job.machine.errors as error:  # a full disk must not cost the verdict
                self._report.notes.append(f"The costs of {name} could not be measured: {error}")

    def _fill_report(self) -> None:
        job, tally, report = self._job, self._tally, self._report
        sharded, asked = self._options.shard is not None, bool(self._options.models)
        report.seconds = round(time.monotonic() - self._started, 3)
        report.states_checked, report.modes = tally.states_checked, tally.modes
        report.guarantees, report.grid = tally.guarantees(), list(tally.grid())
        report.findings = self._findings(tally.causes)
        report.allowed_losses = self._findings(tally.losses)
        report.inconclusive = sorted(tally.doubts) + list(gaps(job, tally, sharded, asked))
        report.notes += self._notes()
        report.scope = scope = tally.scope
        scope.distinct_states = min(len(tally.distinct), tally.states_checked)
        scope.faults = list(job.faults)
        scope.models = [model for model in MODELS if model in tally.models]
        scope.devices = [str(device) for device in ALL_DEVICES if str(device) in tally.devices]
        scope.not_tested = list(left_out(job, tally, sharded))

    def _findings(self, causes: dict[str, Cause]) -> list[Finding]:
        findings = []
        for name in causes.keys() & self._cases.keys():
            finding, cause = self._cases[name].finding, causes[name]
            finding.states = max(cause.states, 1)
            findings.append(finding)
        return sorted(findings, key=lambda finding: (finding.steps, finding.id))

    def _notes(self) -> Iterator[str]:
        job = self._job
        yield from job.machine.notes
        if job.configuration:
            yield from job.configuration.notes
        if job.plant:
            description = job.machine.plants()[job.plant].description
            yield f"The bug {job.plant} was planted on purpose: {description}"
        if self._options.baseline and self._tally.causes:
            yield "Until it is mended, a known finding hides any other bug with its symptom."
        if self._stopped_early:
            yield "The run ended soon after its first failure. With --examples it goes on."
        if self._tally.distinct.one_in > 1:
            yield "The number of distinct states is estimated, to about one percent."


def _build(job: Job, causes: dict[str, Cause], shrinking: bool, name: str) -> Case | None:
    return build_case(job, causes[name].example, causes[name].witness, shrinking)
