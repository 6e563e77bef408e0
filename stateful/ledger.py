"""What the store has promised at one moment of a history. A crash is judged against this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from stateful.model import Version

FIRST_STORE_ID = b"the first store."


@dataclass(frozen=True)
class Copy:
    """A backup or a salvage that was begun."""

    path: str
    lineage: tuple[Version, ...]
    """The store's versions at that time."""
    finished: bool = False

    @property
    def version(self) -> Version:
        return self.lineage[-1]


@dataclass(frozen=True)
class Ledger:
    store_id: bytes = FIRST_STORE_ID
    versions: tuple[Version, ...] = (Version(),)
    """One for each commit number, up to the last commit that the store was given."""
    acknowledged: int = 0
    durable: int = 0
    """The last commit that power loss must not take."""
    shown: int = 0
    """The last commit that a recovery has served."""
    synced_before: Mapping[int, int] = field(default_factory=dict)
    """For each commit in the log: the last one that had been synced when it was written."""
    marked: int = 0
    """The last commit that was synced and then acknowledged, so that the log must show its sync."""
    life: Literal["unborn", "open", "closing", "closed"] = "unborn"
    copies: tuple[Copy, ...] = ()
    restoring: "Ledger | None" = None
    """What holds instead, if a restore that has not returned took effect."""

    def version(self, number: int) -> Version | None:
        return self.versions[number] if 0 <= number < len(self.versions) else None
