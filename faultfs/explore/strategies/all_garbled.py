"""All new space holds garbage. The other writes are kept, or lost."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.exposure import (
    NEW_SPACE,
    Exposure,
)
from faultfs.explore.places import Place
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash, Fate


def _places(scope: Exposure) -> list[Place]:
    return scope.cuts(NEW_SPACE) if scope.rules.model.garbage else []


def _crashes(scope: Exposure, cut: int, random: Random) -> Iterator[Crash]:
    rules = scope.rules
    for at in scope.leading_to(cut, random):
        yield at.crash({e.number: rules.garbled(e) for e in at.data if rules.garbles(e)})
        yield at.crash({e.number: Fate(garbled=rules.garbles(e)) for e in at.data})


STRATEGY = Strategy(_places, _crashes)
