"""Runs a program on a real file system, and gives the states that power cuts leave of each run."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import compress, islice
from random import Random

from faultfs import processes
from faultfs.errors import InconclusiveError
from faultfs.kernel.blocklog import Image, Played, epochs
from faultfs.kernel.rig import Rig
from faultfs.kernel.steering import Steering, Temper, steered
from faultfs.program import Program
from faultfs.program.lab import require_success, run_setup
from faultfs.recorders import Job, strace
from faultfs.recorders.outside import insiders
from faultfs.snapshot import read_tree
from faultfs.trace.operations import Trace
from faultfs.trace.recording import Recording
from faultfs.trace.tree import Tree

_MIN_IMAGES = 24
_IMAGES_PER_EPOCH = 4
_STEERING_SECONDS = 10.0
"""Added to the workload's time limit, since it waits while it is steered."""


@dataclass(frozen=True)
class Take:
    """One run of the workload."""

    trace: Trace
    played: Played
    final: Tree
    """What the directory really held at the end, whatever the trace has missed."""
    inside: list[bool]
    """For each operation that steering saw: whether it concerns the root, and is in the trace."""


@dataclass(frozen=True)
class RealState:
    image: Image
    tree: Tree
    first: range
    """Where the trace stood when a power cut could first leave this: at a cut, or in a call."""
    last: range


class Studio:
    def __init__(self, rig: Rig, program: Program, timeout_seconds: float) -> None:
        self._rig, self._program, self._timeout_seconds = rig, program, timeout_seconds

        def set_up() -> Tree:
            run_setup(program, rig.root, timeout_seconds)
            return read_tree(rig.root)

        self._start, self._base = rig.prepare(set_up, timeout_seconds)

    def record(self, temper: Temper, random: Random) -> Take:
        seconds = self._timeout_seconds + (_STEERING_SECONDS if temper != Temper() else 0)
        return self._rig.visit(self._start, lambda: self._record(temper, random, seconds), seconds)

    def _record(self, temper: Temper, random: Random, seconds: float) -> Take:
        rig, work = self._rig, self._program.workload
        workload = work if isinstance(work, str) else processes.plain_function(work)
        with steered(rig, temper, random) as steering:
            pauses = _Pauses(rig, steering)
            recorded = strace.record(
                Job(workload, rig.root, self._base, seconds, pause=pauses.take)
            )
            require_success("workload", recorded.failure, recorded.timed_out)
            if recorded.ack_gaps:  # other gaps do no harm: the disk has seen every write
                raise InconclusiveError("\n".join(recorded.ack_gaps))
            everything = pauses.recording or Recording(recorded.trace.base, recorded.trace.ops)
            pauses.take(everything)
            steering.settle()
        inside = insiders(everything.trace())
        began, returned = (list(compress(at, inside)) for at in (pauses.began, pauses.returned))
        played = Played(rig.stop_log(), began, returned)
        return Take(recorded.trace, played, read_tree(rig.root), inside)


class _Pauses:
    """Steers while the workload waits in a call, and notes where each call falls in the log."""

    def __init__(self, rig: Rig, steering: Steering) -> None:
        self.recording: Recording | None = None
        self.began: list[int] = []
        self.returned: list[int] = []
        self._rig, self._steering = rig, steering
        self._released_at = 0

    def take(self, recording: Recording) -> None:
        self.recording = recording
        # No call can change or acknowledge anything until a pause lets it go.
        if new := len(recording.ops) - len(self.began):
            self.began += [self._released_at] * new
            self.returned += [self._rig.position()] * new
            self._steering.pause(recording)
        self._released_at = self._rig.position()


def real_states(
    rig: Rig, played: Played, random: Random, most: int, since: int = 0
) -> Generator[RealState | str, None, None]:
    """Mount a sample of the last log's images. A string says why one could not be read.

    Only those count that a power cut can leave at the position `since` or later.
    """
    images = (image for image in rig.images(played.log, random) if image.latest >= since)
    count = min(most, max(_MIN_IMAGES, _IMAGES_PER_EPOCH * len(epochs(played.log))))
    with closing(rig.recover(islice(images, count))) as recovered:
        for image, tree in recovered:
            if isinstance(tree, str):
                yield tree
            else:
                yield RealState(
                    image, tree, played.cuts(image.earliest - 1), played.cuts(image.latest)
                )
