"""Tells the places of a program apart, from its trace alone.

Nothing here depends on a name or on the data, since each shard makes a recording of its own, and a
program may draw those at random.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from random import Random
from typing import TypeVar
from weakref import WeakValueDictionary

from faultfs.explore.sampling import from_all_over, grouped, in_turns
from faultfs.trace.operations import Ack, Allocate, Create, Map, Op, Sync, Trace, Truncate, Write
from faultfs.trace.subjects import Subjects
from faultfs.trace.tree import File

K = TypeVar("K")

MOST_PLACES = 32
"""A strategy that would have more places than this tells them apart by less."""
_MOST_SHAPES = 64
_MOST_SINGLED_OUT = 6
"""More lasting files than this that are treated alike are taken for one kind of file."""
_CALLS_BEFORE, _CALLS_AFTER = 8, 2


@dataclass(frozen=True, slots=True)
class Place:
    """Cuts, or calls, at which the program does the same."""

    parts: Sequence[Sequence[int]]
    """The members, in groups with the same surroundings."""
    exposes: int = 0
    """One bit for each sort of call that is at risk here. Places that expose more come first."""

    def members(self, random: Random) -> Iterator[int]:
        """From all over the trace. Every other one has unusual surroundings, while those last."""
        usual, *others = sorted(self.parts, key=len, reverse=True)
        unusual = [from_all_over(part, random) for part in from_all_over(others, random)]
        return in_turns([from_all_over(usual, random), in_turns(unusual)])


def places_of(
    parts: Iterable[tuple[K, Sequence[int]]],
    *keys: Callable[[K], Hashable],
    exposes: Callable[[K], int] = lambda _: 0,
    most: int = MOST_PLACES,
) -> list[Place]:
    """Join `parts` by the first of `keys` that makes few enough places, or else by the last."""
    parts = list(parts)
    for key in keys:
        groups: dict[Hashable, list[tuple[K, Sequence[int]]]] = {}
        for part in parts:
            groups.setdefault(key(part[0]), []).append(part)
        if len(groups) <= most:
            break
    return [
        Place([members for _, members in group], reduce(or_, (exposes(k) for k, _ in group)))
        for group in groups.values()
    ]


class Shapes:
    """The **shape** of a call is its type, its site and its kind of file, as one number."""

    def __init__(self, trace: Trace) -> None:
        self.subjects = Subjects.of(trace)
        self._ops = trace.ops
        calls = _numbered(_calls(trace))
        files = self._kinds_of_file(calls)
        shapes = _numbered(zip(calls, map(files.get, self.subjects.inodes), strict=True))
        self.of_call = [*(shapes if max(shapes, default=0) < _MOST_SHAPES else calls), -1]
        """By operation. The last item stands for the end of the trace, and so for its start."""
        self._acks = [index for index, op in enumerate(trace.ops) if isinstance(op, Ack)]

    @staticmethod
    def of(trace: Trace) -> "Shapes":
        if (shapes := _SHARED.get(id(trace))) is None:
            shapes = _SHARED[id(trace)] = Shapes(trace)
        return shapes

    @cached_property
    def surroundings(self) -> list[int]:
        """By cut: a number that is equal where the calls around the cut have the same shapes."""
        shapes, cuts = self.of_call, range(len(self.of_call))
        return _numbered(tuple(shapes[max(c - _CALLS_BEFORE, 0) : c + _CALLS_AFTER]) for c in cuts)

    def acked_between(self, first: int, cut: int) -> bool:
        return bisect_left(self._acks, first) < bisect_left(self._acks, cut)

    @cached_property
    def changes(self) -> list[int]:
        """The operations that can change the live tree."""
        return [i for i, op in enumerate(self._ops) if not isinstance(op, Sync | Ack | Map)]

    def next_change(self, cut: int) -> int:
        position = bisect_left(self.changes, cut)
        return self.changes[position] if position < len(self.changes) else len(self._ops)

    def after_changes(self, start: int, wanted: Callable[[int], bool]) -> list[Place]:
        """The cut `start`, and each later cut that follows a change to a wanted file."""
        shapes, around = self.of_call, self.surroundings
        changes = self.changes[bisect_left(self.changes, start) :]
        parts: dict[tuple[int, bool, int, int], list[int]] = {}
        for change, following in zip(
            [start - 1, *changes], [*changes, len(self._ops)], strict=True
        ):
            if wanted(change) or wanted(following):
                acked = self.acked_between(change + 1, following)
                key = shapes[change], acked, shapes[following], around[change + 1]
                parts.setdefault(key, []).append(change + 1)
        return places_of(parts.items(), lambda key: key[:3], lambda key: key[:2])

    def _kinds_of_file(self, calls: list[int]) -> dict[int, Hashable]:
        """Files that the same calls are made on are of one kind, but for a few that last."""
        uses: dict[int, set[int]] = {}
        for inode, call in zip(self.subjects.inodes, calls, strict=True):
            uses.setdefault(inode, set()).add(call)
        kinds: dict[int, Hashable] = {}
        for number, alike in enumerate(grouped(uses, lambda inode: frozenset(uses[inode]))):
            kinds |= dict.fromkeys(alike, number)
            lasting = [inode for inode in alike if inode in self.subjects.named]
            if len(lasting) <= _MOST_SINGLED_OUT:
                kinds |= {inode: (number, inode) for inode in lasting[1:]}
        return kinds


def _calls(trace: Trace) -> Iterator[Hashable]:
    sizes = {inode: node.size for inode, node in trace.base.nodes.items() if isinstance(node, File)}
    for op in trace.ops:
        yield type(op), op.site, _manner(op, sizes)


def _manner(op: Op, sizes: dict[int, int]) -> Hashable:
    """What tells calls of one type apart where there are no sites. It keeps `sizes` current."""
    if isinstance(op, Write):
        if (end := op.offset + len(op.data)) > sizes.get(op.inode, 0):
            sizes[op.inode] = end
            return "append"
        return "overwrite" if op.offset else "overwrite the start"
    if isinstance(op, Truncate):
        sizes[op.inode] = op.size
    elif isinstance(op, Allocate):
        sizes[op.inode] = max(op.size, sizes.get(op.inode, 0))
    elif isinstance(op, Sync):
        return op.kind, op.failed
    return op.kind if isinstance(op, Create) else None


def _numbered(keys: Iterable[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


_SHARED: WeakValueDictionary[int, Shapes] = WeakValueDictionary()
