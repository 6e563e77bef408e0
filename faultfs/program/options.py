"""What to try on a program."""

from msgspec import Struct, structs

from faultfs.errors import UsageError
from faultfs.explore import DEFAULT_LIMIT
from faultfs.models import DEFAULT_DEVICE, MODELS, Device
from faultfs.report.schema import Shard

CRASH_FAULTS = ("kill", "power")
ERROR_FAULTS = ("short", "enospc", "eio", "fsync")
FAULTS = ("kill", "short", "enospc", "eio", "power", "fsync")
"""From the mildest to the harshest."""
RECORDERS = ("strace", "python")
DEFAULT_TIMEOUT_SECONDS = 30.0
MAX_STATES = 1_000_000


class Options(Struct, frozen=True, kw_only=True):
    faults: tuple[str, ...] = CRASH_FAULTS
    models: tuple[str, ...] = tuple(MODELS)
    device: Device = DEFAULT_DEVICE
    recorder: str = ""
    """By default strace where it works, and otherwise the Python recorder."""
    depth: int = 1
    """At 2, the check's own recovery is crashed too."""
    states: int = DEFAULT_LIMIT
    """About the most states to try for each fault and model."""
    seed: int = 0
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    """For each call of the setup, the workload or the check."""
    seconds: float | None = None
    """Caps the search. Explaining what it found can take a little longer."""
    unneeded_syncs: bool = False
    workers: int = 1
    scheduler: str | None = None
    shard: Shard | None = None

    def __post_init__(self) -> None:
        recorder = [self.recorder] if self.recorder else []
        for noun, given, known in (
            ("fault", self.faults, FAULTS),
            ("model", self.models, tuple(MODELS)),
            ("recorder", recorder, RECORDERS),
        ):
            if unknown := [name for name in given if name not in known]:
                choices = ", ".join(known)
                raise UsageError(f"There is no {noun} {unknown[0]!r}. Choose from {choices}.")
        if not (self.faults and self.models):
            raise UsageError("There is nothing to try. Name at least one fault and one model.")
        if self.depth not in (1, 2):
            raise UsageError(f"The depth is {self.depth}. It must be 1 or 2.")
        if self.depth == 2 and not set(self.faults) & set(CRASH_FAULTS):
            raise UsageError("Depth 2 crashes a recovery, so it needs the fault kill or power.")
        if not 0 < self.states <= MAX_STATES:
            raise UsageError(f"The number of states must be from 1 to {MAX_STATES:,}.")
        if not self.timeout_seconds > 0:
            raise UsageError("The time limit for a call must be above 0 seconds.")

    def portable(self) -> "Options":
        """Only what shapes the work, and nothing of where or for how long it runs."""
        return structs.replace(
            self, seconds=None, unneeded_syncs=False, workers=1, scheduler=None, shard=None
        )
