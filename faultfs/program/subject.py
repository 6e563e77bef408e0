"""A program as a subject of the engine."""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Literal

from faultfs.engine import advice
from faultfs.engine.case import Case
from faultfs.engine.causes import MAX_HANGS, Causes
from faultfs.engine.changes import patterns
from faultfs.engine.findings import Explainer
from faultfs.engine.judge import Judge, OutOfTime
from faultfs.engine.run import Run, RunOptions, Subject, run
from faultfs.engine.sweep import Lane, Sweep, Trial, crash_lanes
from faultfs.engine.tally import Place, Tally
from faultfs.engine.wrecks import challenge
from faultfs.errors import InconclusiveError
from faultfs.explore import DEFAULT_LIMIT, Crash
from faultfs.explore.sampling import grouped, in_turns
from faultfs.faults import ERRORS, FAULTS, named
from faultfs.faults.damage import AtRest, Damages
from faultfs.processes.capacity import useful_workers
from faultfs.program import reruns, uncrashed
from faultfs.program.cases import CaseMaker
from faultfs.program.definition import Program
from faultfs.program.judge import ReadJudge, Results
from faultfs.program.options import RECOVERY, Options
from faultfs.program.reruns import Rerun, Reruns
from faultfs.program.worker import Answered, Worker, judge_of
from faultfs.program.workspace import Workspace, open_workspace, require_success
from faultfs.recorders import Recorded
from faultfs.report.progress import Advance, silent
from faultfs.report.schema import Mode, Report, Scope
from faultfs.report.verdict import run_key
from faultfs.text import duration
from faultfs.trace.tree import File

PATIENCE_SECONDS = 120
"""A search with no budget ends after this long, once it has tried every kind of state."""
_DAMAGE_STATES = 400
_CHECKS_PER_TURN = 8
"""Of the plain run, for each turn that the other faults get."""
_BATCH_SECONDS, _MAX_BATCH, _CLUSTER_BATCH = 0.15, 32, 64
_CHECKS_TO_SHRINK = 12

_CHECK_REPAIRS = (
    "If it rightly repairs whatever it finds, say so with --check-repairs or "
    "@faultfs.checks.repairs_everything."
)
_SERVER_LEFT = (
    "The check leaves a background job running, which was taken for a server and ended each time. "
    "If its status matters, end the check with `wait $!`."
)
_READ_FAILS = (
    "`read` fails on the uncrashed files at an acknowledgement. To see why, run with --fault kill "
    "and no --focus."
)


def examine(
    program: Program,
    options: Options,
    where: RunOptions = RunOptions(),  # noqa: B008 (it is frozen)
    advance: Advance = silent,
) -> tuple[Report, dict[str, Case]]:
    """Crash `program` in every way that `options` asks for. See `faultfs.engine.run.run`."""
    with open_workspace(program, options) as workspace:
        return run(ProgramSubject(workspace), where, advance)


def _left_running(part: str, recorded: Recorded) -> list[str]:
    return [
        f"`{command}` was still running when the {part} returned, and was ended. What it would "
        "have done later was not tested."
        for command in recorded.left_running
    ]


@dataclass
class _Batch:
    """A worker gets only the questions."""

    trials: list[Trial]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ([trial.question for trial in self.trials],)


class ProgramSubject(Subject):
    def __init__(self, workspace: Workspace, keeps_all_files: bool = False) -> None:
        self.workspace, self.program, self.options = workspace, workspace.program, workspace.options
        self.case_maker = CaseMaker(self.program, self.options, keeps_all_files)
        self._explainer = Explainer(self.case_maker)
        self._results: Results = {}
        self._shape, self._cut_count, self._workload_seconds = "", 0, 0.0
        self._reruns: list[Reruns] = []
        self._rerun_count = self._reserved = 0
        self._trial_seconds = math.inf
        """How long each trial of the latest batch took."""

    @property
    def faults(self) -> list[str]:
        resumes = self.program.resume is not None and bool(self.options.crash_faults)
        return [f for f in FAULTS if f in self.options.all_faults or (f == RECOVERY and resumes)]

    def heading(self) -> Report:
        program = self.program
        code = program.source or program.target, sorted(program.params.items())
        return Report(
            command="run",
            target=program.name,
            seed=self.options.seed,
            run_key=run_key(code, self.options, self._shape),
            scope=Scope(faults=self.faults, cut_points=self._cut_count),
        )

    # Before the search

    def prepare(self, run: Run) -> int:
        workspace, tally = self.workspace, run.tally
        self._describe(tally)
        workspace.budget_seconds = run.options.seconds or math.inf
        workspace.is_remote = run.options.scheduler is not None
        recorded = uncrashed.record(workspace)
        self._workload_seconds, trace = run.elapsed_seconds, recorded.trace
        self._shape = uncrashed.shape(trace) if run.options.shard else ""
        self._cut_count = len(trace.ops) + 1
        tally.recordings += 1
        tally.notes += recorded.notes
        tally.notes += _left_running("workload", recorded)
        probed = uncrashed.require_sound(workspace, trace)
        if workspace.servers:
            tally.notes.append(_SERVER_LEFT)
        self.judge = judge_of(workspace, trace, self._results)
        if isinstance(self.judge, ReadJudge):
            self.judge.deadline = run.search_by
            tally.doubts += self.judge.learn()
            if None in self.judge.learned and (self.options.focus or not self.options.crash_faults):
                tally.doubts.append(_READ_FAILS)  # otherwise the search comes to those files
            if len(self.judge.results) == 1:
                tally.untested.append("what the workload changes: `read` shows none of it")
        self._causes = Causes(self.judge, tally)
        self._lanes = self.lanes()
        self._sweep = Sweep(self.judge, self._lanes, tally, self._causes.add, run.options.shard)
        tally.coverage |= self._sweep.coverage
        self._reruns = list(self.reruns(recorded, tally))
        for each in self._reruns:
            tally.coverage[each.place] = replace(each.first[0].covers, kind_mask=0, cut_mask=0)
        for place in self._sweep.coverage:
            tally.count(place, "unchecked")
        # Each worker has a state directory, which may well lie in memory.
        worker_bytes = probed.peak_bytes + uncrashed.setup_bytes(trace)
        return useful_workers(probed.checked.seconds, probed.cpu_seconds, worker_bytes)

    def _describe(self, tally: Tally) -> None:
        options, program = self.options, self.program
        if program.mode:
            tally.modes[program.mode] = Mode(setting=f"--param {program.mode}")
        if {"power", "fsync"} & set(options.faults):
            tally.models, tally.devices = list(options.models), [str(options.device)]
        if others := [name for name in FAULTS if name not in options.all_faults]:
            # The option replaces the default faults, so the hint must cover those too.
            hint = "give --fault all,recovery,damage"
            tally.untested.append(f"other faults ({hint}): {named(*others)}")
        if program.resume is None:
            tally.untested.append("work after a recovery (add --resume, or resume() to a scenario)")
        if options.focus:
            tally.untested.append(f"files other than {', '.join(options.focus)} (--focus)")

    def lanes(self) -> list[Lane]:
        lanes = self._crash_lanes()
        if "damage" in self.options.faults:
            options, space = self.options, AtRest(self.judge.trace)
            files = space.image(Crash("kill", len(space.trace.ops))).walk()
            paths = [path for path, _, node in files if isinstance(node, File)]
            paths = [path for path in paths if self.workspace.is_in_focus(path)]
            groups = grouped(paths, patterns(paths).get)
            source = Damages(space, groups, options.device.sector, options.seed, _DAMAGE_STATES)
            lanes.append(Lane(Place(self.program.mode, "damage"), space, source))
        if lanes and self.options.focus and not any(lane.source.kind_count for lane in lanes):
            raise InconclusiveError("--focus matches no file that the workload changes.")
        return lanes

    def _crash_lanes(self) -> list[Lane]:
        options, place = self.options, Place(self.program.mode, "")
        effort = max(DEFAULT_LIMIT, options.states or 0)
        search = {"seed": options.seed, "effort": effort, "focus": options.focus}
        trace = self.judge.trace
        return crash_lanes(trace, options.faults, options.models, options.device, place, **search)

    def reruns(self, recorded: Recorded, tally: Tally) -> Iterator[Reruns]:
        options, mode, setup = self.options, self.program.mode, recorded.trace.base
        for fault in (fault for fault in ERRORS if fault in options.faults):
            crashes_follow = fault == "fsync" or bool(options.crash_faults)
            place, offered = Place(mode, fault), recorded.injections
            chosen = reruns.injections(
                place, offered, setup, options.focus, options.seed, crashes_follow
            )
            if chosen.left_out:
                tally.caps.append(
                    f"{chosen.left_out:,} more ways to inject {named(fault)} were left out."
                )
            if chosen.first:
                yield chosen
            else:
                within = " within --focus" * bool(options.focus)
                tally.untested.append(
                    f"{named(fault)}: the workload has no call{within} that it can hit"
                )
        runs: list[Literal["check", "resume"]] = []
        if RECOVERY in options.all_faults:
            runs.append("check")
        if self.program.resume is not None and options.crash_faults:
            runs.append("resume")
            self._require_resume(tally)
        if runs:
            place, changes = Place(mode, RECOVERY), self._causes.changes
            yield reruns.restarts(place, self._crash_lanes(), changes, runs, options.seed)

    def _require_resume(self, tally: Tally) -> None:
        """It must work after a run with no crash, or its failures say nothing about crashes."""
        trace = self.judge.trace
        final = AtRest(trace).image(Crash("kill", len(trace.ops)))
        recorded = self.workspace.record_resume(final)
        if recorded.gaps:
            raise InconclusiveError("\n".join(recorded.gaps))
        require_success("resume", recorded.failure, recorded.timed_out)
        self.workspace.watch_outside(recorded.changed_outside)
        if not recorded.trace.ops:
            raise InconclusiveError("The resume neither changes nor acknowledges anything.")
        tally.notes += _left_running("resume", recorded)
        if not recorded.trace.acked(len(recorded.trace.ops)):
            tally.untested.append("durability after a recovery: the resume acknowledges nothing")

    # The search

    def worker(self) -> Worker:
        workspace, trace = self.workspace.for_workers(), self.judge.trace
        return Worker(workspace, trace, self._results, self._explainer, self._workload_seconds)

    def rounds(self, run: Run) -> Iterator[Iterable[_Batch | Rerun | None]]:
        self._enough_at = time.time() + PATIENCE_SECONDS
        yield self._batched(run, self._within_limits(run, self._in_turns()))
        yield self._batched(run, self._within_limits(run, self._sweep.last_trials()))
        run.tally.exhaustive &= self._sweep.exhaustive

    def _in_turns(self) -> Iterator[Trial | Rerun | None]:
        """The long visits of reruns wait until every kind has had its turn."""
        first = in_turns([each.first_visits() for each in self._reruns])
        others, due = chain(first, in_turns([each.later_visits() for each in self._reruns])), 1
        for trial in self._sweep.trials():
            yield trial
            if self._sweep.question_count >= due:
                due += _CHECKS_PER_TURN
                yield from islice(
                    others if self._sweep.dealt_every_kind else first, len(self._reruns)
                )
        yield from others

    def _within_limits(
        self, run: Run, work: Iterator[Trial | Rerun | None]
    ) -> Iterator[Trial | Rerun | None]:
        """Every shard counts the checks of all, so that they stop at the same place."""
        shard, most = run.options.shard, self.options.states or sys.maxsize
        while (left := most - self._sweep.question_count - self._reserved) > 0:
            if len(self._causes.hung) >= MAX_HANGS:
                run.tally.caps.append(
                    f"The search ended when the check had hung {MAX_HANGS} times."
                )
                return
            if self._has_done_enough(run):
                limit = duration(PATIENCE_SECONDS)
                run.tally.caps.append(f"The search ended after {limit}. With --time it goes on.")
                return
            try:
                item = next(work)
            except StopIteration:
                return
            if isinstance(item, Rerun):
                item = replace(item, number=self._rerun_count, checks=min(item.checks, left))
                self._rerun_count += 1
                self._reserved += item.checks
                item = item if shard is None or shard.takes(item.number) else None
            yield item
        run.tally.caps.append(f"The search ended at --states {most:,}.")

    def _has_done_enough(self, run: Run) -> bool:
        if run.options.seconds or self.options.states or time.time() < self._enough_at:
            return False
        return self._dealt_every_kind()

    def _dealt_every_kind(self) -> bool:
        return self._sweep.dealt_every_kind and all(r.dealt >= r.kind_count for r in self._reruns)

    def _batched(
        self, run: Run, work: Iterator[Trial | Rerun | None]
    ) -> Iterator[_Batch | Rerun | None]:
        """Choosing states is quicker in a row than one by one, with checks in between."""
        trials: list[Trial] = []
        size, due = 1, 0.0
        for item in work:
            if isinstance(item, Trial):
                trials.append(item)
            if trials and (len(trials) >= size or time.monotonic() > due):
                yield _Batch(trials)
                most = min(int(_BATCH_SECONDS / max(self._trial_seconds, 1e-3)), _MAX_BATCH)
                most = _CLUSTER_BATCH if run.options.scheduler else most
                # The first batches are small, so that a failure among them shows at once.
                trials, size, due = [], min(size + 1, most), time.monotonic() + _BATCH_SECONDS
            if not isinstance(item, Trial):
                yield item
        yield _Batch(trials) if trials else None

    def collect(self, run: Run, task: _Batch | Rerun, result: Answered | Tally) -> None:
        if isinstance(result, Tally):
            run.tally.add(result)
            return
        assert isinstance(task, _Batch)
        if result.answers:
            self._trial_seconds = result.seconds / len(result.answers)
        run.tally.doubts += [doubt for doubt in result.doubts if doubt not in run.tally.doubts]
        for question, answer in result.answers.items():
            known = self.judge.answers.setdefault(question, answer)
            hung = any(each and each.hung for each in (known, answer))
            run.tally.flips += (known is None) != (answer is None) and not hung
        for trial, failure in zip(task.trials, result.failures, strict=False):
            self._sweep.settle(trial, failure)

    # After the search

    def explain(self, run: Run) -> None:
        tally, judge = run.tally, self.judge
        if (
            run.options.shard
            and run.cut_short
            and not (self._dealt_every_kind() or tally.unexplained)
        ):
            tally.doubts.append("A shard ended before it had tried its share. Raise --time.")
        for each in self._reruns:
            if all(place.fault != each.place.fault for place in tally.outcomes):
                tally.count(each.place, "unchecked")
                if each.place.fault == RECOVERY and each.dealt == len(each.first):
                    tally.notes.append("No recovery changed a file, so there was none to crash.")
        if self._causes:
            run.advance(None, "shrinking")
            if time.time() < run.explain_by:
                start = time.time()
                self._find_native_sites()
                run.explain_by += time.time() - start  # source lines must not cost the advice
                # However slow the check is, the shrink gets enough of them to name a file.
                enough = time.time() + _CHECKS_TO_SHRINK * self.workspace.check_seconds
                judge.deadline = max(run.explain_by, enough)
            else:
                judge.deadline = run.explain_by
            self._explainer.explain(self._causes, self._lanes, advise_by=run.explain_by)
        tally.doubts += self.workspace.doubts

    def _find_native_sites(self) -> None:
        self.judge.trace = uncrashed.with_native_sites(self.workspace, self.judge.trace)
        for lane in self._lanes:
            lane.space.trace = self.judge.trace

    def conclude(self, run: Run) -> None:
        self.require_able_check(run, self.judge)
        if self.options.unneeded_syncs:
            run.tally.notes += self._unneeded_syncs(run)

    def require_able_check(self, run: Run, judge: Judge) -> None:
        """Show that the check can fail, and that it was given the states that were meant."""
        judge.deadline = run.explain_by
        if not run.tally.findings or run.options.baseline:
            run.advance(None, "trying wrecked states")
            challenge(judge, run.tally, _CHECK_REPAIRS, self.program.check_is_exempt)
        self.workspace.verify()
        run.tally.doubts += self.workspace.doubts

    def _unneeded_syncs(self, run: Run) -> list[str]:
        if "power" not in self.options.faults or self._causes:
            return ["Unneeded syncs are listed only for a program that passes power loss."]
        run.advance(None, "removing syncs")
        self.judge.deadline, notes = run.explain_by, list[str]()
        with suppress(OutOfTime):
            notes.extend(
                advice.unneeded_syncs(self.judge, self.options.models, self.options.device)
            )
            return notes or ["Every sync is needed."]
        return [*notes, "Time ran out before every sync had been tried for removal."]
