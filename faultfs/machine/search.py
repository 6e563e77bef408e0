"""Looks for one failure in given steps: exactly as they are, or under other crashes."""

from collections.abc import Callable, Iterator
from random import Random

from msgspec.structs import replace

from faultfs.explore import Crash, space_of
from faultfs.faults import rank
from faultfs.machine.blame import Blame, blame_of
from faultfs.machine.cuts import detach
from faultfs.machine.history import History
from faultfs.machine.job import Job
from faultfs.machine.outcomes import Symptom, Witness, symptom_of
from faultfs.machine.runner import Runner
from faultfs.machine.steps import (
    EVICT,
    IDLE,
    OPEN,
    Cut,
    Step,
    Steps,
    fault_of,
    final_cut,
    with_changes,
)
from faultfs.machine.sweep import SweepSpec, Traced, sweep, trace_last_crash

_NEARBY_STATES = {"kill": 16, "power": 16, "damage": 60}


def run_steps(runner: Runner, steps: Steps, sites: bool = False) -> History:
    with History(runner, sites=sites) as history:
        return history.run(runner.planned(steps))


def witness_of(history: History, allowed: bool = False) -> Witness | None:
    outcome = history.outcome(allowed)
    return None if outcome is None else Witness(outcome, tuple(history.steps))


def reproduce(runner: Runner, steps: Steps, allowed: bool = False) -> Witness | None:
    """Run the steps from the start. With `allowed`, look for a loss that the mode allows."""
    return witness_of(run_steps(runner, steps), allowed)


def blame_for(runner: Runner, witness: Witness) -> Blame:
    steps = witness.steps
    return blame_of(run_steps(runner, steps[:-1] if witness.symptom.fatal else steps), steps)


def traced(runner: Runner, witness: Witness, sites: bool = False) -> Traced | None:
    """The engine's view of a witness that ends with a crash and its recovery."""
    if not final_cut(witness.steps):
        return None
    failed, whole = run_steps(runner, witness.steps), run_steps(runner, uncut(witness.steps), sites)
    return trace_last_crash(failed, whole, witness.outcome)


def uncut(steps: Steps) -> Steps:
    """The steps without their final crash and its recovery."""
    return (*steps[:-2], replace(steps[-2], cut=None)) if final_cut(steps) else steps


def with_kills_for_errors(job: Job, runner: Runner, steps: Steps) -> Iterator[Steps]:
    """An error may matter only because it ends the process, which a crash does more simply."""
    crash = Crash("kill", 0) if "kill" in job.crash_kinds else Crash("power", 0, job.models[0])
    for index, step in enumerate(steps):
        if step.fault and not step.cut:
            done = run_steps(runner, steps[: index + 1]).done[-1]
            # A failed sync is an event, and other failed calls are not.
            for events in (done.events, max(done.events - 1, 0)) if done.restart else ():
                yield with_changes(steps, index, fault=None, cut=Cut(crash, events))


def with_power_loss_before_error(runner: Runner, steps: Steps) -> Iterator[Steps]:
    """An error may only prolong a risk that a power loss just before it would meet as well."""
    cut = final_cut(steps)
    if not (cut and cut.crash.fates and any(step.fault for step in steps)):
        return
    history = run_steps(runner, steps[:-1])
    if not (ending := history.last_crash):
        return
    for index, done in enumerate(history.done):
        cycle = history.journal.cycles[done.cycle]
        if done.hit and ending in cycle.endings[-1:]:
            at = done.hit[1].cut
            span = [each for each in cycle.spans if each.step == index and each.first <= at][-1]
            crash = detach(space_of(*ending), replace(ending[1], cut=at, reused=()))
            early = Cut(crash, span.events + at - span.first)
            *before, last = (replace(step, fault=None) for step in history.steps[: index + 1])
            yield *before, replace(last, cut=early), Step(OPEN)
            return


class Search:
    """A match has `symptom`, unless that is None, and a blame that `accepts` takes."""

    def __init__(
        self,
        job: Job,
        runner: Runner,
        symptom: Symptom | None,
        accepts: Callable[[Blame], bool] | None = None,
    ) -> None:
        self._job, self._runner, self._symptom, self._accepts = job, runner, symptom, accepts
        self._allowed = symptom is not None and symptom.kind == "allowed"

    def exactly(self, steps: Steps) -> Witness | None:
        return self._match(run_steps(self._runner, steps))

    def nearby(self, steps: Steps, effort: int = 1) -> Witness | None:
        """Also try the other crashes of the same sort in the last step."""
        if self._runner.is_slow and final_cut(steps):
            run_steps(self._runner, uncut(steps))  # both runs below can then use its transcript
        if (witness := self.exactly(steps)) or (cut := final_cut(steps)) is None:
            return witness
        history = run_steps(self._runner, uncut(steps))
        spec = SweepSpec.of(cut, effort * _NEARBY_STATES[SweepSpec.of(cut, 0).fault])
        return self._match(history) or self._sweep(history, spec, len(history.steps) - 1)

    def attribute(self, witness: Witness) -> Witness:
        """The same failure under the mildest fault that these rules need for it."""
        steps, job = witness.steps, self._job
        cuts = [step.cut for step in steps if step.cut]
        specs = [SweepSpec("kill")] if "kill" in job.crash_kinds else []
        specs += [SweepSpec.of(cut, 30) for cut in cuts if cut.crash.fault == "power"][-1:]
        plain = tuple(
            replace(step, fault=None, cut=None) for step in steps if step.rule not in (EVICT, IDLE)
        )
        sound = tuple(replace(step, fault=None) for step in uncut(steps) if step.rule != EVICT)
        ceiling = rank(fault_of(steps, job.faults))
        for simpler in (plain, sound) if ceiling > rank("recovery") else (plain,):
            history = run_steps(self._runner, simpler)
            found = self._match(history)
            for spec in specs:
                if rank(spec.fault) < ceiling:
                    found = found or self._sweep(history, spec, 0)
            if found and rank(fault_of(found.steps, job.faults)) < ceiling:
                return found
        return witness

    def _match(self, history: History) -> Witness | None:
        outcome = history.outcome(self._allowed, explain=False)
        if outcome is None or self._symptom not in (None, symptom_of(outcome)):
            return None
        if self._accepts and not self._accepts(blame_of(history, tuple(history.steps))):
            return None
        return witness_of(history, self._allowed)

    def _sweep(self, history: History, spec: SweepSpec, since_step: int) -> Witness | None:
        for swept in () if history.failure else sweep(history, spec, Random(0), since_step):
            if self._allowed:
                candidates = (steps() for steps in swept.allowed.values())
            else:
                candidates = (each.steps for each in swept.traced(self._symptom))
            if witness := next(filter(None, map(self.exactly, candidates)), None):
                return witness
        return None
