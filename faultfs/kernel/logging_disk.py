"""The bytes of the logging disk: a baseline, the writes since, and the image now being served."""

import time

from faultfs.explore.effects import MASK_BIT_BYTES, mask_of
from faultfs.explore.state import WHOLE
from faultfs.kernel.blocklog import BlockWrite, Image
from faultfs.trace.tree import BLOCK, ZEROS, blocks_in

SECTOR = MASK_BIT_BYTES
DISK_BYTES = 4 << 30
MAX_LOG_BYTES = 2 << 30

STALE = b"\xa5" * BLOCK
"""What was never written reads as this, so that exposed stale bytes cannot pass for zeros."""


def _merge(old: bytes, new: bytes, mask: int) -> bytes:
    if mask == WHOLE:
        return new
    return b"".join(
        (new if mask >> sector & 1 else old)[start : start + SECTOR]
        for sector, start in enumerate(range(0, BLOCK, SECTOR))
    )


def _changed(old: bytes, new: bytes) -> int:
    return sum(
        1 << sector
        for sector, start in enumerate(range(0, BLOCK, SECTOR))
        if old[start : start + SECTOR] != new[start : start + SECTOR]
    )


class LoggingDisk:
    def __init__(self) -> None:
        self.stalled_until = 0.0
        """By `time.monotonic`. No write completes before then."""
        self._baselines: list[dict[int, bytes]] = [{}]
        self._baseline = self._baselines[0]
        self._overlay: dict[int, bytes] = {}
        self._logging = False
        self._log: list[BlockWrite | None] = []
        self._contents: dict[int, bytes] = {}
        """By index in the log: the block as that write left it."""

    def _block(self, number: int) -> bytes:
        return self._overlay.get(number) or self._baseline.get(number, STALE)

    def read(self, offset: int, length: int) -> bytes:
        first, skip = divmod(offset, BLOCK)
        blocks = map(self._block, range(first, blocks_in(offset + length)))
        return b"".join(blocks)[skip : skip + length]

    def write(self, offset: int, data: bytes) -> None:
        request = len(self._log)
        number, skip = divmod(offset, BLOCK)
        for start in range(-skip, len(data), BLOCK):
            part = data[max(start, 0) : start + BLOCK]
            old = self._block(number)
            new = old[:skip] + part + old[skip + len(part) :]
            self._overlay[number] = ZEROS if new == ZEROS else new
            if self._logging and new != old and not self._overflowed():
                sectors = mask_of(skip, skip + len(part))
                self._contents[len(self._log)] = self._overlay[number]
                self._log.append(BlockWrite(request, number, sectors, _changed(old, new)))
            number, skip = number + 1, 0

    def flush(self) -> None:
        if self._logging:
            self._log.append(None)

    def _overflowed(self) -> bool:
        return len(self._contents) * BLOCK >= MAX_LOG_BYTES

    def save(self) -> int:
        """Keep the disk as it is now, and return a number for `restore`."""
        self._baselines.append(self._baseline | self._overlay)
        return len(self._baselines) - 1

    def restore(self, saved: int) -> None:
        self._baseline, self._overlay = self._baselines[saved], {}
        self._logging, self.stalled_until = False, 0.0

    def start_log(self) -> None:
        """From here on, images are made of the disk as it is now and the writes that follow."""
        self._baseline, self._overlay = self._baseline | self._overlay, {}
        self._log, self._contents = [], {}
        self._logging = True

    def stall(self, seconds: float) -> None:
        self.stalled_until = time.monotonic() + seconds

    def position(self) -> int:
        return len(self._log)

    def stop_log(self) -> list[BlockWrite | None] | None:
        """Return the log, unless it outgrew its limit."""
        self._logging, self.stalled_until = False, 0.0
        return None if self._overflowed() else self._log

    def load(self, image: Image) -> None:
        self._overlay = {
            write.block: self._contents[index]
            for index, write in enumerate(self._log[: image.prefix])
            if write
        }
        for index, mask in image.extra:
            write = self._log[index]
            assert write, "an image keeps writes, not flushes"
            old = self._block(write.block)
            self._overlay[write.block] = _merge(old, self._contents[index], mask & write.sectors)
