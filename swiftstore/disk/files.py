"""Whole reads and writes on a `BlockDevice`, and the lock on a `Disk`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Self

from swiftstore.disk.protocols import BlockDevice, Disk
from swiftstore.errors import DamageError, LockedError, is_disk_error
from swiftstore.formats.layout import BLOCK_BYTES, MAX_RUN_BLOCKS, PAGE_FILE, Extent, Run, checksum

READ_BYTES = MAX_RUN_BLOCKS * BLOCK_BYTES

Progress = Callable[[int, int], None]
"""Is told how much of some work is done, and how much there is."""


class File:
    """An open file that knows its name."""

    def __init__(
        self, disk: Disk, name: str, *, create: bool = False, read_only: bool = False
    ) -> None:
        self.name = name
        self.device: BlockDevice = disk.open(name, create=create, read_only=read_only)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def write(self, offset: int, data: bytes | memoryview) -> None:
        written = self.device.write(offset, data)
        while written < len(data):
            more = self.device.write(offset + written, memoryview(data)[written:])
            if not more:
                raise OSError(f"{self.name} accepts no more bytes at byte {offset + written}")
            written += more

    def read_run(self, run: Run) -> bytes:
        data = self.device.read(run.offset, run.size)
        if damage := run_damage(run, data):
            raise damage
        return data

    def read_extent(self, extent: Extent) -> bytes:
        return b"".join(map(self.read_run, extent))

    def scan(self, runs: Iterable[Run]) -> Iterator[tuple[Run, memoryview]]:
        """Yield the unchecked bytes of each run, reading the file once, in large reads."""
        start, window = 0, memoryview(b"")
        for run in sorted(runs):
            offset = run.block * BLOCK_BYTES
            end = offset + run.block_count * BLOCK_BYTES
            if end > start + len(window):
                start, window = offset, memoryview(self.device.read(offset, READ_BYTES))
            yield run, window[offset - start : end - start]

    def require_size(self, size_bytes: int) -> int:
        """Return the file's size, which must be at least `size_bytes`."""
        size = self.device.size()
        if size < size_bytes:
            raise DamageError(self.name, size, f"the file is cut short of its {size_bytes} bytes")
        return size

    def still_holds(self, size_bytes: int, *pieces: tuple[int, bytes]) -> bool:
        """Tell whether it has kept its name, at least this size, and these bytes at each offset."""
        return (
            self.device.is_in_place()
            and self.device.size() >= size_bytes
            and all(self.device.read(offset, len(data)) == data for offset, data in pieces)
        )

    def close(self) -> None:
        try:
            self.device.close()
        except OSError as error:
            # Whatever matters has been synced, so the disk's error has nothing to tell.
            if not is_disk_error(error):
                raise


def run_damage(run: Run, data: bytes | memoryview) -> DamageError | None:
    if checksum(data) == run.checksum:
        return None
    problem = f"pages {run.pages[0]} to {run.pages[-1]} do not match their checksum"
    return DamageError(PAGE_FILE, run.offset, problem)


def lock(disk: Disk) -> None:
    try:
        disk.lock()
    except BlockingIOError:
        raise LockedError(
            f"{disk} is in use by another process, or by another open store in this one. "
            "Close it there first; threads can share one open store."
        ) from None
