"""What a timed run has tried and reached so far, with which it guides its next examples.

A run of a given number of examples has no guide, since its result must not depend on their order.
"""

import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from random import Random

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from faultfs import documents
from faultfs.engine.tally import Tally
from faultfs.errors import UsageError
from faultfs.machine.gather import Result
from faultfs.machine.job import Job
from faultfs.machine.steps import Steps, loaded, saved

FORMAT = 1
_SLOTS = 1 << 17
_MAX_COUNT = 255
_KEPT_SHARE = 0.25
"""So many of the examples go on from a kept history."""


@lru_cache(maxsize=_SLOTS)
def slot(*trait: Hashable) -> int:
    """Where a trait, such as a fault at a place in the code, is counted. A few share a slot."""
    return xxh3_64_intdigest(repr(trait).encode()) % _SLOTS


def count_in(counts: bytearray, slots: Iterable[int]) -> None:
    for each in slots:
        counts[each] = min(counts[each] + 1, _MAX_COUNT)


@dataclass(frozen=True)
class Guide:
    """What one example is told."""

    counts: bytes
    """By `slot`, how often each trait has been tried."""
    start: Steps = ()
    """A history to go on from."""
    lacking: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The faults whose kinds this example is to complete, each with the phases that it has met."""


class Histories(Struct):
    """The file of `--histories`."""

    format: int
    machine: str
    histories: list[Steps]


class Experience:
    def __init__(self, job: Job, path: Path | None) -> None:
        self._job, self._path = job, path
        self._counts = bytearray(_SLOTS)
        self._reached = Tally()
        self._kept: list[Steps] = []
        """Each has reached code that none before it had. So the later ones reach rarer code."""
        self._waiting = _load(path, job) if path and os.path.lexists(path) else []
        self._unfit = [steps for steps in self._waiting if not _fits(steps, job)]
        self._waiting = [steps for steps in self._waiting if _fits(steps, job)]

    def guide(self, number: int) -> Guide:
        random = Random(f"{self._job.seed}/{number}/guide")
        if self._waiting:
            return Guide(bytes(self._counts), self._waiting.pop())
        if not self._kept or random.random() > _KEPT_SHARE:
            return Guide(bytes(self._counts))
        return Guide(bytes(self._counts), self._kept[int(len(self._kept) * random.random() ** 0.5)])

    def guide_for(self, lacking: Mapping[str, frozenset[str]]) -> Guide:
        return Guide(bytes(self._counts), lacking=lacking)

    def learn(self, result: Result) -> None:
        """What is new to one worker is kept only if the run had not reached it either."""
        count_in(self._counts, result.slots)
        before = self._reached.code.copy()
        self._reached.add(Tally(code=result.tally.code))
        if self._reached.code != before:
            self._kept += (s for s in result.new_code if len(s) <= 2 * self._job.max_steps)

    def save(self) -> None:
        if self._path:
            histories = [saved(steps) for steps in (*self._kept, *self._waiting, *self._unfit)]
            try:
                documents.save(
                    Histories(FORMAT, self._job.target["machine"], histories), self._path
                )
            except OSError as error:
                raise UsageError(f"Cannot write {self._path}: {error.strerror}.") from None


def _load(path: Path, job: Job) -> list[Steps]:
    found = documents.load(path, Histories, FORMAT)
    if found.machine != job.target["machine"]:
        raise UsageError(f"{path} holds the histories of {found.machine}. Name another file.")
    return [loaded(steps) for steps in found.histories]


def _fits(steps: Steps, job: Job) -> bool:
    """Whether this run was asked for all the faults that the history has."""
    crashes = [step.cut.crash for step in steps if step.cut]
    return all(step.fault.kind in job.faults for step in steps if step.fault) and all(
        crash.fault in job.crash_kinds and crash.model in ("", *job.models) for crash in crashes
    )
