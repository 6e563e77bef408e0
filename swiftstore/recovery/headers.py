"""Finding the current checkpoint among the three headers, and writing them."""

from typing import NamedTuple

from swiftstore.disk.files import File
from swiftstore.errors import DamageError, ForeignFileError
from swiftstore.formats.header import (
    LOG_HEADER_OFFSET,
    LOG_MAGIC,
    PAGE_MAGIC,
    Header,
    decode_header,
    decode_label,
    encode_header,
    slot_offset,
)
from swiftstore.formats.layout import BLOCK_BYTES, HEADER_BYTES, LOG_FILE, PAGE_FILE


class Headers(NamedTuple):
    """What the first two blocks of both files hold. None stands for unreadable."""

    slots: tuple[Header | None, Header | None]
    log_store_id: bytes | None
    log: Header | None

    @classmethod
    def decode(cls, page_start: bytes, log_start: bytes) -> "Headers":
        log = decode_header(log_start[LOG_HEADER_OFFSET:], LOG_MAGIC, LOG_FILE, LOG_HEADER_OFFSET)
        slots = _decode_slot(page_start, 0), _decode_slot(page_start, BLOCK_BYTES)
        return cls(slots, decode_label(log_start), log)

    @classmethod
    def read(cls, pages: File, log: File) -> "Headers":
        return cls.decode(pages.device.read(0, HEADER_BYTES), log.device.read(0, HEADER_BYTES))

    def newest(self) -> Header | None:
        """The current checkpoint. The log's copy stands in for a damaged one."""
        found = [header for header in self.slots if header]
        if self.log and (not found or self.log.store_id == found[0].store_id):
            found.append(self.log)
        return max(found, key=lambda header: header.generation, default=None)

    def faults(self) -> list[DamageError]:
        """What no crash can have caused, and so forbids opening the store."""
        faults: list[DamageError] = []
        store_ids = {header.store_id for header in self.slots if header}
        if not store_ids:
            faults.append(ForeignFileError(PAGE_FILE, 0, "there is no SwiftStore header"))
        if self.log_store_id is None:
            faults.append(ForeignFileError(LOG_FILE, 0, "there is no SwiftStore label"))
        elif len(store_ids) > 1:
            stray = next(h for h in self.slots if h and h.store_id != self.log_store_id)
            problem = "this header belongs to another store"
            faults.append(DamageError(PAGE_FILE, slot_offset(stray.generation), problem))
        elif store_ids and store_ids != {self.log_store_id}:
            problem = f"it belongs to another store than {PAGE_FILE} does"
            faults.append(ForeignFileError(LOG_FILE, 0, problem))
        elif self.log and store_ids:
            lead = self.log.generation - max(header.generation for header in self.slots if header)
            if abs(lead) > 1:
                file, other = (PAGE_FILE, LOG_FILE) if lead > 0 else (LOG_FILE, PAGE_FILE)
                faults.append(DamageError(file, 0, f"it is {abs(lead)} checkpoints behind {other}"))
            twin = self.slots[self.log.generation % 2]
            if twin and twin.generation == self.log.generation and twin != self.log:
                # One of them comes from a backup or a copy, and may disown the log's records.
                problem = f"this header and that of {LOG_FILE} describe one checkpoint differently"
                faults.append(DamageError(PAGE_FILE, slot_offset(twin.generation), problem))
        return faults

    def is_confirmed(self, header: Header) -> bool:
        """Tell whether the page file's copy of `header` is known to have been synced.

        The log's header is touched only after that sync, so even a torn one proves it.
        """
        if self.slots[header.generation % 2] != header:
            return False
        return self.log is None or self.log.generation == header.generation


def _decode_slot(page_start: bytes, offset: int) -> Header | None:
    header = decode_header(page_start[offset : offset + BLOCK_BYTES], PAGE_MAGIC, PAGE_FILE, offset)
    return header if header and slot_offset(header.generation) == offset else None


def page_header_piece(header: Header) -> tuple[int, bytes]:
    """The offset and the bytes of a checkpoint's header in the page file."""
    return slot_offset(header.generation), encode_header(header, PAGE_MAGIC)


def log_header_piece(header: Header) -> tuple[int, bytes]:
    return LOG_HEADER_OFFSET, encode_header(header, LOG_MAGIC)


def write_page_header(pages: File, header: Header) -> None:
    pages.write(*page_header_piece(header))


def write_log_header(log: File, header: Header) -> None:
    log.write(*log_header_piece(header))
