"""The new space of one write holds garbage: all of it, one block or one sector."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.deviations import data_of
from faultfs.explore.exposure import (
    NEW_SPACE,
    Exposure,
)
from faultfs.explore.places import Place
from faultfs.explore.sampling import from_all_over, varied
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash


def _places(scope: Exposure) -> list[Place]:
    return scope.calls(NEW_SPACE) if scope.rules.model.garbage else []


def _crashes(scope: Exposure, op: int, random: Random) -> Iterator[Crash]:
    rules = scope.rules
    for at in scope.cuts_of(op, random):
        data = [effect for effect in data_of(at.call(op)) if rules.garbles(effect)]
        pieces = [(e, unit) for e, unit in rules.pieces(data) if unit & rules.garbles(e)]
        blocks = [data, *([effect] for effect in from_all_over(data, random))]
        yield from varied(
            random,
            (at.harm({e.number: rules.garbled(e) for e in effects}) for effects in blocks),
            (at.harm({e.number: rules.garbled(e, u)}) for e, u in from_all_over(pieces, random)),
        )


STRATEGY = Strategy(_places, _crashes)
