"""Chooses the work that needs a recording of its own: injected errors, and second crashes."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from random import Random
from typing import Literal, NamedTuple, TypeVar

from faultfs.engine.changes import Change, patterns
from faultfs.engine.counting import Covered
from faultfs.engine.sweep import Lane
from faultfs.engine.tally import Place
from faultfs.explore import Crash, Space, State
from faultfs.explore.focus import in_focus
from faultfs.explore.sampling import in_turns, in_turns_by
from faultfs.recorders import Injection
from faultfs.trace.tree import BLOCK, Tree

T = TypeVar("T")

MAX_INJECTIONS = 1000
"""For each error fault, unless it has more kinds. Further calls are left out."""
MAX_RESTARTS = 400
FIRST_CHECKS, LATER_CHECKS = 6, 200
"""Each rerun gets a few checks at first, so that a short search reaches many. Then it gets more."""


class Restart(NamedTuple):
    """Start again from a crash state: with the check's own recovery, or with `resume`."""

    crash: Crash
    runs: Literal["check", "resume"]


@dataclass(frozen=True)
class Rerun:
    place: Place
    what: Injection | Restart
    covers: Covered
    """What it adds to the coverage of its fault."""
    checks: int = FIRST_CHECKS
    number: int = 0
    """Its place in the whole search."""
    file: str = ""
    """For an injection: the file as a cause would name it."""


class Reruns:
    """The reruns of one fault, in an order of which any prefix is a fair sample."""

    def __init__(self, place: Place, first: list[Rerun], total: int, has_later: bool) -> None:
        self.place, self.first, self.left_out = place, first, total - len(first)
        self.kind_count = first[0].covers.kinds if first else 0
        self.dealt = 0
        self._has_later = has_later

    def first_visits(self) -> Iterator[Rerun]:
        for rerun in self.first:
            yield rerun
            self.dealt += 1

    def later_visits(self) -> Iterator[Rerun]:
        for rerun in self.first if self._has_later else ():
            yield replace(rerun, checks=LATER_CHECKS)


def _ordered(
    items: Sequence[T],
    kind_of: Callable[[T], Hashable],
    cut_of: Callable[[T], Hashable],
    most: int,
    seed: int,
) -> Iterator[tuple[T, Covered]]:
    kinds = {kind: number for number, kind in enumerate(dict.fromkeys(map(kind_of, items)))}
    cuts = {cut: number for number, cut in enumerate(dict.fromkeys(map(cut_of, items)))}
    for item in in_turns_by(items, kind_of, Random(seed))[: max(most, len(kinds))]:
        masks = 1 << kinds[kind_of(item)], 1 << cuts[cut_of(item)]
        yield item, Covered(len(kinds), masks[0], len(cuts), masks[1])


def injections(
    place: Place,
    offered: Sequence[Injection],
    setup: Tree,
    focus: Sequence[str],
    seed: int,
    crashes_follow: bool,
) -> Reruns:
    own = [each for each in offered if each.fault == place.fault]
    own = [each for each in own if in_focus(each.file, focus)]
    names = patterns({each.file for each in own}, {path for path, _, _ in setup.walk()})

    def kind_of(injection: Injection) -> Hashable:
        stored = injection.variant.stored_bytes
        count = min(stored, 2), stored % BLOCK == 0
        ending = injection.variant.persistent, injection.variant.evicts
        return injection.place, names[injection.file], count, ending

    chosen = _ordered(own, kind_of, lambda each: each.call, MAX_INJECTIONS, seed)
    checks = FIRST_CHECKS if crashes_follow else 1
    first = [Rerun(place, each, covers, checks, file=names[each.file]) for each, covers in chosen]
    return Reruns(place, first, len(own), crashes_follow)


def restarts(
    place: Place,
    lanes: Sequence[Lane],
    changes: Sequence[Change],
    runs: Sequence[Literal["check", "resume"]],
    seed: int,
) -> Reruns:
    """Restarts from the first states of `lanes`. A kind is the last change, and how it fared."""
    kinds: dict[int, Hashable] = {}
    found = []
    for space, state in islice(_distinct(lanes), MAX_RESTARTS):
        crash = space.at(state.crash, state.cuts[-1])
        harms = [(op, fate) for op, fate in sorted(space.fates(crash).items()) if fate != "kept"]
        op, fate = harms[-1] if harms else (state.cuts.start - 1, "kept")
        kinds[id(crash)] = crash.fault, changes[op] if op >= 0 else None, fate
        found += [Restart(crash, each) for each in runs]
    chosen = _ordered(
        found,
        lambda restart: (kinds[id(restart.crash)], restart.runs),
        lambda restart: restart.crash.cut,
        len(found),
        seed,
    )
    return Reruns(place, [Rerun(place, *each) for each in chosen], len(found), has_later=True)


def _distinct(lanes: Sequence[Lane]) -> Iterator[tuple[Space, State]]:
    """A kill leaves unsynced data at risk, so its states differ from those of a power loss."""

    def states(lane: Lane) -> Iterator[tuple[Space, State]]:
        return ((lane.space, state) for state in lane.source.states())

    seen = set()
    for space, state in in_turns([states(lane) for lane in lanes]):
        key = state.digest, state.cuts[-1], state.crash.fault
        if key not in seen and space.is_certain(state.crash):
            seen.add(key)
            yield space, state
