"""Keeps what each recorded process did, so that the same steps lead to the same files again.

A real store has threads, clocks and random numbers. So where steps are run again as they were, a
process is played from its transcript, and only the last recovery is real: a failure counts once
its saved files fail again. Where the steps have changed, the process runs anew.
"""

import os
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from faultfs.machine.recorded.events import Event, Result
from faultfs.machine.steps import OPEN, Step, Steps
from faultfs.trace.tree import Tree

_MAX_KEPT = 40


@dataclass(eq=False, repr=False)
class Transcript:
    start: Hashable
    """Equal for two processes that begin with the same files, model and disk."""
    created: tuple[Steps, Tree] | None
    """The settings and the new store that its history began with, if that was made beforehand."""
    name: bytes = field(default_factory=lambda: os.urandom(8))
    events: list[Event] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    last_events: int | None = None
    """How many events of the last step it holds, if a crash cut that step short."""
    ended_itself: bool = False

    def add(self, step: Step, process_ended: bool) -> None:
        self.steps.append(_signature(step))
        self.last_events = step.cut.after_events if step.cut else None
        self.ended_itself = process_ended and not step.cut

    def covers(self, coming: Steps) -> bool:
        """Whether it holds all that a process does which begins with these last steps."""
        steps = [Step(OPEN)] * coming[0].is_rule + [coming[0]]
        steps += [step for step in coming[1:] if step.rule != OPEN]
        for index, (step, signature) in enumerate(zip(steps, self.steps, strict=False)):
            if _signature(step) != signature:
                return False
            if index == len(self.steps) - 1 and self.last_events is not None:
                events = step.cut.after_events if step.cut else None
                return events is not None and events <= self.last_events
            if step.cut:
                return True
        if len(steps) >= len(self.steps) and self.ended_itself:
            return True
        # What may be the failure itself has to happen again.
        return 1 < len(steps) <= len(self.steps) and not self._raised_in(len(steps))

    def _raised_in(self, step_count: int) -> bool:
        last = self.events[-1] if self.events else None
        return step_count == len(self.steps) and isinstance(last, Result) and last.raised


class Transcripts:
    def __init__(self) -> None:
        self._recent: deque[Transcript] = deque(maxlen=_MAX_KEPT)

    def keep(self, transcript: Transcript) -> None:
        self._recent.appendleft(transcript)

    def find(self, start: Hashable, coming: Steps) -> Transcript | None:
        """The one that the steps came from, or else the latest that fits."""
        candidates = (*origins(coming), *self._recent) if coming else ()
        return next((t for t in candidates if t.start == start and t.covers(coming)), None)


def origins(steps: Steps) -> list[Transcript]:
    found = (step.origin.transcript for step in steps)
    return list(dict.fromkeys(each for each in found if isinstance(each, Transcript)))


def _signature(step: Step) -> str:
    return repr((step.rule, step.args, step.fault))
