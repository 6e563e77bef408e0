"""Handles steps that hang or crash the interpreter, by running them in processes of their own."""

from collections.abc import Callable
from contextlib import closing

from faultfs.machine.job import Job
from faultfs.machine.outcomes import Witness, fatal_outcome
from faultfs.machine.runner import Reached, Runner
from faultfs.machine.search import run_steps
from faultfs.machine.steps import Steps
from faultfs.processes.pool import Died, note_progress, open_executor

Work = Callable[[int | None], object]
"""Runs with a `Runner` that stops at the given call."""


def locate(work: Work, died: Died, limit_seconds: float) -> Witness | None:
    """Run `work` again up to the call in which it died, and return the steps that lead there."""

    def until(call: int) -> Steps | None:
        try:
            work(call)
        except Reached as reached:
            return reached.steps
        return None

    if not isinstance(died.progress, int):
        return None
    with open_executor(1) as executor:
        ((_, steps),) = executor.map(until, [died.progress], limit_seconds=limit_seconds)
    return Witness(fatal_outcome(died, steps), steps) if isinstance(steps, tuple) else None


def dies(job: Job, runner: Runner, limit_seconds: float, steps: Steps) -> Witness | None:
    def work(stop_at_call: int | None) -> None:
        settings = runner.machine, runner.mode, runner.configured, runner.planted
        with closing(type(runner)(*settings, stop_at_call)) as own:
            run_steps(own, steps)

    note_progress(None)
    with open_executor(1) as executor:
        ((_, result),) = executor.map(work, [None], limit_seconds=limit_seconds)
    return locate(work, result, job.limit_seconds) if isinstance(result, Died) else None
