"""The states that a real file system left, as a source for the engine's sweep."""

from collections.abc import Callable, Collection, Iterable, Iterator

from faultfs.explore import Crash, PowerLoss, State
from faultfs.explore.space import CallFate
from faultfs.kernel.real_recording import RealState
from faultfs.models import MODELS
from faultfs.trace.operations import Trace
from faultfs.trace.tree import Tree


class RealPowerCuts(PowerLoss):
    """A crash names a real state by its number, in `partial`."""

    def __init__(self, trace: Trace, fs: str, real: Iterable[RealState]) -> None:
        super().__init__(trace, MODELS[fs])
        self.seen: list[RealState] = []
        self._real = real

    def states(self) -> Iterator[State]:
        for state in self._real:
            cuts = range(state.first[-1], state.last[-1] + 1)
            crash = Crash("power", cuts.start, self.model.name, partial=len(self.seen))
            self.seen.append(state)
            yield State(crash, state.tree, state.tree.digest(), cuts)

    def image(self, crash: Crash) -> Tree:
        return self.seen[crash.partial].tree

    def at(self, crash: Crash, cut: int) -> Crash:
        return Crash("power", cut, crash.model, partial=crash.partial)

    def fates(self, crash: Crash) -> dict[int, CallFate]:
        return {}

    def sparing(self, crash: Crash, ops: Collection[int]) -> Crash:
        return crash

    def shrink(self, crash: Crash, fails: Callable[[Crash], bool]) -> Crash:
        return crash


class RealSource:
    kind_count, exhaustive = 0, False

    def __init__(self, space: RealPowerCuts) -> None:
        self.cuts = range(len(space.trace.ops) + 1)
        self.states = space.states
