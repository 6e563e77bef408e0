"""A history as data: the steps, and the errors and crashes that ride on them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from faultfs.explore import Crash, Damage
from faultfs.faults import NO_FAULT, rank
from faultfs.machine.terms import ALL_FAULTS
from faultfs.recorders.simdisk import DiskFault

OPEN = "(open)"
"""A new process opens the store, and what it reads is checked."""
EVICT = "(evict)"
"""The cache drops what a failed sync stranded."""
IDLE = "(idle)"
"""Nothing happens. It carries a crash that comes between two steps."""


class Cut(Struct, frozen=True, omit_defaults=True):
    """A crash in a step. `faultfs.machine.cuts` says how it is fitted to a trace."""

    crash: Crash
    after_events: int | None = None
    """None for the end of the step."""
    damage: Damage | None = None


@dataclass(frozen=True)
class Origin:
    """The recorded process that a step ran in. Steps are equal whatever their origins."""

    transcript: Any = field(default=None, compare=False, repr=False)


_NO_ORIGIN = Origin()


class Step(Struct, frozen=True, omit_defaults=True):
    rule: str
    args: dict[str, Any] = {}
    """In the form of `faultfs.machine.values`."""
    number: int = 0
    """Names what the rule adds to its bundles."""
    fault: DiskFault | None = None
    cut: Cut | None = None
    choices: dict[str, tuple[Any, ...]] = {}
    """How Hypothesis drew each argument. Only the shrinker needs it, and no case holds it."""
    origin: Origin = _NO_ORIGIN

    @property
    def is_rule(self) -> bool:
        return self.rule not in (OPEN, EVICT, IDLE)


Steps = tuple[Step, ...]


def with_changes(steps: Steps, index: int, **changes: Any) -> Steps:
    return *steps[:index], replace(steps[index], **changes), *steps[index + 1 :]


def saved(steps: Steps) -> Steps:
    """The steps of a case. A rule opens the store if need be, and so does `loaded` at the end."""
    return tuple(
        replace(step, choices={}, origin=_NO_ORIGIN)
        for step, after in zip_longest(steps, steps[1:])
        if step != Step(OPEN) or (after is not None and not after.is_rule)
    )


def loaded(steps: Steps) -> Steps:
    return *steps, Step(OPEN)


def fault_of(steps: Sequence[Step], chosen: Collection[str] = ALL_FAULTS) -> str:
    """The harshest fault that a history has."""
    found = {step.fault.kind for step in steps if step.fault} | {NO_FAULT}
    opens = 0
    for step in steps:
        opens += step.rule == OPEN
        if step.cut:
            found.add("damage" if step.cut.damage else step.cut.crash.fault)
            if step.rule == OPEN and opens > 1 and "recovery" in chosen:
                found.add("recovery")
    return max(found, key=rank)


def final_cut(steps: Sequence[Step]) -> Cut | None:
    """The crash whose recovery is the last step, if the history ends so."""
    return steps[-2].cut if len(steps) > 1 and steps[-1] == Step(OPEN) else None
