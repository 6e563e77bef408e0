"""A store's files as they lie on disk, read without the engine and without changing them."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, Self

from swiftstore.disk.files import File, Progress, run_damage
from swiftstore.disk.protocols import Disk
from swiftstore.errors import DamageError, is_disk_error, storage_errors
from swiftstore.formats.catalog import Lane, Segment, assemble
from swiftstore.formats.layout import (
    BLOCK_BYTES,
    HEADER_BLOCKS,
    HEADER_BYTES,
    LOG_FILE,
    PAGE_BYTES,
    PAGE_FILE,
    PAGES_PER_BLOCK,
    Extent,
    Run,
    pieces,
)
from swiftstore.formats.message import Message
from swiftstore.formats.record import decode_address
from swiftstore.formats.segment import decode_segment, salvage_segment
from swiftstore.reader.logview import LogRecord, LogStop, describe, stop_of
from swiftstore.reader.overlay import LoggedBodies, LoggedSegment, lay_over
from swiftstore.recovery.catalog import Copies, read_catalog
from swiftstore.recovery.headers import Headers
from swiftstore.recovery.install import current_names, holds_store, missing_file, no_store
from swiftstore.recovery.logscan import LogScan, Record
from swiftstore.recovery.tail import DROPPED_PREFIX, Dropped, keep_aside, read_tail


class Owner(NamedTuple):
    """Adjacent pages with one owner."""

    pages: range
    kind: str
    """`header`, `catalog` or `messages`."""
    queue: str | None = None
    priority: int | None = None


class Loss(NamedTuple):
    """Stored messages of one segment whose bodies cannot be read."""

    queue: str
    priority: int
    ids: list[int]
    damage: DamageError


class StoreReader:
    """Reads on past damage and lists it. It takes no lock, so the store should not be open.

    The queues are those that recovery would give. With `past_gaps`, the log's records beyond a
    damaged one are applied too, which no longer keeps to a prefix of the commits.
    """

    def __init__(self, disk: Disk, *, past_gaps: bool = False) -> None:
        self.damage: list[DamageError] = []
        """Why the store would refuse to open. Messages' pages count once they have been read."""
        self.losses: list[Loss] = []
        """Grows as `messages` meets bodies that it must leave out."""
        self.catalog_complete = True
        """False if both copies of a catalog node are lost, and with them unknown messages."""
        self.lost_commits: list[int] = []
        """The commits that `past_gaps` had to skip."""
        self.synced_commit = 0
        """The last commit that the checkpoint, or the end of the log, shows to have been synced."""
        self.dropped: Dropped | None = None
        """What opening would drop from the log's end as a torn write."""
        self._past_gaps = past_gaps
        self._noted: set[tuple[object, ...]] = set()
        self._resources = ExitStack()
        try:
            with storage_errors(f"read the store in {disk}"):
                self._load(disk)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def _load(self, disk: Disk) -> None:
        names = disk.names()
        if not holds_store(names):
            raise no_store(disk)
        self.kept_aside = [name for name in names if name.startswith(DROPPED_PREFIX)]
        """The files in which earlier recoveries have kept what they dropped."""
        self._pages, self._log = (self._open(disk, name, names) for name in current_names(names))
        self.page_file_bytes = self._pages.device.size() if self._pages else 0
        self.log_file_bytes = self._log.device.size() if self._log else 0
        self.page_count = self.page_file_bytes // BLOCK_BYTES * PAGES_PER_BLOCK
        log_start = self._log.device.read(0, HEADER_BYTES) if self._log else b""
        self.headers = Headers.decode(self._read(0, HEADER_BYTES), log_start)
        missing = {damage.file for damage in self.damage}
        self.damage += [fault for fault in self.headers.faults() if fault.file not in missing]
        self.header = self.headers.newest()
        """The current checkpoint."""
        self.last_commit = self.header.last_commit if self.header else 0
        self.log_stop = LogStop(HEADER_BYTES, "damaged", "the log or its checkpoint is lost")
        self._nodes: list[Copies] = []
        self._lanes: dict[bytes, Lane] = {}
        self._checkpointed: list[Segment] = []
        if self.header:
            self._require_size(self._pages, self.header.block_count * BLOCK_BYTES)
            self._require_size(self._log, self.header.log_bytes)
            chunks, entries = read_catalog(self.header, self._read_node)
            entries += (entry for chunk in chunks for entry in chunk.entries)
            self._checkpointed = [entry for entry in entries if isinstance(entry, Segment)]
            self._lanes = assemble(entries)
            self._replay()
        else:
            self.catalog_complete = False

    def _open(self, disk: Disk, name: str, names: list[str]) -> File | None:
        if name not in names:
            self.damage.append(missing_file(name))
            return None
        return self._resources.enter_context(File(disk, name, read_only=True))

    def _note(self, damage: DamageError) -> None:
        if damage.args not in self._noted:
            self._noted.add(damage.args)
            self.damage.append(damage)

    def _require_size(self, file: File | None, size_bytes: int) -> None:
        try:
            if file:
                file.require_size(size_bytes)
        except DamageError as damage:
            self._note(damage)

    def _read(self, offset: int, length: int) -> bytes:
        """Bytes of the page file, with zeros for the pages that are missing or unreadable."""
        try:
            data = self._pages.device.read(offset, length) if self._pages else b""
        except OSError as error:
            if not is_disk_error(error):
                raise
            if length > PAGE_BYTES:
                starts = range(offset, offset + length, PAGE_BYTES)
                return b"".join(self._read(start, PAGE_BYTES) for start in starts)
            self._note(DamageError(PAGE_FILE, offset, f"the page cannot be read ({error})"))
            data = b""
        return data.ljust(length, b"\0")

    def _read_extent(self, extent: Extent) -> tuple[bytes, DamageError | None]:
        data = b"".join(self._read(run.offset, run.size) for run in extent)
        found = [self._check(run, memoryview(data)[part]) for run, part in pieces(extent)]
        return data, next(filter(None, found), None)

    def _check(self, run: Run, data: memoryview) -> DamageError | None:
        damage = run_damage(run, data)
        if damage and self._pages:
            self._note(damage)
        return damage

    def _read_node(self, copies: Copies) -> bytes | None:
        self._nodes.append(copies)
        intact = [data for data, damage in map(self._read_extent, copies) if not damage]
        self.catalog_complete &= bool(intact)
        return intact[0] if intact else None

    # The log

    def _scan(self) -> LogScan | None:
        is_foreign = self.header and self.headers.log_store_id not in (None, self.header.store_id)
        return (
            LogScan(self._log, self.header)
            if self._log and self.header and not is_foreign
            else None
        )

    def _replay(self) -> None:
        assert self.header
        if scan := self._scan():
            block_count = 0
            for record in scan:
                self._apply(record)
                block_count = record.block_count
            self._require_size(self._pages, block_count * BLOCK_BYTES)
            tail = read_tail(scan)
            self.synced_commit = self.header.last_commit + tail.synced_count
            self.dropped, self.log_stop = tail.dropped, stop_of(scan, tail)
            if tail.damage:
                self._note(tail.damage)
                if self._past_gaps:
                    for record in scan.beyond():
                        self._apply(record)
                    self.lost_commits += range(self.last_commit + 1, self.synced_commit + 1)
        if not self.header.clean:
            for lane in self._lanes.values():
                lane.uncertain_below = lane.next_position

    def _apply(self, record: Record) -> None:
        assert self.header
        commit = self.header.last_commit + record.ordinal
        self.lost_commits += range(self.last_commit + 1, commit)
        self.last_commit = commit
        lay_over(self._lanes, record)

    def log_records(self) -> Iterator[LogRecord]:
        """The current checkpoint's intact records, in the order of the file."""
        if self.header and (scan := self._scan()):
            base = self.header.last_commit
            yield from (describe(record, base, replayed=True) for record in scan)
            yield from (describe(record, base, replayed=False) for record in scan.beyond())

    def keep_dropped(self, disk: Disk) -> Dropped | None:
        """Copy the bytes of `dropped` into a directory, as opening would into the store's."""
        return keep_aside(self.dropped, self._log, disk) if self.dropped and self._log else None

    # The pages

    def owners(self) -> list[Owner]:
        """Who owns which pages in the current checkpoint, in page order. The rest are free."""
        owners = [Owner(range(HEADER_BLOCKS * PAGES_PER_BLOCK), "header")]
        owners += (Owner(run.pages, "catalog") for a, b in self._nodes for run in a + b)
        for segment in self._checkpointed:
            lane = decode_address(segment.address)
            owners += (Owner(run.pages, "messages", *lane) for run in segment.extent)
        return sorted(owners, key=lambda owner: owner.pages.start)

    def runs(self) -> list[Run]:
        """Every pointer of the current checkpoint."""
        nodes = [run for first, second in self._nodes for run in first + second]
        return nodes + [run for segment in self._checkpointed for run in segment.extent]

    def page(self, number: int) -> bytes:
        return self._read(number * PAGE_BYTES, PAGE_BYTES)

    def verify(self, progress: Progress | None = None) -> list[DamageError]:
        """Check every page that has an owner, and return `damage`: empty if the store opens."""
        runs = sorted(self.runs())
        end_block = HEADER_BLOCKS
        for done, run in enumerate(runs, 1):
            if run.block < end_block:
                self._note(DamageError(PAGE_FILE, run.offset, "a page has two owners"))
            end_block = max(end_block, run.end_block)
            self._read_extent((run,))
            if progress:
                progress(done, len(runs))
        return self.damage

    def warnings(self) -> list[str]:
        """Headers that are unreadable, as a crash can leave them, and that opening replaces."""
        if not self.header or self.damage:
            return []
        found = []
        if self.headers.slots[self.header.generation % 2] != self.header:
            found.append(f"{PAGE_FILE}: the newest header is unreadable; the log's copy serves")
        if not self.headers.log:
            found.append(f"{LOG_FILE}: the header is unreadable; the page file's copy serves")
        return found

    # The queues

    @cached_property
    def _queues(self) -> dict[str, list[Lane]]:
        lanes = sorted(self._lanes.values(), key=lambda lane: (lane.queue, -lane.priority))
        return {name: list(group) for name, group in groupby(lanes, attrgetter("queue"))}

    def counts(self) -> dict[str, int]:
        """Every queue by name, with its number of stored messages. It reads none of them."""
        return {
            name: sum(segment.live.bit_count() for lane in lanes for segment in lane.segments)
            for name, lanes in self._queues.items()
        }

    def messages(self, queue: str) -> Iterator[Message]:
        """Yield the queue's readable messages in the order of gets, expired ones too."""
        logged = LoggedBodies(self._log) if self._log else None
        for lane in self._queues.get(queue, ()):
            for segment in lane.segments:
                if not segment.live:
                    continue
                if logged and isinstance(segment, LoggedSegment):
                    yield from logged.messages(lane, segment)
                else:
                    yield from self._read_messages(lane, segment)

    def _read_messages(self, lane: Lane, segment: Segment) -> list[Message]:
        data, damage = self._read_extent(segment.extent)
        readable = segment.live
        if damage:
            bodies, segment.expiries = salvage_segment(data, segment.count, segment.table_checksum)
            segment.bodies = [body or b"" for body in bodies]
            readable &= sum(1 << index for index, body in enumerate(bodies) if body is not None)
            if lost := lane.all_messages(segment, segment.live & ~readable):
                ids = [message.id for message in lost]
                self.losses.append(Loss(lane.queue, lane.priority, ids, damage))
        else:
            segment.bodies, segment.expiries = decode_segment(data)
        messages = lane.all_messages(segment, readable)
        segment.bodies = segment.expiries = None
        return messages
