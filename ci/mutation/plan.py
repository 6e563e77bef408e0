"""The examples that mutants meet: those of a default run of the unchanged store, on one worker."""

import time
from collections.abc import Mapping
from itertools import count, islice
from typing import NamedTuple

from ci.mutation.mutants import Mutant
from faultfs.machine import probes
from faultfs.machine.companions import Jobs
from faultfs.machine.guide import Experience
from faultfs.machine.guided import can_guide
from faultfs.machine.subject import Task, measured_example
from faultfs.machine.verify import Options, job_of
from faultfs.report.code import STATEMENT, bit
from stateful.machines import SwiftStoreMachine


class UnsoundError(Exception):
    """A kill would mean nothing."""


class Planned(NamedTuple):
    task: Task
    cpu_seconds: float
    reached: Mapping[str, int]
    """By file, as a mask."""

    def reaches(self, mutant: Mutant) -> bool:
        return bool(self.reached.get(mutant.file, 0) >> bit(mutant.statement, STATEMENT) & 1)


def plan(seed: int, examples: int) -> list[Planned]:
    """It leaves probes in the store's code, so give it a process of its own."""
    job = job_of(SwiftStoreMachine, Options(seed=seed))
    jobs, experience = Jobs(job), Experience(job, None)
    planned: list[Planned] = []
    for number in islice(jobs.with_companions(count()), examples):
        task = Task(number, experience.guide(number) if can_guide(jobs.of(number)) else None)
        probes.clear()
        started = time.process_time()
        result = measured_example(jobs, task)
        if result.tally.doubts or +result.tally.unexplained:
            raise UnsoundError(f"The unchanged store fails example {len(planned)}.")
        if task.guide:
            experience.learn(result)
        code = result.tally.code.items()
        reached = {file: int(each.work, 16) | int(each.recovery, 16) for file, each in code}
        planned.append(Planned(task, time.process_time() - started, reached))
    return planned
