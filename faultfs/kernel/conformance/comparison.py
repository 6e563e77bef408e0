"""Holds each model to its real file system: every state that the kernel leaves must be allowed."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from random import Random

import hypothesis

from faultfs.engine.words import describe
from faultfs.explore import Crash, PowerLoss
from faultfs.kernel.blocklog import Played
from faultfs.kernel.conformance.bugs import without_bugs
from faultfs.kernel.conformance.sequences import SEQUENCES, Step, trace_of
from faultfs.kernel.conformance.states import RealState, real_states
from faultfs.kernel.explain import explain
from faultfs.kernel.logging_disk import SECTOR
from faultfs.kernel.player import lay_out, play
from faultfs.kernel.real_disk import RealDisk
from faultfs.kernel.writeback import WritebackPlan
from faultfs.models import Model
from faultfs.trace.operations import Trace
from faultfs.trace.recording import Recording
from faultfs.trace.tree import File, Tree

_MAX_IMAGES = 32
"""For each recording. New sequences bring new states sooner than more images do."""


@dataclass(frozen=True)
class Miss:
    """A real state that the model does not allow."""

    trace: Trace
    cut: int
    real: Tree | str
    """What the file system held, or why it could not be read."""

    def text(self, model: Model) -> str:
        crash = Crash("power", self.cut, model.name)
        lines = [
            f"  {'' if op.kind == 'cut' else at - (at > self.cut):2} {op.file:8} {op.text:28} "
            + ("pending" if op.fate == "kept" else op.fate)
            for at, op in enumerate(describe(self.trace, crash))
        ]
        if isinstance(self.real, str):
            return "\n".join([*lines, self.real])
        lines.append("The kernel left this. Each sector shows the operation that wrote it, or")
        lines.append("`=` as at the start, `.` zeros, `?` anything else.")
        for path, inode, node in self.real.walk():
            content = f"{node.size:6} B  {self._sectors(node)}" if isinstance(node, File) else ""
            lines.append(f"  {path:8} inode {inode:<3}{content}")
        return "\n".join(lines)

    def _sectors(self, file: File) -> str:
        return " ".join(
            self._origin(offset, file.read(offset, SECTOR))
            for offset in range(0, file.size, SECTOR)
        )

    def _origin(self, offset: int, data: bytes) -> str:
        if not any(data):
            return "."
        recording = Recording(self.trace.base)
        for label, op in [("=", None), *enumerate(self.trace.ops)]:
            if op:
                recording.emit(op)
            files = (node for node in recording.live.nodes.values() if isinstance(node, File))
            if any(file.read(offset, len(data)).ljust(len(data), b"\0") == data for file in files):
                return str(label)
        return "?"


@dataclass
class Tally:
    sequences: int = 0
    images: int = 0
    """Crash images that were mounted."""
    states: int = 0
    """Among them, those that differ in their sequence or their files."""
    misses: list[Miss] = field(default_factory=list)
    bugs: dict[str, set[tuple[str, int]]] = field(default_factory=dict)
    """The states that are outside the model only by a known bug of the file system."""


class Conformance:
    def __init__(self, disk: RealDisk, model: Model) -> None:
        self.tally = Tally()
        self._disk, self._model = disk, model
        self._start = lay_out(disk, trace_of([]).base)
        self._seen: set[tuple[str, int]] = set()

    def run(self, seed: int, enough: Callable[[Tally], bool], shrink: bool = True) -> Tally:
        """Try sequences until `enough`, or until one leaves a miss, which is then shrunk."""
        while not (enough(self.tally) or self.tally.misses):
            self._batch(Random(f"{seed} {self.tally.sequences}"), enough, shrink)
        return self.tally

    def _batch(self, random: Random, enough: Callable[[Tally], bool], shrink: bool) -> None:
        # The kernel does not repeat itself, and Hypothesis needs a test that does.
        results: dict[str, Miss | None] = {}
        smallest: list[Miss] = []
        phases = [hypothesis.Phase.generate, *[hypothesis.Phase.shrink] * shrink]

        @hypothesis.seed(random.getrandbits(64))
        @hypothesis.settings(
            max_examples=200,
            phases=phases,
            database=None,
            deadline=None,
            verbosity=hypothesis.Verbosity.quiet,
            suppress_health_check=list(hypothesis.HealthCheck),
            report_multiple_bugs=False,
        )
        @hypothesis.given(SEQUENCES)
        def conforms(steps: Sequence[Step]) -> None:
            trace = trace_of(steps)
            if (key := trace.fingerprint()) not in results:
                if not smallest and enough(self.tally):
                    return
                misses = (self.find_miss(trace, random) for _ in range(4 if smallest else 1))
                results[key] = next(filter(None, misses), None)
            if miss := results[key]:
                smallest[:] = [miss]
                raise _MissError

        with suppress(_MissError):
            conforms()
        self.tally.misses += smallest

    def find_miss(self, trace: Trace, random: Random) -> Miss | None:
        """Record `trace` once, with random writeback, and test a sample of its crash images."""
        played = play(
            self._disk, self._start, trace, WritebackPlan.draw(random, len(trace.ops)), random
        )
        self.tally.sequences += 1
        with closing(self._misses(trace, played, random)) as misses:
            return next(misses, None)

    def _misses(self, trace: Trace, played: Played, random: Random) -> Generator[Miss, None, None]:
        space, key = PowerLoss(trace, self._model), trace.fingerprint()
        with closing(real_states(self._disk, played, random, _MAX_IMAGES)) as states:
            for state in states:
                self.tally.images += 1
                if isinstance(state, str):
                    yield Miss(trace, len(trace.ops), state)
                    continue
                identity = key, state.tree.digest()
                self._seen.add(identity)
                self.tally.states = len(self._seen)
                if (cuts := _unexplained(space, state, state.tree)) is None:
                    continue
                if bug := self._known_bug(trace, played, state):
                    self.tally.bugs.setdefault(bug, set()).add(identity)
                else:
                    yield Miss(trace, cuts[-1], state.tree)

    def _known_bug(self, trace: Trace, played: Played, state: RealState) -> str:
        for bug, other, tree in without_bugs(self._disk.fs.name, trace, played, state):
            if _unexplained(PowerLoss(other, self._model), state, tree) is None:
                return bug
        return ""


def _unexplained(space: PowerLoss, state: RealState, tree: Tree) -> range | None:
    """The cuts, if any, at which `state` is possible and the model does not allow `tree`."""
    # Test both ends of the window in which this image can occur: the last cut catches synced data
    # that was lost, the first catches data that appeared before it was written.
    for cuts in (state.last, state.first):
        if not any(explain(space, cut, tree) for cut in cuts):
            return cuts
    return None


class _MissError(Exception):
    pass
