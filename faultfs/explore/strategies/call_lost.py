"""One call is lost, or only its data is, and the others are kept."""

from collections.abc import Iterator, Sequence
from random import Random

from faultfs.explore.deviations import data_of, lost
from faultfs.explore.effects import Data, Effect
from faultfs.explore.exposure import (
    ANYTHING,
    Exposure,
)
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash


def _crashes(scope: Exposure, op: int, random: Random) -> Iterator[Crash]:
    for at in scope.cuts_of(op, random, inner=True):
        effects = at.call(op)
        data = data_of(effects)
        ways: list[Sequence[Effect]] = [effects]
        if 0 < len(data) < len(effects):
            ways.insert(random.randrange(2), data)
        for way in ways:
            yield at.harm(lost(way))
        for way in ways if data else ():
            yield at.lose(way)
        if len(effects) > 1 and not isinstance(effects[0], Data):
            yield at.lose(effects[1:])  # half of a move, or the tail of a truncated block


STRATEGY: Strategy[Exposure] = Strategy(lambda scope: scope.calls(ANYTHING), _crashes)
