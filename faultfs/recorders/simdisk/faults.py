"""The errors that a simulated disk can give. A call that fails changes nothing.

enospc    A call that needs space fails with ENOSPC.
eio       An open, a read or a call that changes something fails with EIO.
short     A write stores its first half and returns that count.
fsync     A sync fails with EIO, and what it should have written is stranded in the cache.
capacity  Files can be overwritten, but they grow only while the free space lasts.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from faultfs.text import counted
from faultfs.trace.recording import Recording
from faultfs.trace.tree import BLOCK, File, blocks_in

Call = Literal[
    "open", "read", "write", "allocate", "truncate", "create", "rename", "remove", "sync"
]
FaultKind = Literal["enospc", "eio", "short", "fsync", "capacity"]

CALLS: dict[FaultKind, tuple[Call, ...]] = {
    "enospc": ("write", "allocate", "create", "rename"),
    "eio": ("write", "read", "open", "allocate", "truncate", "create", "rename", "remove"),
    "short": ("write",),
    "fsync": ("sync",),
    "capacity": ("write", "allocate"),
}
"""The calls that each kind of fault can hit."""

_WORDS = {"enospc": "ENOSPC", "eio": "EIO", "short": "a short count", "fsync": "EIO"}


class DiskFault(Struct, frozen=True, omit_defaults=True):
    kind: FaultKind
    call: Call = "write"
    skip: int = 0
    """How many such calls succeed first."""
    persistent: bool = False
    """Every later such call is hit too. After `enospc`, so is all else that needs space."""
    half_first: bool = False
    """`enospc`: the write is short, and the next one fails."""
    spare_bytes: int = 0
    """`capacity`: the space that is left, from the moment of injection on."""

    def __post_init__(self) -> None:
        if self.call not in CALLS[self.kind]:
            raise ValueError(f"{self.kind} cannot hit {self.call}, only {CALLS[self.kind]}")

    def __str__(self) -> str:
        if self.kind == "capacity":
            return f"the disk has {counted(self.spare_bytes, 'byte')} free"
        what = "a short count, then ENOSPC" if self.half_first else _WORDS[self.kind]
        return f"{self.call} {self.skip + 1} gives {what}" + ", from then on" * self.persistent


def os_error(code: int, *name: str) -> OSError:
    return OSError(code, os.strerror(code), *name)


def _rounded(size: int) -> int:
    return blocks_in(size) * BLOCK


class Injector:
    """Decides the fate of each call. A disk asks it just before it emits the operation."""

    def __init__(self, recording: Recording) -> None:
        self.calls: list[Call] = []
        """Every call so far, whether or not it failed."""
        self.hits = 0
        """How many calls have failed or been cut short."""
        self.capacity_bytes: int | None = None
        self._recording = recording
        self._fault: DiskFault | None = None
        self._skip = 0

    def inject(self, fault: DiskFault) -> None:
        """Arm `fault`, counting calls from now. It replaces any other but a capacity."""
        if fault.kind == "capacity":
            self.capacity_bytes = self.used_bytes() + fault.spare_bytes
        else:
            self._fault, self._skip = fault, fault.skip

    def heal(self) -> None:
        """End the armed fault. A capacity stays."""
        self._fault = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Inside, calls are not logged and the armed fault spares them."""
        fault, calls, self._fault, self.calls = self._fault, self.calls, None, []
        try:
            yield
        finally:
            self._fault, self.calls = fault, calls

    def used_bytes(self) -> int:
        """Every file that has a name takes its size in whole blocks, holes included."""
        nodes = {inode: node for _, inode, node in self._recording.live.walk()}
        return sum(_rounded(node.size) for node in nodes.values() if isinstance(node, File))

    def admit(self, call: Call) -> None:
        """Raise the error that is due for a call that needs no space."""
        self.calls.append(call)
        if self._fault is not None and (fault := self._due(self._fault, call)):
            raise os_error(errno.ENOSPC if fault.kind == "enospc" else errno.EIO)

    def admit_size(self, call: Call, inode: int, size: int) -> None:
        """The same for `allocate` and `truncate`."""
        self.admit(call)
        if self.capacity_bytes is not None and size > self._room(inode, self.capacity_bytes):
            self.hits += 1
            raise os_error(errno.ENOSPC)

    def admit_write(self, inode: int, offset: int, length: int) -> int:
        """Return how many bytes of a write are stored, or raise."""
        self.calls.append("write")
        if self._fault is not None and (fault := self._due(self._fault, "write")):
            if fault.half_first and length > 1:
                self.inject(DiskFault("enospc", persistent=fault.persistent))
            elif fault.kind != "short":
                raise os_error(errno.ENOSPC if fault.kind == "enospc" else errno.EIO)
            length = length // 2 or length
        if self.capacity_bytes is not None:
            fits = self._room(inode, self.capacity_bytes) - offset
            if fits < length:
                self.hits += 1
                if fits <= 0:
                    raise os_error(errno.ENOSPC)
                return fits
        return length

    def _room(self, inode: int, capacity_bytes: int) -> int:
        """The size that a file can reach."""
        free_bytes = max(0, capacity_bytes - self.used_bytes()) // BLOCK * BLOCK
        return _rounded(self._recording.live.file(inode).size) + free_bytes

    def _due(self, fault: DiskFault, call: Call) -> DiskFault | None:
        spread = self._skip < 0 and fault.kind == "enospc" and call in CALLS["enospc"]
        if call != fault.call and not spread:
            return None
        self._skip -= 1
        if self._skip >= 0:
            return None
        self.hits += 1
        if not fault.persistent:
            self._fault = None
        return fault
