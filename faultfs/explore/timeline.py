"""The effects of one trace under one set of rules, and its moment at any cut."""

from bisect import bisect_left
from collections.abc import Hashable
from functools import cached_property
from itertools import accumulate
from operator import attrgetter
from weakref import WeakValueDictionary

from faultfs.explore.checkpoints import Checkpoints
from faultfs.explore.effects import NEVER, Data, Effect, effects_of, unit_masks
from faultfs.explore.moment import Moment
from faultfs.models import Device, Model
from faultfs.trace.operations import Chmod, Create, Link, Remove, Rename, Sync, Trace, Truncate
from faultfs.trace.subjects import Subjects
from faultfs.trace.tree import BLOCK

op_of = attrgetter("op")

_BYTES_PER_NODE, _BYTES_PER_PENDING_EFFECT = 80, 300


class Timeline:
    """Between two syncs the choices only widen, so each state also exists at the next **end**:
    the last cut before something is forced.
    """

    def __init__(self, trace: Trace, model: Model, device: Device) -> None:
        self.trace, self.subjects = trace, Subjects.of(trace)
        self.effects = effects_of(self.subjects, model, device)
        # Modes are never lost. Before a failed sync, other effects still needed what it strands.
        self._barriers = [
            index
            for index, op in enumerate(trace.ops)
            if isinstance(op, Chmod) or (isinstance(op, Sync) and op.failed)
        ]
        self.fresh_writes = [
            effect
            for effect in (self.effects if any(e.frees for e in self.effects) else ())
            if isinstance(effect, Data) and effect.previous is None
        ]
        """The writes that could take freed blocks."""
        first = Moment(0, self.effects, [], 0, trace.base.nodes, {}, {}, {})
        self._moments = Checkpoints(first, len(trace.ops))

    @staticmethod
    def of(trace: Trace, model: Model, device: Device) -> "Timeline":
        """Models that differ only in rules that this trace never meets share a timeline."""
        types = set(map(type, trace.ops))
        changes_names = not types.isdisjoint((Create, Link, Remove, Rename, Truncate))
        key = (
            id(trace),
            len(unit_masks(model, device)),
            model.size_waits,
            changes_names and (model.ordered, model.keeps_name, model.split_move),
        )
        if (timeline := _SHARED.get(key)) is None:
            timeline = _SHARED[key] = Timeline(trace, model, device)
        return timeline

    @cached_property
    def ends(self) -> list[int]:
        forcing = {effect.forced_at for effect in self.effects} - {NEVER}
        return sorted({len(self.trace.ops), *forcing, *self._barriers})

    @cached_property
    def last_cuts(self) -> list[int]:
        """By cut: the last cut at which all later effects can still be missing."""
        ops = self.trace.ops
        deadlines = [len(ops)] * (len(ops) + 1)
        for effect in self.effects:
            if effect.forced_at < deadlines[effect.op]:
                deadlines[effect.op] = effect.forced_at
        for index in self._barriers:
            if isinstance(ops[index], Chmod):
                deadlines[index] = index
        return list(accumulate(reversed(deadlines), min))[::-1]

    def writers(self, freer: Effect, cut: int) -> range:
        """Where in `fresh_writes` the writes are that could take what `freer` frees (rule 8)."""
        writes = self.fresh_writes if freer.frees else []
        return range(*(bisect_left(writes, op, key=op_of) for op in (freer.op + 1, cut)))

    def emitted(self, first: int, stop: int) -> list[Effect]:
        """The effects of the operations from `first` up to `stop`."""
        return self.effects[self.count_before(first) : self.count_before(stop)]

    def count_before(self, cut: int) -> int:
        return bisect_left(self.effects, cut, key=op_of)

    def moment(self, cut: int) -> Moment:
        return self._moments.at(cut, self._advance)

    def _advance(self, moment: Moment, origin: int, cut: int) -> tuple[Moment, int]:
        passed = bisect_left(self._barriers, cut)
        first_cut = self._barriers[passed - 1] + 1 if passed else 0
        emitted = self.emitted(origin, cut)
        later = moment.advanced(cut, first_cut, self.trace.ops[origin:cut], emitted)
        deaths = self._deaths
        for _, inode in deaths[bisect_left(deaths, (origin,)) : bisect_left(deaths, (cut,))]:
            del later.durable[inode]
        blocks = {
            (effect.inode, effect.block)
            for effect in emitted
            if isinstance(effect, Data) and effect.inode in later.durable
        }
        size_bytes = len(later.durable) * _BYTES_PER_NODE + len(blocks) * BLOCK
        return later, size_bytes + len(later.pending) * _BYTES_PER_PENDING_EFFECT

    @cached_property
    def _deaths(self) -> list[tuple[int, int]]:
        """In order: an operation, and a file that no state can show after it."""
        deaths = {inode: op for op, inode in self.subjects.last_uses.items()}
        for effect in self.effects if deaths else ():
            for inode in (effect.inode, self.subjects.unlinked.get(effect.op)):
                if inode in deaths:
                    deaths[inode] = max(deaths[inode], effect.forced_at)
        return sorted((op, inode) for inode, op in deaths.items() if op != NEVER)


_SHARED: WeakValueDictionary[Hashable, Timeline] = WeakValueDictionary()
