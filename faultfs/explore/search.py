"""The states of one space in a fair order, and the count of what there is to try."""

from collections.abc import Iterator, Sequence
from functools import partial

from faultfs.explore.order import Budget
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
        self.cuts = range(start, len(space.trace.ops) + 1)
        # A power loss has two strategies that go on at every cut, and a kill has one.
        budget = Budget(effort, cuts=effort // (1 if space.fault == "kill" else 2), every_kind=True)
        self._new_order = partial(space.order, budget, seed, start, focus)
        self._order, self._used = self._new_order(), False
        self.kind_count = self._order.kind_count

    @property
    def exhaustive(self) -> bool:
        return self._order.exhaustive

    def states(self) -> Iterator[State]:
        if self._used:
            self._order = self._new_order()
        self._used = True
        return self._order.states()
