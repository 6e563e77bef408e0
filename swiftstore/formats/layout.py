"""File names, sizes, and the pointers that join the pages."""

from collections.abc import Iterator
from itertools import starmap
from struct import Struct
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as checksum

__all__ = ["checksum"]

FORMAT_VERSION = 1

PAGE_FILE = "page.db"
LOG_FILE = "transaction.log"
# Their names while a creation or a restore is under way.
NEW_PAGES = PAGE_FILE + ".new"
READY_PAGES = PAGE_FILE + ".ready"
NEW_LOG = LOG_FILE + ".new"

PAGE_BYTES = 2048
BLOCK_BYTES = 4096
"""A torn write can destroy this much, so no two owners ever share a block."""
PAGES_PER_BLOCK = BLOCK_BYTES // PAGE_BYTES
HEADER_BLOCKS = 2
HEADER_BYTES = HEADER_BLOCKS * BLOCK_BYTES
MAX_RUN_BLOCKS = 256

RUN = Struct("<IHQ")
CHECKSUM = Struct("<Q")


class Run(NamedTuple):
    """A pointer to adjacent blocks of the page file, with the checksum of what they hold."""

    block: int
    block_count: int
    checksum: int

    @property
    def offset(self) -> int:
        return self.block * BLOCK_BYTES

    @property
    def size(self) -> int:
        return self.block_count * BLOCK_BYTES

    @property
    def end_block(self) -> int:
        return self.block + self.block_count

    @property
    def pages(self) -> range:
        return range(self.block * PAGES_PER_BLOCK, self.end_block * PAGES_PER_BLOCK)


Extent = tuple[Run, ...]
"""The runs that hold one piece of data, in its order."""


def blocks_for(size_bytes: int) -> int:
    return -(-size_bytes // BLOCK_BYTES)


def round_to_block(size_bytes: int) -> int:
    return -(-size_bytes // BLOCK_BYTES) * BLOCK_BYTES


def encode_extent(extent: Extent) -> bytes:
    return b"".join(starmap(RUN.pack, extent))


def decode_extent(data: bytes, offset: int, run_count: int) -> Extent:
    if run_count == 1:
        return (Run._make(RUN.unpack_from(data, offset)),)
    return tuple(map(Run._make, RUN.iter_unpack(data[offset : offset + run_count * RUN.size])))


def pieces(extent: Extent) -> Iterator[tuple[Run, slice]]:
    """Pair each run with the part of the data that it holds."""
    start = 0
    for run in extent:
        yield run, slice(start, start + run.size)
        start += run.size


def seal(data: bytes) -> bytes:
    """Append the checksum of `data`."""
    return data + CHECKSUM.pack(checksum(data))


def is_sealed(data: bytes, size: int) -> bool:
    """Tell whether the first `size` bytes are followed by their checksum."""
    return data[size : size + CHECKSUM.size] == CHECKSUM.pack(checksum(data[:size]))
