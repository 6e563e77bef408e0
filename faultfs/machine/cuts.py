"""Carries a crash from one trace to a similar one.

A `Crash` names effects by their numbers, which shift when an earlier step is dropped. In a step
they are counted back from the cut instead, since what a crash puts at risk is recent.
"""

from bisect import bisect_left

from msgspec.structs import replace

from faultfs.explore import Crash, PowerLoss, Space
from faultfs.explore.effects import Data, Effect, unit_masks
from faultfs.explore.state import LOST, Fate


def detach(space: Space, crash: Crash) -> Crash:
    """The form that a step holds."""
    return replace(_shifted(crash, -_effect_count(space, crash.cut)), cut=0)


def attach(space: Space, detached: Crash, cut: int) -> Crash:
    """The nearest crash at `cut` that `space` allows."""
    crash = replace(_shifted(detached, _effect_count(space, cut)), cut=cut)
    if not isinstance(space, PowerLoss):
        kill = Crash("kill", cut, partial=crash.partial)
        return kill if space.allows(kill) else Crash("kill", cut)
    moment = space.moment(cut)
    fates = {
        effect.number: fate
        for effect in moment.pending
        if effect.number in crash.fates
        and (fate := _possible(space, effect, crash.fates[effect.number])) is not None
    }
    crash = replace(crash, fates=moment.without(fates), partial=0)
    reused = (r for r in crash.reused if space.allows(replace(crash, reused=(r,))))
    return replace(crash, reused=tuple(reused))


def _possible(space: PowerLoss, effect: Effect, fate: Fate) -> Fate | None:
    if fate == LOST or not isinstance(effect, Data):
        return LOST

    def whole_units(mask: int) -> int:
        units = unit_masks(space.model, space.device)
        return sum(unit for unit in units if unit & mask & effect.units == unit)

    destroys = not space.device.powersafe and not space.model.copies_on_write
    fate = Fate(
        whole_units(fate.kept),
        whole_units(fate.garbled) if space.model.garbage else 0,
        whole_units(fate.destroyed) if destroys else 0,
    )
    return None if fate == Fate(effect.units) else fate


def _effect_count(space: Space, cut: int) -> int:
    effects = space.effects if isinstance(space, PowerLoss) else []
    return bisect_left(effects, cut, key=lambda effect: effect.op)


def _shifted(crash: Crash, by: int) -> Crash:
    return replace(
        crash,
        fates={number + by: fate for number, fate in sorted(crash.fates.items())},
        reused=tuple(replace(r, freer=r.freer + by, writer=r.writer + by) for r in crash.reused),
    )
