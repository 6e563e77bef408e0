"""One run over one program, from the first recording to the report."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from random import Random
from tempfile import gettempdir

from faultfs.engine.case import Case
from faultfs.errors import InconclusiveError, UsageError
from faultfs.explore import Crash
from faultfs.explore.sampling import spread
from faultfs.processes.pool import Died, Executor, open_executor
from faultfs.processes.scratch import scratch
from faultfs.program import advice, uncrashed
from faultfs.program.definition import Program
from faultfs.program.findings import RECOVERY, explain, tally
from faultfs.program.harvest import Harvest
from faultfs.program.judge import Judge, OutOfTime
from faultfs.program.lab import Lab
from faultfs.program.options import ERROR_FAULTS, FAULTS, Options
from faultfs.program.reruns import Rerun
from faultfs.program.sweep import MAX_HANGS, Sweep, in_turns, lanes_of
from faultfs.recorders import Injection, Recorded
from faultfs.report.progress import Advance
from faultfs.report.schema import Report, Scope
from faultfs.report.verdict import run_key, settle
from faultfs.text import counted

MAX_INJECTIONS = 1000
"""For each error fault. More calls than this are sampled."""
MAX_RECOVERIES = 400
_GRACE_SECONDS = 10
_ORDER = (*FAULTS, RECOVERY)


def _silent(fraction: float | None, text: str = "", *, announce: str = "") -> None:
    pass


def examine(
    program: Program, options: Options, advance: Advance = _silent
) -> tuple[Report, dict[str, Case]]:
    """Crash `program` in every way that `options` asks for. Cases are keyed by `Finding.id`.

    Raises `UsageError` if the program goes wrong with no fault. After Ctrl-C it returns what it
    has, with `Report.interrupted` set.
    """
    with open_lab(program, options) as lab:
        examination = _Examination(lab, advance)
        try:
            examination.run()
        except InconclusiveError as error:
            examination.harvest.doubts.append(str(error))
        except KeyboardInterrupt:
            examination.interrupted = True
    return examination.report(), examination.harvest.cases


@contextmanager
def open_lab(program: Program, options: Options) -> Iterator[Lab]:
    if options.recorder == "python" and isinstance(program.workload, str):
        raise UsageError("The Python recorder cannot see a command. Use a scenario, or strace.")
    with (
        scratch() as home,
        scratch(Path(gettempdir())) as studio,
        closing(Lab(program, options, home, studio)) as lab,
    ):
        yield lab


class _Examination:
    def __init__(self, lab: Lab, advance: Advance) -> None:
        self.harvest = Harvest()
        self.interrupted = False
        self._lab, self._options, self._advance = lab, lab.options, advance
        self._start = time.time()
        self._deadline = self._start + (lab.options.seconds or math.inf)
        self._scope = Scope()
        self._shape = ""

    def run(self) -> None:
        options = self._options
        with open_executor(options.workers, options.scheduler) as executor:
            self._advance(None, "recording")
            start = time.monotonic()
            recorded = uncrashed.record(self._lab)
            workload_seconds = time.monotonic() - start
            self.harvest.recordings += 1
            self._shape = uncrashed.shape(recorded.trace) if options.shard else ""
            uncrashed.vouch(self._lab, recorded.trace)
            injections = self._injections(recorded)
            sweep = self._sweep(executor, recorded, bool(injections) or options.depth > 1)
            rerun = Rerun(self._lab.for_workers(), recorded.trace, workload_seconds, self._deadline)
            safe = [lane.model for lane in sweep.lanes if lane.model and not lane.failing]
            rerun.models_after_kill = tuple(safe)
            self._rerun(executor, rerun, injections | self._recoveries(sweep))
            if options.unneeded_syncs:
                self._list_unneeded_syncs(sweep)

    def _sweep(self, executor: Executor, recorded: Recorded, more_follows: bool) -> Sweep:
        options, harvest = self._options, self.harvest
        judge = Judge(self._lab, recorded.trace)
        judge.deadline = (time.time() + self._deadline) / 2 if more_follows else self._deadline
        lanes = lanes_of(recorded.trace, options, options.faults)
        sweep = Sweep(judge, lanes, options.states, options.shard)
        sweep.advance = lambda: self._advance(None, counted(judge.checks, "state"))
        try:
            sweep.run(executor if options.scheduler or options.workers > 1 else None)
        finally:
            harvest.add(tally(judge, lanes))
            self._scope.cut_points = len(sweep.cuts)
        self._scope.exhaustive = sweep.complete and all(lane.space.exhaustive for lane in lanes)
        if not sweep.complete:
            hung = self._lab.hangs >= MAX_HANGS
            why = f"the check had hung {MAX_HANGS} times" if hung else "time ran out"
            harvest.untested.append(f"the states that were left when {why}")
            for lane in (lane for lane in lanes if not lane.states):
                self._missed(lane.fault, lane.model)
        if any(lane.failing for lane in lanes):
            self._advance(None, "shrinking")
            judge.deadline = max(self._deadline, time.time()) + _GRACE_SECONDS
            judge.trace = uncrashed.with_native_sites(self._lab, judge.trace)
            explain(judge, lanes, harvest)
        return sweep

    def _missed(self, fault: str, model: str) -> None:
        self.harvest.count(fault, model, "inconclusive")
        what = f"{fault} in the model {model}" if model else fault
        self.harvest.doubts.append(f"The run ended before it reached {what}. Raise --time.")

    def _injections(self, recorded: Recorded) -> dict[str, list[Injection | Crash]]:
        chosen: dict[str, list[Injection | Crash]] = {}
        for fault in (fault for fault in ERROR_FAULTS if fault in self._options.faults):
            calls = [injection for injection in recorded.injections if injection.fault == fault]
            chosen[fault] = self._share(fault, [*calls], MAX_INJECTIONS)
            if not calls:
                self.harvest.untested.append(f"{fault}: the workload has no call that it can hit")
        return chosen

    def _recoveries(self, sweep: Sweep) -> dict[str, list[Injection | Crash]]:
        if self._options.depth < 2:
            return {}
        crashes = [lane.space.at(t.crash, t.cuts[-1]) for lane, t in sweep.passing.values()]
        crashes.sort(key=lambda crash: (crash.fault, len(crash.fates), crash.cut, repr(crash)))
        kills = [crash for crash in crashes if crash.fault == "kill"]
        random = Random(self._options.seed)
        chosen = spread(kills, MAX_RECOVERIES // 2, random)
        chosen += spread(crashes[len(kills) :], MAX_RECOVERIES - len(chosen), random)
        if len(chosen) < len(crashes):
            self.harvest.untested.append(f"the recovery from {len(crashes) - len(chosen):,} states")
        return {RECOVERY: [*chosen]}

    def _share(
        self, fault: str, tasks: list[Injection | Crash], most: int
    ) -> list[Injection | Crash]:
        if len(tasks) > most:
            self.harvest.untested.append(f"{fault} at {len(tasks) - most:,} of its calls")
        tasks, shard = spread(tasks, most, Random(self._options.seed)), self._options.shard
        return [task for number, task in enumerate(tasks) if not shard or shard.takes(number)]

    def _rerun(
        self, executor: Executor, rerun: Rerun, tasks: dict[str, list[Injection | Crash]]
    ) -> None:
        harvest, total = self.harvest, sum(map(len, tasks.values()))
        done: Counter[str] = Counter()
        for task, result in executor.map(rerun, in_turns(*map(iter, tasks.values()))):
            if isinstance(result, Died):
                result = rerun.doubt(task, f"A worker {result.reason}.\n{result.stack}")
            if result is not None:
                harvest.add(result)
                done[task.fault if isinstance(task, Injection) else RECOVERY] += 1
            self._advance(done.total() / total, counted(harvest.checks, "state"))
        for fault, planned in tasks.items():
            self._scope.exhaustive &= fault not in ("fsync", RECOVERY)
            reached = any(cell.fault == fault for cell in harvest.cells.values())
            if planned and not done[fault]:
                self._missed(fault, "")
            elif left := len(planned) - done[fault]:
                harvest.untested.append(f"{counted(left, 'run')} with {fault}: time ran out")
            elif planned and not reached and fault == RECOVERY:
                harvest.notes.append("No recovery changed a file, so there was none to crash.")
            elif planned and not reached:
                harvest.count(fault, "", "inconclusive")
                harvest.doubts.append(f"No call that {fault} was aimed at happened again.")

    def _list_unneeded_syncs(self, sweep: Sweep) -> None:
        notes = self.harvest.notes
        power = [lane for lane in sweep.lanes if lane.model]
        if not power or any(lane.failing for lane in sweep.lanes):
            notes.append("Unneeded syncs are listed only for a program that passes power loss.")
            return
        self._advance(None, "removing syncs")
        sweep.judge.deadline, before = self._deadline, len(notes)
        with suppress(OutOfTime):
            notes.extend(advice.unneeded_syncs(sweep.judge))
            if len(notes) == before:
                notes.append("Every sync is needed.")
            return
        notes.append("Time ran out before every sync had been tried for removal.")

    def report(self) -> Report:
        options, harvest, scope, program = (
            self._options,
            self.harvest,
            self._scope,
            self._lab.program,
        )
        findings = [case.finding for case in harvest.cases.values()]
        findings.sort(key=lambda f: (_ORDER.index(f.fault), f.kind, f.steps, f.id))
        for case in harvest.cases.values():
            case.settings["others"] = sorted(harvest.cases.keys() - {case.finding.id})
        has_models = {"power", "fsync"} & set(options.faults)
        scope.histories, scope.distinct_states = harvest.recordings, harvest.images
        scope.exhaustive &= not (harvest.untested or harvest.doubts or self.interrupted)
        scope.faults = [f for f in FAULTS if f in options.faults] + [RECOVERY] * (options.depth - 1)
        scope.models = list(options.models) if has_models else []
        scope.devices = [str(options.device)] if has_models else []
        scope.not_tested = [
            *(f"{fault} (add --fault {fault})" for fault in FAULTS if fault not in options.faults),
            *(["a crash during recovery (add --depth 2)"] if options.depth < 2 else []),
            *_few(harvest.untested),
        ]
        report = Report(
            command="run",
            target=program.name,
            seed=options.seed,
            run_key=run_key(program.source or program.target, options.portable(), self._shape),
            shard=options.shard,
            workers=options.workers,
            states_checked=harvest.checks,
            seconds=round(time.time() - self._start, 3),
            grid=sorted(harvest.cells.values(), key=lambda cell: _ORDER.index(cell.fault)),
            findings=findings,
            inconclusive=_few(harvest.doubts),
            interrupted=self.interrupted,
            scope=scope,
            notes=_few(harvest.notes, 100),
        )
        settle(report)
        return report


def _few(texts: list[str], most: int = 10) -> list[str]:
    distinct = list(dict.fromkeys(texts))
    return distinct[:most] + [f"{len(distinct) - most:,} more of the kind"] * (len(distinct) > most)
