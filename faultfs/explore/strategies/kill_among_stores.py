"""The process is killed among the stores that one look at its shared maps found.

Their order is not known, so any mix of their sectors may be left, or may not.
"""

from collections.abc import Iterator
from itertools import combinations
from random import Random
from weakref import WeakKeyDictionary

from faultfs.explore.effects import MASK_BIT_BYTES
from faultfs.explore.places import Place, places_of
from faultfs.explore.sampling import grouped
from faultfs.explore.scope import Scope, Strategy
from faultfs.explore.state import Crash, Fate
from faultfs.trace.operations import NameOp, Trace, Write
from faultfs.trace.recording import Recording

_Sector = tuple[int, int]
"""An operation, and the number of a sector in its block."""

_ALL_MIXES_UP_TO = 4
_SAMPLES = 8
_LOOKS: WeakKeyDictionary[Scope, dict[int, list[_Sector]]] = WeakKeyDictionary()


def _changed_sectors(trace: Trace) -> dict[int, list[_Sector]]:
    """By the first operation of each look: what it changed in the files that have a name."""
    looks: dict[int, list[_Sector]] = {}
    recording, named, first = Recording(trace.base), None, None
    for index, op in enumerate(trace.ops):
        if isinstance(op, Write) and op.mapped:
            named = named or {inode for _, inode, _ in recording.live.walk()}
            first = index if first is None else first
            old = recording.live.file(op.inode).read(op.offset, len(op.data))
            looks.setdefault(first, []).extend(
                (index, at // MASK_BIT_BYTES)
                for at in range(0, len(old) * (op.inode in named), MASK_BIT_BYTES)
                if old[at : at + MASK_BIT_BYTES] != op.data[at : at + MASK_BIT_BYTES]
            )
        first = first if isinstance(op, Write) and op.midway else None
        named = None if isinstance(op, NameOp) else named
        recording.emit(op)
    return looks


def _places(scope: Scope) -> list[Place]:
    if not any(isinstance(op, Write) and op.mapped for op in scope.trace.ops):
        return []
    shapes, looks = scope.shapes, _LOOKS.setdefault(scope, _changed_sectors(scope.trace))
    firsts = (op for op, sectors in looks.items() if op >= scope.start and len(sectors) > 1)
    parts = grouped(filter(scope.wants, firsts), shapes.surroundings.__getitem__)
    return places_of(((shapes.of_call[part[0]], part) for part in parts), lambda shape: shape)


def _mixes(sectors: list[_Sector], random: Random) -> Iterator[list[_Sector]]:
    if len(sectors) <= _ALL_MIXES_UP_TO:
        for count in range(1, len(sectors)):
            yield from map(list, combinations(sectors[::-1], count))
        return
    yield from (sectors[1:], sectors[:-1], sectors[-1:], sectors[:1])
    for _ in range(_SAMPLES):
        for count in (len(sectors) // 2, len(sectors) - 1, 1):
            yield random.sample(sectors, count)


def _crashes(scope: Scope, first: int, random: Random) -> Iterator[Crash]:
    sectors = _LOOKS[scope][first]
    scope.skipped |= len(sectors) > _ALL_MIXES_UP_TO
    for mix in _mixes(sectors, random):
        masks: dict[int, int] = {}
        for op, sector in sorted(mix):
            masks[op] = masks.get(op, 0) | 1 << sector
        yield Crash("kill", first, fates={op: Fate(mask) for op, mask in masks.items()})


STRATEGY = Strategy(_places, _crashes, lists_all=True)
