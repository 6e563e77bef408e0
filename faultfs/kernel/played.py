"""Seeks a machine's failure on a real disk, by making the calls of its trace again."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from random import Random

from faultfs.engine.case import Case
from faultfs.engine.findings import Explainer
from faultfs.engine.judge import Failure, Judge
from faultfs.engine.run import Run
from faultfs.engine.tally import Tally
from faultfs.explore import State
from faultfs.kernel.player import lay_out, play
from faultfs.kernel.power_cuts import Effort, PowerCuts
from faultfs.kernel.real_disk import open_real_disk
from faultfs.kernel.real_recording import RealRecording
from faultfs.kernel.writeback import WritebackPlan
from faultfs.report.schema import Finding, Report
from faultfs.trace.operations import Trace
from faultfs.trace.tree import Tree


class PlayedPowerCuts(PowerCuts):
    """`trace` ends at the crash, and `fails` tells whether files fail as the sought ones did."""

    has_model = False

    def __init__(
        self,
        trace: Trace,
        fails: Callable[[Tree], bool],
        fs: str,
        cleanup: ExitStack,
        effort: Effort,
    ) -> None:
        super().__init__(fs, cleanup, "", effort)
        self._judge, self._sought = _LastPromise(trace, fails), effort.toward
        self.explainer = Explainer(lambda finding, *_: self._case(finding))

    def heading(self) -> Report:
        return Report(command="run", target="a machine's calls", seed=0)

    def prepare(self, run: Run) -> int:
        self.disk = self.cleanup.enter_context(open_real_disk(self.fs))
        self._start = lay_out(self.disk, self._judge.trace.base)
        self.begin(run)
        return 1

    def record(self, plan: WritebackPlan, random: Random) -> RealRecording:
        trace = self._judge.trace
        played = play(self.disk, self._start, trace, plan, random)
        # An earlier power cut would be held to acknowledgements that it had not made.
        return RealRecording(trace, played, since=played.returned[-1] if played.returned else 0)

    def judge_of(self, recording: RealRecording, tally: Tally, deadline: float) -> Judge:
        self._judge.deadline = deadline
        return self._judge

    def conclude(self, run: Run) -> None:
        """It can only show that the case fails, so it needs no evidence for a pass."""

    def _case(self, finding: Finding) -> Case:
        finding.aliases = [self._sought.id] if self._sought else []
        return Case(kind="machine", target={}, finding=finding, files=[])


class _LastPromise(Judge):
    def __init__(self, trace: Trace, fails: Callable[[Tree], bool]) -> None:
        super().__init__(trace)
        self._fails = fails

    def promises(self, state: State) -> Sequence[int]:
        return [0]

    def cuts(self, promise: int) -> range:
        return range(len(self.trace.ops) + 1)

    def check(self, image: Tree, promise: int, explain: bool) -> Failure | None:
        return Failure(kind="corrupt") if self._fails(image) else None
