"""No pending change of a name is kept, but all data is."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.exposure import (
    NAME,
    Exposure,
)
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash


def _crashes(scope: Exposure, cut: int, random: Random) -> Iterator[Crash]:
    for at in scope.leading_to(cut, random):
        yield at.lose(at.names)


STRATEGY: Strategy[Exposure] = Strategy(lambda scope: scope.cuts(NAME), _crashes)
