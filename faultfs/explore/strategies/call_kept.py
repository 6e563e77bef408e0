"""One call overtakes the others: it is kept, and they are lost."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.deviations import data_of
from faultfs.explore.effects import Data
from faultfs.explore.exposure import (
    ANYTHING,
    Exposure,
)
from faultfs.explore.sampling import from_all_over
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash


def _crashes(scope: Exposure, op: int, random: Random) -> Iterator[Crash]:
    for at in scope.cuts_of(op, random):
        effects = at.call(op)
        if data := data_of(effects):
            yield at.keep_only_data(effects)
        yield at.keep_only(effects)
        if len(effects) > 1:
            yield at.keep_only(effect for effect in effects if not isinstance(effect, Data))
            for effect in from_all_over(effects, random):
                yield at.keep_only([effect])
                if len(data) > 1 and isinstance(effect, Data):
                    yield at.keep_only_data([effect])


STRATEGY: Strategy[Exposure] = Strategy(lambda scope: scope.calls(ANYTHING), _crashes)
