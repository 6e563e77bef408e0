"""Only what was forced is kept."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.exposure import (
    Exposure,
)
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash


def _crashes(scope: Exposure, cut: int, random: Random) -> Iterator[Crash]:
    at = scope.at(cut)
    yield at.lose(at.pending)


STRATEGY = Strategy(Exposure.all_ends, _crashes, at_every_cut=True)
