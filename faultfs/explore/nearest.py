"""Finds the power loss that comes nearest to a crash of another trace, model or fault."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from faultfs.explore.deviations import Deviations, lost, torn
from faultfs.explore.effects import Data, Effect, Grow, Name
from faultfs.explore.moment import Fates
from faultfs.explore.space import CallFate
from faultfs.explore.state import LOST, WHOLE, Crash, Fate, Reuse
from faultfs.trace.operations import Op, Write
from faultfs.trace.tree import BLOCK


def with_fates(at: Deviations, wanted: Mapping[int, CallFate]) -> Iterator[Crash]:
    """`torn` says little, so there is one crash for each common way to tear a call."""
    moment = at.moment
    fixed: Fates = {}
    tears = []
    for op, fate in wanted.items():
        effects = moment.by_op.get(op, [])
        if fate == "lost":
            fixed |= lost(effects)
        elif fate == "garbled":
            fixed |= {e.number: _garbled(at, e) for e in effects if isinstance(e, Data)}
        elif fate == "torn" and effects:
            tears.append(list(_tears(at, effects)))
    for turn in range(max(map(len, tears), default=1)):
        fates = fixed.copy()
        for ways in tears:
            fates |= ways[turn % len(ways)]
        yield at.crash(fates.copy())
    for freer in moment.pending:
        if freer.number in fixed and freer.frees and (writers := at.rules.writers(freer, at.cut)):
            writer = at.rules.timeline.fresh_writes[writers[0]].number
            for garbage in (True, False):
                reused = (Reuse(freer.number, b, WHOLE, writer, garbage) for b in freer.frees[1])
                yield at.crash(fixed.copy(), reused)


def _garbled(at: Deviations, effect: Data) -> Fate:
    if at.rules.garbles(effect):
        return at.rules.garbled(effect)
    return Fate(destroyed=effect.units) if at.rules.destroys else LOST


def _tears(at: Deviations, effects: Sequence[Effect]) -> Iterator[Fates]:
    pieces = at.rules.pieces(effects)
    half = len(pieces) // 2
    ways = pieces[half:], pieces[:half], pieces[-1:], pieces[:1], pieces[1:], pieces[1::2]
    yield from (torn(way) for way in ways if way)
    yield lost(effect for effect in effects if isinstance(effect, Data))
    yield lost(effect for effect in effects if not isinstance(effect, Data))
    yield lost(effects[-1:])


def half_written(at: Deviations, ops: Sequence[Op], kill: Crash) -> Iterator[Crash]:
    """What `kill` leaves. After an eviction, that lacks the data that a failed sync stranded."""
    moment, fates = at.moment, {}
    if kill.partial and isinstance(write := ops[kill.cut], Write):
        end = write.offset + kill.partial
        for effect in moment.by_op.get(kill.cut, []):
            if (isinstance(effect, Data) and effect.block * BLOCK >= end) or (
                isinstance(effect, Grow) and effect.size > end
            ):
                fates[effect.number] = LOST
    yield at.crash(fates.copy())
    stranded = {e.number: LOST for e in moment.data if e.stranded_at < moment.cut}
    yield at.crash(fates | stranded)


def carried_over(at: Deviations, source: Sequence[Effect], crash: Crash) -> Iterator[Crash]:
    """The fates of `crash`, which is of another model, given to the same effects here."""
    moment = at.moment
    twins: dict[Hashable, list[Effect]] = {}
    for effect in moment.pending:
        for key in _identities(effect):
            twins.setdefault(key, []).append(effect)

    def twins_of(number: int) -> list[Effect]:
        return [twin for key in _identities(source[number]) for twin in twins.get(key, [])]

    fresh = at.rules.timeline.fresh_writes if crash.reused else []
    numbers = {key: effect.number for effect in fresh for key in _identities(effect)}
    reused = tuple(
        replace(reuse, freer=freer.number, writer=numbers[key])
        for reuse in crash.reused
        for freer in twins_of(reuse.freer)[:1]
        for key in _identities(source[reuse.writer])
        if key in numbers
    )
    for keeps_torn in (False, True):
        fates: Fates = {}
        for number, fate in crash.fates.items():
            for twin in twins_of(number):
                if (fitted := _fitted(at, twin, fate, keeps_torn)) is not None:
                    fates[twin.number] = fitted
        yield at.crash(fates.copy(), reused)
        kept = [effect for effect in moment.pending if effect.number not in fates]
        needed = [need for effect in kept for need in effect.needs]
        yield at.crash(moment.restore(fates, needed), reused)
        # A model that stores whole blocks stores the earlier writes to them too.
        covered = [
            earlier.number
            for effect in kept
            if isinstance(effect, Data)
            for earlier in moment.by_block[effect.inode, effect.block]
            if earlier.number < effect.number
        ]
        yield at.crash(moment.restore(fates, covered), reused)


def _identities(effect: Effect) -> list[Hashable]:
    """What an effect is known by in every model. A rename has two, since a model may split it."""
    if isinstance(effect, Name):
        return [(effect.op, entry) for entry in effect.entries]
    if isinstance(effect, Data):
        return [(effect.op, "block", effect.block)]
    return [(effect.op, "size", getattr(effect, "size", 0))]


def _fitted(at: Deviations, effect: Effect, fate: Fate, keeps_torn: bool) -> Fate | None:
    if not isinstance(effect, Data) or fate == LOST:
        return LOST
    own = [unit for unit in at.rules.units if unit & effect.units]
    kept = sum(u for u in own if u & fate.kept == u or (keeps_torn and u & fate.kept))
    garbled = fate.garbled & at.rules.garbles(effect) & ~kept
    fitted = Fate(kept, garbled, fate.destroyed & effect.units & ~kept if at.rules.destroys else 0)
    return None if kept == effect.units else fitted
