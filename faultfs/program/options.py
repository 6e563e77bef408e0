"""What to try on a program."""

import re

from msgspec import Struct

from faultfs.errors import UsageError
from faultfs.faults import FAULTS
from faultfs.models import DEFAULT_DEVICE, MODELS, Device
from faultfs.recorders import RECORDERS

CRASH_FAULTS = ("kill", "power")
RECOVERY = "recovery"
DEFAULT_TIMEOUT_SECONDS = 30.0
MAX_STATES = 1_000_000


class Options(Struct, frozen=True, kw_only=True):
    """All that shapes the work, and so all that a case must keep of the command line."""

    faults: tuple[str, ...] = CRASH_FAULTS
    models: tuple[str, ...] = tuple(MODELS)
    device: Device = DEFAULT_DEVICE
    recorder: str = ""
    """By default strace where it works, and otherwise the Python recorder."""
    depth: int = 1
    """2 is another way to name the fault `recovery`."""
    states: int | None = None
    """The most checks that the search may make, over all faults and models."""
    focus: tuple[str, ...] = ()
    """Globs. Only the states that concern a matching file are tried."""
    ack_pattern: str = ""
    """Of a command's lines, only those that match this are acknowledgements."""
    seed: int = 0
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    """For each call of the setup, the workload or the check."""
    unneeded_syncs: bool = False

    def __post_init__(self) -> None:
        recorder = [self.recorder] if self.recorder else []
        for noun, given, known in (
            ("fault", self.faults, FAULTS),
            ("model", self.models, MODELS),
            ("recorder", recorder, RECORDERS),
        ):
            if unknown := [name for name in given if name not in known]:
                choices = ", ".join(known)
                raise UsageError(f"There is no {noun} {unknown[0]!r}. Choose from {choices}.")
        if not (self.faults and self.models):
            raise UsageError("There is nothing to try. Name at least one fault and one model.")
        if self.depth not in (1, 2):
            raise UsageError(f"The depth is {self.depth}. It must be 1 or 2.")
        if RECOVERY in self.all_faults and not self.crash_faults:
            raise UsageError(
                "A crash in recovery needs a first crash. Add the fault kill or power."
            )
        if self.states is not None and not 0 < self.states <= MAX_STATES:
            raise UsageError(f"The number of states must be from 1 to {MAX_STATES:,}.")
        if not self.timeout_seconds > 0:
            raise UsageError("The time limit for a call must be above 0 seconds.")
        try:
            re.compile(self.ack_pattern)
        except re.error as error:
            raise UsageError(f"{self.ack_pattern!r} is no regular expression: {error}.") from None

    @property
    def all_faults(self) -> tuple[str, ...]:
        chosen = {*self.faults, *[RECOVERY] * (self.depth - 1)}
        return tuple(name for name in FAULTS if name in chosen)

    @property
    def crash_faults(self) -> tuple[str, ...]:
        return tuple(name for name in CRASH_FAULTS if name in self.faults)
