"""Runs the examples of `faultfs verify` with mutants in place."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import ClassVar, NoReturn

from msgspec import Struct

from ci.mutation.mutants import Mutant, applied
from faultfs import Plant
from faultfs.errors import FaultfsError
from faultfs.machine.examples import first_failure
from faultfs.machine.verify import Options, job_of
from stateful.machines import SwiftStoreMachine

HANG = "hang"
NO_IMPORT = "import failure"
_HANG_CPU_SECONDS = 10.0
"""An example takes up to about a second. CPU time does not depend on the machine's load."""


class Kill(Struct, frozen=True):
    example: int
    cause: str
    """The guarantee that was broken, `HANG` or `NO_IMPORT`."""


class Hung(BaseException):
    pass


class _Machine(SwiftStoreMachine):
    """With a bug planted, a store that fails at its first open is a finding, not a wrong call."""

    _PLANTS: ClassVar = {"mutant": Plant("A mutant is in place.", ExitStack)}

    @classmethod
    def plants(cls) -> dict[str, Plant]:
        return cls._PLANTS


class Judge:
    def __init__(self, seed: int) -> None:
        self._job = replace(job_of(_Machine, Options(seed=seed)), plant="mutant")

    def kills(self, group: Sequence[Mutant], examples: Sequence[int]) -> dict[str, Kill]:
        """Try mutants of different lines at once. One is killed only if it fails alone."""
        for index, example in enumerate(examples):
            if not group or (found := self._bisect(group, example)) is None:
                continue
            alive, rest = [m for m in group if m.name not in found], examples[index + 1 :]
            # Mutants that fail only together would do so again and again, so they part.
            for part in [alive] if found else _halves(alive):
                found |= self.kills(part, rest)
            return found
        return {}

    def _bisect(self, group: Sequence[Mutant], example: int) -> dict[str, Kill] | None:
        """None if the group passes."""
        if (cause := self.failure(group, example)) is None:
            return None
        if len(group) == 1:
            return {group[0].name: Kill(example, cause)}
        first, second = (self._bisect(half, example) or {} for half in _halves(group))
        return first | second

    def failure(self, group: Sequence[Mutant], example: int) -> str | None:
        """None for a pass, and also where the example is inconclusive or does not repeat."""
        with ExitStack() as stack:
            try:
                stack.enter_context(applied(group))
            except (SyntaxError, TypeError):
                return NO_IMPORT
            try:
                with cpu_limit(_HANG_CPU_SECONDS):
                    witness = first_failure(self._job, example)
            except Hung:
                return HANG
            except FaultfsError:
                return None
        return witness.outcome.guarantee if witness else None


def _halves(group: Sequence[Mutant]) -> list[Sequence[Mutant]]:
    return [group[: len(group) // 2], group[len(group) // 2 :]]


@contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> NoReturn:
        raise Hung

    signal.signal(signal.SIGPROF, stop)
    # It repeats, since an exception that lands in a garbage collector callback is dropped.
    signal.setitimer(signal.ITIMER_PROF, seconds, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
