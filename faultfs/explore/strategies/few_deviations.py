"""Any two or three names, sizes or blocks are lost, or alone are kept. Any two sectors are lost."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.deviations import torn
from faultfs.explore.exposure import (
    ANYTHING,
    Exposure,
)
from faultfs.explore.sampling import in_turns, small_groups, spread
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash

_MOST_BLOCKS = 64


def _crashes(scope: Exposure, cut: int, random: Random) -> Iterator[Crash]:
    at = scope.at(cut)
    groups = in_turns([small_groups(at.pending, size, random) for size in (2, 3)])
    pairs = small_groups(at.rules.pieces(spread(at.data, _MOST_BLOCKS, random)), 2, random)
    return in_turns(
        [
            (way(effects) for effects in groups for way in (at.lose, at.keep_only)),
            (at.crash(torn(pair)) for pair in pairs),
        ]
    )


STRATEGY: Strategy[Exposure] = Strategy(lambda scope: scope.cuts(ANYTHING), _crashes, "spare")
