"""Says which file a failed history is put down to, in the engine's terms."""

from typing import NamedTuple

from faultfs.engine.causes import culprit_of
from faultfs.engine.changes import Change, changes_of, in_series, without_random_parts
from faultfs.explore import Crash, Space, space_of
from faultfs.machine.history import History
from faultfs.machine.steps import Steps, final_cut
from faultfs.trace.paths import Paths
from faultfs.trace.tree import ROOT

IN_A_RULE = Change("rule")
"""No crash has lost anything, and no recovery has just failed."""


class Culprit(NamedTuple):
    space: Space
    crash: Crash
    op: int


class Blame(NamedTuple):
    change: Change
    """The damage or the disk error if there is one, and otherwise `by_crash`."""
    by_crash: Change
    harmed: frozenset[Change]
    """All that its crashes lose."""
    call: str = ""
    """The kind of call that the error hit."""

    def covers(self, other: "Blame") -> bool:
        """Whether `other`, of a simpler history, has this cause and has not slipped to another."""
        is_same = _is(other.change, self.change) or _is(other.change, self.by_crash)
        return is_same and all(any(_is(a, b) for b in self.harmed) for a in other.harmed)


def _is(change: Change, other: Change) -> bool:
    return change.aspect == other.aspect and in_series(change.file, other.file)


def blame_of(history: History, steps: Steps) -> Blame:
    """`history` has run `steps`, or all but a last one that is fatal."""
    harmed: set[Change] = set()
    for cycle in history.journal.cycles:
        for trace, crash in cycle.endings:
            if crash.fault == "power" and (ops := space_of(trace, crash).harmed(crash)):
                harmed.update(map(changes_of(trace).__getitem__, ops))
    by_crash = Change("start") if final_cut(steps) else IN_A_RULE
    if culprit := culprit_in(history, steps):
        by_crash = changes_of(culprit.space.trace)[culprit.op]
    blame = Blame(by_crash, by_crash, frozenset(harmed))
    if damage := next((step.cut.damage for step in steps if step.cut and step.cut.damage), None):
        return blame._replace(change=Change("damage", without_random_parts(damage.path)))
    for done in history.done:
        if done.hit:
            call, place = done.hit
            paths = Paths(trace := history.journal.cycles[done.cycle].trace)
            for op in trace.ops[: place.cut]:
                paths.follow(op)
            path = paths.entry(place.inode, place.name) if place.name else paths.of(place.inode)
            is_root = place.inode == ROOT and not place.name
            change = Change("error", "." if is_root else without_random_parts(path))
            return blame._replace(change=change, call=call)
    return blame._replace(change=Change("error")) if any(s.fault for s in steps) else blame


def culprit_in(history: History, steps: Steps) -> Culprit | None:
    """What the last crash that loses anything loses first, or else what a final crash follows."""
    endings = [ending for cycle in history.journal.cycles for ending in cycle.endings]
    spaces = [(space_of(trace, crash), crash) for trace, crash in reversed(endings)]
    losing = (each for each in spaces if each[1].fault == "power" and each[0].harmed(each[1]))
    chosen = next(losing, spaces[0] if spaces and final_cut(steps) else None)
    if chosen is None or (op := culprit_of(*chosen)) is None:
        return None
    return Culprit(*chosen, op)


def phases_of(history: History) -> set[str]:
    """Those in which its crashes came, their losses were written and its error hit."""
    cycles, phases = history.journal.cycles, set[str]()
    for cycle in cycles:
        for trace, crash in cycle.endings:
            harmed = space_of(trace, crash).harmed(crash)
            for cut in [op + 1 for op in harmed] or [crash.cut]:
                phases |= cycle.phases_at(cut)
    for done in history.done:
        phases |= cycles[done.cycle].phases_at(done.hit[1].cut + 1) if done.hit else set()
    return phases
