"""Chooses by seed where there is more to try than the budget allows."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import combinations
from math import gcd
from random import Random
from typing import TypeVar

T = TypeVar("T")

_MOST_GROUPED = 64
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


def in_turns(sources: Sequence[Iterator[T]]) -> Iterator[T]:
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


def varied(random: Random, *ways: Iterator[T]) -> Iterator[T]:
    """The items of `ways` in turns. The first way begins at least half of the time."""
    first = 0 if random.random() < 0.5 else random.randrange(len(ways))
    return in_turns([*ways[first:], *ways[:first]])


def small_groups(items: Sequence[T], size: int, random: Random) -> Iterator[tuple[T, ...]]:
    """Every group of `size` among a few dozen of `items`. Any prefix is all groups of a sample."""
    some = random.sample(items, min(len(items), _MOST_GROUPED))
    return (
        (*others, last)
        for n, last in enumerate(some)
        for others in combinations(some[:n], size - 1)
    )
