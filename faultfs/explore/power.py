"""Explores what a power loss can leave of a trace, under one model and on one device."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from random import Random

from msgspec.structs import replace

from faultfs.explore.deviations import Deviations, Rules
from faultfs.explore.exposure import Exposure
from faultfs.explore.moment import Fates, Moment
from faultfs.explore.nearest import carried_over, half_written, with_fates
from faultfs.explore.order import Budget, Order
from faultfs.explore.shrink import shrink
from faultfs.explore.space import CallFate, Space
from faultfs.explore.state import LOST, Crash, Reuse
from faultfs.explore.strategies import POWER
from faultfs.explore.strategies.mixed import mixed
from faultfs.explore.timeline import Timeline
from faultfs.models import DEFAULT_DEVICE, MODELS, Device, Model
from faultfs.trace.operations import Trace
from faultfs.trace.tree import Tree

_LAST_FATES: tuple[CallFate, ...] = ("garbled", "kept")
_FIRST_CALLS = 3


class PowerLoss(Space):
    fault = "power"

    def __init__(self, trace: Trace, model: Model, device: Device = DEFAULT_DEVICE) -> None:
        super().__init__(trace)
        self.model, self.device = model, device
        self._timeline = Timeline.of(trace, model, device)
        self.effects = self._timeline.effects
        self.rules = Rules(self._timeline, model, device)

    def order(self, budget: Budget, seed: int, start: int, focus: Sequence[str]) -> Order[Exposure]:
        lane = list(MODELS).index(self.model.name) if self.model.name in MODELS else 0
        return Order(POWER, Exposure(self.rules, start, focus), self.state, budget, seed, lane)

    def image(self, crash: Crash) -> Tree:
        return self.moment(crash.cut).image(crash.fates, crash.reused)

    def at(self, crash: Crash, cut: int) -> Crash:
        first, stop = map(self._timeline.count_before, (crash.cut, cut))
        fates = {number: fate for number, fate in crash.fates.items() if number < stop}
        return replace(crash, cut=cut, fates=fates | dict.fromkeys(range(first, stop), LOST))

    def sample(self, cut: int, random: Random) -> Crash:
        at = Deviations(self.rules, cut)
        if random.random() < 1 / 3:
            return at.lose(random.choice([[], at.pending]))
        return mixed(at, random)

    def shrink(self, crash: Crash, fails: Callable[[Crash], bool]) -> Crash:
        return shrink(self.moment(crash.cut), crash, fails)

    def losing(self, cut: int, fates: Mapping[int, CallFate]) -> Iterator[Crash]:
        seen = []
        for crash in with_fates(Deviations(self.rules, cut), fates):
            if crash not in seen:
                seen.append(crash)
                yield crash

    def extremes(self, cut: int) -> Iterator[Crash]:
        """All that is pending is lost, or all but the last call, or only one of the first calls."""
        pending = sorted(self.moment(cut).by_op)
        lost: dict[int, CallFate] = dict.fromkeys(pending, "lost")
        ways = [lost]
        ways += (lost | {last: fate} for last in pending[-1:] for fate in _LAST_FATES)
        ways += ({op: "lost"} for op in pending[:_FIRST_CALLS])
        return (next(self.losing(cut, fates)) for fates in ways)

    def _alike(self, space: Space, crash: Crash, image: Tree) -> Iterator[Crash]:
        at = Deviations(self.rules, crash.cut + bool(crash.partial))
        if isinstance(space, PowerLoss):
            return filter(self.allows, carried_over(at, space.effects, crash))
        return half_written(at, self.trace.ops, crash)

    def harmed(self, crash: Crash) -> list[int]:
        return sorted({self.effects[number].op for number in crash.fates})

    def sparing(self, crash: Crash, ops: Collection[int]) -> Crash:
        numbers = [number for number in crash.fates if self.effects[number].op in ops]
        fates = self.moment(crash.cut).restore(crash.fates, numbers)
        return replace(
            crash, fates=fates, reused=tuple(r for r in crash.reused if r.freer in fates)
        )

    def fates(self, crash: Crash) -> dict[int, CallFate]:
        found: dict[int, CallFate] = {}
        for op in self.moment(crash.cut).by_op:
            first, stop = map(self._timeline.count_before, (op, op + 1))
            fates = [crash.fates.get(number) for number in range(first, stop)]
            if any(fate is not None and (fate.garbled or fate.destroyed) for fate in fates):
                found[op] = "garbled"
            elif all(fate is None for fate in fates):
                found[op] = "kept"
            else:
                found[op] = "lost" if all(fate == LOST for fate in fates) else "torn"
        return found

    def allows(self, crash: Crash) -> bool:
        if not 0 <= crash.cut <= len(self.trace.ops):
            return False
        moment = self.moment(crash.cut)
        return (
            crash.fates.keys() <= moment.nothing.keys()
            and moment.without(crash.fates.copy()) == crash.fates
            and all(self._allows_reuse(crash, reuse) for reuse in crash.reused)
        )

    def _allows_reuse(self, crash: Crash, reuse: Reuse) -> bool:
        if reuse.freer not in crash.fates:
            return False
        freer = self.effects[reuse.freer]
        fresh = self._timeline.fresh_writes
        writers = (fresh[position].number for position in self.rules.writers(freer, crash.cut))
        return freer.frees is not None and reuse.block in freer.frees[1] and reuse.writer in writers

    def moment(self, cut: int) -> Moment:
        return self._timeline.moment(cut)

    def cuts(self, crash: Crash) -> range:
        moment, effects = self.moment(crash.cut), self.effects
        first = max([moment.first_cut, *(effects[r.writer].op + 1 for r in crash.reused)])
        first = max(first, _after_last_survivor(moment, crash.fates))
        last = self._timeline.last_cuts[crash.cut]
        last = min([last, *[effects[number].forced_at for number in crash.fates]])
        return range(first, last + 1)


def _after_last_survivor(moment: Moment, fates: Fates) -> int:
    survivors = (e for e in reversed(moment.pending) if fates.get(e.number) != LOST)
    return next((effect.op + 1 for effect in survivors), 0)
