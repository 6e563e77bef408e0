"""Random states of every density, from a few losses to nearly all, at each place of the trace."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.deviations import Deviations
from faultfs.explore.effects import Data
from faultfs.explore.exposure import (
    ANYTHING,
    Exposure,
)
from faultfs.explore.moment import Fates
from faultfs.explore.sampling import spread
from faultfs.explore.scope import Strategy
from faultfs.explore.state import LOST, WHOLE, Crash, Reuse

_STATES_AT_A_CUT = 12
_MOST_FREERS = 8


def mixed(at: Deviations, random: Random) -> Crash:
    loss, tearing = random.choice((0.1, 0.3, 0.5, 0.9)), random.choice((0, 0.3, 1))
    fates: Fates = {}
    for effect in at.pending:
        if random.random() < loss:
            tears = isinstance(effect, Data) and random.random() < tearing
            fate = at.random_fate(effect, random) if isinstance(effect, Data) and tears else LOST
            if fate is not None:
                fates[effect.number] = fate
    crash = at.crash(fates)
    freers = [e for e in at.pending if e.frees and e.number in crash.fates and at.rules.model.reuse]
    reused = [
        Reuse(
            freer.number,
            random.choice(freer.frees[1]),
            random.choice([*at.rules.units, WHOLE]),
            at.rules.timeline.fresh_writes[random.choice(writers)].number,
            garbage=random.random() < 0.5,
        )
        for freer in spread(freers, _MOST_FREERS, random)
        if freer.frees and (writers := at.rules.writers(freer, at.cut)) and random.random() < 0.5
    ]
    return at.crash(crash.fates, reused) if reused else crash


def _crashes(scope: Exposure, cut: int, random: Random) -> Iterator[Crash]:
    return (mixed(scope.at(cut), random) for _ in range(_STATES_AT_A_CUT))


STRATEGY: Strategy[Exposure] = Strategy(lambda scope: scope.cuts(ANYTHING), _crashes, "more")
