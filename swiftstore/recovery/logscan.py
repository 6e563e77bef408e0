"""Reading the log: which records count, where they stop, and what lies beyond them."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from swiftstore.disk.files import READ_BYTES, File
from swiftstore.formats.header import Header
from swiftstore.formats.layout import CHECKSUM, HEADER_BYTES, round_to_block
from swiftstore.formats.record import FIELDS, HEAD_BYTES, generation_tag, record_checksum

_FIELDS_BYTES = FIELDS.size


class Record(Struct, gc=False):
    offset: int
    end: int
    ordinal: int
    """1 for the first commit after the checkpoint."""
    synced_count: int
    """How many records were known to be synced when this one was written."""
    block_count: int
    """The synced size of the page file, which holds the room promised to the commits so far."""
    payload: memoryview


class Head(NamedTuple):
    """The fields at some offset, which no checksum has vouched for."""

    offset: int
    tag: int
    length: int
    ordinal: int
    synced_count: int
    block_count: int

    @property
    def end(self) -> int:
        return self.offset + HEAD_BYTES + self.length


class LogScan:
    """The records of one checkpoint, read through a window of bounded size."""

    def __init__(self, file: File, header: Header) -> None:
        self._file = file
        self.header = header
        self.tag = generation_tag(header.store_id, header.generation)
        self._start = 0
        self._window = b""
        self._view = memoryview(self._window)  # Payloads are cut from this, to spare a copy.
        # A small log is read in parts too, so that tests at small sizes meet the window's edges.
        self._window_bytes = min(READ_BYTES, header.log_bytes // 4)
        self.count = 0
        """The ordinal of the last record read in order."""
        self.offset = HEADER_BYTES
        """Where that record ends."""

    def __iter__(self) -> Iterator[Record]:
        """Yield the records that follow one another from `offset` on."""
        while record := self.peek():
            self.count, self.offset = record.ordinal, record.end
            yield record

    def peek(self) -> Record | None:
        """The next record follows at once, or in a new block if there was a sync between."""
        ordinal = self.count + 1
        record = self._record_at(self.offset)
        if record is None or record.ordinal != ordinal:
            record = self._record_at(round_to_block(self.offset))
        return record if record and record.ordinal == ordinal else None

    def beyond(self) -> Iterator[Record]:
        """Yield this checkpoint's intact records that lie past `offset`."""
        return (record for _, record in self.heads_beyond() if record and record.ordinal)

    def heads_beyond(self) -> Iterator[tuple[Head, Record | None]]:
        """Yield each head with this checkpoint's tag past `offset`, and its record if intact."""
        if self.header.clean:
            return
        needle = CHECKSUM.pack(self.tag)
        offset = self.offset
        while self._covers(offset, HEAD_BYTES):
            found = self._window.find(needle, offset - self._start)
            if found < 0:
                offset = self._start + len(self._window) - len(needle) + 1
            elif head := self.head_at(offset := self._start + found):
                record = self._record_at(offset)
                yield head, record
                offset = record.end if record else offset + 1

    def head_at(self, offset: int) -> Head | None:
        if not self._covers(offset, HEAD_BYTES):
            return None
        return Head(offset, *FIELDS.unpack_from(self._window, offset - self._start))

    def is_whole_but_for_its_tag(self, head: Head) -> bool:
        if not self._covers(head.offset, head.end - head.offset):
            return False
        record = memoryview(self._window)[head.offset - self._start : head.end - self._start]
        expected = record_checksum(
            FIELDS.pack(self.tag, *head[2:]), record[HEAD_BYTES:], head.offset
        )
        return record[_FIELDS_BYTES:HEAD_BYTES] == expected

    def holds_later_generation(self) -> bool:
        later = self.header._replace(generation=self.header.generation + 1)
        tag = generation_tag(later.store_id, later.generation)
        is_tagged = self._covers(HEADER_BYTES, HEAD_BYTES) and self._window.startswith(
            CHECKSUM.pack(tag), HEADER_BYTES - self._start
        )
        return is_tagged and LogScan(self._file, later).peek() is not None

    def _record_at(self, offset: int) -> Record | None:
        start = offset - self._start
        if start < 0 or start + HEAD_BYTES > len(self._window):
            if not self._slide(offset, HEAD_BYTES):
                return None
            start = 0
        tag, length, ordinal, synced_count, block_count = FIELDS.unpack_from(self._window, start)
        # The log is never erased, so records of earlier checkpoints lie all over it.
        if tag != self.tag:
            return None
        size = HEAD_BYTES + length
        if start + size > len(self._window):
            if not self._slide(offset, size):
                return None
            start = 0
        window, fields_end, head_end = self._window, start + _FIELDS_BYTES, start + HEAD_BYTES
        fields, payload = window[start:fields_end], self._view[head_end : start + size]
        if window[fields_end:head_end] != record_checksum(fields, payload, offset):
            return None
        return Record(offset, offset + size, ordinal, synced_count, block_count, payload)

    def _slide(self, offset: int, length: int) -> bool:
        """Start the window at `offset`, and tell whether the log has `length` bytes there."""
        wanted = min(max(length, self._window_bytes), self.header.log_bytes - offset)
        if wanted < length:
            return False
        self._start, self._window = offset, self._file.device.read(offset, wanted)
        self._view = memoryview(self._window)
        return len(self._window) >= length

    def _covers(self, offset: int, length: int) -> bool:
        """Have these bytes in the window, if the log has them."""
        is_inside = self._start <= offset <= self._start + len(self._window) - length
        return is_inside or self._slide(offset, length)
