"""The page file: which blocks are free, and writing to those alone."""

from collections.abc import Iterable

from swiftstore.disk.files import File, run_damage
from swiftstore.engine.statistics import Counters
from swiftstore.errors import DamageError, is_disk_full
from swiftstore.formats.header import Header, slot_offset
from swiftstore.formats.layout import (
    BLOCK_BYTES,
    HEADER_BLOCKS,
    MAX_RUN_BLOCKS,
    PAGES_PER_BLOCK,
    Extent,
    Run,
    checksum,
    round_to_block,
)
from swiftstore.recovery.headers import write_page_header

_FREE, _TAKEN = b"\0", b"\1"
_SMALL_GROWTH_BLOCKS = 64
_MAX_GROWTH_BLOCKS = 64 * 2**20 // BLOCK_BYTES


class PageFile:
    """Copy-on-write storage: a block that the last checkpoint needs is never written."""

    def __init__(self, file: File, block_count: int, least_growth: int, counters: Counters) -> None:
        self.file = file
        self.block_count = block_count
        self.free_count = block_count - HEADER_BLOCKS
        self.retired_count = 0
        self.held: frozenset[Run] | None = None
        """The runs that a running backup copies."""
        self._map = bytearray(_TAKEN * HEADER_BLOCKS + _FREE * self.free_count)
        self._lowest_free = HEADER_BLOCKS  # No block below this one is free.
        self._never_used = HEADER_BLOCKS  # Nor has this one, or any above it, had an owner.
        self._fresh: set[int] = set()  # First blocks of the runs that no checkpoint names.
        self._retired: list[Run] = []
        self._unsynced = False
        self._least_growth = least_growth
        self._counters = counters

    def claim(self, runs: Iterable[Run]) -> None:
        """The start-up scan: check every run of the checkpoint. The other blocks are free."""
        for run, data in self.file.scan(runs):
            if damage := run_damage(run, data):
                raise damage
            if run.block < self._never_used:
                raise DamageError(self.file.name, run.offset, "a page has two owners")
            self._mark(run.block, run.block_count, _TAKEN)
            self._never_used = run.end_block

    def free_pages(self) -> set[int]:
        return {
            block * PAGES_PER_BLOCK + page
            for block, taken in enumerate(self._map)
            if not taken
            for page in range(PAGES_PER_BLOCK)
        }

    def end_of_used(self) -> int:
        return self._map.rfind(_TAKEN) + 1

    def write(self, data: bytes) -> Extent:
        """Write to the lowest free blocks. Nothing is durable before `sync`."""
        rest = memoryview(data.ljust(round_to_block(len(data)), b"\0"))
        if (shortage := len(rest) // BLOCK_BYTES - self.free_count) > 0:
            self._extend(shortage)
        self._unsynced = True
        runs = []
        while rest:
            block, count = self._allocate(len(rest) // BLOCK_BYTES)
            piece, rest = rest[: count * BLOCK_BYTES], rest[count * BLOCK_BYTES :]
            self.file.write(block * BLOCK_BYTES, piece)
            runs.append(Run(block, count, checksum(piece)))
        return tuple(runs)

    def _allocate(self, wanted: int) -> tuple[int, int]:
        block = self._map.index(_FREE, self._lowest_free)
        limit = min(block + min(wanted, MAX_RUN_BLOCKS), self.block_count)
        obstacle = self._map.find(_TAKEN, block, limit)
        end = self._lowest_free = limit if obstacle < 0 else obstacle
        self._mark(block, end - block, _TAKEN)
        self._fresh.add(block)
        if block < self._never_used:
            self._counters.reused_pages += (min(end, self._never_used) - block) * PAGES_PER_BLOCK
        self._never_used = max(self._never_used, end)
        return block, end - block

    def release(self, extent: Extent) -> None:
        for run in extent:
            if self._is_checkpointed(run):
                self._retired.append(run)
                self.retired_count += run.block_count
            else:
                self._free(run)

    def _is_checkpointed(self, run: Run) -> bool:
        return run.block not in self._fresh

    def _free(self, run: Run) -> None:
        self._fresh.discard(run.block)
        self._mark(run.block, run.block_count, _FREE)
        self._lowest_free = min(self._lowest_free, run.block)

    def _mark(self, block: int, count: int, state: bytes) -> None:
        self._map[block : block + count] = state * count
        self.free_count += count if state is _FREE else -count

    def free_retired(self) -> None:
        """A new checkpoint is durable, so what only the one before it needed can be reused."""
        self._fresh.clear()
        retired, self._retired = self._retired, []
        for run in retired:
            if self._is_held(run):
                self._retired.append(run)
            else:
                self._free(run)
                self.retired_count -= run.block_count

    def _is_held(self, run: Run) -> bool:
        return run in (self.held or ())

    def sync(self) -> None:
        if self._unsynced:
            # `opens`: a header must not name these pages before they are on disk.
            self.file.device.sync()
            self._unsynced = False

    def write_header(self, header: Header) -> None:
        write_page_header(self.file, header)
        # `durable`: the old checkpoint's log and pages are reused once this one is on disk.
        self.file.device.sync()

    def erase_header(self, generation: int) -> None:
        self.file.write(slot_offset(generation), bytes(BLOCK_BYTES))
        # `opens`: the erased header must not come back to name pages that were written since.
        self.file.device.sync()

    @property
    def growth_step(self) -> int:
        return min(max(self.block_count // 4, self._least_growth), _MAX_GROWTH_BLOCKS)

    def grow(self, shortage: int) -> bool:
        """Add at least `shortage` blocks. Return False if the disk has no room for them."""
        # A small step leaves a nearly full disk to its other users, yet spares most puts a sync.
        steps = {self.growth_step, min(self.growth_step, _SMALL_GROWTH_BLOCKS), shortage}
        for step in sorted(steps, reverse=True):
            if step >= shortage and self._extend(step, may_be_full=True):
                return True
        return False

    def _extend(self, added: int, *, may_be_full: bool = False) -> bool:
        self._counters.growths += 1
        try:
            self.file.device.allocate((self.block_count + added) * BLOCK_BYTES)
        except OSError as error:
            if may_be_full and is_disk_full(error):
                return False
            raise
        self._sync_growth()
        self._map += _FREE * added
        self.block_count += added
        self.free_count += added
        return True

    def _sync_growth(self) -> None:
        # `opens`: commits are promised this room, and recovery needs it on a disk that is full.
        self.file.device.sync()

    def confirm_size(self) -> None:
        """Set the size anew. After a failed sync it may be known only to the system's cache."""
        self.file.device.truncate(self.block_count * BLOCK_BYTES)
        self._unsynced = True

    def give_up(self, block_count: int) -> None:
        """Stop using the free blocks from `block_count` on."""
        self.free_count -= self.block_count - block_count
        self.block_count = block_count
        del self._map[block_count:]

    def truncate(self) -> None:
        # This needs no sync: if it is lost, the next open finds more free pages.
        self.file.device.truncate(self.block_count * BLOCK_BYTES)
