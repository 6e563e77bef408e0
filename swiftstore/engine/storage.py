"""The open files and what is built on them: recovery and the checkpoint."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from swiftstore.disk.files import File
from swiftstore.disk.protocols import Disk
from swiftstore.engine.cache import Cache
from swiftstore.engine.catalog import Catalog
from swiftstore.engine.log import Log, log_bytes_for
from swiftstore.engine.pages import PageFile
from swiftstore.engine.queues import Queues
from swiftstore.engine.room import Room
from swiftstore.engine.statistics import Counters
from swiftstore.errors import StorageError
from swiftstore.formats.header import Header, Totals
from swiftstore.formats.layout import BLOCK_BYTES, HEADER_BLOCKS, PAGE_BYTES, blocks_for
from swiftstore.formats.record import Operation, decode_operations, merged
from swiftstore.formats.segment import capacity_of
from swiftstore.recovery.catalog import NO_ROOT
from swiftstore.recovery.headers import Headers, page_header_piece
from swiftstore.recovery.logscan import LogScan
from swiftstore.recovery.tail import Dropped, keep_aside, read_tail
from swiftstore.settings import Settings

_MAX_SEGMENT_BLOCKS = 32
_MAX_CHUNK_ENTRIES = 128
_REPLAY_BATCH_BYTES = 2**15


def initial_blocks(settings: Settings) -> int:
    return max(HEADER_BLOCKS, blocks_for(settings.initial_page_size * PAGE_BYTES))


def segment_bytes_for(settings: Settings, busy_lane_count: int) -> int:
    """Large segments are cheap to keep track of, but those being filled should fit the cache."""
    blocks = settings.cache_min_size * PAGE_BYTES // BLOCK_BYTES // (2 * max(1, busy_lane_count))
    return capacity_of(min(max(blocks, 1), _MAX_SEGMENT_BLOCKS) * BLOCK_BYTES)


def first_header(store_id: bytes, settings: Settings) -> Header:
    return Header(
        store_id=store_id,
        generation=0,
        last_commit=0,
        crash_generation=0,
        log_bytes=log_bytes_for(settings),
        block_count=initial_blocks(settings),
        initial_block_count=initial_blocks(settings),
        segment_bytes=segment_bytes_for(settings, 1),
        clean=True,
        totals=Totals(),
        root=NO_ROOT,
    )


def _added(totals: Totals, counters: Counters) -> Totals:
    return Totals(
        totals.groups + counters.groups,
        max(totals.largest_group, counters.largest_group),
        totals.log_syncs + counters.log_syncs,
        totals.cache_hits + counters.cache_hits,
        totals.cache_misses + counters.cache_misses,
        totals.cache_flushes + counters.cache_flushes,
        totals.checkpoint_seconds + counters.checkpoint_seconds,
        max(totals.longest_checkpoint_seconds, counters.longest_checkpoint_seconds),
    )


class Storage:
    """Making one reads and checks the last checkpoint, and writes nothing."""

    def __init__(
        self,
        page_file: File,
        log_file: File,
        settings: Settings,
        counters: Counters,
        timer: Callable[[], float],
        sync_lock: AbstractContextManager[object],
    ) -> None:
        self._settings = settings
        self._counters = counters
        self._timer = timer
        self._found = Headers.read(page_file, log_file)
        for fault in self._found.faults():
            raise fault
        header = self._found.newest()
        assert header
        self.header = header
        self.dropped: Dropped | None = None
        self._totals_at_open = header.totals
        log_file.require_size(header.log_bytes)
        block_count = page_file.require_size(header.block_count * BLOCK_BYTES) // BLOCK_BYTES
        self.log = Log(log_file, header, sync_lock)
        # Growing costs a sync, which should be about as rare as a checkpoint's.
        least_growth = blocks_for(settings.checkpoint_size // 2 + 1)
        self.pages = PageFile(page_file, block_count, least_growth, counters)
        self.cache = Cache(self.pages, settings, counters)
        chunk_entries = min(max(settings.cache_max_size // 8, 8), _MAX_CHUNK_ENTRIES)
        self.catalog = Catalog(self.pages, header, chunk_entries)
        self.pages.claim(self.catalog.own_runs() + self.catalog.message_runs())
        self.queues = Queues(self.cache, self.catalog, header)
        self.room = Room(self.pages, self.cache, self.catalog, self.queues)

    def recover(self, disk: Disk) -> None:
        """Replay the log, and end with a checkpoint.

        What was read may exist only in the system's cache. The checkpoint writes it anew
        (`stable`), and its generation disowns every record that lies beyond a torn tail.
        """
        crashed = not self.header.clean
        self._counters.recoveries += crashed
        scan = LogScan(self.log.file, self.header)
        self._settle_headers(has_records=scan.peek() is not None)
        self._replay(scan)
        self._judge_tail(scan, disk)
        if self.pages.block_count > self.header.block_count:
            self.pages.confirm_size()
        if crashed:
            self.queues.end_replay()
        self._fit_catalog()
        self.log.resize(log_bytes_for(self._settings))
        self.checkpoint(after_crash=crashed)
        self.log.trim()

    def _fit_catalog(self) -> None:
        """A smaller cache than before packs smaller chunks, for which no room was reserved."""
        if self.queues.lanes and self.room.spare() < 0:
            self.catalog.set_chunk_entries(_MAX_CHUNK_ENTRIES)
            self.room = Room(self.pages, self.cache, self.catalog, self.queues)

    def _settle_headers(self, has_records: bool) -> None:
        """Make sure that the disk holds the checkpoint that was read, and no later one.

        After a kill or a failed sync, the header written last may be in the system's cache and
        not on disk, or the reverse. No step here overwrites the only durable header.
        """
        if not self._found.is_confirmed(self.header):
            # The checkpoint before this one still has its header, pages and log to fall back on.
            self.pages.write_header(self.header)
        if not has_records or self._found.log != self.header:
            # A record would prove that the log's header was synced.
            self.log.reset(self.header)
        if has_records:
            # The replay writes to free pages, which an unseen later header might name.
            self.pages.erase_header(self.header.generation + 1)

    def _replay(self, scan: LogScan) -> None:
        for operations in self._batches(scan):
            self.queues.apply(merged(operations), self.header.last_commit + scan.count)
        self._counters.replayed_commits += scan.count

    def _judge_tail(self, scan: LogScan, disk: Disk) -> None:
        tail = read_tail(scan)
        if tail.damage:
            raise tail.damage
        if tail.dropped:
            self.dropped = keep_aside(tail.dropped, self.log.file, disk)

    def _batches(self, scan: LogScan) -> Iterator[list[Operation]]:
        operations: list[Operation] = []
        batch_end = scan.offset + _REPLAY_BATCH_BYTES
        for record in scan:
            if record.block_count > self.pages.block_count:
                self.pages.file.require_size(record.block_count * BLOCK_BYTES)
            operations += decode_operations(record.payload)
            if record.end > batch_end:
                yield operations
                operations, batch_end = [], record.end + _REPLAY_BATCH_BYTES
        if operations:
            yield operations

    def checkpoint(self, *, clean: bool = False, after_crash: bool = False) -> None:
        """Make every applied commit durable in the page file, and reset the log."""
        started = self._timer()
        self._counters.checkpoints += 1
        header = self._write_page_file(clean, after_crash)
        self.log.reset(header)
        self.header = header
        self.pages.free_retired()
        self.queues.segment_bytes = self.header.segment_bytes
        self.queues.tails.clear()
        seconds = self._timer() - started
        self._counters.checkpoint_seconds += seconds
        if seconds > self._counters.longest_checkpoint_seconds:
            self._counters.longest_checkpoint_seconds = seconds

    def _next_header(self, clean: bool, after_crash: bool) -> Header:
        generation = self.header.generation + 1
        return Header(
            store_id=self.header.store_id,
            generation=generation,
            last_commit=self.queues.last_commit,
            crash_generation=generation if after_crash else self.header.crash_generation,
            log_bytes=self.log.size,
            block_count=self.pages.block_count,
            initial_block_count=self.header.initial_block_count,
            segment_bytes=segment_bytes_for(self._settings, len(self.queues.tails)),
            clean=clean,
            totals=_added(self._totals_at_open, self._counters),
            root=self.catalog.root,
        )

    def _write_page_file(self, clean: bool, after_crash: bool) -> Header:
        """Each step is durable before the next begins."""
        self.cache.flush()
        self.catalog.write(self.header.generation + 1)
        header = self._next_header(clean, after_crash)
        self.pages.sync()
        self.pages.write_header(header)
        return header

    def check_files(self) -> None:
        """Raise if the next open would not find the files that are being written."""
        pages, header = self.pages, self.header
        if not pages.file.still_holds(pages.block_count * BLOCK_BYTES, page_header_piece(header)):
            raise _taken_away(pages.file, "Put its files back, or restore a backup.")
        if not self.log.is_as_written(header):
            # `durable`: the commits of the lost log are still in memory.
            self._write_page_file(clean=False, after_crash=False)
            raise _taken_away(
                self.log.file,
                f"Every acknowledged commit was saved in {pages.file.name}. Open it again, or "
                "if that is refused, run `swiftstore salvage`.",
            )


def _taken_away(file: File, remedy: str) -> StorageError:
    return StorageError(
        f"{file.name} was removed, moved, replaced or overwritten while the store was open. "
        f"The store has stopped. {remedy}"
    )
