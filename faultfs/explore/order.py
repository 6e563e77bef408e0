"""Lets strategies take turns, so that any prefix of their states is a fair sample."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from random import Random
from typing import Generic

from faultfs.explore.places import Place
from faultfs.explore.sampling import from_all_over
from faultfs.explore.scope import S, Strategy
from faultfs.explore.state import Crash, State

Build = Callable[[Crash], State]

_NEW_KINDS_IN_A_ROW = 3
_TRIES_IN_A_TURN = 4
_TRIES_FOR_A_STATE = 6
"""Strategies overlap, so a small space ends with many repeats. This bounds the time that takes."""
_SPARE_DIVISOR = 5
_MOST_RANDOM = 320
"""They miss a bug in 1 of 64 states once in 150 searches of one model."""
_RANDOM_DIVISOR = 8


@dataclass(frozen=True)
class Budget:
    states: int
    cuts: int
    """For each strategy that goes on `at_every_cut`."""
    every_kind: bool
    """Whether each kind comes, also past `states` and where its files repeat."""


class _Source(Generic[S]):
    """One strategy's crashes. Its places take turns, and so do the members of a place."""

    def __init__(
        self, strategy: Strategy[S], scope: S, first_kind: int, seed: int, lane: int
    ) -> None:
        self.strategy, self._scope, self._seed = strategy, scope, seed
        self._random = Random(seed * 64 + lane)
        places = strategy.places(scope)
        counted = strategy.role == "kinds"
        self.kind_count = self.new_kinds = len(places) * counted
        self.tries = 0
        self._turns = deque(
            ((first_kind + number,) * counted, self._crashes(places[number]))
            for number in _widest_first(places, self._random)
        )

    @property
    def ended(self) -> bool:
        return not self._turns

    def take(self) -> tuple[Crash, tuple[int, ...]] | None:
        while self._turns:
            kinds, crashes = self._turns.popleft()
            if (crash := next(crashes, None)) is not None:
                self._turns.append((kinds, crashes))
                self.tries += 1
                self.new_kinds = max(self.new_kinds - 1, 0)
                return crash, kinds
            assert not self.new_kinds, "each member of a kind must give a crash"
        return None

    def _crashes(self, place: Place) -> Iterator[Crash]:
        """Alternates between a new member and one more crash of an earlier member."""
        begun: deque[Iterator[Crash]] = deque()

        def next_of_earlier() -> Iterator[Crash]:
            while begun:
                if (crash := next(begun[0], None)) is not None:
                    begun.rotate(-1)
                    return iter([crash])
                begun.popleft()
            return iter(())

        for member in place.members(self._random):
            yield from next_of_earlier()
            # Not by lane: where two models allow the same, they should choose the very same files.
            random = Random(self._seed << 32 | member)
            begun.appendleft(self.strategy.crashes(self._scope, member, random))
            yield from next_of_earlier()
        while begun:
            yield from next_of_earlier()


def _widest_first(places: Sequence[Place], random: Random) -> list[int]:
    """First a few places that expose everything between them, and then the rest."""
    rest, chosen, exposed = list(from_all_over(range(len(places)), random)), [], 0
    while gains := {
        number: gain * random.uniform(0.5, 1)
        for number in rest
        if (gain := (places[number].exposes & ~exposed).bit_count())
    }:
        chosen.append(best := max(gains, key=gains.__getitem__))
        rest.remove(best)
        exposed |= places[best].exposes
    return chosen + rest


class Order(Generic[S]):
    """One pass over the states of one space.

    Each `lane` takes the strategies and their places in another order, so that searches that run
    side by side do not begin alike. The first strategy comes first or second in all of them.
    """

    def __init__(
        self,
        strategies: Sequence[Strategy[S]],
        scope: S,
        build: Build,
        budget: Budget,
        seed: int,
        lane: int = 0,
    ) -> None:
        self._scope, self._build, self._budget = scope, build, budget
        self._sources: list[_Source[S]] = []
        self.kind_count = 0
        for number, strategy in enumerate(strategies):
            source = _Source(strategy, scope, self.kind_count, abs(seed) * 64 + number, lane)
            self._sources.append(source)
            self.kind_count += source.kind_count
        first, *rest = self._sources
        if 0 < lane <= len(rest):
            own = rest.pop(lane - 1)
            self._sources = [own, first, *rest[2 * lane - 1 :], *rest[: 2 * lane - 1]]
        self._listing = [source for source in self._sources if source.strategy.lists_all]
        self._affordable = scope.affordable(budget.states)
        self._random_tries = min(
            _MOST_RANDOM, -(-budget.states // _RANDOM_DIVISOR), -(-self._affordable // 2)
        )
        self._given = self._charged = self._charged_tries = 0
        self._crashes: set[int] = set()
        self._cuts_by_digest: dict[int, list[range]] = {}

    @property
    def exhaustive(self) -> bool:
        return not self._scope.skipped and all(source.ended for source in self._listing)

    def states(self) -> Iterator[State]:
        turns = [source for source in self._sources if source.strategy.role != "spare"]
        if self._budget.every_kind:
            yield from self._each_kind(turns)
        yield from self._in_turns(turns)
        yield from self._in_turns([s for s in self._sources if s.strategy.role == "spare"])

    def _each_kind(self, sources: list[_Source[S]]) -> Iterator[State]:
        """Between the new kinds come random states, and further states of the known kinds."""
        randoms = cycle(
            [source for source in sources if source.strategy.role == "random"] or sources
        )
        others, given = cycle(sources), 0
        while waiting := [source for source in sources if source.new_kinds]:
            for source in waiting:
                yield from self._turn(source, even_if_repeated=True)
                given += 1
                if given % _NEW_KINDS_IN_A_ROW:
                    continue
                among = randoms if given // _NEW_KINDS_IN_A_ROW % 2 else others
                for _, other in zip(sources, among, strict=False):
                    if not other.new_kinds and self._may_go_on(other):
                        yield from self._turn(other)
                        break

    def _in_turns(self, sources: list[_Source[S]]) -> Iterator[State]:
        while sources := [source for source in sources if self._may_go_on(source)]:
            for source in sources:
                if self._may_go_on(source):
                    yield from self._turn(source)

    def _may_go_on(self, source: _Source[S]) -> bool:
        strategy, states = source.strategy, self._budget.states
        if source.ended or self.exhaustive:
            return False
        if strategy.at_every_cut:
            return source.tries < self._budget.cuts
        if strategy.role == "random":
            return source.tries < self._random_tries
        if self._charged_tries >= _TRIES_FOR_A_STATE * self._affordable:
            return False
        if strategy.role == "spare":
            return self._charged < min(states // _SPARE_DIVISOR, self._affordable)
        within = self._given < states or self._charged < states // 2
        return within and self._charged < self._affordable

    def _turn(self, source: _Source[S], even_if_repeated: bool = False) -> Iterator[State]:
        """The source's next state that is new, unless that takes many tries."""
        charged = not source.strategy.at_every_cut and source.strategy.role != "random"
        for _ in range(_TRIES_IN_A_TURN if charged else 1):
            if (taken := source.take()) is None:
                return
            self._charged_tries += charged
            crash, kinds = taken
            key = crash.key()
            if key in self._crashes and not even_if_repeated:
                continue
            self._crashes.add(key)
            state = self._build(crash)
            cuts = range(max(state.cuts.start, self._scope.start), state.cuts.stop)
            if self._is_new(state.digest, cuts):
                self._given += 1
                self._charged += charged
            elif not even_if_repeated:
                continue
            yield State(crash, state.image, state.digest, cuts, kinds)
            return

    def _is_new(self, digest: int, cuts: range) -> bool:
        earlier = self._cuts_by_digest.setdefault(digest, [])
        if any(other.start <= cuts.start and cuts.stop <= other.stop for other in earlier):
            return False
        earlier.append(cuts)
        return True
