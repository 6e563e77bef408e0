"""The persistence models: one mechanism, and a row of switches for each file system.

`faultfs.explore.effects` applies the switches, and docs/fault-models.md explains them.
"""

from typing import Literal

from msgspec import Struct


class Model(Struct, frozen=True):
    name: str
    copies_on_write: bool = False
    """A whole block reaches the disk at once, and a torn write spares the old one."""
    ordered: bool = False
    """Changes of names and sizes need all earlier names and resizes."""
    keeps_name: bool = False
    """Syncing a file makes it reachable."""
    split_move: bool = False
    """A move between directories can leave both names."""
    size_waits: bool = False
    """A file grows only after the data at its new end is on disk."""
    garbage: bool = False
    """New space can show bytes that nobody wrote to it."""
    reuse: bool = False
    """Freed blocks can be overwritten before the freeing is on disk."""


class Device(Struct, frozen=True):
    sector: Literal[512, 4096] = 512
    powersafe: bool = True
    """When false, a write that power loss cuts can destroy its whole sector."""

    def __str__(self) -> str:
        return f"{self.sector}-byte sectors{'' if self.powersafe else ', no powersafe overwrite'}"


DEFAULT_DEVICE = Device()

MODELS = {
    model.name: model
    for model in (
        Model("ext4", ordered=True, keeps_name=True),
        Model("xfs", ordered=True, keeps_name=True, size_waits=True),
        Model("btrfs", copies_on_write=True, keeps_name=True, split_move=True),
        Model("ext4-writeback", ordered=True, keeps_name=True, garbage=True, reuse=True),
        Model("posix", split_move=True, garbage=True, reuse=True),
    )
}
"""From the mildest to the harshest. `posix` allows all that any other does."""
