"""From a trace to its crash states. Nothing here does I/O or starts a process."""

from faultfs.errors import UsageError
from faultfs.explore.eviction import evict
from faultfs.explore.kill import Kill
from faultfs.explore.moment import GARBAGE
from faultfs.explore.power import PowerLoss
from faultfs.explore.search import Search
from faultfs.explore.space import DEFAULT_LIMIT, ShrinkCutShort, Space
from faultfs.explore.state import Crash, Damage, State, StateSource
from faultfs.models import MODELS
from faultfs.trace.operations import Trace

__all__ = [
    "DEFAULT_LIMIT",
    "GARBAGE",
    "Crash",
    "Damage",
    "Kill",
    "PowerLoss",
    "Search",
    "ShrinkCutShort",
    "Space",
    "State",
    "StateSource",
    "evict",
    "space_of",
]


def space_of(trace: Trace, crash: Crash) -> Space:
    """The space with `crash`'s fault, model and device."""
    if crash.fault == "kill":
        return Kill(trace)
    if crash.model not in MODELS:
        raise UsageError(f"There is no model {crash.model!r}. Choose from {', '.join(MODELS)}.")
    return PowerLoss(trace, MODELS[crash.model], crash.device)
