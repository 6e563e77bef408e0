"""The header that names a checkpoint, and the label that names a log's store."""

from struct import Struct
from typing import NamedTuple

from swiftstore.errors import TooLargeError, VersionError
from swiftstore.formats.layout import (
    BLOCK_BYTES,
    CHECKSUM,
    FORMAT_VERSION,
    HEADER_BYTES,
    LOG_FILE,
    Extent,
    decode_extent,
    encode_extent,
    is_sealed,
    seal,
)

PAGE_MAGIC = b"SwStPage"
LOG_MAGIC = b"SwStCkpt"
LABEL_MAGIC = b"SwStLog."
STORE_ID_BYTES = 16
LOG_HEADER_OFFSET = BLOCK_BYTES

# Every format version starts with its magic, its number and the length that its checksum covers.
_FRAME = Struct("<8sHH")
_FIELDS = Struct("<16sQQQQIII?")
_TOTALS = Struct("<6Q2d")
_ROOT = Struct("<HH")


class Totals(NamedTuple):
    """`Counters` over the store's whole life, so that a closed store has statistics too."""

    groups: int = 0
    largest_group: int = 0
    log_syncs: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    cache_flushes: int = 0
    checkpoint_seconds: float = 0.0
    longest_checkpoint_seconds: float = 0.0


class Header(NamedTuple):
    """One checkpoint. The page file and the log each hold a copy."""

    store_id: bytes
    generation: int
    """Counts the checkpoints. A log record belongs to exactly one."""
    last_commit: int
    crash_generation: int
    """The checkpoint that ended the last recovery from a crash."""
    log_bytes: int
    block_count: int
    initial_block_count: int
    segment_bytes: int
    """The size up to which segments are filled until the next checkpoint."""
    clean: bool
    """The store was closed here, so no record follows and no message was held."""
    totals: Totals
    root: tuple[Extent, Extent]
    """The two copies of the catalog's root."""

    @property
    def is_unopened(self) -> bool:
        """A backup, or a store just restored from one: its log has no room for records yet."""
        return self.log_bytes == HEADER_BYTES


def slot_offset(generation: int) -> int:
    """Where the page file holds this generation's header. The one before it stays intact."""
    return generation % 2 * BLOCK_BYTES


def encode_header(header: Header, magic: bytes) -> bytes:
    first, second = header.root
    fields = _FIELDS.pack(*header[:-2]) + _TOTALS.pack(*header.totals)
    root = _ROOT.pack(len(first), len(second)) + encode_extent(first + second)
    return _frame(magic, fields + root)


def decode_header(block: bytes, magic: bytes, file: str, offset: int) -> Header | None:
    content = _unframe(block, magic, file, offset)
    if content is None:
        return None
    totals = Totals._make(_TOTALS.unpack_from(content, _FIELDS.size))
    root_offset = _FIELDS.size + _TOTALS.size
    first_count, second_count = _ROOT.unpack_from(content, root_offset)
    runs = decode_extent(content, root_offset + _ROOT.size, first_count + second_count)
    root = runs[:first_count], runs[first_count:]
    return Header._make((*_FIELDS.unpack_from(content), totals, root))


def encode_label(store_id: bytes) -> bytes:
    return _frame(LABEL_MAGIC, store_id)


def decode_label(block: bytes) -> bytes | None:
    """Return the id of the store that a log belongs to."""
    return _unframe(block, LABEL_MAGIC, LOG_FILE, 0)


def _frame(magic: bytes, content: bytes) -> bytes:
    size = _FRAME.size + len(content)
    if size + CHECKSUM.size > BLOCK_BYTES:
        raise TooLargeError("The store has outgrown its header. Reopen it and take messages out.")
    return seal(_FRAME.pack(magic, FORMAT_VERSION, size) + content).ljust(BLOCK_BYTES, b"\0")


def _unframe(block: bytes, magic: bytes, file: str, offset: int) -> bytes | None:
    if len(block) < _FRAME.size:
        return None
    found_magic, version, size = _FRAME.unpack_from(block)
    if found_magic != magic or not is_sealed(block, size):
        return None
    if version != FORMAT_VERSION:
        problem = f"the format version is {version}, and this release reads {FORMAT_VERSION}"
        raise VersionError(file, offset, problem)
    return block[_FRAME.size : size]
