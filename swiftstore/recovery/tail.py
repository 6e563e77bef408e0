"""What lies past the log's last replayed record: nothing, a torn write, or damage."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from swiftstore.disk.files import READ_BYTES, File
from swiftstore.disk.protocols import Disk
from swiftstore.errors import DamageError, is_disk_full
from swiftstore.formats.layout import BLOCK_BYTES, HEADER_BYTES, LOG_FILE, round_to_block
from swiftstore.formats.record import looks_like_mark
from swiftstore.recovery.logscan import Head, LogScan

DROPPED_PREFIX = "dropped-"
_EXTRA_BYTES = 2**20


@dataclass(frozen=True)
class Dropped:
    """An unreadable record that nothing shows to have been synced, with all that follows it."""

    commit: int
    """The number that it would have had."""
    offset: int
    size: int
    name: str
    """Of the file that keeps these bytes of the log."""
    kept: bool = False
    """Whether that file was made. A full disk prevents it, and a reader does not try."""

    def __str__(self) -> str:
        return (
            f"commit {self.commit:,}, at byte {self.offset:,} of {LOG_FILE}, is dropped with any "
            "after it: its record is unreadable, and nothing shows that it was synced. A crash "
            "during its write leaves the same"
        )

    @property
    def whereabouts(self) -> str:
        return (
            f"Its bytes are in {self.name}" if self.kept else "No file could be made for its bytes"
        )


class Tail(NamedTuple):
    synced_count: int
    """How many records a mark or a record past the replay shows to have been synced."""
    damage: DamageError | None = None
    dropped: Dropped | None = None


def read_tail(scan: LogScan) -> Tail:
    """Call it once the scan has yielded the records that are in order."""
    if not scan.count and scan.holds_later_generation():
        problem = "the log continues a checkpoint whose headers are lost"
        return Tail(0, DamageError(LOG_FILE, HEADER_BYTES, problem))
    witness: Head | None = None
    synced_count, start, end = 0, scan.header.log_bytes, 0
    for head, record in scan.heads_beyond():
        # Only a checksum makes a witness: a write that was cut short can give an old head this tag.
        if record:
            synced_count = max(synced_count, head.synced_count)
            if synced_count > scan.count and not witness:
                witness = head
        if not looks_like_mark(head.length, head.ordinal, head.block_count):
            start, end = min(start, head.offset), max(end, head.end)
    commit = scan.header.last_commit + scan.count + 1
    if witness:
        problem = (
            f"commit {commit} is unreadable, although the log shows at byte {witness.offset} "
            "that it was synced"
        )
        return Tail(synced_count, DamageError(LOG_FILE, scan.offset, problem))
    if untagged := _next_record_without_its_tag(scan):
        start, end = untagged.offset, max(end, untagged.end)
    if not end:
        return Tail(synced_count)
    if not _is_next(scan, start):
        start = scan.offset  # The first record has lost its head, so its place is not known.
    size = min(end, scan.header.log_bytes) - start
    name = f"{DROPPED_PREFIX}{commit}-{scan.tag:016x}"
    return Tail(synced_count, None, Dropped(commit, start, size, name))


def _is_next(scan: LogScan, offset: int) -> bool:
    head = scan.head_at(offset)
    return head is not None and head.ordinal == scan.count + 1


def _next_record_without_its_tag(scan: LogScan) -> Head | None:
    for offset in () if scan.header.clean else (scan.offset, round_to_block(scan.offset)):
        head = scan.head_at(offset)
        if head and _is_next(scan, offset) and scan.is_whole_but_for_its_tag(head):
            return head
    return None


def keep_aside(dropped: Dropped, log: File, disk: Disk) -> Dropped:
    """Copy the bytes to a file of their own, before new records overwrite them."""
    end = _end_of_data(log, dropped.offset + dropped.size)
    try:
        with File(disk, dropped.name, create=True) as copy:
            for offset in range(dropped.offset, end, READ_BYTES):
                data = log.device.read(offset, min(READ_BYTES, end - offset))
                copy.write(offset - dropped.offset, data)
            copy.device.sync()
    except OSError as error:
        if not (is_disk_full(error) or isinstance(error, PermissionError)):
            raise
        # `opens`: a full disk, or a directory that takes no new file, must not keep the store shut.
        with suppress(FileNotFoundError):
            disk.remove(dropped.name)
        return dropped
    disk.sync_directory()
    return replace(dropped, size=end - dropped.offset, kept=True)


def _end_of_data(log: File, stated_end: int) -> int:
    """The stated length may be what is damaged, so go on to the next block of zeros."""
    more = log.device.read(stated_end, _EXTRA_BYTES)
    return round_to_block(stated_end + len(more.partition(bytes(BLOCK_BYTES))[0]))
