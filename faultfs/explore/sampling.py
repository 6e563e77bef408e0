"""Chooses by seed where there is more to try than the budget allows."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, zip_longest
from math import gcd
from random import Random
from typing import TypeVar

from faultfs.trace.operations import Op

T = TypeVar("T")

_CALLS_BEFORE = 8
_GOLDEN_RATIO = 0.618034


def spread(items: Sequence[T], most: int, random: Random) -> list[T]:
    """All of `items`, or a sample of `most` in order, which always has the last."""
    if len(items) <= most:
        return list(items)
    chosen = sorted(random.sample(range(len(items) - 1), max(most - 1, 0)))
    return [*(items[index] for index in chosen), items[-1]]


def from_all_over(items: Sequence[T], random: Random) -> Iterator[T]:
    """Each of `items` once, so that any prefix is spread evenly over them."""
    count = len(items)
    if count < 2:
        return iter(items)
    # Steps of the golden ratio fill the largest gaps first. A coprime step meets every index.
    step = round(count * _GOLDEN_RATIO)
    while gcd(step, count) != 1:
        step += 1
    first = random.randrange(count)
    return (items[(first + turn * step) % count] for turn in range(count))


def in_turns(sources: Iterable[Iterator[T]]) -> Iterator[T]:
    """One item from each source, then the next from each, until all have ended."""
    while sources:
        going = []
        for source in sources:
            for item in source:
                going.append(source)
                yield item
                break
        sources = going


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items with equal keys, in the order in which each key first comes."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def in_turns_by(items: Iterable[T], key: Callable[[T], Hashable], random: Random) -> list[T]:
    """All of `items`, ordered so that any prefix is a fair sample.

    The keys take turns, rare ones as often as common ones, and the items of one key come from all
    over. The order depends on which keys are equal, and not on their values.
    """
    groups = from_all_over(grouped(items, key), random)
    return list(in_turns([from_all_over(group, random) for group in groups]))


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
