"""The strategy from which a rule draws its schedule."""

from collections.abc import Sequence

from faultfs.errors import UsageError
from faultfs.machine.hypothesis_api import Strategy, some_of

_MAX_CHANGES = 14
_THREADS = 12
"""A number counts round the threads that there are. This one is fair to 2, 3, 4 and 6."""
_POINTS_PER_CALL = {"lock": 4, "unlock": 4, "write": 2, "sync": 1, "disk call": 4}
"""About how many of each a call of a store passes."""
_PLACES_PER_KIND = 48


def schedules(*, calls: int = 4, stalls: Sequence[float] = (0.01, 1.0)) -> Strategy:
    """Schedules for `self.threads.run`. They shrink toward the fewest priority changes.

    `calls` is about how many calls of the store a thread makes. At one change in four, the thread
    also stands still for one of `stalls`, in seconds, so that the timeouts of others can pass.
    """
    if not (isinstance(calls, int) and calls > 0):
        raise UsageError(f"schedules() needs calls above 0, not {calls!r}.")
    if not all(isinstance(seconds, int | float) and seconds > 0 for seconds in stalls):
        raise UsageError(f"schedules() needs stalls of more than 0 seconds, not {stalls!r}.")
    # Each kind of point is as likely as another, however many of it a thread passes. The early
    # ones are likelier, since a short thread has no others.
    places = [
        (f"{side} {kind}", 1 + int(calls * count * (place / _PLACES_PER_KIND) ** 2))
        for place in range(_PLACES_PER_KIND)
        for kind, count in _POINTS_PER_CALL.items()
        for side in ("before", "after")
        if (side, kind) not in (("after", "lock"), ("before", "unlock"))
    ]
    # Others may act on a disk whose failure the store has not yet taken in.
    places += [("after error", 1)] * 2 * _PLACES_PER_KIND
    seconds = [*[0] * max(1, 3 * len(stalls)), *sorted(stalls)]
    parts = seconds, range(1, _THREADS + 1), places
    return some_of(parts, _MAX_CHANGES).map(
        lambda changes: [(thread, *place, stall) for stall, thread, place in changes]
    )
