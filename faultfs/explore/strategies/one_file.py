"""One file alone loses its data or all its changes, is garbled, or alone keeps its changes."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.deviations import Deviations, data_of
from faultfs.explore.effects import Name
from faultfs.explore.exposure import (
    DATA,
    GROW,
    Exposure,
)
from faultfs.explore.sampling import from_all_over, spread
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash, Fate

_MOST_FILES = 200


def _crashes(scope: Exposure, cut: int, random: Random) -> Iterator[Crash]:
    at = scope.at(cut)
    inodes = list(dict.fromkeys(e.inode for e in at.pending if not isinstance(e, Name)))
    inodes = spread(inodes, _MOST_FILES, random)
    ways = range(5 if scope.rules.model.garbage else 4)
    for inode, way in from_all_over([(inode, way) for inode in inodes for way in ways], random):
        yield _crash(at, inode, way)


def _crash(at: Deviations, inode: int, way: int) -> Crash:
    own = [effect for effect in at.moment.unsettled[inode][1] if effect.forced_at >= at.cut]
    match way:
        case 0:
            return at.lose(own)
        case 1:
            return at.lose(data_of(own))
        case 2:
            return at.keep_only(own)
        case 3:
            return at.keep_only([*own, *at.moment.names])
    return at.crash({e.number: Fate(garbled=at.rules.garbles(e)) for e in data_of(own)})


STRATEGY: Strategy[Exposure] = Strategy(lambda scope: scope.cuts(DATA | GROW), _crashes, "more")
