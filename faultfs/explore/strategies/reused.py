"""A removal or truncation is lost, and a later write has taken the blocks that it freed."""

from collections.abc import Iterator, Sequence
from itertools import chain
from random import Random

from faultfs.explore.deviations import Deviations, lost
from faultfs.explore.effects import Effect
from faultfs.explore.exposure import (
    REUSED,
    Exposure,
)
from faultfs.explore.places import Place
from faultfs.explore.sampling import from_all_over, spread, varied
from faultfs.explore.scope import Strategy
from faultfs.explore.state import WHOLE, Crash, Reuse

_MOST_WRITERS_OF_A_BLOCK = 4


def _places(scope: Exposure) -> list[Place]:
    return scope.calls(REUSED) if scope.rules.model.reuse else []


def _crashes(scope: Exposure, op: int, random: Random) -> Iterator[Crash]:
    freer = next(effect for effect in scope.rules.timeline.emitted(op, op + 1) if effect.frees)
    last = scope.at(min(freer.forced_at, len(scope.trace.ops)))
    yield from _at(last, freer, random)
    for at in scope.cuts_of(op, random):
        if at.cut < last.cut and scope.rules.writers(freer, at.cut):
            yield from _at(at, freer, random)


def _at(at: Deviations, freer: Effect, random: Random) -> Iterator[Crash]:
    assert freer.frees
    blocks, units = freer.frees[1], at.rules.units
    writers = at.rules.writers(freer, at.cut)
    some = sorted({writers[0], *spread(writers, _MOST_WRITERS_OF_A_BLOCK - 1, random)})

    def reuses(blocks: list[int], mask: int, writers: Sequence[int]) -> Iterator[Crash]:
        for rest_kept in (True, False):
            for turn, position in enumerate([writers[0], *writers]):
                writer = at.rules.timeline.fresh_writes[position].number
                reused = (Reuse(freer.number, block, mask, writer, not turn) for block in blocks)
                yield at.crash(lost([freer] if rest_kept else at.moment.pending), reused)

    pieces = (divmod(n, len(units)) for n in from_all_over(range(len(blocks) * len(units)), random))
    return varied(
        random,
        reuses(blocks, WHOLE, writers),
        chain.from_iterable(
            reuses([block], WHOLE, some) for block in from_all_over(blocks, random)
        ),
        chain.from_iterable(reuses([blocks[b]], units[u], some[:1]) for b, u in pieces),
    )


STRATEGY = Strategy(_places, _crashes)
