"""The work that needs a recording of its own: an injected error, or a crash during recovery."""

import time
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from faultfs.engine.words import describe
from faultfs.errors import InconclusiveError
from faultfs.explore import Crash, Kill, space_of
from faultfs.program.findings import RECOVERY, Origin, explain, tally
from faultfs.program.harvest import Harvest
from faultfs.program.judge import Judge, OutOfTime
from faultfs.program.lab import Lab
from faultfs.program.sweep import Lane, Sweep, lanes_of
from faultfs.recorders import Injection, Recorded
from faultfs.trace.operations import Ack, Map, Sync, Trace
from faultfs.trace.recording import Recording

_STATES_DIVISOR = 20
"""There are many such recordings, so each gets this share of a plain run's states."""
_MIN_STATES = 50
_GRACE_SECONDS = 5


@dataclass
class Rerun:
    """Does a task: an `Injection`, or a `Crash` of `trace` whose recovery is to be crashed."""

    lab: Lab
    trace: Trace
    workload_seconds: float
    deadline: float
    models_after_kill: tuple[str, ...] = ()
    """Where a power loss may follow a kill: the models in which one alone does no harm."""

    def __call__(self, task: Injection | Crash) -> Harvest | None:
        """None if there was no time left for it."""
        with self.lab.task(), suppress(OutOfTime):
            if time.time() > self.deadline:
                return None
            try:
                return self._inject(task) if isinstance(task, Injection) else self._recover(task)
            except InconclusiveError as error:
                return self.doubt(task, str(error))
        return None

    def doubt(self, task: Injection | Crash, reason: str) -> Harvest:
        harvest = Harvest(doubts=[reason])
        if isinstance(task, Crash):
            harvest.count(RECOVERY, task.model, "inconclusive")
        else:
            for model in self.lab.options.models if task.fault == "fsync" else [""]:
                harvest.count(task.fault, model, "inconclusive")
        return harvest

    def _inject(self, injection: Injection) -> Harvest:
        lab = self.lab
        patience_seconds = lab.short_timeout(self.workload_seconds + 0.5)
        recorded = _whole(lab.record(injection=injection, timeout_seconds=patience_seconds))
        trace, where = recorded.trace, f"{injection.fault} at {injection.call}"
        if not recorded.injected:
            return Harvest(recordings=1, untested=[f"{where}, which did not happen again"])
        if injection.fault == "fsync":
            failed = (i for i, op in enumerate(trace.ops) if isinstance(op, Sync) and op.failed)
            lanes = lanes_of(trace, lab.options, ["power"], "fsync", next(failed, 0))
        else:
            lanes = [Lane(injection.fault, "", Kill(trace), start=len(trace.ops))]
        harvest = self._sweep(trace, lanes, Origin(injection))
        if recorded.timed_out:
            harvest.notes.append(f"After {where} the workload hung. It was ended, and checked.")
        return harvest

    def _recover(self, crash: Crash) -> Harvest:
        lab, space = self.lab, space_of(self.trace, crash)
        acked = self.trace.acked(crash.cut)
        if isinstance(space, Kill):  # what was not synced is still at risk
            before = Recording(self.trace.base, space.survivors(crash))
            models = self.models_after_kill
        else:
            before = Recording(space.image(crash), map(Ack, acked))
            models = (crash.model,)
        image = before.snapshot()
        if lab.check(image, acked) is not None or not lab.checker.changed_files():
            return Harvest()
        recorded = _whole(lab.record_check(image, acked))
        if recorded.failure:
            raise InconclusiveError(f"The check fails while it is recorded:\n{recorded.failure}")
        start = len(before.ops)
        for op in recorded.trace.ops:
            if isinstance(op, Sync) and op.began is not None:
                op = replace(op, began=op.began + start)
            before.emit(op)
        if not any(isinstance(op, Map) for op in before.ops) and lab.check(before.live, acked):
            raise InconclusiveError(
                "The check fails when it runs a second time on one directory, so its recovery "
                "cannot be crashed. For --depth 2 it must not use up what it reads."
            )
        trace, faults = before.trace(), [crash.fault, *["power"] * bool(models)]
        options = replace(lab.options, models=models) if models else lab.options
        lanes = lanes_of(trace, options, faults, RECOVERY, start)
        first = describe(self.trace, crash)[: crash.cut + 1 + bool(crash.partial)]
        return self._sweep(trace, lanes, Origin(crashes=[crash], operations=first))

    def _sweep(self, trace: Trace, lanes: list[Lane], origin: Origin) -> Harvest:
        judge = Judge(self.lab, trace)
        judge.deadline = self.deadline
        states = self.lab.options.states
        Sweep(judge, lanes, max(states // _STATES_DIVISOR, min(states, _MIN_STATES))).run()
        if not all(lane.states for lane in lanes):
            raise OutOfTime
        harvest = tally(judge, lanes)
        harvest.recordings = 1
        judge.deadline += _GRACE_SECONDS
        explain(judge, lanes, harvest, origin)
        return harvest


def _whole(recorded: Recorded) -> Recorded:
    if recorded.gaps:
        raise InconclusiveError(recorded.gaps[0])
    return recorded
