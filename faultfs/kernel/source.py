"""The real file system as a source of states, for the engine's sweep."""

import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from random import Random
from typing import Literal

from msgspec import structs

from faultfs.engine.changes import changes_of
from faultfs.engine.judge import Failure, Judge
from faultfs.engine.sweep import Trial
from faultfs.explore import Crash, PowerLoss, State
from faultfs.kernel.blocklog import Image, epochs, sample_size
from faultfs.kernel.explain import explain
from faultfs.kernel.real_disk import RealDisk
from faultfs.kernel.real_recording import RealRecording
from faultfs.models import MODELS
from faultfs.processes.relocation import portable_tree
from faultfs.trace.operations import Trace
from faultfs.trace.tree import Tree

_EXPLAIN_SECONDS = 5.0
_MAX_BEGUN = 32
"""Operations that one call can have under way: a sync, and the stores through maps around it."""


class RealSpace(PowerLoss):
    """A model's crashes, and beside them those that its real file system has left.

    A real crash names only its files. Where one of the model's leaves the same, that one takes its
    place, so that the engine can shrink it, name its cause and prove advice.
    """

    def __init__(self, trace: Trace, fs: str) -> None:
        super().__init__(trace, MODELS[fs])
        self._trees: dict[int, Tree] = {}
        self._origins: dict[tuple[int, int], tuple[Crash, Tree]] = {}

    def add(
        self,
        tree: Tree,
        cuts: range,
        kinds: Collection[int] = (),
        fault: Literal["kill", "power"] = "power",
    ) -> State:
        """The state of files that the kernel has left."""
        digest = tree.digest()
        crash = Crash(fault, cuts.start, self.model.name, real=digest)
        self._trees[digest] = tree
        return State(crash, tree, digest, cuts, tuple(kinds))

    def image(self, crash: Crash) -> Tree:
        return super().image(crash) if crash.real is None else self._trees[crash.real]

    def at(self, crash: Crash, cut: int) -> Crash:
        return super().at(crash, cut) if crash.real is None else structs.replace(crash, cut=cut)

    def sparing(self, crash: Crash, ops: Collection[int]) -> Crash:
        spared = super().sparing(crash, ops)
        if origin := self._origins.get(self._key(crash)):
            self._origins.setdefault(self._key(spared), origin)
        return spared

    def origin(self, crash: Crash) -> tuple[Crash, Tree]:
        """The real state from which the engine came to `crash`, before any shrink."""
        return self._origins[self._key(crash)] if crash.real is None else (crash, self.image(crash))

    def _key(self, crash: Crash) -> tuple[int, int]:
        return self.image(crash).digest(), crash.cut

    def modelled(self, trial: Trial, failure: Failure, judge: Judge) -> tuple[Trial, Failure]:
        """A failing trial, with the model's crash if one leaves the same files and fails too."""
        tree, held = self.image(trial.question.crash), judge.cuts(trial.question.promise)
        deadline = time.time() + _EXPLAIN_SECONDS
        # A state's cuts count the calls that had only begun, but those have forced nothing yet.
        ends = trial.cuts[-1], trial.cuts[0]
        cuts = dict.fromkeys(end - back for back in range(_MAX_BEGUN) for end in ends)
        for cut in (cut for cut in cuts if cut in held):
            if not (crash := explain(self, cut, tree, deadline)):
                continue
            if (found := judge.result(self, crash)) is not None:
                crash = self._fewest_losses(crash)
                self._origins[self._key(crash)] = crash, tree
                question = trial.question._replace(crash=crash)
                return replace(trial, question=question, cuts=range(cut, cut + 1)), found
        return trial, failure

    def _fewest_losses(self, crash: Crash) -> Crash:
        digest = self.image(crash).digest()
        return self.shrink(crash, lambda other: self.image(other).digest() == digest)


def places(trace: Trace) -> list[Hashable]:
    """For each cut, the place in the program at which it falls. These are the kinds of state."""
    named = zip(trace.ops, changes_of(trace), strict=True)
    return ["start", *((type(op).__name__, op.site, change) for op, change in named)]


class RealStates:
    """The `StateSource` of one real recording. It mounts an image for each state that it gives."""

    exhaustive = False

    def __init__(
        self,
        disk: RealDisk,
        recording: RealRecording,
        space: RealSpace,
        kinds: Sequence[Hashable],
        is_new: Callable[[State], bool],
        random: Random,
    ) -> None:
        """`kinds` numbers the places of all recordings alike. `is_new` weeds out repeats."""
        self.kind_count = len(kinds)
        self.cuts = range(len(recording.trace.ops) + 1)
        self.mounts = self.repeats = 0
        self.unreadable: list[str] = []
        """Why an image did not mount, for each one that did not."""
        self._disk, self._played, self._space, self._random = disk, recording.played, space, random
        numbers = {kind: number for number, kind in enumerate(kinds)}
        self._kinds = [numbers.get(place) for place in places(recording.trace)]
        self._since, self._is_new = recording.since, is_new
        self._images: list[Image] = []

    def choose(self, untried: Collection[int], share: int, most: int) -> None:
        """Take images for the `untried` kinds, and about `share` in all, but never above `most`."""
        log, wanted, first = self._played.log, set(untried), []
        flushed = [Image(run.start, (), run.stop) for run in epochs(log)]
        self._random.shuffle(flushed)
        for image in flushed:
            if new := wanted & self._kinds_of(self._cuts_of(image)):
                first.append(image)
                wanted -= new
        rest = (i for i in self._disk.images(log, self._random) if i not in first)
        count = max(len(first), min(share, sample_size(log)))
        late_enough = (image for image in chain(first, rest) if image.latest >= self._since)
        self._images = list(islice(late_enough, min(count, most)))

    def states(self) -> Iterator[State]:
        with closing(self._disk.recover(self._images)) as recovered:
            for image, tree in recovered:
                self.mounts += 1
                if isinstance(tree, str):
                    self.unreadable.append(tree)
                    continue
                cuts = self._cuts_of(image)
                state = self._space.add(
                    portable_tree(tree, self._disk.root), cuts, sorted(self._kinds_of(cuts))
                )
                if self._is_new(state):
                    yield state
                else:
                    self.repeats += 1

    def _cuts_of(self, image: Image) -> range:
        played, earliest = self._played, image.earliest
        # A flush with no write before it changes nothing, so the image was there before it too.
        while not image.extra and earliest > 1 and played.log[earliest - 2] is None:
            earliest -= 1
        first = 0 if earliest == 1 and not image.extra else played.cuts(earliest - 1)[-1]
        return range(first, played.cuts(image.latest)[-1] + 1)

    def _kinds_of(self, cuts: range) -> set[int]:
        return {kind for cut in cuts if (kind := self._kinds[cut]) is not None}
