"""Every state of an end that has few. Elsewhere, every choice of whole effects or calls."""

from collections.abc import Iterator
from itertools import combinations
from random import Random

from faultfs.explore.deviations import Deviations, lost, unlike
from faultfs.explore.effects import Data, Effect, Grow, Resize, mask_of
from faultfs.explore.exposure import (
    Exposure,
)
from faultfs.explore.moment import Fates
from faultfs.explore.sampling import from_all_over, grouped, spread
from faultfs.explore.scope import Strategy
from faultfs.explore.state import LOST, WHOLE, Crash, Fate
from faultfs.trace.tree import BLOCK

MOST_STATES = 300
_MOST_PAIRED_CALLS = 10

_Options = list[Fates]
"""What can become of one group of effects. The first keeps it, and the second loses it."""


def _crashes(scope: Exposure, cut: int, random: Random) -> Iterator[Crash]:
    at = scope.at(cut)
    if (crashes := _everything(at, random)) is None:
        scope.skipped = True
        crashes = _whole_groups(at, random)
    return crashes


def _everything(at: Deviations, random: Random) -> Iterator[Crash] | None:
    pending = at.pending
    if len(pending) > MOST_STATES or any(e.frees and at.rules.writers(e, at.cut) for e in pending):
        return None
    choices, at_least = [], 1
    for effect in pending:
        if (fates := _all_fates(at, effect)) is None:
            return None
        at_least *= 1 if effect.needs else 1 + len(fates)
        if at_least > MOST_STATES:
            return None
        choices.append([{}, *({effect.number: fate} for fate in fates)])
    return _enumerate(at, choices, random)


def _whole_groups(at: Deviations, random: Random) -> Iterator[Crash]:
    calls = grouped(at.pending, lambda effect: effect.op)
    for groups in ([[effect] for effect in at.pending], calls):
        free = sum(not any(effect.needs for effect in group) for group in groups)
        few = len(groups) <= MOST_STATES and 2**free <= MOST_STATES
        if few and (crashes := _enumerate(at, [[{}, lost(group)] for group in groups], random)):
            return crashes
    pairs = list(combinations(spread(calls, _MOST_PAIRED_CALLS, random), 2))
    return (way(a + b) for a, b in from_all_over(pairs, random) for way in (at.lose, at.keep_only))


def _enumerate(at: Deviations, choices: list[_Options], random: Random) -> Iterator[Crash] | None:
    """All ways to take one option for each group such that needs are met, if they are few."""
    effects = at.rules.timeline.effects
    positions: dict[int, int] = {}
    found: list[tuple[int, ...]] = [()]
    for position, options in enumerate(choices):
        needs = {
            positions[need]
            for number in options[1]
            for need in effects[number].needs
            if need in positions and effects[need].stranded_at >= at.cut
        }
        positions |= dict.fromkeys(options[1], position)
        found = [
            (*picks, pick)
            for picks in found
            for pick in ([1] if any(map(picks.__getitem__, needs)) else range(len(options)))
        ]
        if len(found) > MOST_STATES:
            return None
    return (
        at.crash({n: f for i, pick in enumerate(picks) for n, f in choices[i][pick].items()})
        for picks in from_all_over(found, random)
    )


def _all_fates(at: Deviations, effect: Effect) -> list[Fate] | None:
    """Each way not to keep `effect` whole that can leave different files, if they are few."""
    if not isinstance(effect, Data):
        return [LOST]
    rules, (start, since) = at.rules, at.moment.unsettled[effect.inode]
    sizes = [start.file.size, *(e.size for e in since if isinstance(e, Grow | Resize))]
    visible = effect.units & mask_of(0, min(max(sizes) - effect.block * BLOCK, BLOCK))
    alone = not any(
        isinstance(e, Resize) or (isinstance(e, Data) and e.block == effect.block)
        for e in since
        if e.number < effect.number
    )
    telling = unlike(effect.content, start.file.block(effect.block)) if alone else WHOLE
    fates = [LOST]
    for unit in (unit for unit in rules.units if unit & visible):
        ways = [(0, 0, 0), *[(unit, 0, 0)] * bool(unit & telling)]
        ways += [(0, unit, 0)] * bool(unit & rules.garbles(effect))
        ways += [(0, 0, unit)] * rules.destroys
        if len(fates) * len(ways) > MOST_STATES:
            return None
        fates = [
            Fate(fate.kept | kept, fate.garbled | garbled, fate.destroyed | destroyed)
            for fate in fates
            for kept, garbled, destroyed in ways
        ]
    return [fate for fate in fates if fate.kept != effect.units]


STRATEGY = Strategy(Exposure.all_ends, _crashes, "more", lists_all=True)
