"""A disk's log of writes and flushes, and the images that a power cut can make of it.

A flush makes every earlier write durable. Of the writes since the last flush, the disk may keep any
sectors. A **position** is a count of the log's entries.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import NamedTuple

from faultfs.explore.state import WHOLE

_MIN_IMAGES = 24
_IMAGES_PER_EPOCH = 4


class BlockWrite(NamedTuple):
    """The part of a write that lies in one block. The masks have a bit for each sector."""

    request: int
    """Equal for the parts of one write."""
    block: int
    sectors: int
    changed: int
    """The sectors that got other bytes than they had. Only tears among these make a difference."""


Log = Sequence[BlockWrite | None]
"""`None` is a flush."""


class Image(NamedTuple):
    """The disk after a power cut."""

    prefix: int
    """Every write before this position is kept."""
    extra: tuple[tuple[int, int], ...]
    """The later writes that are kept: each one's index in the log, and a mask of its sectors."""
    latest: int
    """The last position at which a cut can leave this image: that of the next flush."""

    @property
    def earliest(self) -> int:
        return self.extra[-1][0] + 1 if self.extra else self.prefix


@dataclass(frozen=True)
class Played:
    """A log, and where in it the calls of a trace fell."""

    log: Log
    began: list[int]
    """By operation: the log's position before the call."""
    returned: list[int]

    def cuts(self, position: int) -> range:
        """Where the trace stood when the log's entry at `position` came: one cut, or in a call."""
        return range(bisect_right(self.returned, position), bisect_right(self.began, position) + 1)


def epochs(log: Log) -> list[range]:
    """The runs of writes between flushes. The last one ends with the log, and may be empty."""
    flushes = [index for index, entry in enumerate(log) if entry is None]
    starts = [0, *(index + 1 for index in flushes)]
    return [range(*ends) for ends in zip(starts, [*flushes, len(log)], strict=True)]


def sample_size(log: Log) -> int:
    """How many images of one log are worth mounting, before a new recording brings more."""
    return max(_MIN_IMAGES, _IMAGES_PER_EPOCH * len(epochs(log)))


def images(log: Log, untorn: frozenset[int], random: Random) -> Iterator[Image]:
    """Distinct images, from each epoch in turn. An epoch's first is the disk as its flush left it.

    `untorn` holds the blocks that reach the disk whole or not at all.
    """
    runs = epochs(log)
    # Where flushes follow each other, the image after the last of them stands for all.
    runs = [run for run in runs[:-1] if run] + runs[-1:]
    random.shuffle(runs)
    sources = [_images_of(log, run, untorn, random) for run in runs]
    while sources:
        unspent = []
        for source in sources:
            if drawn := list(islice(source, 2)):
                yield from drawn
                unspent.append(source)
        sources = unspent


_REPEATS_BEFORE_GIVING_UP = 20


def _images_of(log: Log, run: range, untorn: frozenset[int], random: Random) -> Iterator[Image]:
    yield Image(run.start, (), run.stop)
    writes = {index: write for index in run if (write := log[index])}
    seen = {hash(())}
    if run.stop < len(log):  # with all its writes, it is the next epoch's first image
        seen.add(hash(tuple((index, WHOLE) for index in run)))
    repeats = 0
    while writes and repeats < _REPEATS_BEFORE_GIVING_UP:
        kept = dict.fromkeys(_choose(writes, random), WHOLE)
        tearable = [index for index in kept if _can_tear(writes[index], untorn)]
        if tearable and random.random() < 0.4:
            for index in random.sample(tearable, random.choice((1, 1, len(tearable)))):
                kept[index] = _tear(writes[index].changed, random)
        extra = tuple(kept.items())
        repeats = repeats + 1 if hash(extra) in seen else 0
        if not repeats:
            seen.add(hash(extra))
            yield Image(run.start, extra, run.stop)


def _choose(writes: dict[int, BlockWrite], random: Random) -> list[int]:
    """A prefix, all but one, one alone, or any subset; of whole requests or of single blocks."""
    by_request = random.random() < 0.5
    group = {index: write.request if by_request else index for index, write in writes.items()}
    groups = sorted(set(group.values()))
    one = random.randrange(len(groups))
    chosen = set(
        random.choice(
            (
                groups[: one + 1],
                groups[:one] + groups[one + 1 :],
                groups[one : one + 1],
                [each for each in groups if random.random() < 0.5],
            )
        )
    )
    return [index for index in writes if group[index] in chosen]


def _can_tear(write: BlockWrite, untorn: frozenset[int]) -> bool:
    return write.changed.bit_count() > 1 and write.block not in untorn


def _tear(changed: int, random: Random) -> int:
    """Some, but not all, of the changed sectors: the first, the last, or any."""
    bits = [1 << sector for sector in range(8) if changed >> sector & 1]
    count = random.randrange(1, len(bits))
    return sum(random.choice((bits[:count], bits[count:], random.sample(bits, count))))
