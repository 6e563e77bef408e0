"""Reading a store that nobody has open: `check`, `stats`, and the way in that all tools share."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from swiftstore.disk.files import Progress, lock
from swiftstore.disk.real import Place, disk_at
from swiftstore.errors import DamageError, storage_errors
from swiftstore.formats.layout import HEADER_BYTES
from swiftstore.formats.message import Message
from swiftstore.reader.raw import StoreReader
from swiftstore.recovery.tail import Dropped

_BATCH_BYTES = 2**20
_MESSAGE_OVERHEAD_BYTES = 128


@contextmanager
def reading(place: Place, *, past_gaps: bool = False) -> Iterator[StoreReader]:
    """Read under the store's lock, since a writer at work would look like damage."""
    disk = disk_at(place)
    with ExitStack() as resources:
        with storage_errors(f"read the store in {disk}"):
            lock(disk)
        resources.callback(disk.unlock)
        yield resources.enter_context(StoreReader(disk, past_gaps=past_gaps))


def require_sound(reader: StoreReader) -> StoreReader:
    """Raise the first damage that the reader has met so far."""
    for damage in reader.damage:
        raise damage
    return reader


def batches(messages: Iterable[Message]) -> Iterator[tuple[list[Message], int]]:
    """Yield lists of bounded size, each with about the bytes that it takes in memory."""
    batch: list[Message] = []
    size = 0
    for message in messages:
        batch.append(message)
        size += len(message.body) + _MESSAGE_OVERHEAD_BYTES
        if size >= _BATCH_BYTES:
            yield batch, size
            batch, size = [], 0
    if batch:
        yield batch, size


@dataclass(frozen=True)
class Damage:
    file: str
    offset: int
    problem: str

    @classmethod
    def of(cls, error: DamageError) -> "Damage":
        return cls(error.file, error.offset, error.problem)

    def __str__(self) -> str:
        return f"{self.file} at byte {self.offset}: {self.problem}"


@dataclass(frozen=True)
class CheckReport:
    sound: bool
    """The store will open, and all of its messages can be read, but for those in `dropped`."""
    damage: list[Damage]
    notes: list[str]
    """What a crash has left, and opening the store will put right."""
    last_commit: int
    queues: dict[str, int]
    """Every queue, with its number of stored messages."""
    dropped: Dropped | None = None
    """The log's end, if it cannot be told from a torn write. `notes` says so too."""


def check(place: Place, progress: Progress | None = None) -> CheckReport:
    """Verify the headers, every page in use and the log, without changing either file."""
    with reading(place) as reader:
        damage = list(map(Damage.of, reader.verify(progress)))
        notes = reader.warnings()
        if reader.header and not reader.header.clean and not damage:
            count = reader.last_commit - reader.header.last_commit
            notes.append(f"The store was not closed. Commits that opening will replay: {count:,}")
        if dropped := reader.dropped:
            notes.append(f"When it opens, {dropped}. Its bytes will be kept in {dropped.name}")
        notes += (f"{name} holds a record that a recovery dropped" for name in reader.kept_aside)
        return CheckReport(not damage, damage, notes, reader.last_commit, reader.counts(), dropped)


@dataclass(frozen=True)
class StoredStatistics:
    """Sizes, and totals over the store's life. Pages and totals are the last checkpoint's."""

    closed: bool
    """False after a crash."""
    last_commit: int
    queues: int
    messages: int
    pages: int
    pages_used: int
    pages_free: int
    page_file_bytes: int
    log_file_bytes: int
    log_bytes: int
    """Bytes of log in use since the last checkpoint."""
    cache_hits: int
    cache_misses: int
    cache_flushes: int
    checkpoints: int
    checkpoint_seconds: float
    longest_checkpoint_seconds: float
    log_syncs: int
    groups: int
    largest_group: int
    mean_group: float


def stats(place: Place) -> StoredStatistics:
    """Read a store's statistics from its files. An open store has `Store.statistics`."""
    with reading(place) as reader:
        header = require_sound(reader).header
        assert header
        counts, totals = reader.counts(), header.totals
        pages_used = sum(len(owner.pages) for owner in reader.owners())
        return StoredStatistics(
            closed=header.clean,
            last_commit=reader.last_commit,
            queues=len(counts),
            messages=sum(counts.values()),
            pages=reader.page_count,
            pages_used=pages_used,
            pages_free=reader.page_count - pages_used,
            page_file_bytes=reader.page_file_bytes,
            log_file_bytes=reader.log_file_bytes,
            log_bytes=reader.log_stop.offset - HEADER_BYTES,
            checkpoints=header.generation,
            mean_group=header.last_commit / totals.groups if totals.groups else 0.0,
            **totals._asdict(),
        )
