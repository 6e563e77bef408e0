"""The names are kept, but not what the files hold. They keep their new sizes, or lose those too."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.effects import Name
from faultfs.explore.exposure import (
    DATA,
    Exposure,
)
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash


def _crashes(scope: Exposure, cut: int, random: Random) -> Iterator[Crash]:
    for at in scope.leading_to(cut, random):
        for sizes_too in random.sample([False, True], 2):
            yield at.lose(
                [e for e in at.pending if not isinstance(e, Name)] if sizes_too else at.data
            )


STRATEGY: Strategy[Exposure] = Strategy(lambda scope: scope.cuts(DATA), _crashes)
