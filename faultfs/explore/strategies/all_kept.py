"""Everything so far is kept, as after a kill."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.exposure import (
    Exposure,
)
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash


def _crashes(scope: Exposure, cut: int, random: Random) -> Iterator[Crash]:
    yield scope.at(cut).crash({})


STRATEGY: Strategy[Exposure] = Strategy(
    lambda scope: scope.shapes.after_changes(scope.start, scope.wants), _crashes, at_every_cut=True
)
