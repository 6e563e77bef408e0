"""Runs a program on a real file system, and gives the states that power cuts leave of each run."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import compress, islice
from random import Random

from faultfs import processes
from faultfs.errors import InconclusiveError
from faultfs.kernel.blocklog import Image, Played, epochs
from faultfs.kernel.real_disk import RealDisk
from faultfs.kernel.writeback import Writeback, WritebackPlan, controlled_writeback
from faultfs.program import Program
from faultfs.program.workspace import require_success, run_setup
from faultfs.recorders import Job, strace
from faultfs.recorders.outside import insiders
from faultfs.snapshot import read_tree
from faultfs.trace.operations import Trace
from faultfs.trace.recording import Recording
from faultfs.trace.tree import Tree

_MIN_IMAGES = 24
_IMAGES_PER_EPOCH = 4
_WRITEBACK_SECONDS = 10.0
"""Added to the workload's time limit, since it waits during each writeback."""


@dataclass(frozen=True)
class RealRecording:
    """One run of the workload."""

    trace: Trace
    played: Played
    final: Tree
    """What the directory really held at the end, whatever the trace has missed."""
    inside: list[bool]
    """For each operation that was recorded: whether it concerns the root, and is in the trace."""


@dataclass(frozen=True)
class RealState:
    image: Image
    tree: Tree
    first: range
    """Where the trace stood when a power cut could first leave this: at a cut, or in a call."""
    last: range


class RealRecorder:
    def __init__(self, disk: RealDisk, program: Program, timeout_seconds: float) -> None:
        self._disk, self._program, self._timeout_seconds = disk, program, timeout_seconds

        def set_up() -> Tree:
            run_setup(program, disk.root, timeout_seconds)
            return read_tree(disk.root)

        self._start, self._base = disk.prepare(set_up, timeout_seconds)

    def record(self, plan: WritebackPlan, random: Random) -> RealRecording:
        seconds = self._timeout_seconds + (_WRITEBACK_SECONDS if plan != WritebackPlan() else 0)
        return self._disk.run_mounted(
            self._start, lambda: self._record(plan, random, seconds), seconds
        )

    def _record(self, plan: WritebackPlan, random: Random, seconds: float) -> RealRecording:
        disk, work = self._disk, self._program.workload
        workload = work if isinstance(work, str) else processes.plain_function(work)
        with controlled_writeback(disk, plan, random) as writeback:
            pauses = _Pauses(disk, writeback)
            recorded = strace.record(
                Job(workload, disk.root, self._base, seconds, pause=pauses.pause)
            )
            require_success("workload", recorded.failure, recorded.timed_out)
            if recorded.ack_gaps:  # other gaps do no harm: the disk has seen every write
                raise InconclusiveError("\n".join(recorded.ack_gaps))
            everything = pauses.recording or Recording(recorded.trace.base, recorded.trace.ops)
            pauses.pause(everything)
            writeback.settle()
        inside = insiders(everything.trace())
        began, returned = (list(compress(at, inside)) for at in (pauses.began, pauses.returned))
        played = Played(disk.stop_log(), began, returned)
        return RealRecording(recorded.trace, played, read_tree(disk.root), inside)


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


def real_states(
    disk: RealDisk, played: Played, random: Random, most: int, since: int = 0
) -> Generator[RealState | str, None, None]:
    """Mount a sample of the last log's images. A string says why one could not be read.

    Only those count that a power cut can leave at the position `since` or later.
    """
    images = (image for image in disk.images(played.log, random) if image.latest >= since)
    count = min(most, max(_MIN_IMAGES, _IMAGES_PER_EPOCH * len(epochs(played.log))))
    with closing(disk.recover(islice(images, count))) as recovered:
        for image, tree in recovered:
            if isinstance(tree, str):
                yield tree
            else:
                yield RealState(
                    image, tree, played.cuts(image.earliest - 1), played.cuts(image.latest)
                )
