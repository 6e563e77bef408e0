"""The values that describe one crash. They hold no bytes, so they travel and go to JSON cheaply."""

from collections.abc import Iterator
from typing import Literal, Protocol

from msgspec import Struct

from faultfs.models import DEFAULT_DEVICE, Device
from faultfs.trace.tree import Tree

WHOLE = 0xFF
"""A mask has one bit for each 512 bytes of a block. This one covers them all."""


class Fate(Struct, frozen=True, array_like=True, gc=False):
    """What became of a pending effect that was not kept whole, as masks over its block."""

    kept: int = 0
    garbled: int = 0
    """Where new space holds garbage."""
    destroyed: int = 0
    """Where the whole sector is garbage, on a device without powersafe overwrite."""


LOST = Fate()


class Reuse(Struct, frozen=True, array_like=True, gc=False):
    """A block that the lost effect `freer` freed was overwritten by the later effect `writer`."""

    freer: int
    block: int
    mask: int
    writer: int
    garbage: bool
    """Whether the block shows garbage, and not what `writer` stored."""


class Damage(Struct, frozen=True):
    """Harm to a file at rest, to `length` bytes from `offset`."""

    kind: Literal["bit", "zeroed", "misdirected", "cut-short", "missing"]
    path: str
    offset: int = 0
    length: int = 0
    bit: int = 0
    source_path: str = ""
    source_offset: int = 0
    """A misdirected write stored what belongs at this place."""

    def __str__(self) -> str:
        place = f"{self.length:,} B at {self.offset:,} of {self.path}"
        return {
            "bit": f"bit {self.bit} of byte {self.offset:,} of {self.path} flipped",
            "zeroed": f"{place} zeroed",
            "misdirected": f"{place} replaced by {self.source_path} at {self.source_offset:,}",
            "cut-short": f"{self.path} cut to {self.offset:,} B",
            "missing": f"{self.path} removed",
        }[self.kind]


class Crash(Struct, frozen=True, omit_defaults=True):
    fault: Literal["kill", "power"]
    cut: int
    """How many operations of the trace had happened."""
    model: str = ""
    device: Device = DEFAULT_DEVICE
    fates: dict[int, Fate] = {}
    """Power loss: by effect number. An effect that is not here was kept.

    Kill: by operation, the sectors that were stored of the mapped writes that follow the cut.
    """
    reused: tuple[Reuse, ...] = ()
    partial: int = 0
    """Kill: how many bytes the write at `ops[cut]` had stored."""
    damage: Damage | None = None
    """What then befell the files, while they were at rest."""
    real: int | None = None
    """The digest of files that a real kernel left. What became of each operation is not known."""

    def key(self) -> int:
        """A hash that tells the crashes of one space apart."""
        return hash((self.cut, self.partial, frozenset(self.fates.items()), self.reused))


class State(Struct, frozen=True):
    """A crash, the files that it leaves, and every cut at which it can leave these same files."""

    crash: Crash
    image: Tree
    digest: int
    """`image.digest()`."""
    cuts: range
    kinds: tuple[int, ...] = ()
    """The kinds of state that it stands for, by their numbers in its source."""


class StateSource(Protocol):
    """Gives the states that one fault can leave of one trace."""

    @property
    def kind_count(self) -> int:
        """How many kinds of state there are. `states`, run to its end, gives each at least once."""

    @property
    def cuts(self) -> range: ...

    @property
    def exhaustive(self) -> bool:
        """Whether `states`, now run to its end, has given every state."""

    def states(self) -> Iterator[State]:
        """The most telling first, so that any prefix is a fair sample."""
