"""What a worker does for a program: answer a batch of questions, or make and judge a rerun."""

import time
from collections import ChainMap
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from faultfs.engine.causes import Causes
from faultfs.engine.changes import Change
from faultfs.engine.findings import Explainer, Origin
from faultfs.engine.judge import Failure, OutOfTime
from faultfs.engine.sweep import Lane, Listed, Question, Sweep, crash_lanes
from faultfs.engine.tally import Tally
from faultfs.engine.words import operations
from faultfs.errors import InconclusiveError
from faultfs.explore import Crash, Kill, Space, space_of
from faultfs.faults import FAULTS, named
from faultfs.faults.damage import AtRest
from faultfs.program import second_life
from faultfs.program.judge import (
    AfterErrorJudge,
    CheckJudge,
    ReadJudge,
    RestartJudge,
    Results,
    after_crash,
)
from faultfs.program.reruns import FIRST_CHECKS, Rerun, Restart
from faultfs.program.workspace import Workspace
from faultfs.recorders import Injection, Recorded
from faultfs.report.schema import Evidence
from faultfs.trace.operations import Sync, Trace
from faultfs.trace.recording import Recording

_EXPLAIN_SECONDS = 10
_EFFORT = 200
"""There are many reruns, so each lane of one gets far fewer states than those of the plain run."""


class Answered(NamedTuple):
    failures: list[Failure | None]
    """For the first questions of a batch, or for all if there was time."""
    answers: dict[Hashable, Failure | None]
    doubts: list[str]
    seconds: float = 0.0


def judge_of(workspace: Workspace, trace: Trace, results: Results) -> CheckJudge:
    reads = workspace.program.reads
    return ReadJudge(workspace, trace, results) if reads else CheckJudge(workspace, trace)


@dataclass
class Worker:
    workspace: Workspace
    trace: Trace
    results: Results
    explainer: Explainer
    workload_seconds: float
    twins: dict[tuple[int, int], second_life.Life | None] = field(default_factory=dict, init=False)
    _spaces: dict[tuple[str, bool], Space] = field(default_factory=dict, init=False)
    _judge: CheckJudge | None = field(default=None, init=False)

    def __call__(self, task: Sequence[Question] | Rerun, deadline: float) -> Answered | Tally:
        with self.workspace.task():
            if isinstance(task, Rerun):
                return self._rerun(task, deadline)
            return self._answer(task, deadline)

    def _space(self, crash: Crash) -> Space:
        key = crash.model, crash.damage is not None
        if key not in self._spaces:
            self._spaces[key] = AtRest(self.trace) if crash.damage else space_of(self.trace, crash)
        return self._spaces[key]

    def _answer(self, questions: Sequence[Question], deadline: float) -> Answered:
        judge = self._judge = self._judge or judge_of(self.workspace, self.trace, self.results)
        known, answered = judge.answers, Answered([], {}, self.workspace.doubts)
        judge.answers, judge.deadline = ChainMap(answered.answers, known), deadline
        start = time.monotonic()
        with suppress(OutOfTime):
            for question in questions:
                answered.failures.append(question.put(judge, self._space(question.crash)))
        known.update(answered.answers)
        judge.answers = known
        return answered._replace(seconds=time.monotonic() - start)

    def _rerun(self, rerun: Rerun, deadline: float) -> Tally:
        tally = Tally(exhaustive=False)
        work = _Rerun(self, rerun, tally, deadline)
        try:
            work.run()
            tally.coverage[rerun.place] = rerun.covers
        except InconclusiveError as error:
            tally.count(rerun.place, "inconclusive")
            tally.doubts.append(str(error))
        except OutOfTime:
            pass
        tally.doubts += self.workspace.doubts
        return tally


class _Rerun:
    def __init__(self, worker: Worker, rerun: Rerun, tally: Tally, deadline: float) -> None:
        self._worker, self._rerun, self._tally, self._deadline = worker, rerun, tally, deadline
        self._workspace, self._options = worker.workspace, worker.workspace.options
        self._plain = self._judge(worker.trace, worker.results)

    def _judge(self, trace: Trace, results: Results) -> CheckJudge:
        judge = judge_of(self._workspace, trace, results)
        judge.deadline = self._deadline
        return judge

    def run(self) -> None:
        self._plain.look_at_clock()
        if isinstance(what := self._rerun.what, Restart):
            self._restart(what)
        else:
            self._inject(what)

    def _lanes(
        self, trace: Trace, faults: Sequence[str], models: Sequence[str], start: int
    ) -> list[Lane]:
        options, rerun = self._options, self._rerun
        # Each visit starts somewhere else, so that even the first few states of all add up.
        seed = hash((options.seed, rerun.number))
        search = {"seed": seed, "start": start, "effort": _EFFORT, "focus": options.focus}
        lanes = crash_lanes(trace, faults, models, options.device, rerun.place, **search)
        return lanes[::-1] if rerun.checks <= FIRST_CHECKS else lanes

    def _inject(self, injection: Injection) -> None:
        workspace, tally, place = self._workspace, self._tally, self._rerun.place
        patience_seconds = workspace.short_timeout(self._worker.workload_seconds + 0.5)
        recorded = self._whole(
            workspace.record(injection=injection, timeout_seconds=patience_seconds)
        )
        workspace.watch_outside(recorded.changed_outside)
        missing = f"No call that {named(place.fault)} was aimed at happened again."
        tally.need(f"{place.fault} hits a call {place.mode}", Evidence(recorded.injected, missing))
        if not recorded.injected:
            tally.untested.append(
                f"{named(place.fault)} at {injection.call}, which did not happen again"
            )
            return
        trace, happens = recorded.trace, FAULTS[place.fault].happens
        assert happens is not None
        error = f"{injection.call} {happens(injection.variant)}"
        if recorded.timed_out:
            tally.notes.append(f"If {error}, the workload hangs. It was ended, and then checked.")
        strands = any(isinstance(op, Sync) and op.failed for op in trace.ops)
        faults = {*self._options.crash_faults, *["power"] * strands}
        ending, end = Kill(trace), len(trace.ops)
        # After a failed sync, the power losses include the ending itself.
        lanes = [] if strands else [Lane(place, ending, Listed(ending, [Crash("kill", end)], end))]
        lanes += self._lanes(trace, sorted(faults), self._options.models, recorded.injected_at)

        def blame(space: Space, crash: Crash) -> Change | None:
            """The error is the cause, unless it takes a crash as well."""
            needs_no_crash = crash.cut == end and not space.harmed(crash)
            return Change("error", self._rerun.file) if strands or needs_no_crash else None

        judge = self._after_error(trace)
        origin = Origin(error, injection.call.split()[0], example=self._rerun.number)
        self._sweep(Causes(judge, tally, blame), lanes, origin)

    def _after_error(self, trace: Trace) -> CheckJudge:
        if not isinstance(self._plain, ReadJudge):
            return self._judge(trace, {})
        judge = AfterErrorJudge(trace, self._plain)
        judge.deadline = self._deadline
        return judge

    def _restart(self, restart: Restart) -> None:
        workspace, options, crash = self._workspace, self._options, restart.crash
        space = space_of(self._worker.trace, crash)
        state, promise = self._plain.at_cut(space, crash)
        plain, twins = self._plain, self._worker.twins
        acked = plain.values[:promise]
        checked = workspace.check(state.image, acked)
        if checked.failed or (isinstance(plain, ReadJudge) and not plain.keeps(checked, promise)):
            return  # which the plain search is there to find
        key = hash(checked.shown), promise
        if restart.runs == "resume":
            if isinstance(plain, ReadJudge) and key not in twins:
                twins[key] = second_life.twin_of(plain, checked.shown, promise)
            recorded = workspace.record_resume(state.image)
            if recorded.failure and not recorded.gaps:
                self._does_not_start(space, crash)
                return
        elif not workspace.checker.changed_files():
            return
        else:
            recorded = workspace.record_check(state.image, acked)
        if self._whole(recorded).failure:
            raise InconclusiveError(f"The check fails while it is recorded:\n{recorded.failure}")
        if isinstance(space, Kill):  # what was not synced is still at risk
            both = Recording(space.trace.base, space.survivors(crash))
        else:
            both = second_life.after_power_loss(state.image, acked)
        start = second_life.append(both, recorded.trace.ops)
        if restart.runs == "resume":
            workspace.watch_outside(recorded.changed_outside)
        elif workspace.check(both.live, acked).failed:
            raise InconclusiveError(
                "The check fails when it runs a second time on one directory, so its recovery "
                "cannot be crashed. For --depth 2 it must not use up what it reads."
            )
        judge = self._judge(both.trace(), after_crash(self._worker.results, promise))
        if isinstance(judge, ReadJudge) and isinstance(plain, ReadJudge):
            judge.start = start
            if restart.runs == "resume":
                own = second_life.Life(judge, judge.learn(start))
                judge = second_life.resumed_judge(
                    own, twins[key], plain, checked.shown, promise, self._tally
                )
        models = (crash.model,) if crash.model else options.models
        lanes = self._lanes(judge.trace, options.crash_faults, models, start)
        first = operations(space, crash)[: crash.cut + 1 + bool(crash.partial)]
        doing = "During recovery from" if restart.runs == "check" else "In the work that follows"
        origin = Origin(
            crashes=[crash],
            operations=first,
            after=f"{doing} an earlier crash",
            example=self._rerun.number,
        )
        self._sweep(Causes(judge, self._tally), lanes, origin)

    def _does_not_start(self, space: Space, crash: Crash) -> None:
        judge = RestartJudge(self._workspace, space.trace)
        place = self._rerun.place._replace(model=crash.model)
        lanes = [Lane(place, space, Listed(space, [crash]))]
        causes = Causes(judge, self._tally)
        self._sweep(causes, lanes, Origin(example=self._rerun.number))
        self._tally.flips += not causes  # it has just failed on these very files

    def _sweep(self, causes: Causes, lanes: list[Lane], origin: Origin) -> None:
        try:
            Sweep(causes.judge, lanes, self._tally, causes.add).run(self._rerun.checks)
        finally:
            if causes:
                causes.judge.deadline = self._deadline + _EXPLAIN_SECONDS
                self._worker.explainer.explain(causes, lanes, origin)

    def _whole(self, recorded: Recorded) -> Recorded:
        self._tally.recordings += 1
        if recorded.gaps:
            raise InconclusiveError(recorded.gaps[0])
        return recorded
