"""What a strategy is, and the part of a trace that it is given to choose from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Generic, Literal, TypeVar

from faultfs.explore.focus import focused
from faultfs.explore.places import Place, Shapes
from faultfs.explore.state import Crash
from faultfs.trace.operations import Trace


class Scope:
    """The cuts from `start` on, and the files that match `focus`, or all."""

    def __init__(self, trace: Trace, start: int, focus: Sequence[str]) -> None:
        self.trace, self.start = trace, start
        self.shapes = Shapes.of(trace)
        self.focus = focused(self.shapes.subjects, focus) if focus else None
        self.skipped = bool(focus)
        """Whether the strategies that list every state have had to leave some out."""

    def wants(self, op: int) -> bool:
        """Whether this operation concerns a file in focus."""
        if self.focus is None:
            return True
        subjects = self.shapes.subjects
        inside = 0 <= op < len(subjects.inodes)
        return inside and not self.focus.isdisjoint(
            (subjects.inodes[op], subjects.unlinked.get(op))
        )

    def affordable(self, effort: int) -> int:
        """How many states to build for this effort."""
        return effort


S = TypeVar("S", bound=Scope)


@dataclass(frozen=True)
class Strategy(Generic[S]):
    """One way of choosing states."""

    places: Callable[[S], list[Place]]
    """Where it applies. This must not depend on names or data."""
    crashes: Callable[[S, int, Random], Iterator[Crash]]
    """For one member of a place, the most telling first. Many are under way at once, so one should
    hold no `Moment` while it waits."""
    role: Literal["kinds", "more", "random", "spare"] = "kinds"
    """With `kinds`, each place is a kind of state, and each member must give a crash. `more` only
    adds states. `random` has a fixed share from the start. `spare` gets what a small space leaves
    of its budget."""
    at_every_cut: bool = False
    """It is cheap and finds much, so it goes on when the budget is spent."""
    lists_all: bool = False
    """Together, the strategies with this flag give every state, unless `Scope.skipped`."""
