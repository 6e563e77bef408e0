"""Copying what is readable of a damaged store into a new one."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from swiftstore.disk.files import Progress, lock
from swiftstore.disk.protocols import BlockDevice, Disk
from swiftstore.disk.real import Place, disk_at
from swiftstore.engine.core import Engine
from swiftstore.errors import LockedError, StoreExistsError, storage_errors
from swiftstore.formats.layout import LOG_FILE, NEW_LOG, NEW_PAGES, PAGE_FILE
from swiftstore.reader.offline import Damage, batches, reading
from swiftstore.reader.raw import StoreReader
from swiftstore.recovery.install import adopt_new_files, holds_store
from swiftstore.recovery.tail import Dropped
from swiftstore.settings import Settings
from swiftstore.tools.family import new_store_id

_PREFIX = "salvage-incomplete."
_CHECKPOINT_BYTES = 32 * 2**20
_PROPERTIES = attrgetter("priority", "expires_at", "delivery_count")
_BODY = attrgetter("body")
_UNCERTAIN = attrgetter("possibly_delivered")


@dataclass(frozen=True)
class LostMessages:
    queue: str
    priority: int
    ids: list[int]
    """Their ids in the damaged store. The new store numbers its messages afresh."""
    damage: Damage


@dataclass(frozen=True)
class SalvageReport:
    complete: bool
    """Nothing was lost, and nothing may have been."""
    copied: dict[str, int]
    """The number of messages copied, by queue."""
    lost_messages: list[LostMessages]
    lost_commits: list[int]
    """Unreadable in the log: what they put is missing, and what they took is back."""
    doubts: list[str]
    """Losses whose extent the files no longer show."""
    damage: list[Damage]


def salvage(
    source: Place,
    target: Place,
    settings: Settings | None = None,
    *,
    progress: Progress | None = None,
    store_id: bytes | None = None,
) -> SalvageReport:
    """Make a store in `target` of every readable message in `source`, which is only read.

    Messages keep their order, priority, expiry and delivery count. After an error or a crash
    `target` holds the whole result or no store, and the salvage can be run again.
    """
    with reading(source, past_gaps=True) as reader, ExitStack() as resources:
        if not reader.header:
            error = reader.damage[0]
            error.remedy = "Without a header nothing can be salvaged. Restore a backup."
            raise error
        disk = disk_at(target, create=True)
        with storage_errors(f"salvage into {disk}"):
            _claim(disk, resources)
            new_id = store_id or new_store_id(reader.header)
            dropped = reader.keep_dropped(disk)
            copied = _build(reader, disk, settings or Settings(), new_id, progress)
        return _report(reader, copied, dropped)


def _claim(disk: Disk, resources: ExitStack) -> None:
    taken = StoreExistsError(f"{disk} holds a store. Salvage into a new or empty directory.")
    try:
        lock(disk)
    except LockedError:
        if holds_store(disk.names()):
            raise taken from None
        raise
    resources.callback(disk.unlock)
    if holds_store(disk.names()):
        raise taken


def _build(
    reader: StoreReader, disk: Disk, settings: Settings, store_id: bytes, progress: Progress | None
) -> dict[str, int]:
    aside = _Aside(disk)
    aside.clear()
    try:
        engine = Engine(aside, settings, store_id=store_id)
        try:
            copied = _copy(reader, engine, progress)
        finally:
            engine.abandon()
    except (Exception, KeyboardInterrupt):
        # A disk that has just filled up gets its space back.
        with suppress(OSError):
            aside.clear()
        raise
    disk.rename(_PREFIX + LOG_FILE, NEW_LOG)
    disk.rename(_PREFIX + PAGE_FILE, NEW_PAGES)
    adopt_new_files(disk)
    return copied


def _copy(reader: StoreReader, engine: Engine, progress: Progress | None) -> dict[str, int]:
    counts = reader.counts()
    copied = dict.fromkeys(counts, 0)
    done, total = 0, sum(counts.values())
    possibly_delivered = bool(_doubts(reader) or reader.lost_commits or reader.dropped)
    unwritten_bytes = 0
    for queue in counts:
        for batch, size in batches(reader.messages(queue)):
            transaction = engine.begin()
            for alike, messages in groupby(batch, _PROPERTIES):
                engine.put_many(transaction, queue, map(_BODY, messages), *alike)
            engine.commit(transaction)
            unwritten_bytes += size
            if unwritten_bytes >= _CHECKPOINT_BYTES:
                # Nothing counts before the end, so the messages need not pass through the log.
                engine.checkpoint()
                unwritten_bytes = 0
            possibly_delivered = possibly_delivered or any(map(_UNCERTAIN, batch))
            copied[queue] += len(batch)
            done += len(batch)
            if progress:
                progress(done, total)
    engine.close(possibly_delivered=possibly_delivered)
    return copied


def _doubts(reader: StoreReader) -> list[str]:
    doubts = []
    if not reader.catalog_complete:
        doubts.append("Part of the catalog is lost, and with it an unknown number of messages.")
    if any(damage.file == LOG_FILE for damage in reader.damage):
        doubts.append(f"The log is damaged, so commits after {reader.last_commit} may be lost.")
    return doubts


def _report(reader: StoreReader, copied: dict[str, int], dropped: Dropped | None) -> SalvageReport:
    lost = [LostMessages(*loss[:3], Damage.of(loss.damage)) for loss in reader.losses]
    doubts = _doubts(reader)
    if dropped:
        doubts.append(f"At the end of the log, {dropped}. {dropped.whereabouts}.")
    complete = not (lost or reader.lost_commits or doubts)
    damage = list(map(Damage.of, reader.damage))
    return SalvageReport(complete, copied, lost, reader.lost_commits, doubts, damage)


class _Aside:
    """A locked directory under other names, so that a store being built is not taken for one."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk

    def __str__(self) -> str:
        return str(self._disk)

    def open(self, name: str, /, *, create: bool = False, read_only: bool = False) -> BlockDevice:
        return self._disk.open(_PREFIX + name, create=create, read_only=read_only)

    def directory(self, name: str, /, *, create: bool = False) -> Disk:
        return self._disk.directory(_PREFIX + name, create=create)

    def names(self) -> list[str]:
        return [
            name.removeprefix(_PREFIX) for name in self._disk.names() if name.startswith(_PREFIX)
        ]

    def rename(self, old: str, new: str, /) -> None:
        self._disk.rename(_PREFIX + old, _PREFIX + new)

    def remove(self, name: str, /) -> None:
        self._disk.remove(_PREFIX + name)

    def sync_directory(self) -> None:
        self._disk.sync_directory()

    def lock(self) -> None:
        """The directory's own lock is already held."""

    def unlock(self) -> None:
        """The directory's own lock outlasts the store that is built in it."""

    def clear(self) -> None:
        for name in self.names():
            self.remove(name)
