"""Explores a trace under several faults and models, and has every state judged."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from typing import NamedTuple, TypeVar

from xxhash import xxh3_64_intdigest

from faultfs.errors import InconclusiveError
from faultfs.explore import Crash, Kill, PowerLoss, Space, State, space_of
from faultfs.models import MODELS
from faultfs.processes.pool import Died, Executor
from faultfs.program.judge import Answers, Judge, OutOfTime, Result, Trial
from faultfs.program.lab import Lab
from faultfs.program.options import Options
from faultfs.report.schema import Shard
from faultfs.trace.operations import Trace

T = TypeVar("T")

MAX_HANGS = 20
_BATCH_SECONDS = 0.05
_MAX_BATCH = 32
_CLUSTER_BATCH = 64


@dataclass
class Lane:
    """One cell of the report's grid, on one trace."""

    fault: str
    model: str
    space: Space
    start: int = 0
    states: int = 0
    failing: list[tuple[Result, Crash]] = field(default_factory=list)


def lanes_of(
    trace: Trace, options: Options, faults: Sequence[str], label: str = "", start: int = 0
) -> list[Lane]:
    """The lanes of `kill` and `power`, mildest first. `label` names their fault in the grid."""
    lanes = [Lane(label or "kill", "", Kill(trace), start)] if "kill" in faults else []
    for name, model in MODELS.items():
        if "power" in faults and name in options.models:
            space = PowerLoss(trace, model, options.device)
            lanes.append(Lane(label or "power", name, space, start))
    return lanes


def in_turns(*sources: Iterator[T]) -> Iterator[T]:
    """One item from each source, then the next from each, so that a time cap starves none."""
    return (item for item in chain.from_iterable(zip_longest(*sources)) if item is not None)


class _Entry(NamedTuple):
    lane: Lane
    trial: Trial


class Sweep:
    """One image's trials are judged in order, so any number of workers runs the same checks."""

    def __init__(self, judge: Judge, lanes: list[Lane], limit: int, shard: Shard | None = None):
        self.judge, self.lanes = judge, lanes
        self.complete = False
        self.cuts: set[int] = set()
        self.advance: Callable[[], object] = lambda: None
        self.passing: dict[int, tuple[Lane, Trial]] = {}
        """For each image that passes, the trial that first had it."""
        self._limit, self._shard = limit, shard
        self._ours: dict[int, bool] = {}
        self._waiting: dict[int, list[_Entry]] = {}
        self._released: deque[_Entry] = deque()

    def run(self, executor: Executor | None = None) -> None:
        with suppress(OutOfTime):
            entries = self._entries()
            if executor is not None:
                self._share(executor, entries)
                while len(self._released) > _MAX_BATCH and not self._must_stop():
                    self._share(executor, iter(()))
            for entry in chain(*self._waiting.values(), entries):
                self._settle(entry, *self.judge.decide(entry.trial, entry.lane.space))
            self.complete = not self._must_stop()

    def _must_stop(self) -> bool:
        return time.time() > self.judge.deadline or self.judge.lab.hangs >= MAX_HANGS

    def _entries(self) -> Iterator[_Entry]:
        # Every shard walks all states in the same order, so all agree on which crash comes first.
        for lane, state in in_turns(*map(self._explore, self.lanes)):
            if self._must_stop():
                return
            self.cuts.update(state.cuts)
            if self._shard is not None and state.digest not in self._ours:
                # Not by digest: each shard records anew, and names or salts may be random.
                number = xxh3_64_intdigest(repr(state.crash).encode())
                self._ours[state.digest] = self._shard.takes(number)
            if self._ours.get(state.digest, True):
                for trial in self.judge.trials(state):
                    yield _Entry(lane, trial)

    def _explore(self, lane: Lane) -> Iterator[tuple[Lane, State]]:
        states = lane.space.explore(self._limit, self.judge.lab.options.seed, lane.start)
        return ((lane, state) for state in states)

    def _settle(self, entry: _Entry, result: Result, cut: int) -> None:
        lane, trial = entry
        lane.states += 1
        if result != "pass":
            lane.failing.append((result, lane.space.at(trial.crash, cut)))
        elif self.judge.lab.options.depth > 1:
            self.passing.setdefault(trial.digest, entry)
        self.advance()
        if self.judge.lab.hangs >= MAX_HANGS:
            raise OutOfTime

    def _share(self, executor: Executor, entries: Iterator[_Entry]) -> None:
        judge, lab = self.judge, self.judge.lab
        work = _Worker(lab.for_workers(), judge.trace, judge.deadline)
        with closing(executor.map(work, self._batches(entries), ordered=False)) as results:
            for batch, returned in results:
                if isinstance(returned, Died):
                    raise InconclusiveError(f"A worker {returned.reason}.\n{returned.stack}")
                found, hangs = returned
                lab.hangs += hangs
                for (trial, known), answers in zip(batch, found, strict=True):
                    judge.checks += len(answers) - len(known)
                    judge.answers[trial.digest] = answers
                    self._release(trial.digest)

    def _batches(self, entries: Iterator[_Entry]) -> Iterator[list[tuple[Trial, Answers]]]:
        lab = self.judge.lab
        size = max(1, min(_MAX_BATCH, int(_BATCH_SECONDS / max(lab.check_seconds, 1e-3))))
        trials = self._open_trials(entries)
        while batch := list(islice(trials, _CLUSTER_BATCH if lab.options.scheduler else size)):
            yield [(trial, self.judge.answers.get(trial.digest, {})) for trial in batch]

    def _open_trials(self, entries: Iterator[_Entry]) -> Iterator[Trial]:
        """The trials that need a check, one of each image at a time."""
        while not self._must_stop():
            if self._released:
                yield self._released.popleft().trial
            elif (entry := next(entries, None)) is None:
                return
            elif entry.trial.digest in self._waiting:
                self._waiting[entry.trial.digest].append(entry)
            elif recalled := self.judge.recall(entry.trial):
                self._settle(entry, *recalled)
            else:
                self._waiting[entry.trial.digest] = [entry]
                yield entry.trial

    def _release(self, digest: int) -> None:
        waiting = self._waiting[digest]
        while waiting and (recalled := self.judge.recall(waiting[0].trial)):
            self._settle(waiting.pop(0), *recalled)
        if waiting:
            self._released.append(waiting[0])
        else:
            del self._waiting[digest]


class _Worker:
    def __init__(self, lab: Lab, trace: Trace, deadline: float) -> None:
        self._judge = Judge(lab, trace)
        self._judge.deadline = deadline
        self._spaces: dict[str, Space] = {}

    def __call__(self, batch: list[tuple[Trial, Answers]]) -> tuple[list[Answers], int]:
        judge = self._judge
        judge.answers = {trial.digest: known.copy() for trial, known in batch}
        hangs = judge.lab.hangs
        with judge.lab.task(), suppress(OutOfTime):
            for trial, _ in batch:
                if trial.crash.model not in self._spaces:
                    self._spaces[trial.crash.model] = space_of(judge.trace, trial.crash)
                judge.decide(trial, self._spaces[trial.crash.model])
        return list(judge.answers.values()), judge.lab.hangs - hangs
