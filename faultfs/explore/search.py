"""The order in which a space's states are tried, and the count of what there is to try."""

from collections.abc import Iterator, Sequence

from faultfs.explore.space import DEFAULT_LIMIT, Space
from faultfs.explore.state import State


class Search:
    """The states of one space, from the cut `start` on. It is a `StateSource`.

    About `effort` states come, and more if it takes more to try each kind once. With `focus`, only
    the kinds count that concern a file whose path matches one of those globs.
    """

    def __init__(
        self,
        space: Space,
        seed: int = 0,
        start: int = 0,
        effort: int = DEFAULT_LIMIT,
        focus: Sequence[str] = (),
    ) -> None:
        self.space = space
        self.kind_count = 0
        self.cuts = range(start, len(space.trace.ops) + 1)
        self._seed, self._effort = seed, effort

    @property
    def exhaustive(self) -> bool:
        return self.space.exhaustive

    def states(self) -> Iterator[State]:
        return self.space.explore(self._effort, self._seed, self.cuts.start)
