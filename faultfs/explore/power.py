"""Explores what a power loss can leave of a trace, under one model and on one device."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import accumulate
from random import Random

from msgspec.structs import replace

from faultfs.explore.deviations import Deviations, Plan
from faultfs.explore.effects import NEVER, Data, Effect, effects_of, unit_masks
from faultfs.explore.moment import Cursor, Fates, Moment
from faultfs.explore.nearest import carried_over, half_written, with_fates
from faultfs.explore.sampling import Cuts
from faultfs.explore.shrink import shrink
from faultfs.explore.space import DEFAULT_LIMIT, EVERY_CUT_UP_TO, CallFate, Space
from faultfs.explore.state import LOST, Crash, Reuse, State
from faultfs.models import DEFAULT_DEVICE, Device, Model
from faultfs.trace.operations import Chmod, Sync, Trace
from faultfs.trace.tree import Tree

Family = Callable[[Deviations], Iterable[Plan]]
Tier = tuple[Family, Cuts, int]
"""With the weight of its budget."""

_CACHED_EFFECTS_AND_NODES = 200_000
_EFFECTS_APPLIED, _FEWEST_STATES = 2_000_000, 400
"""A state costs as much as is pending, so thousands of unsynced writes get fewer states."""
_SMALL_SPACE_DIVISOR = 4
"""A search that has used less than this part of its limit goes on to several deviations."""


class PowerLoss(Space):
    """Between two syncs the choices only widen, so every state exists at the **end** of such a
    stretch. Most families are tried there; the cheap ones also after each call inside it, where
    "keep everything" means something else.
    """

    def __init__(self, trace: Trace, model: Model, device: Device = DEFAULT_DEVICE) -> None:
        super().__init__(trace)
        self.model, self.device = model, device
        self.effects = effects_of(trace, model, device)
        self._forced_by: dict[int, list[Effect]] = {}
        # By operation: the last cut at which all its effects can still be missing.
        deadlines = [len(trace.ops)] * (len(trace.ops) + 1)
        for effect in self.effects:
            if effect.forced_at != NEVER:
                self._forced_by.setdefault(effect.forced_at, []).append(effect)
                deadlines[effect.op] = min(deadlines[effect.op], effect.forced_at)
        self._ends = {len(trace.ops), *self._forced_by}
        for index, op in enumerate(trace.ops):
            if isinstance(op, Chmod):
                deadlines[index] = index
            if isinstance(op, Chmod) or (isinstance(op, Sync) and op.failed):
                self._ends.add(index)
        self._last_cut = list(accumulate(reversed(deadlines), min))[::-1]
        self._fresh_writes = [
            effect
            for effect in (self.effects if model.reuse else ())
            if isinstance(effect, Data) and effect.before is None
        ]
        self._cursor = Cursor(trace, self.effects, self._forced_by)
        self._moments: dict[int, Moment] = {}
        self._cached = 0

    def explore(self, limit: int = DEFAULT_LIMIT, seed: int = 0, start: int = 0) -> Iterator[State]:
        search = _Search(self, Random(seed), start)
        ends = Cuts(self.trace.ops, sorted(cut for cut in self._ends if cut >= start))
        after_calls = {effect.op + 1 for effect in self.effects if effect.op >= start - 1}
        inner = Cuts(self.trace.ops, sorted(after_calls - self._ends))
        self.exhaustive = False
        budget = max(limit, 2 * EVERY_CUT_UP_TO)
        yield from search.run(Deviations.extremes, ends, budget)
        yield from search.run(Deviations.all_kept, inner, budget)
        if ends.all and all(effect.forced_at != NEVER for effect in self.effects):
            ends = Cuts(self.trace.ops, ends.all[:-1])  # one state, which needs no share
        tiers: list[Tier] = [
            (Deviations.names_and_sizes, ends, 3),
            (Deviations.classes, ends, 2),
            (Deviations.files, ends, 2),
            (Deviations.writes, ends, 3),
            (Deviations.classes, inner, 1),
            (Deviations.blocks, ends, 4),
            (Deviations.reused_blocks, ends, 1),
            (Deviations.sectors, ends, 4),
            (Deviations.last_call, inner, 1),
            (Deviations.reused_sectors, ends, 1),
            (Deviations.one_call_lost, inner, 2),
            (search.everything_or_combinations, ends, 2),
            (search.random_states, ends, 1),
        ]
        affordable = max(_EFFECTS_APPLIED // self._most_pending(), _FEWEST_STATES)
        yield from search.run_all(tiers, min(max(limit - search.found, limit // 2), affordable))
        rest = Cuts(self.trace.ops, [cut for cut in ends.all if cut not in search.complete])
        tiers = [
            (Deviations.reused_by_any_write, rest, 1),
            (partial(Deviations.several_effects, count=2), rest, 1),
            (partial(Deviations.several_effects, count=3), rest, 2),
            (Deviations.two_sectors, rest, 1),
        ]
        yield from search.run_all(
            tiers, min(limit // _SMALL_SPACE_DIVISOR, affordable) - search.found
        )
        self.exhaustive = search.complete.issuperset(ends.all)

    def _most_pending(self) -> int:
        changes = [0] * (len(self.trace.ops) + 1)
        for effect in self.effects:
            changes[effect.op] += 1
            changes[min(effect.forced_at, len(self.trace.ops))] -= 1
        return max(1, *accumulate(changes))

    def image(self, crash: Crash) -> Tree:
        return self.moment(crash.cut).image(crash.fates, crash.reused)

    def at(self, crash: Crash, cut: int) -> Crash:
        first, stop = (bisect_left(self.effects, c, key=_op_of) for c in (crash.cut, cut))
        fates = {number: fate for number, fate in crash.fates.items() if number < stop}
        return replace(crash, cut=cut, fates=fates | dict.fromkeys(range(first, stop), LOST))

    def sample(self, cut: int, random: Random) -> Crash:
        deviations = self.deviations(cut, random, width=8)
        if random.random() < 1 / 3:
            return self.crash(cut, random.choice(list(deviations.extremes())))
        return self.crash(cut, deviations.random_state)

    def shrink(self, crash: Crash, fails: Callable[[Crash], bool]) -> Crash:
        return shrink(self.moment(crash.cut), crash, fails)

    def losing(self, cut: int, fates: Mapping[int, CallFate]) -> Iterator[Crash]:
        seen = []
        for plan in with_fates(self.deviations(cut, Random(0), width=4), fates):
            if (crash := self.crash(cut, plan)) not in seen:
                seen.append(crash)
                yield crash

    def _alike(self, space: Space, crash: Crash, image: Tree) -> Iterator[Crash]:
        cut = crash.cut + bool(crash.partial)
        deviations = self.deviations(cut, Random(0), width=4)
        if isinstance(space, PowerLoss):
            plans = carried_over(deviations, space.moment(cut), crash)
        else:
            plans = half_written(deviations, self.trace.ops, crash)
        return filter(self.allows, (self.crash(cut, plan) for plan in plans))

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
            first, stop = (bisect_left(self.effects, i, key=_op_of) for i in (op, op + 1))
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
        writers = (e.number for e in self._fresh_writes if freer.op < e.op < crash.cut)
        return freer.frees is not None and reuse.block in freer.frees[1] and reuse.writer in writers

    def moment(self, cut: int) -> Moment:
        if cut not in self._moments:
            if cut < self._cursor.cut:
                self._cursor = Cursor(self.trace, self.effects, self._forced_by)
            if self._cached > _CACHED_EFFECTS_AND_NODES:
                self._moments, self._cached = {}, 0
            moment = self._moments[cut] = self._cursor.advance(cut)
            self._cached += len(moment.pending) + len(moment.durable)
        return self._moments[cut]

    def deviations(self, cut: int, random: Random, width: int) -> Deviations:
        destroys = not self.device.powersafe and not self.model.copies_on_write
        units, garbage = unit_masks(self.model, self.device), self.model.garbage
        moment = self.moment(cut)
        return Deviations(moment, units, garbage, destroys, self._fresh_writes, random, width)

    def crash(self, cut: int, plan: Plan) -> Crash:
        planned = plan()
        fates, reused = planned if isinstance(planned, tuple) else (planned, ())
        return Crash("power", cut, self.model.name, self.device, fates, reused)

    def cuts(self, crash: Crash) -> range:
        """Every cut at which the same effects survive in the same way."""
        moment, effects = self.moment(crash.cut), self.effects
        first = max([moment.first_cut, *(effects[r.writer].op + 1 for r in crash.reused)])
        first = max(first, _after_last_survivor(moment, crash.fates))
        last = min([self._last_cut[crash.cut], *[effects[n].forced_at for n in crash.fates]])
        return range(first, last + 1)


def _op_of(effect: Effect) -> int:
    return effect.op


def _after_last_survivor(moment: Moment, fates: Fates) -> int:
    survivors = (e for e in reversed(moment.pending) if fates.get(e.number) != LOST)
    return next((effect.op + 1 for effect in survivors), 0)


class _Search:
    """One exploration: spends each family's budget evenly over its cuts, and drops repeats."""

    def __init__(self, space: PowerLoss, random: Random, start: int) -> None:
        self.found = 0
        self.complete: set[int] = set()
        """The cuts at which every state was given."""
        self._space, self._random, self._start = space, random, start
        self._plans: set[int] = set()
        self._cuts_by_digest: dict[int, list[range]] = {}

    def run_all(self, tiers: list[Tier], budget: int) -> Iterator[State]:
        """What one tier does not spend goes to those after it."""
        stop, weight_left = self.found + budget, sum(weight for _, _, weight in tiers)
        for family, cuts, weight in tiers:
            yield from self.run(family, cuts, -(-(stop - self.found) * weight // weight_left))
            weight_left -= weight

    def run(self, family: Family, among: Cuts, budget: int) -> Iterator[State]:
        stop = self.found + budget
        cuts = among.sample(max(-(-budget // 2), 0), self._random)
        for visited, cut in enumerate(cuts):
            share = max(2, (stop - self.found) // (len(cuts) - visited))
            plans = list(family(self._space.deviations(cut, self._random, share)))
            if len(plans) > share:
                self._random.shuffle(plans)
            enough = self.found + share
            for tried, plan in enumerate(plans):
                if self.found >= enough or tried >= 4 * share:
                    self.complete.discard(cut)
                    break
                if state := self._state(self._space.crash(cut, plan)):
                    self.found += 1
                    yield state

    def everything_or_combinations(self, deviations: Deviations) -> Iterable[Plan]:
        if (plans := deviations.everything()) is None:
            return deviations.combinations()
        self.complete.add(deviations.moment.cut)
        return plans

    def random_states(self, deviations: Deviations) -> Iterable[Plan]:
        return () if deviations.moment.cut in self.complete else deviations.random_states()

    def _state(self, crash: Crash) -> State | None:
        plan = hash((crash.cut, frozenset(crash.fates.items()), crash.reused))
        if plan in self._plans:
            return None
        self._plans.add(plan)
        image, cuts = self._space.image(crash), self._space.cuts(crash)
        first, digest = max(cuts.start, self._start), image.digest()
        earlier = self._cuts_by_digest.setdefault(digest, [])
        for other in earlier:
            if other.start <= first and cuts.stop <= other.stop:
                return None
        earlier.append(range(first, cuts.stop))
        return State(crash, image, digest, earlier[-1])
