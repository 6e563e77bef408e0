"""Where a power loss can harm what: the places of a trace's calls, and of its cuts."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from random import Random
from typing import NamedTuple
from weakref import WeakValueDictionary

from faultfs.explore.deviations import Deviations, Rules
from faultfs.explore.effects import Data, Effect, Grow, Name
from faultfs.explore.places import Place, Shapes, places_of
from faultfs.explore.sampling import from_all_over
from faultfs.explore.scope import Scope
from faultfs.explore.timeline import Timeline
from faultfs.trace.operations import Truncate
from faultfs.trace.tree import BLOCK

# What a call has at risk, as bits.
NAME, RESIZE, GROW, DATA, SEVERAL_UNITS, NEW_SPACE, REUSED = (1 << bit for bit in range(7))
ANYTHING = NAME | RESIZE | GROW | DATA

_MOST_CUT_PLACES = 16
_EFFECTS_APPLIED, _FEWEST_STATES = 2_000_000, 400
"""A state costs as much as is pending, so thousands of unsynced writes get fewer states."""


class _Call(NamedTuple):
    shape: int
    acked: bool
    """Whether an acknowledgement comes while it is at risk."""
    ended_by: int
    """The shape of the call that forces or hides it."""
    following: int
    surroundings: int
    risks: int


class _Cut(NamedTuple):
    at_risk: int
    """One bit for each sort of call: a shape, with what it has at risk."""
    acked: int
    """Those of them that an acknowledgement has followed."""
    following: int
    surroundings: int


class Exposure(Scope):
    def __init__(self, rules: Rules, start: int, focus: Sequence[str]) -> None:
        super().__init__(rules.timeline.trace, start, focus)
        self.rules = rules
        key = id(rules.timeline), start, tuple(focus)
        if (survey := _SHARED.get(key)) is None:
            survey = _SHARED[key] = _Survey(rules, self.shapes, start, self.wants)
        self._survey = survey
        self.ends = survey.ends

    def at(self, cut: int) -> Deviations:
        return Deviations(self.rules, cut, self.focus)

    def affordable(self, effort: int) -> int:
        return min(effort, max(_EFFECTS_APPLIED // self._survey.most_pending, _FEWEST_STATES))

    def calls(self, risks: int) -> list[Place]:
        """The places of the calls that have any of these at risk."""
        parts = (part for part in self._survey.calls.items() if part[0].risks & risks)
        return places_of(parts, lambda key: key[:4], lambda key: key[:3], lambda key: key[:2])

    def cuts_of(self, op: int, random: Random, inner: bool = False) -> Iterator[Deviations]:
        """Where a call is at risk: first at the last cut at which harm to it shows, then at the
        other ends, and then, with `inner`, after each later call.
        """
        timeline, best = self.rules.timeline, self._survey.best_cut(op)
        yield self.at(best)
        last = max(effect.forced_at for effect in timeline.emitted(op, op + 1))
        ends = range(bisect_right(self.ends, op), bisect_right(self.ends, last))
        for position in from_all_over(ends, random):
            if self.ends[position] != best:
                yield self.at(self.ends[position])
        if inner:
            yield from self._after_changes(op, min(last, len(self.trace.ops)), random)

    def cuts(self, risks: int) -> list[Place]:
        """The places of the cuts at which calls have any of these at risk for the last time."""
        sorts = self._survey.sorts_with(risks)
        parts = (part for part in self._survey.cuts.items() if part[0].at_risk & sorts)
        return places_of(
            parts,
            lambda key: (key.at_risk & sorts, key.acked & sorts, key.following),
            lambda key: (key.following, bool(key.acked & sorts)),
            exposes=lambda key: key.at_risk & sorts,
            most=_MOST_CUT_PLACES,
        )

    def all_ends(self) -> list[Place]:
        """The places of all ends. Those expose most at which acknowledged calls are at risk."""
        everywhere = self.focus is None
        return places_of(
            (part for part in self._survey.end_cuts.items() if everywhere or part[0].at_risk),
            lambda key: key[:3],
            lambda key: (key.following, bool(key.acked)),
            exposes=lambda key: key.acked,
            most=_MOST_CUT_PLACES,
        )

    def leading_to(self, cut: int, random: Random) -> Iterator[Deviations]:
        """One of `cuts`, and then the cuts after each call since the one before it."""
        yield self.at(cut)
        position = bisect_left(self._survey.telling, cut)
        first = self._survey.telling[position - 1] if position else 0
        yield from self._after_changes(first, cut, random)

    def _after_changes(self, first: int, last: int, random: Random) -> Iterator[Deviations]:
        changes = self.shapes.changes
        first = bisect_left(changes, max(first, self.start - 1))
        for position in from_all_over(range(first, bisect_left(changes, last)), random):
            yield self.at(changes[position] + 1)


class _Survey:
    """The one pass over a timeline that all models which share it need."""

    def __init__(self, rules: Rules, shapes: Shapes, start: int, wants: Callable[[int], bool]):
        self._rules, self._shapes, self._start = rules, shapes, start
        timeline = self._timeline = rules.timeline
        self.ends = timeline.ends[bisect_left(timeline.ends, start) :]
        self._hiding = _hiding_ops(timeline)
        self.calls: dict[_Call, list[int]] = {}
        self.cuts: dict[_Cut, list[int]] = {}
        self.end_cuts: dict[_Cut, list[int]] = {}
        self._sorts: dict[tuple[int, int], int] = {}
        spans = []
        calls: dict[tuple[int, ...], list[int]] = {}
        of_call, around = shapes.of_call, shapes.surroundings
        for op, effects in _by_call(timeline.effects, start):
            if wants(op):
                risks, cut = self._risks(effects), self._best_cut(effects)
                acked = shapes.acked_between(op, cut)
                key = of_call[op], acked, of_call[cut], of_call[op + 1], around[op], risks
                calls.setdefault(key, []).append(op)
                sort = self._sorts.setdefault((of_call[op], risks), 1 << len(self._sorts))
                spans.append((op, cut, sort))
        self.calls = {_Call._make(key): ops for key, ops in calls.items()}
        self.telling = sorted({*self.ends, *(cut for _, cut, _ in spans)})
        """The ends, and the last cuts before a pending change is hidden."""
        self._group_cuts(spans)

    def sorts_with(self, risks: int) -> int:
        return sum(sort for (_, own), sort in self._sorts.items() if own & risks)

    def best_cut(self, op: int) -> int:
        effects = self._timeline.emitted(op, op + 1)
        return self._best_cut([effect for effect in effects if effect.forced_at >= self._start])

    def _best_cut(self, effects: list[Effect]) -> int:
        first = effects[0]
        cut = min(len(self._timeline.trace.ops), *[effect.forced_at for effect in effects])
        if not isinstance(first, Name) and (hiding := self._hiding.get(first.inode)):
            position = bisect_right(hiding, first.op)
            cut = min(cut, hiding[position]) if position < len(hiding) else cut
        return max(cut, self._start)

    def _risks(self, effects: list[Effect]) -> int:
        risks = units = 0
        for effect in effects:
            if isinstance(effect, Data):
                risks |= DATA | NEW_SPACE * bool(effect.units >> effect.new_from * 8 // BLOCK)
                units += 1 if len(self._rules.units) == 1 else effect.touched.bit_count()
            elif isinstance(effect, Grow):
                risks |= GROW
            else:
                risks |= NAME if isinstance(effect, Name) else RESIZE
                if effect.frees and self._timeline.writers(effect, effect.forced_at):
                    risks |= REUSED
        return risks | SEVERAL_UNITS * (units > 1)

    def _group_cuts(self, spans: list[tuple[int, int, int]]) -> None:
        """`spans` has each call, its best cut and its sort, in the order of the calls."""
        shapes, ends = self._shapes, set(self.ends)
        coming, leaving = spans[::-1], sorted(spans, key=lambda span: -span[1])
        counts: Counter[int] = Counter()
        at_risk = acked = since = 0
        for cut in self.telling:
            while leaving and leaving[-1][1] < cut:
                counts[sort := leaving.pop()[2]] -= 1
                if not counts[sort]:
                    at_risk, acked = at_risk & ~sort, acked & ~sort
            if shapes.acked_between(since, cut):
                acked = at_risk
            while coming and coming[-1][0] < cut:
                op, _, sort = coming.pop()
                counts[sort] += 1
                at_risk |= sort
                acked |= sort * shapes.acked_between(op, cut)
            since = cut
            key = _Cut(at_risk, acked, shapes.of_call[cut], shapes.surroundings[cut])
            self.cuts.setdefault(key, []).append(cut)
            if cut in ends:
                self.end_cuts.setdefault(key, []).append(cut)

    @cached_property
    def most_pending(self) -> int:
        count = len(self._timeline.trace.ops)
        changes = [0] * (count + 1)
        for effect in self._timeline.effects:
            changes[effect.op] += 1
            changes[min(effect.forced_at, count)] -= 1
        return max(1, max(accumulate(changes)))


def _by_call(effects: list[Effect], start: int) -> Iterator[tuple[int, list[Effect]]]:
    """The effects that are still pending at `start`, or come later."""
    call: list[Effect] = []
    for effect in effects:
        if effect.forced_at >= start:
            if call and call[0].op != effect.op:
                yield call[0].op, call
                call = []
            call.append(effect)
    if call:
        yield call[0].op, call


def _hiding_ops(timeline: Timeline) -> dict[int, list[int]]:
    """By file: the removals and truncations after which harm to earlier writes may not show."""
    hiding: dict[int, list[int]] = {}
    for index, op in enumerate(timeline.trace.ops):
        inode = op.inode if isinstance(op, Truncate) else timeline.subjects.unlinked.get(index)
        if inode is not None:
            hiding.setdefault(inode, []).append(index)
    return hiding


_SHARED: WeakValueDictionary[tuple[int, int, tuple[str, ...]], _Survey] = WeakValueDictionary()
