"""States drawn evenly from all that the model allows, so with no guess at where bugs are."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from math import log2
from random import Random

from faultfs.explore.deviations import Deviations, Rules
from faultfs.explore.effects import Data, Effect
from faultfs.explore.exposure import (
    ANYTHING,
    Exposure,
)
from faultfs.explore.moment import Fates
from faultfs.explore.places import Place
from faultfs.explore.scope import Strategy
from faultfs.explore.state import LOST, Crash

_MOST_WAYS = 1e100


def _crashes(scope: Exposure, random: Random) -> Iterator[Crash]:
    """Endless. Each end is drawn as often as it has states, by an estimate that ignores needs."""
    bits = _bits_at_ends(scope)
    most = max(bits)
    weights = list(accumulate(2 ** (count - most) for count in bits))
    while True:
        (cut,) = random.choices(scope.ends, cum_weights=weights)
        yield draw(scope.at(cut), random)


def _bits_at_ends(scope: Exposure) -> list[float]:
    count = len(scope.trace.ops)
    changes = [0.0] * (count + 2)
    for effect in scope.rules.timeline.effects:
        if scope.wants(effect.op):
            bits = log2(_ways(scope.rules, effect))
            changes[effect.op + 1] += bits
            changes[min(effect.forced_at, count) + 1] -= bits
    totals = list(accumulate(changes))
    return [totals[cut] for cut in scope.ends]


def _ways(rules: Rules, effect: Effect) -> int:
    if not isinstance(effect, Data):
        return 2
    units = effect.touched.bit_count() if len(rules.units) > 1 else 1
    return int((2 + bool(rules.garbles(effect)) + rules.destroys) ** units)


def draw(at: Deviations, random: Random) -> Crash:
    """A fair coin for each effect would nearly always break a long chain of needs at its start.

    So an effect is kept as often as there are states that keep it. The count follows only the
    latest need of each effect, which is exact where needs form a tree.
    """
    pending = at.pending
    harms = {effect.number: _ways(at.rules, effect) - 1 for effect in pending}
    ways_if_kept: defaultdict[int, float] = defaultdict(lambda: 1.0)
    for effect in reversed(pending):
        if effect.needs:
            ways = harms[effect.number] + ways_if_kept.get(effect.number, 1.0)
            need = max(effect.needs)
            ways_if_kept[need] = min(ways_if_kept[need] * ways, _MOST_WAYS)
    fates: Fates = {}
    for effect in pending:
        kept = ways_if_kept.get(effect.number, 1.0)
        if random.random() * (harms[effect.number] + kept) >= kept:
            fate = None if isinstance(effect, Data) else LOST
            while fate is None and isinstance(effect, Data):
                fate = at.random_fate(effect, random)
            fates[effect.number] = fate or LOST
    return at.crash(fates)


STRATEGY: Strategy[Exposure] = Strategy(
    lambda scope: [Place([[0]])] if scope.cuts(ANYTHING) else [],
    lambda scope, _, random: _crashes(scope, random),
    "random",
)
