"""Decides exactly whether a model allows a real crashed tree, by finding a crash that leaves it.

Trying every crash would take too long, so the tree guides the search. Each entry, and each file's
size, was set last by one effect: that one is kept, and all later ones on it are lost. A choice of
these is sound if nothing kept needs something lost. Data is then matched unit by unit. What an
effect needs, and what forces it, comes from `faultfs.explore` alone. Modes are out of scope.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from faultfs.explore import Crash, PowerLoss
from faultfs.explore.effects import MASK_BIT_BYTES, Data, Effect, Entry, Name, Resize, unit_masks
from faultfs.explore.moment import Fates
from faultfs.explore.state import LOST, Fate, Reuse
from faultfs.trace.tree import BLOCK, ROOT, ZEROS, Directory, File, Symlink, Tree, blocks_in

Goal = Callable[["_Choice"], Iterator["_Choice"]]
"""Yields each way to extend a choice so that one more part of the tree is explained."""


@dataclass(frozen=True)
class _Choice:
    fates: Fates
    """What is not needed yet counts as lost."""
    lost: frozenset[int] = frozenset()
    """Effects that must not be kept whole."""
    twins: dict[int, int] = field(default_factory=dict)
    """The real inode of each of the trace's."""
    reused: tuple[Reuse, ...] = ()
    goals: tuple[Goal, ...] = ()


def explain(space: PowerLoss, cut: int, real: Tree, deadline: float = math.inf) -> Crash | None:
    """A crash at `cut` that leaves `real`, where garbage may hold any bytes.

    None if there is no such crash, or if `time.time` passes `deadline` first.
    """
    search = _Search(space, cut, real)
    start = _Choice(search.moment.nothing, twins={ROOT: ROOT}, goals=search.entries(ROOT, ROOT))
    stack = [iter([start])]
    while stack and time.time() < deadline:
        if (choice := next(stack[-1], None)) is None:
            stack.pop()
        elif choice.goals:
            stack.append(choice.goals[0](choice))
        else:
            return Crash("power", cut, space.model.name, space.device, choice.fates, choice.reused)
    return None


def _span(unit: int) -> slice:
    first = (unit & -unit).bit_length() - 1
    return slice(first * MASK_BIT_BYTES, unit.bit_length() * MASK_BIT_BYTES)


class _Search:
    def __init__(self, space: PowerLoss, cut: int, real: Tree) -> None:
        self.moment, self._real = space.moment(cut), real
        self._model, self._units = space.model, unit_masks(space.model, space.device)
        self._fresh = [
            effect
            for effect in space.effects
            if isinstance(effect, Data) and effect.before is None and effect.op < cut
        ]
        self._changes: dict[Entry, list[Name]] = {}
        for effect in self.moment.names:
            for entry in effect.entries:
                self._changes.setdefault(entry, []).append(effect)

    def _next(
        self,
        choice: _Choice,
        keep: Sequence[Effect] = (),
        lose: Sequence[Effect] = (),
        goals: tuple[Goal, ...] = (),
        twin: dict[int, int] | None = None,
    ) -> Iterator[_Choice]:
        """The choice with its first goal met in this way, unless that contradicts it."""
        fates = self.moment.restore(choice.fates, (effect.number for effect in keep))
        lost = choice.lost | {effect.number for effect in lose}
        if lost <= fates.keys():
            twins = choice.twins | (twin or {})
            yield _Choice(fates, lost, twins, choice.reused, goals + choice.goals[1:])

    # Names

    def entries(self, inode: int, real_inode: int) -> tuple[Goal, ...]:
        durable, real = self.moment.durable[inode], self._real.directory(real_inode).entries
        assert isinstance(durable, Directory)
        names = {*durable.entries, *real, *(name for at, name in self._changes if at == inode)}
        return tuple(
            partial(self._entry, (inode, name), durable.entries.get(name), real.get(name))
            for name in sorted(names)
        )

    def _entry(
        self, entry: Entry, durable: int | None, real: int | None, choice: _Choice
    ) -> Iterator[_Choice]:
        changes = self._changes.get(entry, [])
        for count in range(len(changes), -1, -1):
            inode = changes[count - 1].entries[entry] if count else durable
            way = partial(self._next, choice, changes[:count], changes[count:])
            if inode is None or real is None:
                yield from way() if inode == real else ()
            elif inode in choice.twins or real in choice.twins.values():
                yield from way() if choice.twins.get(inode) == real else ()
            elif (goals := self._contents(inode, real)) is not None:
                yield from way(goals, {inode: real})

    def _contents(self, inode: int, real_inode: int) -> tuple[Goal, ...] | None:
        node, real = self.moment.durable[inode], self._real.nodes[real_inode]
        if isinstance(node, File) and isinstance(real, File):
            return (partial(self._file, inode, real),)
        if isinstance(node, Directory) and isinstance(real, Directory):
            return self.entries(inode, real_inode)
        return () if isinstance(node, Symlink) and node == real else None

    # Contents

    def _file(self, inode: int, real: File, choice: _Choice) -> Iterator[_Choice]:
        tail = self.moment.unsettled[inode][1] if inode in self.moment.unsettled else []
        sizes = [effect for effect in tail if not isinstance(effect, Data)]
        for count in range(len(sizes), -1, -1):
            if count and getattr(sizes[count - 1], "size", None) != real.size:
                continue
            for sized in self._next(choice, sizes[count - 1 : count], sizes[count:]):
                floor = self._floor(inode, sized.fates)
                if floor.size == real.size:
                    goals = tuple(
                        partial(self._block, inode, tail, index, floor, real)
                        for index in floor.blocks_unlike(real)
                    )
                    yield replace(sized, goals=goals + sized.goals)

    def _floor(self, inode: int, fates: Fates) -> File:
        """The file with all its optional data lost."""
        moment = self.moment
        unsettled = {inode: moment.unsettled[inode]} if inode in moment.unsettled else {}
        alone = replace(
            moment, pending=[], durable={inode: moment.durable[inode]}, unsettled=unsettled
        )
        return alone.image(fates).file(inode)

    def _block(
        self, inode: int, tail: list[Effect], index: int, floor: File, real: File, choice: _Choice
    ) -> Iterator[_Choice]:
        """Explain a block that differs from `floor`."""
        end = min(real.size - index * BLOCK, BLOCK)
        old, new = ((file.block(index) or ZEROS)[:end] for file in (floor, real))
        fates, unexplained = choice.fates.copy(), []
        for unit in self._units:
            if old[_span(unit)] != new[_span(unit)]:
                options = self._options(tail, index, unit, choice.fates)
                if not self._match(options, unit, old, new, fates):
                    unexplained.append(unit)
        choice = replace(choice, fates=fates)
        if unexplained:
            yield from self._reuse(inode, index, unexplained, new, choice)
        else:
            yield from self._next(choice)

    def _options(self, tail: list[Effect], index: int, unit: int, fates: Fates) -> list[Data]:
        """The optional data effects that could show in a unit, in order."""
        options: list[Data] = []
        for effect in tail:
            kept = effect.number not in fates
            if isinstance(effect, Resize) and kept and blocks_in(effect.size) <= index:
                options = []
            elif isinstance(effect, Data) and effect.block == index and effect.units & unit:
                if kept:
                    options = []
                elif fates.keys().isdisjoint(effect.needs):
                    options.append(effect)
        return options

    def _match(self, options: list[Data], unit: int, old: bytes, new: bytes, fates: Fates) -> bool:
        span = _span(unit)
        span = slice(span.start, min(span.stop, len(new)))

        def mark(effect: Data, kept: int = 0, garbled: int = 0) -> None:
            fate = fates.get(effect.number, LOST)
            fates[effect.number] = Fate(fate.kept | kept, fate.garbled | garbled)
            if fates[effect.number] == Fate(effect.units):
                del fates[effect.number]

        for effect in reversed(options):
            if effect.content[span] == new[span]:
                mark(effect, kept=unit)
                return True
        for position, garbler in enumerate(options if self._model.garbage else ()):  # rule 7
            if garbler.new_from < span.stop:
                spared = slice(span.start, max(span.start, garbler.new_from))
                earlier = [e for e in options[:position] if e.content[spared] == new[spared]]
                if earlier or old[spared] == new[spared]:
                    for effect in earlier[-1:]:
                        mark(effect, kept=unit)
                    mark(garbler, garbled=unit)
                    return True
        return False

    def _reuse(
        self, inode: int, index: int, units: list[int], new: bytes, choice: _Choice
    ) -> Iterator[_Choice]:
        """Rule 8: any bytes may lie in a block whose freeing is lost."""
        for freer in self.moment.pending if self._model.reuse else ():
            if not freer.frees or freer.frees[0] != inode or index not in freer.frees[1]:
                continue
            if not (writers := [effect for effect in self._fresh if effect.op > freer.op]):
                continue
            reused = []
            for unit in units:
                span = _span(unit)
                same = [w for w in writers if w.content[: len(new)][span] == new[span]]
                writer = (same or writers)[0].number
                reused.append(Reuse(freer.number, index, unit, writer, garbage=not same))
            for found in self._next(choice, lose=[freer]):
                yield replace(found, reused=(*found.reused, *reused))
