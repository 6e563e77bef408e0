"""A program on a real disk: its recorder, its judges, and the safeguards of any other run."""

import math
from contextlib import ExitStack, closing

from faultfs.engine.judge import Judge
from faultfs.engine.run import Run
from faultfs.engine.tally import Tally
from faultfs.errors import InconclusiveError
from faultfs.kernel.real_disk import open_real_disk
from faultfs.kernel.real_recording import Ended, RealRecorder
from faultfs.program import uncrashed
from faultfs.program.judge import ReadJudge, Results
from faultfs.program.worker import judge_of
from faultfs.program.workspace import Workspace
from faultfs.trace.operations import Trace
from faultfs.trace.recording import Recording


class RealProgram:
    def __init__(self, workspace: Workspace, fs: str, cleanup: ExitStack) -> None:
        self._workspace = workspace
        self.disk = cleanup.enter_context(open_real_disk(fs))
        # The workspace's processes inherit the disk's descriptors, so they must end before it can.
        cleanup.enter_context(closing(workspace))
        self.recorder = RealRecorder(self.disk, workspace)
        self._results: dict[str, Results] = {}

    def require_sound(self, run: Run, ended: Ended) -> None:
        """Hold a run with no fault to all that a simulated one is held to."""
        workspace, trace = self._workspace, ended.recorded.trace
        workspace.budget_seconds = run.options.seconds or math.inf
        uncrashed.accept(workspace, ended.recorded)
        run.tally.notes += ended.recorded.notes
        uncrashed.require_sound(workspace, trace, ended.final)
        is_whole = Recording(trace.base, trace.ops).live.digest() == ended.final.digest()
        if workspace.program.reads and not is_whole:
            raise InconclusiveError(
                "Some writes are in no trace, so what `read` should show at each acknowledgement "
                "is not known. Write a check."
            )

    def judge(
        self, trace: Trace, tally: Tally, deadline: float, like: Trace | None = None
    ) -> Judge:
        """`read` is held to what it shows of the uncrashed files of `like`, or else of `trace`."""
        results = self._results.setdefault((like or trace).fingerprint(), {})
        judge = judge_of(self._workspace, trace, results)
        judge.deadline = deadline
        if isinstance(judge, ReadJudge) and not results:
            tally.doubts += judge.learn()
        return judge
