"""Runs a program on a real file system, and notes where each call falls in the disk's log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from random import Random

from faultfs.errors import InconclusiveError
from faultfs.kernel.blocklog import Played
from faultfs.kernel.real_disk import RealDisk
from faultfs.kernel.writeback import Writeback, WritebackPlan, controlled_writeback
from faultfs.processes.relocation import portable_tree
from faultfs.program.workspace import Workspace, require_success, run_setup
from faultfs.recorders import Recorded
from faultfs.recorders.outside import insiders
from faultfs.snapshot import read_tree
from faultfs.trace.operations import Trace
from faultfs.trace.recording import Recording
from faultfs.trace.tree import Tree

_PAUSE_SECONDS = 10.0
"""Added to the workload's time limit, since it waits during each pause."""


@dataclass(frozen=True)
class RealRecording:
    """One run on the real disk, whose log is kept until the next run."""

    trace: Trace
    played: Played
    inside: Sequence[bool] = ()
    """For each operation that the pauses saw: whether it is in the trace."""
    since: int = 0
    """Only the images count that a power cut can leave at this position in the log, or later."""


@dataclass(frozen=True)
class Ended:
    recorded: Recorded
    final: Tree
    """What the directory really held at the end, whatever the trace has missed."""


class RealRecorder:
    def __init__(self, disk: RealDisk, workspace: Workspace) -> None:
        self._disk, self._workspace = disk, workspace
        self._timeout_seconds = workspace.options.timeout_seconds

        def set_up() -> Tree:
            run_setup(workspace.program, disk.root, self._timeout_seconds)
            return read_tree(disk.root)

        self._start, self._base = disk.prepare(set_up, self._timeout_seconds)

    def run(self, pause: Callable[[Recording], None]) -> Ended:
        """Run the workload from the setup's disk, with no log. It may fail."""
        seconds = self._timeout_seconds + _PAUSE_SECONDS
        return self._disk.run_mounted(self._start, lambda: self._run(pause, seconds), seconds)

    def record(self, plan: WritebackPlan, random: Random) -> tuple[RealRecording, Ended]:
        disk = self._disk
        seconds = self._timeout_seconds + (_PAUSE_SECONDS if plan != WritebackPlan() else 0)

        def logged() -> tuple[RealRecording, Ended]:
            with controlled_writeback(disk, plan, random) as writeback:
                pauses = _Pauses(disk, writeback)
                ended = self._run(pauses.pause, seconds)
                recorded = ended.recorded
                require_success("workload", recorded.failure, recorded.timed_out)
                everything = pauses.recording or Recording(recorded.trace.base, recorded.trace.ops)
                pauses.pause(everything)
                writeback.settle()
            inside = [
                is_inside and not self._workspace.is_chatter(op)
                for is_inside, op in zip(insiders(everything.trace()), everything.ops, strict=True)
            ]
            began, returned = (list(compress(at, inside)) for at in (pauses.began, pauses.returned))
            played = Played(disk.stop_log(), began, returned)
            return RealRecording(recorded.trace, played, inside), ended

        return disk.run_mounted(self._start, logged, seconds)

    def _run(self, pause: Callable[[Recording], None], seconds: float) -> Ended:
        workspace, root = self._workspace, self._disk.root
        job = {"pause": pause, "timeout_seconds": seconds}
        recorded = workspace.record_in(workspace.program.workload, root, self._base, job)
        if recorded.ack_gaps:  # other gaps do no harm: the disk has seen every write
            raise InconclusiveError("\n".join(recorded.ack_gaps))
        return Ended(recorded, portable_tree(read_tree(root), root))


class _Pauses:
    """Writes back while the workload waits in a call, and notes where calls fall in the log."""

    def __init__(self, disk: RealDisk, writeback: Writeback) -> None:
        self.recording: Recording | None = None
        self.began: list[int] = []
        self.returned: list[int] = []
        self._disk, self._writeback = disk, writeback
        self._released_at = 0

    def pause(self, recording: Recording) -> None:
        self.recording = recording
        # No call can change or acknowledge anything until a pause lets it go.
        if new := len(recording.ops) - len(self.began):
            self.began += [self._released_at] * new
            self.returned += [self._disk.position()] * new
            self._writeback.pause(recording)
        self._released_at = self._disk.position()
