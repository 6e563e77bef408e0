"""On a device without powersafe overwrite, one write destroys the sectors that it touches."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.deviations import data_of
from faultfs.explore.exposure import (
    DATA,
    Exposure,
)
from faultfs.explore.places import Place
from faultfs.explore.sampling import from_all_over, varied
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash, Fate


def _places(scope: Exposure) -> list[Place]:
    return scope.calls(DATA) if scope.rules.destroys else []


def _crashes(scope: Exposure, op: int, random: Random) -> Iterator[Crash]:
    for at in scope.cuts_of(op, random):
        data = data_of(at.call(op))
        pieces = from_all_over(scope.rules.pieces(data), random)
        yield from varied(
            random,
            (at.harm({e.number: Fate(destroyed=e.units)}) for e in from_all_over(data, random)),
            (at.harm({e.number: Fate(e.units & ~unit, destroyed=unit)}) for e, unit in pieces),
        )


STRATEGY = Strategy(_places, _crashes)
