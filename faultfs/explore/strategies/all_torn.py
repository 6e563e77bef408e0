"""Every pending write that can tear is torn."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.deviations import Deviations, torn
from faultfs.explore.exposure import (
    SEVERAL_UNITS,
    Exposure,
)
from faultfs.explore.sampling import grouped
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash


def _crashes(scope: Exposure, cut: int, random: Random) -> Iterator[Crash]:
    at, first = scope.at(cut), random.randrange(2)
    # Losing every other piece tears each page of a long write, whatever the size of a page.
    yield _torn(at, slice(first, None, 2))
    yield _torn(at, slice(1, None))
    yield _torn(at, slice(-1, None))
    yield _torn(at, slice(1 - first, None, 2))


def _torn(at: Deviations, which: slice) -> Crash:
    calls = (at.rules.pieces(call) for call in grouped(at.data, lambda effect: effect.op))
    return at.crash(torn(piece for pieces in calls if len(pieces) > 1 for piece in pieces[which]))


STRATEGY: Strategy[Exposure] = Strategy(lambda scope: scope.cuts(SEVERAL_UNITS), _crashes)
