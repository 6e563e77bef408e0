"""Runs the planned examples with mutants in place."""

import signal
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module

from msgspec import Struct

from ci.mutation.mutants import Mutant, applied
from ci.mutation.plan import Planned
from faultfs import Plant
from faultfs.machine.companions import Jobs
from faultfs.machine.examples import Example, first_failure
from faultfs.machine.guided import example_for
from faultfs.machine.verify import Options, job_of
from faultfs.processes.memory import OutOfMemory
from faultfs.processes.pool import Died, note_progress, open_executor
from stateful.machines import SwiftStoreMachine
from stateful.plants import PLANTS

HANG = "hang"
NO_IMPORT = "import failure"
NO_VERDICT = "no verdict"
"""The run would be inconclusive or refused, as when a precondition raises. That is no pass."""
_HANG_FACTOR, _HANG_CPU_SECONDS = 4, 1.5
"""An example has hung after so many times its usual CPU time, and so much more."""
_BLOCKED_SECONDS = 30
"""The same for one step that waits, and so takes no CPU time."""


class Kill(Struct, frozen=True):
    example: int
    """Its place in the plan."""
    cause: str
    """The guarantee that was broken, `HANG`, `NO_IMPORT` or `NO_VERDICT`."""


class Judge:
    def __init__(self, seed: int, planned: Sequence[Planned]) -> None:
        self.planned = planned
        job = job_of(SwiftStoreMachine, Options(seed=seed))
        self._jobs = Jobs(job)
        # What is loaded now need not be loaded in each fork.
        import_module("faultfs.recorders.python")
        job.run(0, lambda runner: None)

    def kills(self, group: Sequence[Mutant], examples: Sequence[int]) -> dict[str, Kill]:
        """Try mutants of different lines at once. One is killed only if it fails alone."""
        for index, example in enumerate(examples):
            active = [mutant for mutant in group if self._may_reach(example, mutant)]
            if not active or (found := self._bisect(active, example)) is None:
                continue
            alive, rest = [m for m in group if m.name not in found], examples[index + 1 :]
            # Mutants that fail only together would do so again and again, so they part.
            for part in [alive] if found else _halves(alive):
                found |= self.kills(part, rest)
            return found
        return {}

    def _may_reach(self, example: int, mutant: Mutant) -> bool:
        """What no example is seen to reach may still run in a child process of any."""
        planned = self.planned
        return planned[example].reaches(mutant) or not any(each.reaches(mutant) for each in planned)

    def _bisect(self, group: Sequence[Mutant], example: int) -> dict[str, Kill] | None:
        """None if the group passes."""
        if (cause := self.failure(group, example)) is None:
            return None
        if len(group) == 1:
            return {group[0].name: Kill(example, cause)}
        first, second = (self._bisect(half, example) or {} for half in _halves(group))
        return first | second

    def failure(self, group: Sequence[Mutant], example: int) -> str | None:
        """None for a pass, and also where a failure does not repeat.

        It gets a process of its own, since a mutant can leave threads, locks and patches behind.
        """
        note_progress(None)
        work = partial(self._failure, group)
        with open_executor(1) as executor:
            try:
                ((_, cause),) = executor.map(work, [example], limit_seconds=_BLOCKED_SECONDS)
            except Exception as error:  # a mutant can also break the rules, outside any step
                return HANG if isinstance(error, OutOfMemory) else NO_VERDICT
        return HANG if isinstance(cause, Died) else cause

    def _failure(self, group: Sequence[Mutant], example: int) -> str | None:
        (number, guide), cpu_seconds, _ = self.planned[example]
        # With a bug planted, a store that fails at its first open is a finding, not a wrong call.
        PLANTS["mutant"] = Plant("A mutant is in place.", ExitStack)
        job = replace(self._jobs.of(number), plant="mutant")
        with ExitStack() as stack:
            try:
                stack.enter_context(applied(group))
            except (SyntaxError, TypeError):
                return NO_IMPORT
            # The signal ends the process.
            signal.setitimer(signal.ITIMER_PROF, _HANG_FACTOR * cpu_seconds + _HANG_CPU_SECONDS)
            kind = partial(example_for, guide) if guide else Example
            witness = first_failure(job, number, kind)
        return witness.outcome.guarantee if witness else None


def _halves(group: Sequence[Mutant]) -> list[Sequence[Mutant]]:
    return [group[: len(group) // 2], group[len(group) // 2 :]]
