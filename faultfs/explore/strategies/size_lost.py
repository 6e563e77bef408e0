"""A file stops growing at one call, or at a block boundary inside it. Its data is kept."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.deviations import Deviations
from faultfs.explore.effects import Grow
from faultfs.explore.exposure import (
    GROW,
    Exposure,
)
from faultfs.explore.sampling import from_all_over
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash


def _crashes(scope: Exposure, op: int, random: Random) -> Iterator[Crash]:
    for at in scope.cuts_of(op, random):
        grows = [effect for effect in at.call(op) if isinstance(effect, Grow)]
        for first in from_all_over(grows, random):
            yield _stop_growing(at, first)
        yield at.lose(grows)


def _stop_growing(at: Deviations, first: Grow) -> Crash:
    since = at.moment.unsettled[first.inode][1]
    grows = (e for e in since if isinstance(e, Grow) and e.forced_at >= at.cut)
    return at.lose(grow for grow in grows if grow.number >= first.number)


STRATEGY: Strategy[Exposure] = Strategy(lambda scope: scope.calls(GROW), _crashes)
