"""What the explorers of all faults have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from random import Random
from typing import Any, Literal

from msgspec.structs import replace

from faultfs.explore.order import Budget, Order
from faultfs.explore.state import Crash, State
from faultfs.trace.operations import Trace
from faultfs.trace.tree import Tree

DEFAULT_LIMIT = 4000
EVERY_CUT_UP_TO = 2000
"""However small the limit, a trace with this many calls is still cut after each."""

CallFate = Literal["kept", "lost", "torn", "garbled"]


class ShrinkCutShort(Exception):
    """A shrink has reached a cap of its own. Its argument is the smallest crash that failed."""


class Space(ABC):
    """The crash states that one kind of fault can leave of one trace."""

    fault: Literal["kill", "power"]

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.exhaustive = False
        """Whether the last `explore`, run to its end, gave every state."""

    def explore(self, limit: int = DEFAULT_LIMIT, seed: int = 0, start: int = 0) -> Iterator[State]:
        """About `limit` distinct states from the cut `start` on, chosen as a `Search` does.

        It may leave kinds out. Past the limit, it still keeps all and loses all at each cut.
        """
        budget = Budget(limit, cuts=max(limit, EVERY_CUT_UP_TO), every_kind=False)
        order = self.order(budget, seed, start, ())
        self.exhaustive = False
        yield from order.states()
        self.exhaustive = order.exhaustive

    @abstractmethod
    def order(self, budget: Budget, seed: int, start: int, focus: Sequence[str]) -> Order[Any]:
        """The strategies of this fault, ready to take turns."""

    def state(self, crash: Crash) -> State:
        image = self.image(crash)
        return State(crash, image, image.digest(), self.cuts(crash))

    @abstractmethod
    def cuts(self, crash: Crash) -> range:
        """Every cut at which the same operations survive in the same way."""

    @abstractmethod
    def image(self, crash: Crash) -> Tree:
        """The files that `crash` leaves."""

    @abstractmethod
    def at(self, crash: Crash, cut: int) -> Crash:
        """The crash that leaves the same files at another of its `State.cuts`."""

    @abstractmethod
    def sample(self, cut: int, random: Random) -> Crash:
        """One of the crashes at `cut`."""

    @abstractmethod
    def shrink(self, crash: Crash, fails: Callable[[Crash], bool]) -> Crash:
        """A crash at the same cut that still `fails`, and would not with any one loss undone.

        It undoes whole files first, and halves before single losses. `fails` may raise to stop it.
        """

    @abstractmethod
    def losing(self, cut: int, fates: Mapping[int, CallFate]) -> Iterator[Crash]:
        """A few crashes at `cut` that come nearest to giving these operations these fates.

        The operations are given by index. The others are kept, as far as the rules allow.
        """

    def translated(self, space: "Space", crash: Crash) -> Crash | None:
        """The crash here that leaves the same files as `crash` does in `space`, if there is one.

        Both spaces have the same trace. The cut stays, or moves across a write that is half done.
        """
        image = space.image(crash)
        digest = image.digest()
        alike = self._alike(space, crash, image)
        return next(
            (
                other
                for other in alike
                if self.is_certain(other) and self.image(other).digest() == digest
            ),
            None,
        )

    @abstractmethod
    def _alike(self, space: "Space", crash: Crash, image: Tree) -> Iterator[Crash]:
        """The crashes here that may leave `image`, as `crash` does in `space`."""

    def is_certain(self, crash: Crash) -> bool:
        """False if the program may never leave these files. A failure there is only a doubt."""
        return True

    def harmed(self, crash: Crash) -> list[int]:
        """The operations that `crash` does not keep whole, in order."""
        return sorted(self.fates(crash))

    def sparing(self, crash: Crash, ops: Collection[int]) -> Crash:
        """`crash`, with these operations and all that they need kept whole."""
        return replace(crash, partial=0) if crash.cut in ops else crash

    @abstractmethod
    def fates(self, crash: Crash) -> dict[int, CallFate]:
        """What became of each operation that the crash put at risk, by its index."""

    @abstractmethod
    def allows(self, crash: Crash) -> bool:
        """Whether `crash`, which may come from a file, is one of this space's."""
