"""What the subjects on a real disk share: one disk, one worker, and one recording to a task."""

import platform
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import count, takewhile

from faultfs.engine.judge import OutOfTime
from faultfs.engine.run import Run, RunOptions, Subject
from faultfs.engine.tally import Tally
from faultfs.errors import InconclusiveError
from faultfs.kernel.real_disk import RealDisk
from faultfs.processes.pool import Died
from faultfs.report.schema import Confirmation


class RealSubject(Subject):
    """Run it on one local worker, which keeps what it has learned from one task to the next."""

    disk: RealDisk

    def __init__(self, fs: str, cleanup: ExitStack) -> None:
        """`cleanup` removes the disk. It must outlast every process that `prepare` starts."""
        self.fs, self.cleanup = fs, cleanup
        self.is_done = False

    @property
    def confirmation(self) -> Confirmation:
        return Confirmation(self.fs, platform.release(), reproduced=True)

    @abstractmethod
    def attempt(self, number: int, tally: Tally, deadline: float) -> None:
        """In the worker: make a recording and judge its states. Set `is_done` after the last."""

    def rounds(self, run: Run) -> Iterator[Iterable[int]]:
        yield takewhile(lambda _: not self.is_done, count())

    def worker(self) -> Callable[[int, float], tuple[Tally, bool]]:
        def work(number: int, deadline: float) -> tuple[Tally, bool]:
            tally = Tally(exhaustive=False)
            try:
                with suppress(OutOfTime):
                    if not self.is_done:
                        self.attempt(number, tally, deadline)
            except InconclusiveError as error:
                tally.doubts.append(str(error))
                self.is_done = True
            return tally, self.is_done

        return work

    def collect(self, run: Run, task: int, result: tuple[Tally, bool]) -> None:
        run.tally.add(result[0])
        self.is_done |= result[1]

    def died(self, run: Run, task: int, died: Died) -> None:
        super().died(run, task, died)
        self.is_done = True

    def explain(self, run: Run) -> None:
        """Each recording has a trace of its own, so `attempt` has explained its failures."""


def on_one_worker(where: RunOptions) -> RunOptions:
    """There is one disk, and it can serve one image at a time."""
    return replace(where, workers=1, scheduler=None)
