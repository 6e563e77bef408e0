"""Shares one run between a machine and its `companions`, which test the same store in other ways.

The machine's own examples keep their numbers, so they are the same with companions and without.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from faultfs.machine.job import FIRST_LONG_EXAMPLE, Job
from faultfs.machine.target import target_of, validate

_STRIDE = 2 * FIRST_LONG_EXAMPLE
"""The examples of the first companion are numbered from here, the next one's from twice this."""


class Jobs:
    def __init__(self, job: Job) -> None:
        self._jobs, self._rates = [job], list[float]()
        for machine, rate in job.machine.companions.items():
            validate(machine)
            companion = replace(
                job,
                machine=machine,
                target=target_of(machine),
                modes=tuple(mode for mode in job.modes if mode in machine.modes),
                faults=tuple(fault for fault in job.faults if fault in machine.faults),
                configuration=None,
                earlier=(),
            )
            if companion.modes and companion.faults and job.plant in (None, *machine.plants()):
                self._jobs.append(companion)
                self._rates.append(rate)

    def of(self, example: int) -> Job:
        return self._jobs[max(example, 0) // _STRIDE]

    def with_companions(self, own: Iterable[int]) -> Iterator[int]:
        """`own` counts from 0."""
        for number in own:
            yield number
            for index, rate in enumerate(self._rates, 1):
                due = range(int(number * rate), int((number + 1) * rate))
                yield from (index * _STRIDE + each for each in due)
