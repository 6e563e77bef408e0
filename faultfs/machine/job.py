"""What every worker knows about a run."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from faultfs.errors import UsageError
from faultfs.machine.base import Machine
from faultfs.machine.runner import Runner
from faultfs.machine.terms import Configuration, CrashKind

FIRST_LONG_EXAMPLE = 1 << 40
"""The histories at the user's own sizes are numbered from here."""
_LONG_TIMEOUT_FACTOR = 6


@dataclass(frozen=True)
class Job:
    machine: type[Machine]
    target: Mapping[str, str]
    modes: tuple[str, ...]
    faults: tuple[str, ...]
    models: tuple[str, ...]
    seed: int = 0
    plant: str | None = None
    configuration: Configuration | None = None
    keeps_symptoms: bool = False
    """A failure may not shrink to another, since a baseline might know that one and pass it."""

    @cached_property
    def crash_kinds(self) -> tuple[CrashKind, ...]:
        """The crashes that end histories. The other faults need one, whether or not it is named."""
        kinds: tuple[CrashKind, ...] = ("kill", "power")
        for faults in (self.faults, self.machine.faults):
            if named := tuple(kind for kind in kinds if kind in faults):
                return named
        return kinds[:1]

    @property
    def limit_seconds(self) -> float:
        """For one step or recovery. At a user's own sizes they take longer."""
        return self.machine.timeout_seconds * (_LONG_TIMEOUT_FACTOR if self.configuration else 1)

    def mode_of(self, example: int) -> str:
        if self.configuration and example >= FIRST_LONG_EXAMPLE:
            return self.configuration.mode
        return self.modes[example % len(self.modes)]

    def configured(self, example: int) -> Mapping[str, Any] | None:
        long = self.configuration is not None and example >= FIRST_LONG_EXAMPLE
        return self.configuration.settings if self.configuration and long else None

    @contextmanager
    def runner(self, example: int, stop_at_call: int | None = None) -> Iterator[Runner]:
        """The machine as that example has it, with the planted bug in place."""
        with ExitStack() as stack:
            try:
                if self.plant:
                    stack.enter_context(self.machine.plants()[self.plant].apply())
            except Exception as error:
                raise UsageError(f"The bug {self.plant} cannot be planted: {error}") from error
            mode, configured = self.mode_of(example), self.configured(example)
            yield Runner(self.machine, mode, configured, bool(self.plant), stop_at_call)


def plant_named(machine: type[Machine], given: str) -> str:
    names = {name.lower().replace("_", "-"): name for name in machine.plants()}
    if not names:
        raise UsageError(f"{machine.__name__} has no planted bugs. Define plants() to give some.")
    if (key := given.strip().lower().replace("_", "-")) not in names:
        raise UsageError(f"There is no bug {given!r}. Choose from {', '.join(names.values())}.")
    return names[key]
