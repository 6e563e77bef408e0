"""Finds a few histories that between them pass through every phase of a mode."""

from collections import Counter
from copy import copy
from random import Random

from faultfs.machine.gather import phases_of_mode
from faultfs.machine.generate import HistoryGenerator
from faultfs.machine.history import History
from faultfs.machine.hypothesis_api import in_test_case
from faultfs.machine.job import Job
from faultfs.machine.runner import Runner

_MAX_HISTORIES = 100
_SIGHTINGS = 2
"""A call that one pass through a phase lacks may come in another."""
_HISTORIES_FOR_MORE_SIGHTINGS = 16
_SHORT_HISTORIES = 24
"""These come first, since each fault in a history runs all the steps before it again."""


def tour(job: Job, runner: Runner, number: int) -> list[History]:
    """It depends only on the seed, the mode and `number`, so a worker makes it once."""
    key = runner.mode, number
    if key not in job.tours:
        seed = f"{job.seed}/{key}"
        job.tours[key] = in_test_case(seed, lambda: _find(job, runner.aside(), Random(seed)))
    histories = list(map(copy, job.tours[key]))
    for history in histories:
        history.runner = runner
    return histories


def _find(job: Job, runner: Runner, random: Random) -> list[History]:
    phases, seen, found = phases_of_mode(job, runner.mode), Counter[str](), list[History]()
    short = max(1, job.max_steps // 4)
    for count in range(_MAX_HISTORIES):
        enough = _SIGHTINGS if count < _HISTORIES_FOR_MORE_SIGHTINGS else 1
        if not (wanted := {phase for phase in phases if seen[phase] < enough}):
            break
        generator = HistoryGenerator(job, list(runner.rules.rules), random)
        generator.leave_out(job.machine.only_checking)
        with History(runner) as history:
            generator.begin(history)
            generator.extend(history, job.max_steps if count >= _SHORT_HISTORIES else short)
            generator.crash_and_recover(history)
        if history.failure:
            return [history, *found]
        if (reached := history.journal.phases()) & wanted:
            seen.update(reached)
            found.append(history)
    return found
