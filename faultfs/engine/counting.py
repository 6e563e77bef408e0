"""Counts that can be added up over workers and shards, in memory that stays small."""

from collections.abc import Iterable
from dataclasses import dataclass

from faultfs.report.schema import Coverage

_MAX_HASHES = 1 << 17


class Distinct:
    """Counts hashes: exactly at first, then from an even sample, to about one percent.

    `counted` is a number of further things, which are taken to be distinct.
    """

    def __init__(self, counted: int = 0, most: int = _MAX_HASHES) -> None:
        self.counted = counted
        self.one_in = 1
        self._most = most
        self._sample: set[int] = set()

    def update(self, hashes: Iterable[int]) -> None:
        self._sample.update(each for each in hashes if each % self.one_in == 0)
        while len(self._sample) > self._most:
            self._thin(2 * self.one_in)

    def add(self, other: "Distinct") -> None:
        self.counted += other.counted
        if other.one_in > self.one_in:
            self._thin(other.one_in)
        self.update(other._sample)

    def _thin(self, one_in: int) -> None:
        self.one_in = one_in
        self._sample = {each for each in self._sample if each % one_in == 0}

    def __len__(self) -> int:
        return self.counted + len(self._sample) * self.one_in


def mask_of(numbers: Iterable[int]) -> int:
    """An integer with a bit set for each number."""
    if isinstance(numbers, range):
        return (1 << len(numbers)) - 1 << numbers.start
    return sum(1 << number for number in set(numbers))


@dataclass
class Covered:
    """Which kinds of state and which cuts were tried, as masks, and how many there are.

    Parts of a run that share a trace number its cuts alike. Parts that have traces of their own
    leave `cut_mask` at None, and their counts of cuts add up.
    """

    kinds: int = 0
    kind_mask: int = 0
    cuts: int = 0
    cut_mask: int | None = 0
    own_cuts_tried: int = 0
    absent_mask: int = 0
    """Those of `kinds` that were found not to occur. One that was tried counts all the same."""

    @property
    def kinds_possible(self) -> int:
        return self.kinds - (self.absent_mask & ~self.kind_mask).bit_count()

    @property
    def kinds_tried(self) -> int:
        return self.kind_mask.bit_count()

    @property
    def cuts_tried(self) -> int:
        return self.own_cuts_tried if self.cut_mask is None else self.cut_mask.bit_count()

    def joined(self, other: "Covered | None") -> "Covered":
        other = other or Covered()
        kinds = max(self.kinds, other.kinds), self.kind_mask | other.kind_mask
        absent = self.absent_mask | other.absent_mask
        if self.cut_mask is None or other.cut_mask is None:
            tried = self.cuts_tried + other.cuts_tried
            return Covered(*kinds, self.cuts + other.cuts, None, tried, absent)
        cuts = max(self.cuts, other.cuts), self.cut_mask | other.cut_mask
        return Covered(*kinds, *cuts, absent_mask=absent)

    @staticmethod
    def of(row: Coverage) -> "Covered":
        kind_mask = int(row.kind_mask, 16) if row.kind_mask else mask_of(range(row.kinds_tried))
        cut_mask = int(row.cut_mask, 16) if row.cut_mask else None
        absent = int(row.absent_mask or "0", 16)
        kinds = row.kinds + absent.bit_count()
        return Covered(kinds, kind_mask, row.cuts, cut_mask, row.cuts_tried, absent)

    def row(self, mode: str, fault: str, model: str, with_masks: bool) -> Coverage:
        absent = self.absent_mask & ~self.kind_mask
        return Coverage(
            mode=mode,
            fault=fault,
            model=model,
            kinds=self.kinds_possible,
            kinds_tried=self.kinds_tried,
            cuts=self.cuts,
            cuts_tried=self.cuts_tried,
            kind_mask=f"{self.kind_mask:x}" if with_masks else "",
            cut_mask=f"{self.cut_mask:x}" if with_masks and self.cut_mask is not None else "",
            absent_mask=f"{absent:x}" if with_masks and absent else "",
        )
