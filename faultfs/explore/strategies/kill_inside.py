"""The process is killed inside a write, at a block boundary."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.places import Place, places_of
from faultfs.explore.sampling import from_all_over, grouped
from faultfs.explore.scope import Scope, Strategy
from faultfs.explore.state import Crash
from faultfs.trace.operations import Op, Write
from faultfs.trace.tree import BLOCK


def parts_of(op: Op) -> range:
    """The byte counts at which a call crosses a block boundary."""
    if not isinstance(op, Write):
        return range(0)
    return range(BLOCK - op.offset % BLOCK, len(op.data), BLOCK)


def _places(scope: Scope) -> list[Place]:
    shapes, ops = scope.shapes, scope.trace.ops
    long = (op for op in shapes.changes if op >= scope.start and parts_of(ops[op]))
    parts = grouped(filter(scope.wants, long), shapes.surroundings.__getitem__)
    return places_of(((shapes.of_call[part[0]], part) for part in parts), lambda shape: shape)


def _crashes(scope: Scope, op: int, random: Random) -> Iterator[Crash]:
    for size in from_all_over(parts_of(scope.trace.ops[op]), random):
        yield Crash("kill", op, partial=size)


STRATEGY = Strategy(_places, _crashes, lists_all=True)
