"""Keeps the steps of a test's failures in Hypothesis's example database, to be tried first."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from faultfs.engine.case import Case
from faultfs.machine.hypothesis_api import Database
from faultfs.machine.job import Job
from faultfs.machine.steps import Steps, loaded


class EarlierFailures:
    def __init__(self, job: Job, database: Database | None) -> None:
        self._job, self._database = job, database
        # A test that chooses other faults must not be failed by this one's steps.
        test = job.target["machine"], job.modes, job.faults, job.models, job.plant
        self._key = msgspec.json.encode(("faultfs", *test))
        self._tried: list[bytes] = []

    def load(self) -> tuple[tuple[str, Steps], ...]:
        if self._database is None or "reuse" not in self._job.settings.phases:
            return ()
        self._tried, found = sorted(self._database.fetch(self._key)), []
        for entry in self._tried:
            with suppress(msgspec.DecodeError):  # the database is a cache, and may hold anything
                mode, steps = msgspec.json.decode(entry, type=tuple[str, Steps])
                if mode in self._job.modes:
                    found.append((mode, loaded(steps)))
        return tuple(found)

    def replace_with(self, cases: Iterable[Case]) -> None:
        if self._database is None:
            return
        for entry in self._tried:
            self._database.delete(self._key, entry)
        for case in cases:
            self._database.save(self._key, msgspec.json.encode((case.finding.mode, case.steps)))
