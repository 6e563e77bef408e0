"""What the store has promised at one moment of a history. A crash is judged against this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from stateful.model import Version

FIRST_STORE_ID = b"the first store."

BACKUPS = "backups"
SALVAGED = "salvaged"
OTHER_STORE = "other/store"

Life = Literal["unborn", "open", "closing", "closed"]


@dataclass(frozen=True)
class Copy:
    """A backup, a salvage or another store that was begun."""

    path: str
    lineage: tuple[Version, ...]
    """The store's versions at that time."""
    finished: bool = False

    @property
    def version(self) -> Version:
        return self.lineage[-1]

    @property
    def is_backup(self) -> bool:
        return self.path.startswith(f"{BACKUPS}/")


@dataclass(frozen=True)
class Ledger:
    store_id: bytes = FIRST_STORE_ID
    versions: tuple[Version, ...] = (Version(),)
    """One for each commit number, from that of the first up to the last commit that was given."""
    rolled_back: Version | None = None
    """What stands for the last version, if a full disk has made the store roll that commit back."""
    acknowledged: int = 0
    durable: int = 0
    """The last commit that power loss must not take."""
    shown: int = 0
    """The last commit that a recovery has served."""
    synced_before: Mapping[int, int] = field(default_factory=dict)
    """For each commit in the log: the last one that had been synced when it was written."""
    marked: int = 0
    """The last commit that was synced and then acknowledged, so that the log must show its sync."""
    life: Life = "unborn"
    copies: tuple[Copy, ...] = ()
    restoring: "tuple[Ledger, ...]" = ()
    """What holds instead, if one of the restores that have not returned took effect."""

    def version(self, number: int) -> Version | None:
        index = number - self.versions[0].number
        return self.versions[index] if 0 <= index < len(self.versions) else None

    def at(self, number: int) -> Version:
        return self.versions[number - self.versions[0].number]

    def before(self, number: int) -> tuple[Version, ...]:
        return self.versions[: number - self.versions[0].number]


def related_id(suffix: bytes) -> bytes:
    """The id of a store that descends from the first, and so may share its backups."""
    half = len(FIRST_STORE_ID) // 2
    return FIRST_STORE_ID[:half] + suffix[:half]
