"""Which of a moment's crash states to try, when there are too many to try them all.

Real programs tend to fail within one deviation from keeping everything or nothing. Each function
here lists one family of such states, lazily: a plan is built only if the budget reaches it.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from math import comb
from random import Random
from typing import TypeVar

from faultfs.explore.effects import MASK_BIT_BYTES, Data, Effect, Grow, Name, Resize, mask_of
from faultfs.explore.moment import Fates, Moment
from faultfs.explore.sampling import spread
from faultfs.explore.state import LOST, WHOLE, Fate, Reuse
from faultfs.trace.tree import BLOCK, ZEROS

T = TypeVar("T")

Plan = Callable[[], Fates | tuple[Fates, tuple[Reuse, ...]]]

_MAX_COMBINATIONS = 300
_MAX_PAIRED_CALLS = 10
_MAX_REUSING_WRITES = 4
_RANDOM_STATES = 16


@dataclass
class Deviations:
    moment: Moment
    units: list[int]
    garbage: bool
    destroys: bool
    fresh_writes: Sequence[Data]
    """All that the trace emits, if the model has reuse."""
    random: Random
    width: int = 0
    """How many effects a family may look at. More are sampled."""

    # Families

    def extremes(self) -> Iterator[Plan]:
        yield dict
        yield self.moment.nothing.copy

    def all_kept(self) -> Iterator[Plan]:
        yield dict

    def one_call_lost(self) -> Iterator[Plan]:
        return (partial(self._lose, effects) for effects in self._calls())

    def classes(self) -> Iterator[Plan]:
        """All data lost or garbled; all that files hold lost; all names lost."""
        moment = self.moment
        yield moment.no_data.copy
        yield partial(self._lose, [e for e in moment.pending if not isinstance(e, Name)])
        yield partial(self._lose, moment.names)
        if self.garbage and moment.data:
            yield partial(self._garble_all, moment.data)

    def names_and_sizes(self) -> Iterator[Plan]:
        for effects in self._calls():
            if not (changes := [effect for effect in effects if not isinstance(effect, Data)]):
                continue
            yield partial(self._lose, changes)
            yield partial(self._keep, self.moment.nothing, changes)
            if isinstance(changes[0], Name) and len(changes) > 1:
                yield partial(self._lose, changes[1:])
                yield partial(self._keep, self.moment.nothing, changes[:1])

    def files(self) -> Iterator[Plan]:
        """One file alone loses its data or all its changes, or alone keeps them."""
        moment = self.moment
        for inode in self._some(list(moment.unsettled)):
            own = [e for e in moment.unsettled[inode][1] if e.forced_at >= moment.cut]
            data = [effect for effect in own if isinstance(effect, Data)]
            yield partial(self._lose, own)
            yield partial(self._lose, data)
            yield partial(self._keep, moment.nothing, own)
            yield partial(self._keep, moment.nothing, [*own, *moment.names])
            if self.garbage:
                yield partial(self._garble_all, data)

    def writes(self) -> Iterator[Plan]:
        for effects in self._calls():
            if data := [effect for effect in effects if isinstance(effect, Data)]:
                yield partial(self._lose, effects)
                yield partial(self._lose, data)
                yield partial(self._keep, self.moment.nothing, effects)
                yield partial(self._keep, self.moment.no_data, effects)

    def blocks(self) -> Iterator[Plan]:
        for effect in self._some(self.moment.pending):
            if isinstance(effect, Data):
                yield partial(self._tear, effect, LOST)
                yield partial(self._keep, self.moment.nothing, [effect])
                yield partial(self._keep, self.moment.no_data, [effect])
                if garbled := self._garbles(effect):
                    yield partial(self._tear, effect, Fate(effect.units & ~garbled, garbled))
                if self.destroys:
                    yield partial(self._tear, effect, Fate(destroyed=effect.units))
            elif isinstance(effect, Grow):
                yield partial(self._stop_growing, effect)
                yield partial(self._keep, self.moment.nothing, [effect])

    def sectors(self) -> Iterator[Plan]:
        for effect in self._some(self.moment.data):
            if effect.units in self.units:  # it cannot tear, and `blocks` has tried the rest
                continue
            for unit in self._changed_units(effect):
                rest = effect.units & ~unit
                yield partial(self._tear, effect, Fate(rest))
                yield partial(self._keep_part, effect, unit)
                if unit & self._garbles(effect):
                    yield partial(self._tear, effect, Fate(rest, garbled=unit))
                if self.destroys:
                    yield partial(self._tear, effect, Fate(rest, destroyed=unit))

    def last_call(self) -> Iterator[Plan]:
        """The call that has just returned is torn, and all before it is kept."""
        effects = self.moment.by_op.get(self.moment.cut - 1, [])
        for effect in self._some(effects):
            if isinstance(effect, Data):
                rest = [e for e in effects if isinstance(e, Data) and e.block > effect.block]
                yield partial(self._lose, [effect, *rest])
                for unit in self._changed_units(effect)[1:]:
                    yield partial(self._tear, effect, Fate(effect.units & unit - 1), rest)

    def reused_blocks(self) -> Iterator[Plan]:
        for freer, blocks, writers in self._freers():
            yield from self._reuses(freer, blocks, WHOLE, writers[:1])
            for block in self._some(blocks):
                yield from self._reuses(freer, [block], WHOLE, writers)

    def reused_sectors(self) -> Iterator[Plan]:
        for freer, blocks, writers in self._freers():
            for block, unit in product(self._some(blocks), self.units):
                yield from self._reuses(freer, [block], unit, writers[:1])

    def reused_by_any_write(self) -> Iterator[Plan]:
        for freer, blocks, writers in self._freers(self.width):
            yield from self._reuses(freer, blocks, WHOLE, writers)

    def several_effects(self, count: int) -> Iterator[Plan]:
        """So many names, sizes or blocks are lost, or are all that is kept."""
        for effects in self._groups(self.moment.pending, count):
            yield partial(self._lose, effects)
            yield partial(self._keep, self.moment.nothing, effects)

    def two_sectors(self) -> Iterator[Plan]:
        pieces = [
            (e, unit) for e in self._some(self.moment.data) for unit in self._changed_units(e)
        ]
        return (partial(self._lose_units, pair) for pair in self._groups(pieces, 2))

    def combinations(self) -> Iterator[Plan]:
        """Every choice of whole effects or else of whole calls; failing that, pairs of calls."""
        moment = self.moment
        calls = list(moment.by_op.values())
        for groups in ([[effect] for effect in moment.pending], calls):
            choices = [[{}, {effect.number: LOST for effect in group}] for group in groups]
            if (found := self._enumerate(groups, choices)) is not None:
                yield from (fates.copy for fates in found)
                return
        for first, second in combinations(self._some(calls, _MAX_PAIRED_CALLS), 2):
            yield partial(self._lose, first + second)
            yield partial(self._keep, moment.nothing, first + second)

    def random_states(self) -> Iterator[Plan]:
        return iter([self.random_state] * _RANDOM_STATES if self.moment.pending else [])

    def everything(self) -> list[Plan] | None:
        """Every state that the model allows here, or None if they are too many."""
        pending = self.moment.pending
        if len(pending) > _MAX_COMBINATIONS or any(self._freers()):
            return None
        choices: list[list[Fates]] = []
        for effect in pending:
            if (fates := self._all_fates(effect)) is None:
                return None
            choices.append([{}, *({effect.number: fate} for fate in fates)])
        found = self._enumerate([[effect] for effect in pending], choices)
        return None if found is None else [fates.copy for fates in found]

    def random_state(self) -> tuple[Fates, tuple[Reuse, ...]]:
        random, fates = self.random, {}
        loss, tearing = random.choice((0.1, 0.3, 0.5, 0.9)), random.choice((0, 0.3, 1))
        for effect in self.moment.pending:
            if random.random() < loss:
                torn = isinstance(effect, Data) and random.random() < tearing
                fate = self._random_fate(effect) if isinstance(effect, Data) and torn else LOST
                if fate is not None:
                    fates[effect.number] = fate
        self.moment.without(fates)
        reused = tuple(
            Reuse(freer.number, random.choice(blocks), unit, writer.number, random.random() < 0.5)
            for freer, blocks, writers in self._freers()
            if freer.number in fates and random.random() < 0.5
            for unit, writer in [(random.choice([*self.units, WHOLE]), random.choice(writers))]
        )
        return fates, reused

    # Parts of families

    def _freers(
        self, most_writes: int = _MAX_REUSING_WRITES
    ) -> Iterator[tuple[Effect, list[int], list[Data]]]:
        """Each pending effect that frees blocks, those blocks, and writes that could take them."""
        if not self.fresh_writes:
            return
        end = bisect_left(self.fresh_writes, self.moment.cut, key=lambda effect: effect.op)
        for freer in self._some([effect for effect in self.moment.pending if effect.frees]):
            start = bisect_left(self.fresh_writes, freer.op + 1, key=lambda effect: effect.op)
            if freer.frees and start < end:
                others = self._some(range(start + 1, end), most_writes - 1)
                yield freer, freer.frees[1], [self.fresh_writes[i] for i in (start, *others)]

    def _reuses(
        self, freer: Effect, blocks: list[int], mask: int, writers: list[Data]
    ) -> Iterator[Plan]:
        def plan(writer: Data, garbage: bool, rest_kept: bool) -> tuple[Fates, tuple[Reuse, ...]]:
            fates = self._lose([freer]) if rest_kept else self.moment.nothing.copy()
            return fates, tuple(
                Reuse(freer.number, b, mask, writer.number, garbage) for b in blocks
            )

        for rest_kept in (True, False):
            yield partial(plan, writers[0], True, rest_kept)
            for writer in writers:
                yield partial(plan, writer, False, rest_kept)

    def _enumerate(
        self, groups: list[list[Effect]], choices: list[list[Fates]]
    ) -> list[Fates] | None:
        """All ways to take one choice for each group such that needs are met, if they are few."""
        effects, cut = self.moment.effects, self.moment.cut
        found: list[Fates] = [{}]
        for group, options in zip(groups, choices, strict=True):
            needs = [n for e in group for n in e.needs if effects[n].stranded_at >= cut]
            lost = [{effect.number: LOST for effect in group}]
            found = [
                fates | option
                for fates in found
                for option in (lost if any(need in fates for need in needs) else options)
            ]
            if len(found) > _MAX_COMBINATIONS:
                return None
        return sorted(found, key=len)

    def _all_fates(self, effect: Effect) -> list[Fate] | None:
        """Each way not to keep `effect` whole that can leave different files, if they are few."""
        if not isinstance(effect, Data):
            return [LOST]
        start, since = self.moment.unsettled[effect.inode]
        sizes = [start.file.size, *(e.size for e in since if isinstance(e, Grow | Resize))]
        visible = effect.units & mask_of(0, min(max(sizes) - effect.block * BLOCK, BLOCK))
        alone = not any(
            isinstance(e, Resize) or (isinstance(e, Data) and e.block == effect.block)
            for e in since
            if e.number < effect.number
        )
        telling = _unlike(effect.content, start.file.block(effect.block)) if alone else WHOLE
        fates = [LOST]
        for unit in (unit for unit in self.units if unit & visible):
            ways = [(0, 0, 0), *[(unit, 0, 0)] * bool(unit & telling)]
            ways += [(0, unit, 0)] * bool(unit & self._garbles(effect))
            ways += [(0, 0, unit)] * self.destroys
            fates = [
                Fate(fate.kept | kept, fate.garbled | garbled, fate.destroyed | destroyed)
                for fate in fates
                for kept, garbled, destroyed in ways
            ]
            if len(fates) > _MAX_COMBINATIONS:
                return None
        return [fate for fate in fates if fate.kept != effect.units]

    def _random_fate(self, effect: Data) -> Fate | None:
        kept = garbled = destroyed = 0
        for unit in (unit for unit in self.units if unit & effect.units):
            roll = self.random.random()
            if roll < 0.5:
                kept |= unit
            elif roll < 0.65 and unit & self._garbles(effect):
                garbled |= unit
            elif roll > 0.85 and self.destroys:
                destroyed |= unit
        return None if kept == effect.units else Fate(kept, garbled, destroyed)

    # Plans

    def _lose(self, effects: Iterable[Effect]) -> Fates:
        return self.moment.without({effect.number: LOST for effect in effects})

    def _keep(self, fates: Fates, effects: Iterable[Effect]) -> Fates:
        return self.moment.restore(fates, [effect.number for effect in effects])

    def _keep_part(self, effect: Data, mask: int) -> Fates:
        return self._keep(self.moment.no_data, [effect]) | {effect.number: Fate(mask)}

    def _tear(self, effect: Data, fate: Fate, also_lost: Iterable[Effect] = ()) -> Fates:
        """Give `effect` this fate, and keep later writes to its block from covering the harm."""
        fates = {lost.number: LOST for lost in also_lost} | {effect.number: fate}
        harmed = effect.units & ~fate.kept
        for later in self.moment.by_block[effect.inode, effect.block]:
            if later.number > effect.number and later.units & harmed:
                fates[later.number] = Fate(later.units & ~harmed)
        return self.moment.without(fates)

    def _lose_units(self, pieces: Iterable[tuple[Data, int]]) -> Fates:
        fates: Fates = {}
        for effect, unit in pieces:
            fates[effect.number] = Fate(fates.get(effect.number, Fate(effect.units)).kept & ~unit)
        return self.moment.without(fates)

    def _garble_all(self, effects: Iterable[Data]) -> Fates:
        return self.moment.without({e.number: Fate(garbled=self._garbles(e)) for e in effects})

    def _stop_growing(self, first: Grow) -> Fates:
        since = self.moment.unsettled[first.inode][1]
        grows = (e for e in since if isinstance(e, Grow) and e.forced_at >= self.moment.cut)
        return self._lose(grow for grow in grows if grow.number >= first.number)

    # Helpers

    def _garbles(self, effect: Data) -> int:
        """The units of `effect` that can show garbage (rule 7)."""
        new = mask_of(effect.new_from, BLOCK) if self.garbage else 0
        return sum(unit for unit in self.units if unit & new & effect.units)

    def _changed_units(self, effect: Data) -> list[int]:
        changed = _unlike(effect.content, effect.before) & effect.units
        return [unit for unit in self.units if unit & changed]

    def _calls(self) -> list[list[Effect]]:
        return self._some(list(self.moment.by_op.values()))

    def _groups(self, items: Sequence[T], count: int) -> Iterator[tuple[T, ...]]:
        """Every group of `count` items, among as many of them as the width allows."""
        most = count
        while comb(most + 1, count) <= self.width:
            most += 1
        return combinations(self._some(items, most), count)

    def _some(self, items: Sequence[T], most: int = 0) -> list[T]:
        return spread(items, most or self.width, self.random)


def _unlike(content: bytes, other: bytes | None) -> int:
    """The mask of the bytes in which two blocks differ."""
    other = other or ZEROS
    return sum(
        1 << bit
        for bit, at in enumerate(range(0, BLOCK, MASK_BIT_BYTES))
        if content[at : at + MASK_BIT_BYTES] != other[at : at + MASK_BIT_BYTES]
    )
