"""The one run loop: prepare a subject, search it on the workers, explain what failed, report."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from faultfs.engine.case import Case
from faultfs.engine.judge import OutOfTime
from faultfs.engine.tally import Place, Tally
from faultfs.errors import InconclusiveError, UsageError
from faultfs.faults import FAULTS, NO_FAULT
from faultfs.processes.pool import Died, Executor, open_executor
from faultfs.report.progress import Advance, silent
from faultfs.report.schema import Report, Shard
from faultfs.report.verdict import settle
from faultfs.text import counted, duration

T = TypeVar("T")
R = TypeVar("R")

_SEARCH_SHARE = 0.5
"""Once a state has failed, the search gets no more than this part of the time."""
_FIRST_ESTIMATE_SECONDS = 25
_GRACE_SECONDS = 10.0
"""The least time for the explanation, even if the failure came at the very end."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Where and for how long a run works. None of these changes what it tries, or in what order."""

    seconds: float | None = None
    fail_fast: bool = False
    workers: int | None = 1
    """None for as many as keep the cores busy."""
    scheduler: str | None = None
    shard: Shard | None = None
    baseline: Report | None = None

    def __post_init__(self) -> None:
        if self.fail_fast and self.baseline:
            raise UsageError(
                "--fail-fast would stop at a failure that the baseline knows. Give one of the two."
            )


class Subject(ABC):
    """What is tested: a program, or a machine. It splits its search into tasks for the workers."""

    limit_seconds: float | None = None
    """A worker that gives no sign of life for so long has hung."""

    @abstractmethod
    def heading(self) -> Report:
        """A report that says what was run, and holds no evidence."""

    @abstractmethod
    def prepare(self, run: "Run") -> int:
        """Run with no fault, and raise if that is unsound. Return how many workers to use."""

    @abstractmethod
    def rounds(self, run: "Run") -> Iterator[Iterable[Any]]:
        """The tasks, such that any prefix is a fair sample. Each round ends before the next begins.

        A task that is None is skipped, and only lets the run look at the clock.
        """

    @abstractmethod
    def worker(self) -> Callable[[Any, float], Any]:
        """What does a task by a deadline. Each worker gets a copy, by fork or by cloudpickle."""

    def collect(self, run: "Run", task: Any, result: Any) -> None:
        """Add a task's result to the run's tally."""
        run.tally.add(result)

    def died(self, run: "Run", task: Any, died: Died) -> None:
        """A task has hung or killed its worker. That must end as a finding or a doubt."""
        run.tally.doubts.append(f"A worker {died.reason}.\n{died.stack}".strip())

    def fraction_done(self, run: "Run") -> float | None:
        """How far the search has come, if the subject has a budget of its own."""
        return None

    @abstractmethod
    def explain(self, run: "Run") -> None:
        """Turn the failures into cases by `run.explain_by`, or sooner if that has passed."""

    @abstractmethod
    def conclude(self, run: "Run") -> None:
        """Gather what a pass needs besides the search, such as proof that the check can fail."""


class Run:
    def __init__(self, subject: Subject, options: RunOptions, advance: Advance) -> None:
        self.options, self.advance = options, advance
        self.tally = Tally()
        self.started = time.time()
        self.search_by = self.explain_by = self.started + (options.seconds or math.inf)
        """Deadlines, by `time.time`. A subject may move the first."""
        self.first_failure: tuple[float, int] | None = None
        self.cut_short = False
        """Whether the search was ended before the subject had run out of tasks."""
        self._subject = subject
        self._executor: Executor | None = None
        self._interrupted = False
        self._estimate_due_seconds = _FIRST_ESTIMATE_SECONDS

    @property
    def elapsed_seconds(self) -> float:
        return time.time() - self.started

    def map(
        self, work: Callable[[T], R], tasks: Iterable[T], limit_seconds: float | None = None
    ) -> Iterator[tuple[T, R | Died]]:
        """Each task with its result, from the workers, in the order in which they end."""
        assert self._executor is not None, "the workers start after `prepare`"
        results = self._executor.map(work, tasks, limit_seconds=limit_seconds, ordered=False)
        with closing(results):
            yield from results

    def execute(self) -> tuple[Report, dict[str, Case]]:
        with ExitStack() as stack:
            if self._survives(partial(self._prepare, stack)):
                searched = self._survives(self._search)
                # What has failed is reported even if the search broke off, but without delay.
                self.explain_by = self.explain_by if searched else -math.inf
                explained = self._survives(partial(self._subject.explain, self))
                if searched and explained:
                    self._survives(partial(self._subject.conclude, self))
        return self._report(), self.tally.cases

    def _survives(self, step: Callable[[], None]) -> bool:
        try:
            step()
        except InconclusiveError as error:
            self.tally.doubts.append(str(error))
        except OutOfTime:
            self.tally.doubts.append("Time ran out before the run had begun. Raise --time.")
        except KeyboardInterrupt:
            self._interrupted = True
        else:
            return True
        return False

    def _prepare(self, stack: ExitStack) -> None:
        self.advance(None, "recording")
        useful = self._subject.prepare(self)
        workers = self.options.workers or useful
        self._executor = stack.enter_context(open_executor(workers, self.options.scheduler))

    def _search(self) -> None:
        subject = self._subject
        work = partial(_perform, subject.worker())
        for tasks in subject.rounds(self):
            for (task, _), result in self.map(work, self._in_time(tasks), subject.limit_seconds):
                if isinstance(result, Died):
                    subject.died(self, task, result)
                else:
                    subject.collect(self, task, result)
                self._show_progress()
            self._notice_failure()
            if self.cut_short:
                return

    def _in_time(self, tasks: Iterable[T | None]) -> Iterator[tuple[T, float]]:
        for task in tasks:
            self._notice_failure()
            if time.time() > self.search_by:
                self.cut_short = True
                return
            if task is not None:
                yield task, self.search_by

    def _notice_failure(self) -> None:
        checks = self.tally.checks_to_first_failure
        if self.first_failure or checks is None:
            return
        self.first_failure = round(self.elapsed_seconds, 3), checks
        self.advance(None, "", announce=_first_failure_text(checks, self.tally))
        if self.options.fail_fast:
            self.search_by = -math.inf
        if seconds := self.options.seconds:
            self.explain_by = max(self.explain_by, time.time() + _GRACE_SECONDS)
            if not self.options.baseline:  # under which the search must go on to earn a pass
                self.search_by = min(self.search_by, self.started + _SEARCH_SHARE * seconds)
            else:
                self.explain_by = self.search_by + max(_GRACE_SECONDS, seconds / 4)

    def _show_progress(self) -> None:
        self._notice_failure()
        covered = self.tally.coverage.values()
        kinds, tried = sum(c.kinds_possible for c in covered), sum(c.kinds_tried for c in covered)
        text, elapsed = counted(self.tally.check_count, "state"), self.elapsed_seconds
        fraction = elapsed / self.options.seconds if self.options.seconds else None
        if 0 < tried < kinds:
            left = duration(elapsed * (kinds - tried) / tried)
            text += f", {tried:,} of {kinds:,} kinds, about {left} to try the rest"
            fraction = tried / kinds if fraction is None else fraction
            if not self.options.seconds and elapsed > self._estimate_due_seconds:
                self._estimate_due_seconds *= 2  # a log has no progress bar, and must not fill up
                self.advance(fraction, text, announce=f"{text}.")
        self.advance(self._subject.fraction_done(self) or fraction, text)

    def _report(self) -> Report:
        has_failed = self.tally.findings or +self.tally.unexplained  # and was not merely slow
        heading = replace(
            self._subject.heading(),
            date=datetime.fromtimestamp(self.started).astimezone().isoformat(timespec="seconds"),
            shard=self.options.shard,
            workers=self._executor.workers if self._executor else 1,
            seconds=round(self.elapsed_seconds, 3),
            first_failure=self.first_failure if has_failed else None,
            interrupted=self._interrupted,
        )
        self.tally.exhaustive &= not (self.cut_short or self._interrupted)
        report = self.tally.report(heading)
        for name, case in self.tally.cases.items():
            case.settings["others"] = sorted(self.tally.findings.keys() - {name})
        settle(report, self.options.baseline)
        return report


def _first_failure_text(checks: int, tally: Tally) -> str:
    place = next(iter(tally.unexplained), Place("", NO_FAULT))
    fault = FAULTS[place.fault].title if place.fault in FAULTS else "no fault"
    where = ", ".join(filter(None, (place.mode, fault, place.model)))
    return f"Check {checks:,} has failed ({where}). It will be confirmed and shrunk."


def _perform(work: Callable[[T, float], R], task_and_deadline: tuple[T, float]) -> R:
    return work(*task_and_deadline)


def run(
    subject: Subject, options: RunOptions, advance: Advance = silent
) -> tuple[Report, dict[str, Case]]:
    """Return the settled report, and the cases by the ids of their findings.

    Raises `UsageError` if the subject goes wrong with no fault. After Ctrl-C it returns what it
    has, with `Report.interrupted` set.
    """
    return Run(subject, options, advance).execute()
