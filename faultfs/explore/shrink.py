"""Reduces a failing power loss to the fewest losses that still fail."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from faultfs.explore.moment import Moment
from faultfs.explore.sampling import grouped
from faultfs.explore.state import LOST, Crash


def shrink(moment: Moment, crash: Crash, fails: Callable[[Crash], bool]) -> Crash:
    """There is no cap on the trials: `fails` can raise to end them."""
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
        self._passed: set[int] = set()

    def improve(self) -> None:
        """Undo whole files first, so that a shrink that is cut short names few bystanders."""
        for part in ("inode", "op", "number"):
            harmed = (self._moment.effects[number] for number in sorted(self.best.fates))
            groups = grouped(harmed, attrgetter(part))
            self._in_halves([[effect.number for effect in group] for group in groups], self._keep)
        self._in_halves([[i] for i in range(len(self.best.reused))], partial(self._drop, self.best))
        for number, fate in self.best.fates.items():
            if fate != LOST:  # a plain loss is easier to read than a torn or garbled one
                self._try(replace(self.best, fates=self.best.fates | {number: LOST}))

    def _in_halves(self, groups: Sequence[list[int]], undo: Callable[[list[int]], Crash]) -> None:
        """Undo all of `groups` at once if that still fails, or else the halves, then quarters."""
        parts = deque([groups])
        while parts:
            part = parts.popleft()
            if not self._try(undo([item for group in part for item in group])) and len(part) > 1:
                parts += part[: len(part) // 2], part[len(part) // 2 :]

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
        if (key := crash.key()) in self._passed:
            return False
        if self._fails(crash):
            self.best = crash
            return True
        self._passed.add(key)
        return False
