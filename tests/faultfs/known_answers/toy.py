"""A subject that lives in memory, on a clock of its own, so that a run takes milliseconds.

The tests beside this file are also the judge of `make mutate`, and so take no fixtures.
"""

import time
from contextlib import contextmanager, nullcontext, suppress
from types import SimpleNamespace
from unittest.mock import patch

from faultfs.engine.case import Case, pack
from faultfs.engine.causes import Causes
from faultfs.engine.findings import Explainer
from faultfs.engine.judge import OutOfTime
from faultfs.engine.run import RunOptions, Subject, run
from faultfs.engine.sweep import Sweep, crash_lanes
from faultfs.engine.wrecks import challenge
from faultfs.explore import Search
from faultfs.models import DEFAULT_DEVICE
from faultfs.processes.pool import Died
from faultfs.program.checker import Checked
from faultfs.program.judge import CheckJudge, ReadJudge
from faultfs.report.schema import Report, Scope
from faultfs.trace.operations import Ack, Rename, Sync, Trace, Truncate, Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import ROOT

HANGS = Checked(failed=True, hung=True)
DIED = Died(False, "was killed by SIGSEGV", "", None)


def trace_of(script, files=("f",)):
    """Each file holds `0` at first. `f=1` writes, `f!` syncs, `+1` acks, `t>f` renames."""
    setup = Recording()
    for name in files:
        setup.emit(Write(setup.create(ROOT, name), 0, b"0"))
    recording = Recording(setup.snapshot())
    for word in script.split():
        name, text = word[0], word[2:]
        inode = ROOT if name == "." else recording.live.lookup(name)
        if name == "+":
            recording.emit(Ack(word[1:]))
        elif word[1] == "!":
            recording.emit(Sync(inode))
        elif word[1] == ">":
            recording.emit(Rename(ROOT, name, ROOT, text))
        elif text:
            recording.emit(Write(inode or recording.create(ROOT, name), 0, text.encode()))
        else:
            recording.emit(Truncate(inode, 0))
    return Trace(recording.base, tuple(recording.ops))


def counter(files, acked):
    """`f` holds the count of acknowledgements, or the next."""
    return files.get("f") in (b"%d" % len(acked), b"%d" % (len(acked) + 1))


class Workspace:
    """`check(files, acked)` says whether it passes, or what `read` shows. Each takes a second."""

    def __init__(self, check):
        self.answers, self.shown, self.calls, self._check = {}, {}, [], check

    def check(self, image, acked, explain=False):
        self.calls.append((image.files(), acked, explain))
        clock.now += 1
        result = self._check(image.files(), acked)
        if callable(result):
            result = result(explain)
        if isinstance(result, str):
            return Checked(shown=result)
        return (
            result if isinstance(result, Checked) else Checked(not result, "Wrong." * (not result))
        )


class Toy(Subject):
    def __init__(self, script, check=counter, faults=("kill", "power"), models=("ext4",), **more):
        self.trace = trace_of(script, more.get("files", "f"))
        self.workspace, self._faults, self._models = Workspace(check), faults, models
        self._reads, self._is_exempt = more.get("reads"), more.get("is_exempt", False)

    def heading(self):
        return Report(command="run", target="toy", seed=0, scope=Scope(faults=list(self._faults)))

    def prepare(self, run):
        if self._reads:
            self.judge = ReadJudge(self.workspace, self.trace, {})
            run.tally.doubts += self.judge.learn()
        else:
            self.judge = CheckJudge(self.workspace, self.trace)
        self.causes = Causes(self.judge, run.tally)
        self.lanes = crash_lanes(self.trace, self._faults, self._models, DEFAULT_DEVICE, effort=60)
        self.sweep = Sweep(self.judge, self.lanes, run.tally, self.causes.add, run.options.shard)
        run.tally.coverage |= self.sweep.coverage
        return 1

    def rounds(self, run):
        yield self.sweep.trials()
        yield self.sweep.last_trials()
        run.tally.exhaustive &= self.sweep.exhaustive

    def worker(self):
        def work(trial, deadline):
            self.judge.deadline = deadline
            with suppress(OutOfTime):
                return [trial.question.put(self.judge, trial.lane.space)]
            return []

        return work

    def collect(self, run, task, result):
        for failure in result:
            self.sweep.settle(task, failure)

    def explain(self, run):
        self.judge.deadline = run.explain_by
        if self.causes:
            Explainer(_case).explain(self.causes, self.lanes)

    def conclude(self, run):
        self.judge.deadline = run.explain_by
        if not run.tally.findings or run.options.baseline:
            challenge(self.judge, run.tally, "Declare it.", self._is_exempt)


def _case(finding, cause, origin, image):
    return Case(kind="program", target={}, finding=finding, files=pack(image))


clock = SimpleNamespace(now=0.0)


executor = SimpleNamespace()
"""What the last run asked of its executor."""


def _open_executor(workers, scheduler):
    def map_here(work, tasks, limit_seconds=None, ordered=True):
        executor.limit_seconds = limit_seconds
        return ((task, work(task)) for task in tasks)

    executor.workers, executor.scheduler, executor.map = workers, scheduler, map_here
    return nullcontext(executor)


_searches = {}


def _search(space, **options):
    """The explorer has tests of its own, so its states are made only once."""
    key = space.trace.fingerprint(), space.trace.base.digest(), getattr(space, "model", None)
    if key not in _searches:
        search = Search(space, **options)
        states = list(search.states())
        known = {name: getattr(search, name) for name in ("kind_count", "cuts", "exhaustive")}
        _searches[key] = SimpleNamespace(**known, states=lambda: iter(states))
    return _searches[key]


@contextmanager
def in_memory():
    clock.now = 1000.0
    with (
        patch("faultfs.engine.run.open_executor", _open_executor),
        patch("faultfs.engine.findings.advise", lambda *_: "Advice."),  # it decides no verdict
        patch("faultfs.engine.sweep.Search", _search),
        patch.object(time, "time", lambda: clock.now),
        patch.object(time, "monotonic", lambda: clock.now),
    ):
        yield


def examined(subject, **options):
    with in_memory():
        return run(subject, RunOptions(**options))


def report_of(script, check=counter, *, run_options=None, **more):
    return examined(Toy(script, check, **more), **(run_options or {}))[0]


def outcomes(report):
    return {cell.model or cell.fault: cell.outcome for cell in report.grid}
