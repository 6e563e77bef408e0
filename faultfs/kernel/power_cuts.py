"""Records a subject again and again, each time with other writeback, and sweeps the real states."""

import time
from abc import abstractmethod
from collections.abc import Hashable
from contextlib import ExitStack
from random import Random
from typing import NamedTuple

from faultfs.engine.causes import MAX_HANGS, Causes
from faultfs.engine.findings import Explainer
from faultfs.engine.judge import Failure, Judge
from faultfs.engine.replay import is_among
from faultfs.engine.run import Run
from faultfs.engine.sweep import Lane, Sweep, Trial
from faultfs.engine.tally import Place, Tally
from faultfs.explore import State
from faultfs.kernel.real_recording import RealRecording
from faultfs.kernel.source import RealSpace, RealStates, places
from faultfs.kernel.subject import RealSubject
from faultfs.kernel.writeback import WritebackPlan
from faultfs.kernel.writeback_plan import plan_toward
from faultfs.report.schema import Evidence, Finding

DEFAULT_STATES = 4000
QUIET_RECORDINGS = 40
"""A run ends after this many recordings in a row that brought no new state."""
_MIN_RECORDINGS = 8
"""The states are spread over at least this many, since each has another writeback."""
_EXPLAIN_SECONDS = 30


class Effort(NamedTuple):
    states: int | None = None
    """The most power cuts."""
    seed: int = 0
    toward: Finding | None = None
    """Plan the writeback for this finding, and stop at it."""


class PowerCuts(RealSubject):
    explainer: Explainer
    has_model = True
    """Whether the judge can answer for other cuts than a real state's, as a shrink needs."""

    def __init__(self, fs: str, cleanup: ExitStack, mode: str, effort: Effort) -> None:
        super().__init__(fs, cleanup)
        self.place, self._effort = Place(mode, "power", fs), effort
        self._seen: set[Hashable] = set()
        self._digests: set[int] = set()
        self._mounts = self._quiet = self._hangs = 0

    @abstractmethod
    def record(self, plan: WritebackPlan, random: Random) -> RealRecording: ...

    @abstractmethod
    def judge_of(self, recording: RealRecording, tally: Tally, deadline: float) -> Judge: ...

    def begin(self, run: Run) -> RealRecording:
        """For `prepare`: make the first recording, which the kernel is left to write back."""
        shard = run.options.shard
        self._seed = f"{self._effort.seed} {shard}"
        self._limit = -(-(self._effort.states or DEFAULT_STATES) // (shard.count if shard else 1))
        self._recording = self.record(WritebackPlan(), Random(self._seed))
        self._kinds = sorted(set(places(self._recording.trace)), key=repr)
        self._untried = set(range(len(self._kinds)))
        run.tally.count(self.place, "unchecked")
        self._need_variety(run.tally)
        return self._recording

    def attempt(self, number: int, tally: Tally, deadline: float) -> None:
        random, toward, known = (
            Random(f"{self._seed} {number}"),
            self._effort.toward,
            len(self._seen),
        )
        if number and toward and random.random() < 2 / 3:
            plan = plan_toward(toward.operations, random, self._recording.inside)
            self._recording = self.record(plan, random)
        elif number:
            plan = WritebackPlan.draw(random, len(self._recording.trace.ops))
            self._recording = self.record(plan, random)
        tally.recordings += 1
        try:
            self._sweep(self.judge_of(self._recording, tally, deadline), tally, random)
        finally:
            self._quiet = 0 if len(self._seen) > known else self._quiet + 1
            self._need_variety(tally)
            self.is_done = self._has_done_enough(tally)

    def _sweep(self, judge: Judge, tally: Tally, random: Random) -> None:
        def is_new(state: State) -> bool:
            promises, known = judge.promises(state), len(self._seen)
            ends = [judge.question(state.digest, promises[end]) for end in (0, -1)]
            self._seen.add((*ends, state.kinds))
            self._digests.add(state.digest)
            self._untried -= set(state.kinds)
            return len(self._seen) > known

        space, failed = RealSpace(judge.trace, self.fs), list[tuple[Trial, Failure]]()
        source = RealStates(self.disk, self._recording, space, self._kinds, is_new, random)
        source.choose(self._untried, -(-self._limit // _MIN_RECORDINGS), self._limit - self._mounts)
        lanes = [Lane(self.place, space, source)]
        sweep = Sweep(judge, lanes, tally, lambda *failure: failed.append(failure))
        try:
            sweep.run()
        finally:
            self._mounts += source.mounts
            tally.coverage |= sweep.coverage
            tally.count(self.place, "unchecked", source.repeats)
            if source.unreadable:
                tally.count(self.place, "inconclusive")
                tally.doubts += source.unreadable
            self._hangs += sum(failure.hung for _, failure in failed)
            judge.deadline = max(judge.deadline, time.time()) + _EXPLAIN_SECONDS
            causes = Causes(judge, tally)
            for trial, failure in failed:
                causes.add(
                    *space.modelled(trial, failure, judge) if self.has_model else (trial, failure)
                )
            self.explainer.explain(causes, lanes)

    def _need_variety(self, tally: Tally) -> None:
        is_varied = len(self._digests) > 1 or self._quiet >= QUIET_RECORDINGS
        missing = "No two power cuts left different files. Raise --states or --time."
        tally.need(f"power cuts differ {self.place.mode}", Evidence(is_varied, missing))

    def _has_done_enough(self, tally: Tally) -> bool:
        effort = self._effort
        if self._hangs >= MAX_HANGS:
            tally.caps.append(f"The search ended when the check had hung {MAX_HANGS} times.")
            return True
        if self._mounts >= self._limit:
            tally.caps.append(f"The search ended at --states {effort.states or DEFAULT_STATES:,}.")
            return True
        if effort.toward and any(is_among(f, {effort.toward.id}) for f in tally.findings.values()):
            return True
        return self._quiet >= QUIET_RECORDINGS and not (effort.toward and effort.states)
