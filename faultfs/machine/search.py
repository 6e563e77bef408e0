"""Looks for one symptom in given steps: exactly as they are, or under other crashes."""

from collections.abc import Iterator
from random import Random

from msgspec.structs import replace

from faultfs.explore import Crash
from faultfs.machine.history import History
from faultfs.machine.job import Job
from faultfs.machine.outcomes import Symptom, Witness, outcome_of, symptom_of
from faultfs.machine.runner import Runner
from faultfs.machine.steps import EVICT, IDLE, Cut, Steps, fault_of, final_cut, rank, with_changes
from faultfs.machine.sweep import SweepSpec, sweep

_NEARBY_STATES = {"kill": 16, "power": 16, "damage": 60}


def run_steps(runner: Runner, steps: Steps) -> History:
    with History(runner) as history:
        return history.run(steps)


def witness_of(history: History, allowed: bool = False) -> Witness | None:
    verdict = (None if history.failure else history.loss) if allowed else history.failure
    return None if verdict is None else Witness(outcome_of(verdict), tuple(history.steps))


def reproduce(runner: Runner, steps: Steps, allowed: bool = False) -> Witness | None:
    """Run the steps from the start. With `allowed`, look for a loss that the mode allows."""
    return witness_of(run_steps(runner, steps), allowed)


def uncut(steps: Steps) -> Steps:
    """The steps without their final crash and its recovery."""
    return (*steps[:-2], replace(steps[-2], cut=None)) if final_cut(steps) else steps


def with_kills_for_errors(job: Job, runner: Runner, steps: Steps) -> Iterator[Steps]:
    """An error may matter only because it ends the process, which a kill does more simply."""
    for index, step in enumerate(steps):
        if step.fault and not step.cut and "kill" in job.crash_kinds:
            done = run_steps(runner, steps[: index + 1]).done[-1]
            # A failed sync is an event, and other failed calls are not.
            for events in (done.events, max(done.events - 1, 0)) if done.restart else ():
                yield with_changes(steps, index, fault=None, cut=Cut(Crash("kill", 0), events))


class Search:
    def __init__(self, job: Job, runner: Runner, symptom: Symptom) -> None:
        self._job, self._runner, self._symptom = job, runner, symptom

    def exactly(self, steps: Steps) -> Witness | None:
        return self._match(run_steps(self._runner, steps))

    def nearby(self, steps: Steps, effort: int = 1) -> Witness | None:
        """Also try the other crashes of the same sort in the last step."""
        if (witness := self.exactly(steps)) or (cut := final_cut(steps)) is None:
            return witness
        history = run_steps(self._runner, uncut(steps))
        spec = SweepSpec.of(cut, effort * _NEARBY_STATES[SweepSpec.of(cut, 0).fault])
        return self._match(history) or self._sweep(history, spec, len(history.steps) - 1)

    def attribute(self, witness: Witness) -> Witness:
        """The same symptom under the simplest fault that these rules need for it."""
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
        killed = map(self.exactly, with_kills_for_errors(job, self._runner, steps))
        return next(filter(None, killed), witness)

    def _match(self, history: History) -> Witness | None:
        verdict = history.failure or history.loss
        if verdict is None or symptom_of(verdict) != self._symptom:
            return None
        return witness_of(history, allowed=not history.failure)

    def _sweep(self, history: History, spec: SweepSpec, since_step: int) -> Witness | None:
        if history.failure:
            return None
        for judged in sweep(history, spec, Random(0), since_step):
            if judged.verdict is not None and symptom_of(judged.verdict) == self._symptom:
                return self.exactly(judged.steps())
        return None
