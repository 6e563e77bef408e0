"""The ways in which a power loss at one cut can deviate from keeping everything."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import TypeVar

from faultfs.explore.effects import MASK_BIT_BYTES, Data, Effect, Name, mask_of, unit_masks
from faultfs.explore.moment import Fates, Moment
from faultfs.explore.state import LOST, WHOLE, Crash, Fate, Reuse
from faultfs.explore.timeline import Timeline
from faultfs.models import Device, Model
from faultfs.trace.tree import BLOCK, ZEROS

E = TypeVar("E", bound=Effect)

Piece = tuple[Data, int]
"""One unit of a data effect, as a mask."""


@dataclass(frozen=True)
class Rules:
    """A timeline, with what its model and device let a pending write turn into."""

    timeline: Timeline
    model: Model
    device: Device

    @cached_property
    def units(self) -> list[int]:
        return unit_masks(self.model, self.device)

    @property
    def destroys(self) -> bool:
        return not self.device.powersafe and not self.model.copies_on_write

    def garbles(self, effect: Data) -> int:
        """The units of `effect` that can show garbage (rule 7)."""
        new = mask_of(effect.new_from, BLOCK) & effect.units if self.model.garbage else 0
        return WHOLE if new and len(self.units) == 1 else new

    def garbled(self, effect: Data, mask: int = WHOLE) -> Fate:
        """Garbage in these units where that can be, and the rest kept."""
        garbled = self.garbles(effect) & mask
        return Fate(effect.units & ~garbled, garbled)

    def pieces(self, effects: Iterable[Effect]) -> list[Piece]:
        """The units in which these effects change bytes, in order."""
        return [
            (effect, unit)
            for effect in effects
            if isinstance(effect, Data)
            for changed in [unlike(effect.content, effect.before) & effect.units]
            for unit in self.units
            if unit & changed
        ]

    def writers(self, freer: Effect, cut: int) -> range:
        return self.timeline.writers(freer, cut) if self.model.reuse else range(0)


class Deviations:
    """Builds the crashes of one cut. It is cheap to hold, since it looks its moment up anew."""

    __slots__ = ("_focus", "cut", "rules")

    def __init__(self, rules: Rules, cut: int, focus: Collection[int] | None = None) -> None:
        self.rules, self.cut, self._focus = rules, cut, focus

    @property
    def moment(self) -> Moment:
        return self.rules.timeline.moment(self.cut)

    @property
    def pending(self) -> list[Effect]:
        """Like `data` and `names`, it has only the effects on the files in focus."""
        return self._focused(self.moment.pending)

    @property
    def data(self) -> list[Data]:
        return self._focused(self.moment.data)

    @property
    def names(self) -> list[Name]:
        return self._focused(self.moment.names)

    def _focused(self, effects: list[E]) -> list[E]:
        if self._focus is None:
            return effects
        unlinked = self.rules.timeline.subjects.unlinked
        return [e for e in effects if e.inode in self._focus or unlinked.get(e.op) in self._focus]

    def call(self, op: int) -> list[Effect]:
        """The effects of one operation that are pending here."""
        return [e for e in self.rules.timeline.emitted(op, op + 1) if e.forced_at >= self.cut]

    def crash(self, fates: Fates, reused: Iterable[Reuse] = ()) -> Crash:
        """These fates, and the loss of whatever needs an effect that is not whole."""
        model, device = self.rules.model.name, self.rules.device
        return Crash("power", self.cut, model, device, self.moment.without(fates), tuple(reused))

    def lose(self, effects: Iterable[Effect]) -> Crash:
        return self.crash(lost(effects))

    def keep_only(self, effects: Iterable[Effect]) -> Crash:
        return self._keep(self.moment.nothing, effects)

    def keep_only_data(self, effects: Iterable[Effect]) -> Crash:
        """All other data is lost, but names and sizes stay, so that what is kept shows."""
        return self._keep(self.moment.no_data, effects)

    def keep_only_piece(self, effect: Data, unit: int) -> Crash:
        fates = self.keep_only_data([effect]).fates
        return self.crash(fates if unit == effect.units else fates | {effect.number: Fate(unit)})

    def _keep(self, fates: Fates, effects: Iterable[Effect]) -> Crash:
        return self.crash(self.moment.restore(fates, [effect.number for effect in effects]))

    def harm(self, fates: Fates) -> Crash:
        """Like `crash`, but no later write to the same units covers the harm."""
        moment, all_fates = self.moment, fates.copy()
        for number, fate in fates.items():
            if isinstance(effect := moment.effects[number], Data):
                harmed = effect.units & ~fate.kept
                for later in moment.by_block[effect.inode, effect.block]:
                    if later.number > number and later.units & harmed and later.number not in fates:
                        kept = all_fates.get(later.number, Fate(later.units)).kept
                        all_fates[later.number] = Fate(kept & ~harmed)
        return self.crash(all_fates)

    def random_fate(self, effect: Data, random: Random) -> Fate | None:
        """Each fate of each unit that the call touched is as likely. None stands for kept."""
        garbles, kept, garbled, destroyed = self.rules.garbles(effect), effect.units, 0, 0
        for unit in self.rules.units:
            if unit & effect.touched:
                ways = 2 + bool(unit & garbles) + self.rules.destroys
                way = int(random.random() * ways)
                kept &= ~unit if way else WHOLE
                if way == 2 and unit & garbles:
                    garbled |= unit
                elif way >= 2:
                    destroyed |= unit
        return None if kept == effect.units else Fate(kept, garbled, destroyed)


def lost(effects: Iterable[Effect]) -> Fates:
    return {effect.number: LOST for effect in effects}


def torn(pieces: Iterable[Piece]) -> Fates:
    """The fates by which these pieces are lost, and the rest of their effects is kept."""
    fates: Fates = {}
    for effect, unit in pieces:
        fates[effect.number] = Fate(fates.get(effect.number, Fate(effect.units)).kept & ~unit)
    return fates


def data_of(effects: Sequence[Effect]) -> list[Data]:
    return [effect for effect in effects if isinstance(effect, Data)]


def unlike(content: bytes, other: bytes | None) -> int:
    """The mask of the bytes in which two blocks differ."""
    other = other or ZEROS
    return sum(
        1 << bit
        for bit, at in enumerate(range(0, BLOCK, MASK_BIT_BYTES))
        if content[at : at + MASK_BIT_BYTES] != other[at : at + MASK_BIT_BYTES]
    )
