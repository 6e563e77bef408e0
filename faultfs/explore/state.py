"""The values that describe one crash. They hold no bytes, so they travel and go to JSON cheaply."""

from typing import Literal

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


class Crash(Struct, frozen=True, omit_defaults=True):
    fault: Literal["kill", "power"]
    cut: int
    """How many operations of the trace had happened."""
    model: str = ""
    device: Device = DEFAULT_DEVICE
    fates: dict[int, Fate] = {}
    """Power loss: by effect number. An effect that is not here was kept."""
    reused: tuple[Reuse, ...] = ()
    partial: int = 0
    """Kill: how many bytes the write at `ops[cut]` had stored."""


class State(Struct, frozen=True):
    """A crash, the files that it leaves, and every cut at which it can leave these same files."""

    crash: Crash
    image: Tree
    digest: int
    """`image.digest()`."""
    cuts: range
