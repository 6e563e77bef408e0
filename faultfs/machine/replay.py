"""Runs a machine's saved case again. "Fixed" is said only after its whole history is swept."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from faultfs import documents
from faultfs.engine.case import Case, Replayed
from faultfs.engine.replay import Request
from faultfs.errors import InconclusiveError, UsageError
from faultfs.explore import Crash
from faultfs.machine.findings import case_of
from faultfs.machine.history import History
from faultfs.machine.isolation import locate
from faultfs.machine.job import FIRST_LONG_EXAMPLE, Job, plant_named
from faultfs.machine.outcomes import Witness, symptom_of
from faultfs.machine.runner import Runner, Verdict
from faultfs.machine.search import reproduce, run_steps, uncut, witness_of
from faultfs.machine.steps import NO_FAULT, Step, Steps, fault_of, final_cut, loaded, with_changes
from faultfs.machine.sweep import SweepSpec, sweep
from faultfs.machine.target import Target, load_target, validate
from faultfs.machine.terms import ALL_FAULTS, Configuration, Loss
from faultfs.models import MODELS
from faultfs.processes.pool import Died, open_executor
from faultfs.trace.operations import Trace
from faultfs.trace.tree import Tree

_STATES, _STATES_PER_VARIATION = 600, 40
_LOSSES_PER_CUT = 4


class _Settings(Struct):
    mode: str
    faults: tuple[str, ...] = ALL_FAULTS
    plant: str | None = None
    configured: dict[str, Any] | None = None
    allowed: bool = False


def replay(case: Case, path: Path, request: Request) -> Replayed:
    debug = request.debug
    settings, steps = _read(case, path)
    try:
        job = _job(case, path, settings)
        work = partial(_Replay(job, case, steps, settings.allowed).run, debug)
        return work(None) if debug else _guarded(job, case, work)
    except InconclusiveError as error:
        return Replayed("inconclusive", str(error))


def first_crash(case: Case, path: Path) -> tuple[Trace, Crash, Callable[[Tree], bool]]:
    """For a real kernel: the trace, its one crash, and whether other files fail in the same way."""
    settings, steps = _read(case, path)
    cut, job = final_cut(steps), _job(case, path, settings)
    if cut is None or cut.damage or any(step.cut or step.fault for step in uncut(steps)):
        raise UsageError(f"{path} has several crashes, a disk error or damage, not just one crash.")
    history = job.run(FIRST_LONG_EXAMPLE, partial(run_steps, steps=steps[:-1]))
    ending = history.last_crash
    if ending is None or ending[0].fingerprint() != case.trace:
        raise UsageError(f"The code has changed since {path} was saved. Run faultfs verify again.")

    def judge(image: Tree, runner: Runner) -> Verdict:
        runner.use_setup(history.setup)
        recovered = runner.recover(image, image.digest(), lambda: steps)
        return runner.judge(recovered, replace(history.journal.known, files=image))

    def fails(image: Tree) -> bool:
        verdict = job.run(FIRST_LONG_EXAMPLE, partial(judge, image))
        wanted = Loss if settings.allowed else Exception
        return isinstance(verdict, wanted) and symptom_of(verdict)[0] == case.finding.guarantee

    return *ending, fails


def _read(case: Case, path: Path) -> tuple[_Settings, Steps]:
    where = f"The case {path}"
    settings = documents.typed(case.settings, _Settings, where)
    steps = documents.typed(case.steps, Steps, where)
    # What is left of such a case would pass, and be called fixed.
    if not steps or (fault_of(steps) == NO_FAULT and case.finding.fault != NO_FAULT):
        raise UsageError(f"{where} is damaged: it has no steps that lead to its finding.")
    return settings, loaded(steps)


def _job(case: Case, path: Path, settings: _Settings) -> Job:
    target = documents.typed(case.target, Target, f"The case {path}")
    try:
        machine = load_target(target, path)
        validate(machine)
        plant = settings.plant and plant_named(machine, settings.plant)
    except UsageError as error:
        raise InconclusiveError(str(error)) from None
    if settings.mode not in machine.modes:
        raise InconclusiveError(f"{machine.__name__} has no mode {settings.mode!r} any more.")
    given = settings.configured
    configuration = None if given is None else Configuration(settings.mode, given)
    modes, models = (settings.mode,), tuple(MODELS)
    return Job(machine, case.target, modes, settings.faults, models, 0, plant, configuration)


def _guarded(job: Job, case: Case, work: partial[Replayed]) -> Replayed:
    limit_seconds = job.limit_seconds
    with open_executor(1) as executor:
        ((_, result),) = executor.map(work, [None], limit_seconds=limit_seconds)
    if not isinstance(result, Died):
        return result
    if not (witness := locate(work, result, limit_seconds)):
        return Replayed("inconclusive", f"The replay {result.reason}, at no repeatable place.")
    return job.run(
        FIRST_LONG_EXAMPLE, lambda runner: _still_failing(job, runner, case, witness, "")
    )


def _still_failing(job: Job, runner: Runner, case: Case, witness: Witness, detail: str) -> Replayed:
    now = case_of(job, runner, witness, case.finding.id)
    if now is None:
        return Replayed("inconclusive", "It failed once, but not when it ran again.")
    if now.trace == case.trace and now.finding.models:
        now.finding.models = case.finding.models
    if witness.outcome.kind == "allowed":
        detail = "This is a loss that the mode allows."
    if job.plant:
        detail = f"{detail} The bug {job.plant} is planted.".strip()
    return Replayed("still failing", detail, now.finding)


class _Replay:
    def __init__(self, job: Job, case: Case, steps: Steps, allowed: bool) -> None:
        self._job, self._case, self._steps, self._allowed = job, case, steps, allowed

    def run(self, debug: bool, stop_at_call: int | None) -> Replayed:
        return self._job.run(FIRST_LONG_EXAMPLE, partial(self._run, debug), stop_at_call)

    def _run(self, debug: bool, runner: Runner) -> Replayed:
        job, steps = self._job, self._steps
        crashed = max((index + 1 for index, step in enumerate(steps) if step.cut), default=0)
        with History(runner) as history:
            history.run(steps[:crashed])
            history.debugging = debug
            history.run(steps[crashed:])
        if witness := witness_of(history) or (self._allowed and witness_of(history, True)):
            return _still_failing(job, runner, self._case, witness, "")
        _require_same_steps(steps, history)
        runner.digests.clear()
        if witness := self._search(runner):
            detail = "The saved crash passes now, but another in the same steps does not."
            return _still_failing(job, runner, self._case, witness, detail)
        return Replayed("fixed", f"Its steps also pass in {len(runner.digests):,} crash states.")

    def _search(self, runner: Runner) -> Witness | None:
        random = Random(0)
        for number, history in enumerate(self._variations(runner, random)):
            if history.failure:
                return witness_of(history)
            for spec in self._specs(_STATES_PER_VARIATION if number else _STATES):
                for judged in sweep(history, spec, random):
                    failed = isinstance(judged.verdict, Exception)
                    if failed or (self._allowed and judged.verdict):
                        if witness := reproduce(runner, judged.steps(), allowed=not failed):
                            return witness
                        raise InconclusiveError("A state failed, but not when it ran again.")
        return None

    def _specs(self, states: int) -> list[SweepSpec]:
        specs = [SweepSpec(kind, states=states) for kind in self._job.crash_kinds if kind == "kill"]
        specs += [SweepSpec.of(step.cut, states) for step in self._steps if step.cut]
        return list(dict.fromkeys(specs))

    def _variations(self, runner: Runner, random: Random) -> Iterator[History]:
        """A change to the code shifts every call, so errors and crashes are tried everywhere."""
        steps = uncut(self._steps)
        yield (uncrashed := run_steps(runner, steps))
        if final_cut(self._steps) and not any(done.wrote for done in uncrashed.done):
            raise InconclusiveError("The steps write nothing any more, so no crash can harm them.")
        for index, step in enumerate(steps):
            if not (step.fault or step.cut):
                continue
            whole = run_steps(runner, with_changes(steps[: index + 1], index, fault=None, cut=None))
            if step.fault and whole.done:
                for skip in range(whole.done[-1].calls.count(step.fault.call)):
                    moved = replace(step.fault, skip=skip)
                    yield run_steps(runner, with_changes(steps, index, fault=moved))
            if step.cut and whole.done:
                for events in range(whole.done[-1].events + 1):
                    again = replace(step, cut=replace(step.cut, after_events=events))
                    yield from _with_random_losses(runner, steps, index, again, random)


def _require_same_steps(steps: Steps, history: History) -> None:
    """Steps that pass prove a fix only if they still do what the case did."""
    ran = zip(history.steps, history.done, strict=True)
    if unfit := history.unfit + [step for step, done in ran if done.rejected]:
        raise InconclusiveError(
            f"The step {unfit[0].rule}() cannot run: its rule, its arguments or its precondition "
            "has changed."
        )
    again = (step for step in history.steps if step.is_rule)
    for step in steps:
        if step.is_rule and _drawn(step) - _drawn(next(again, step)):
            raise InconclusiveError(f"A strategy of {step.rule}() now gives another value.")
        if step.cut or step.fault:
            break  # a fix may well change the state that later draws depend on


def _drawn(step: Step) -> set[tuple[str, str]]:
    drawn = {name: value for name, value in step.args.items() if isinstance(value, dict)}
    return {(name, str(value["shown"])) for name, value in drawn.items() if "shown" in value}


def _with_random_losses(
    runner: Runner, steps: Steps, index: int, step: Step, random: Random
) -> Iterator[History]:
    for attempt in range(_LOSSES_PER_CUT if step.cut and step.cut.crash.fault == "power" else 1):
        with History(runner) as history:
            history.run(steps[:index]).perform(step, random if attempt else None)
            history.run(steps[index + 1 :])
        yield history
