"""Writing the log. It has a fixed size, so a commit never needs new space in it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from swiftstore.disk.files import File
from swiftstore.errors import is_disk_error, is_disk_full
from swiftstore.formats.header import Header
from swiftstore.formats.layout import BLOCK_BYTES, HEADER_BYTES, round_to_block
from swiftstore.formats.record import (
    FIELDS,
    HEAD_BYTES,
    encode_mark,
    generation_tag,
    pack_fields,
    record_checksum,
)
from swiftstore.recovery.headers import log_header_piece, write_log_header
from swiftstore.settings import Settings

_PREPARE_AFTER_GROUPS = 16
_PREPARE_BYTES = 2**20
_ZEROS = bytes(16 * 2**10)


def log_bytes_for(settings: Settings) -> int:
    """Room for `checkpoint_size`, and for a usual group that crosses it."""
    slack = min(max(settings.checkpoint_size, 16 * 2**10), 2 * 2**20)
    return HEADER_BYTES + round_to_block(settings.checkpoint_size + slack)


class Log:
    """Only `sync` may be called while another thread is inside the engine."""

    def __init__(
        self, file: File, header: Header, sync_lock: AbstractContextManager[object]
    ) -> None:
        self.file = file
        self.size = header.log_bytes
        self._sync_lock = sync_lock
        self._sync_failed = False
        self._prepared_offset = 0
        self._group_offset = 0
        self._begin(header)

    def _begin(self, header: Header) -> None:
        self._tag = generation_tag(header.store_id, header.generation)
        self._base = self.written_commit = self.synced_commit = header.last_commit
        self.marked_commit = header.last_commit
        self._has_unsynced_mark = False
        self._last_fields = b""
        # Record heads by offset: the last that was checked, and the first that was written since.
        self._checked_head: tuple[int, bytes] | None = None
        self._unchecked_head: tuple[int, bytes] | None = None
        self.offset = HEADER_BYTES
        self._small_streak = 0

    def append(self, payloads: Sequence[bytearray], block_count: int) -> bool:
        """Write one record for each commit, in one write. Return False if they do not fit."""
        start = self.offset
        ordinal = self.written_commit - self._base
        synced_count = self.synced_commit - self._base
        if synced_count == ordinal:
            # A torn write can destroy its whole block, so one with synced records is left alone.
            start = round_to_block(start)
        offset = start
        parts: list[bytes | bytearray] = []
        for payload in payloads:
            end = offset + HEAD_BYTES + len(payload)
            if end > self.size:
                return False
            ordinal += 1
            fields = pack_fields(self._tag, len(payload), ordinal, synced_count, block_count)
            parts += (fields, record_checksum(fields, payload, offset), payload)
            offset = end
        self.file.write(start, b"".join(parts))
        self.offset = offset
        self._group_offset = start
        self._last_fields = fields
        if not self._unchecked_head:
            self._unchecked_head = start, bytes(parts[0])
        self.written_commit = self._base + ordinal
        return True

    def prepare_ahead(self) -> None:
        """Write zeros ahead of a stream of small commits.

        The first sync of a block that was only reserved must also sync the file system's journal.
        This pays that price once for many blocks.
        """
        is_small = self.offset - self._group_offset <= len(_ZEROS)
        self._small_streak = self._small_streak + 1 if is_small else 0
        if self.offset >= self._prepared_offset and self._small_streak >= _PREPARE_AFTER_GROUPS:
            start = round_to_block(self.offset)
            length = min(self._small_streak * len(_ZEROS), _PREPARE_BYTES)
            self._prepared_offset = min(start + length, self.size)
            # Larger writes would get larger pages in the system's cache, which sync more slowly.
            for offset in range(start, self._prepared_offset, len(_ZEROS)):
                self.file.write(offset, _ZEROS[: self._prepared_offset - offset])

    def sync(self) -> None:
        # The system reports a lost write to one sync only, so two must never overlap.
        with self._sync_lock:
            written_commit = self.written_commit
            # A checkpoint may have come first, and even closed the file.
            if self.synced_commit < written_commit:
                self._sync_file()
                self.synced_commit = written_commit

    @property
    def mark_limit(self) -> int:
        """Records that reach this offset leave no block for their mark."""
        return self.size - BLOCK_BYTES + 1

    def mark(self) -> None:
        """Note in the log that its last records were synced, so that harm to them is no tear.

        The mark lies where the next group will start and say the same, so that it costs no sync
        and no block of its own.
        """
        self.marked_commit, offset = self.synced_commit, round_to_block(self.offset)
        if self.marked_commit == self.written_commit and self.offset < self.mark_limit:
            self.file.write(offset, encode_mark(self._tag, self.marked_commit - self._base, offset))
            self._has_unsynced_mark = True

    def sync_mark(self) -> None:
        if self._has_unsynced_mark:
            with self._sync_lock:
                self._sync_file()
            self._has_unsynced_mark = False

    def is_as_written(self, header: Header) -> bool:
        """Tell whether the file is still this log, by its header and three record heads.

        The last head is not enough: it may have been written after an old copy was put back.
        """
        earlier = self._checked_head, self._unchecked_head
        if fields := self._last_fields:
            self._checked_head = self.offset - FIELDS.unpack(fields)[1] - HEAD_BYTES, fields
        self._unchecked_head = None
        heads = sorted({head for head in (*earlier, self._checked_head) if head})
        return self.file.still_holds(self.size, log_header_piece(header), *heads)

    def _sync_file(self) -> None:
        # `honest`: a sync after a failed one succeeds, but does not write what was lost.
        if self._sync_failed:
            raise OSError(f"an earlier sync of {self.file.name} failed")
        self._sync_failed = True
        try:
            self.file.device.sync()
        except BaseException as error:
            # Another thread must not take an interrupt for a failed disk, unless it hides one.
            self._sync_failed = is_disk_error(error) or is_disk_error(error.__context__)
            raise
        self._sync_failed = False

    def reset(self, header: Header) -> None:
        """Start over for a checkpoint whose header in the page file is durable."""
        write_log_header(self.file, header)
        with self._sync_lock:
            # `durable`: recovery may fall back on the old records until this header is on disk.
            self._sync_file()
            self._begin(header)

    def resize(self, size: int) -> None:
        """Choose the size for the next checkpoint's log. On a full disk the old one must do."""
        if size > self.size:
            try:
                self.file.device.allocate(size)
            except OSError as error:
                if is_disk_full(error):
                    return
                raise
            # After a failed sync the file may be this long in the system's cache alone.
            self.file.device.truncate(size)
            self._sync_growth()
        self.size = size

    def _sync_growth(self) -> None:
        # `opens`: a log that is shorter than its header says counts as damaged.
        self.file.device.sync()

    def trim(self) -> None:
        if self.file.device.size() > self.size:
            self.file.device.truncate(self.size)
