"""The one table of faults. Each has a file of its own; docs/fault-models.md explains them."""

from faultfs.faults import capacity, damage, eio, enospc, fsync, kill, power, recovery, short
from faultfs.faults.fault import Call, CallKind, Fault, Variant

__all__ = ["ERRORS", "FAULTS", "NO_FAULT", "Call", "CallKind", "Fault", "Variant", "named", "rank"]

FAULTS: dict[str, Fault] = {
    module.FAULT.name: module.FAULT
    for module in (kill, power, recovery, short, enospc, eio, capacity, fsync, damage)
}
"""From the mildest on. A failure is put down to the first of these that is enough for it."""

ERRORS = tuple(name for name, fault in FAULTS.items() if fault.is_error)

NO_FAULT = "none"
"""The fault of a failure that needs no crash or error at all."""


def rank(name: str) -> int:
    """A fault's place from the mildest. One that this version does not know comes last."""
    return (NO_FAULT, *FAULTS, name).index(name)


def named(*names: str) -> str:
    """Their titles. The name that `--fault` takes is added where a title does not show it."""
    titles = {name: FAULTS[name].title if name in FAULTS else name for name in names}
    return ", ".join(
        title if name in title else f"{title} ({name})" for name, title in titles.items()
    )
