"""Chooses by seed where there is more to try than the budget allows."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, islice, zip_longest
from random import Random
from typing import TypeVar

from faultfs.trace.operations import Op

T = TypeVar("T")

_CALLS_BEFORE = 8


def spread(items: Sequence[T], most: int, random: Random) -> list[T]:
    """All of `items`, or a sample of `most` in order, which always has the last."""
    if len(items) <= most:
        return list(items)
    chosen = sorted(random.sample(range(len(items) - 1), max(most - 1, 0)))
    return [*(items[index] for index in chosen), items[-1]]


class Cuts:
    """Cuts to sample from, such that rare surroundings are not crowded out by common ones.

    A workload that forgets one sync in ten thousand has one cut that looks unlike the others.
    """

    def __init__(self, ops: Sequence[Op], cuts: Sequence[int]) -> None:
        self.all = cuts
        self._ops = ops

    def sample(self, most: int, random: Random) -> Sequence[int]:
        if len(self.all) <= most:
            return self.all
        groups = [random.sample(group, min(len(group), most)) for group in self._look_alikes]
        random.shuffle(groups)
        in_turns = (cut for cut in chain.from_iterable(zip_longest(*groups)) if cut is not None)
        return sorted(islice(in_turns, most))

    @cached_property
    def _look_alikes(self) -> list[list[int]]:
        shapes = [(type(op), op.site) for op in self._ops]
        groups: dict[object, list[int]] = {}
        for cut in self.all:
            groups.setdefault(tuple(shapes[max(cut - _CALLS_BEFORE, 0) : cut + 2]), []).append(cut)
        return list(groups.values())
