"""Reduces a failing power loss to the fewest losses that still fail."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from faultfs.explore.moment import Moment
from faultfs.explore.state import LOST, Crash

MAX_TRIALS = 400
"""A failure that needs hundreds of separate losses is reported with some to spare."""


def shrink(moment: Moment, crash: Crash, fails: Callable[[Crash], bool]) -> Crash:
    shrinker = _Shrinker(moment, crash, fails)
    before = None
    while shrinker.best != before:
        before = shrinker.best
        shrinker.improve()
    return shrinker.best


class _Shrinker:
    def __init__(self, moment: Moment, crash: Crash, fails: Callable[[Crash], bool]) -> None:
        self.best = crash
        self._moment, self._fails = moment, fails
        self._passed: list[Crash] = []

    def improve(self) -> None:
        self._in_chunks([[i] for i in range(len(self.best.reused))], partial(self._drop, self.best))
        calls = ([effect.number for effect in call] for call in self._moment.by_op.values())
        self._in_chunks([c for c in calls if not self.best.fates.keys().isdisjoint(c)], self._keep)
        self._in_chunks([[number] for number in sorted(self.best.fates)], self._keep)
        for number, fate in self.best.fates.items():
            if fate != LOST:  # a plain loss is easier to read than a torn or garbled one
                self._try(replace(self.best, fates=self.best.fates | {number: LOST}))

    def _in_chunks(self, groups: Sequence[list[int]], undo: Callable[[list[int]], Crash]) -> None:
        """Undo all of `groups` at once if that still fails, or else each half in the same way."""
        if not groups or len(self._passed) >= MAX_TRIALS:
            return
        if not self._try(undo([item for group in groups for item in group])) and len(groups) > 1:
            self._in_chunks(groups[: len(groups) // 2], undo)
            self._in_chunks(groups[len(groups) // 2 :], undo)

    def _keep(self, numbers: list[int]) -> Crash:
        fates = self._moment.restore(self.best.fates, numbers)
        reused = tuple(reuse for reuse in self.best.reused if reuse.freer in fates)
        return replace(self.best, fates=fates, reused=reused)

    def _drop(self, start: Crash, positions: list[int]) -> Crash:
        dropped = {start.reused[position] for position in positions}
        return replace(self.best, reused=tuple(r for r in self.best.reused if r not in dropped))

    def _try(self, crash: Crash) -> bool:
        if crash == self.best:
            return True
        if crash in self._passed or len(self._passed) >= MAX_TRIALS:
            return False
        if self._fails(crash):
            self.best = crash
            return True
        self._passed.append(crash)
        return False
