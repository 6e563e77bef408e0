"""What a machine had noted and acknowledged, at every point at which its history can be cut.

An **event** is an operation or a note. A crash comes just before an event or at the end of a step,
so a step and a count of events name it, also after earlier steps have been dropped.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from faultfs.explore import Crash
from faultfs.machine.terms import Aftermath
from faultfs.recorders.simdisk import SimDisk
from faultfs.trace.operations import Ack, Trace


@dataclass(slots=True)
class Span:
    """The cuts from `first` to `last`, in one step, during which `known` held."""

    first: int
    last: int
    step: int
    events: int
    """How many events of the step lie before the cut `first`."""
    known: Aftermath


@dataclass(slots=True)
class Promise:
    """Spans in a row during which the same was known."""

    known: Aftermath
    spans: list[Span]

    @property
    def cuts(self) -> range:
        return range(self.spans[0].first, self.spans[-1].last + 1)


@dataclass
class PowerCycle:
    """The part of a history that one trace holds. It goes on after a kill, until power is lost."""

    trace: Trace
    spans: list[Span] = field(default_factory=list)
    promises: list[Promise] = field(default_factory=list)
    marks: list[tuple[str, range]] = field(default_factory=list)
    """Phases, each with its cuts."""
    endings: list[tuple[Trace, Crash]] = field(default_factory=list)
    """Its crashes, each in the trace until then and the write that it may have cut short."""

    def promises_at(self, cuts: range) -> range:
        """The indexes of those that held at any of `cuts`."""
        first = bisect_left(self.promises, cuts.start, key=lambda each: each.spans[-1].last)
        return range(first, bisect_left(self.promises, cuts.stop, key=lambda p: p.spans[0].first))

    def phases_at(self, cut: int) -> set[str]:
        return {phase for phase, cuts in self.marks if cut in cuts}


class Journal:
    def __init__(self) -> None:
        self.known = Aftermath()
        self.cycles: list[PowerCycle] = []
        self._disk: SimDisk | None = None
        self._step = self._step_start = self._notes = self._hits_at_start = 0
        self._quiet = True

    def begin_process(self, disk: SimDisk) -> None:
        if self._disk is None or self._disk.recording is not disk.recording:
            self.cycles.append(PowerCycle(Trace(disk.recording.base, ())))
        self._disk, self._hits_at_start = disk, disk.injector.hits

    def begin_step(self, step: int, **changes: Any) -> None:
        self._step, self._step_start, self._notes = step, self._cut(), 0
        self._quiet = False
        self.learn(**changes)
        self._open_span()

    def end_step(self) -> int:
        """Return how many events the step had."""
        self.cycles[-1].spans[-1].last = self._cut()
        self._quiet = True
        return self._events()

    def end_process(self) -> None:
        assert self._disk is not None
        self.cycles[-1].trace = self._disk.trace()

    def learn(self, **changes: Any) -> None:
        if changes:
            self.known = replace(self.known, **changes)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Make all that is noted inside one event."""
        self._note_event()
        self._quiet = True
        try:
            yield
        finally:
            self._quiet = False
            self._open_span()

    def note(self, snapshot: object) -> None:
        if self._quiet:
            self.learn(noted=snapshot)
        else:
            self._note_event()
            self.learn(noted=snapshot)
            self._open_span()

    def ack(self, value: object) -> None:
        if self._disk is not None and not self._quiet:
            self._disk.recording.emit(Ack(value))
            self.cycles[-1].spans[-1].last = self._cut() - 1
        self.learn(acked=(*self.known.acked, value))
        if not self._quiet:
            self._open_span()

    def mark(self, phase: str, since: int, until: int) -> None:
        if self.cycles:
            self.cycles[-1].marks.append((phase, range(since + 1, until + 1)))

    def phases(self) -> set[str]:
        return {phase for cycle in self.cycles for phase, cuts in cycle.marks if cuts}

    def promises(self) -> list[Aftermath]:
        """All that has been known so far, in order."""
        return [promise.known for cycle in self.cycles for promise in cycle.promises]

    def failing(self) -> bool:
        return self._disk is not None and self._disk.injector.hits > self._hits_at_start

    def position(self) -> int:
        """0 in the instance that only recovers crash states, which keeps no journal."""
        return 0 if self._disk is None else self._cut()

    def _cut(self) -> int:
        assert self._disk is not None
        return len(self._disk.recording.ops)

    def _events(self) -> int:
        return self._notes + self._cut() - self._step_start

    def _note_event(self) -> None:
        assert self._disk is not None
        self._disk.recording.event()
        self.cycles[-1].spans[-1].last = self._cut()
        self._notes += 1

    def _open_span(self) -> None:
        cut, cycle = self._cut(), self.cycles[-1]
        cycle.spans.append(Span(cut, cut, self._step, self._events(), self.known))
        if not cycle.promises or cycle.promises[-1].known is not self.known:
            cycle.promises.append(Promise(self.known, []))
        cycle.promises[-1].spans.append(cycle.spans[-1])
