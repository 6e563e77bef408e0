"""Reaches any cut of a trace quickly, in bounded memory, by going on from a remembered cut."""

from bisect import bisect_right, insort
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

Advance = Callable[[T, int, int], tuple[T, int]]
"""From the value at one cut to that at a later one, and the bytes that the new value takes."""

RECENT_BYTES = 8_000_000
_LASTING_BYTES = 80_000_000
"""For the lasting checkpoints of a whole trace. Each keeps its distance by its own size."""
_MOST_LASTING = 512
_LEAST_SPACING = 64


class Checkpoints(Generic[T]):
    """Keeps lasting values at cuts all along the trace, and those that were last asked for."""

    def __init__(self, first: T, op_count: int) -> None:
        self._op_count = op_count
        self._least_spacing = max(_LEAST_SPACING, op_count // _MOST_LASTING)
        self._values, self._cuts = {0: first}, [0]
        self._last_lasting, self._next_lasting = 0, self._least_spacing
        self._recent: dict[int, int] = {}
        self._recent_bytes = 0

    def at(self, cut: int, advance: Advance[T]) -> T:
        if cut in self._values:
            return self._values[cut]
        while self._next_lasting <= cut:
            self._lay_next(advance)
        if cut not in self._values:
            origin = self._cuts[bisect_right(self._cuts, cut) - 1]
            value, size_bytes = advance(self._values[origin], origin, cut)
            self._make_room(size_bytes)
            self._remember(cut, value)
            self._recent[cut] = size_bytes
        return self._values[cut]

    def _lay_next(self, advance: Advance[T]) -> None:
        origin, cut = self._last_lasting, self._next_lasting
        value, size_bytes = advance(self._values[origin], origin, cut)
        self._remember(cut, value)
        spacing = max(self._least_spacing, self._op_count * size_bytes // _LASTING_BYTES)
        self._last_lasting, self._next_lasting = cut, cut + spacing

    def _remember(self, cut: int, value: T) -> None:
        self._values[cut] = value
        insort(self._cuts, cut)

    def _make_room(self, size_bytes: int) -> None:
        self._recent_bytes += size_bytes
        while self._recent and self._recent_bytes > RECENT_BYTES:
            oldest = next(iter(self._recent))
            self._recent_bytes -= self._recent.pop(oldest)
            del self._values[oldest]
            self._cuts.remove(oldest)
