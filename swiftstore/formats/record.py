"""A log record, and the operations of the commit that it holds."""

from collections.abc import Iterable, Iterator, Sequence
from struct import Struct
from typing import Final

from msgspec import msgpack

from swiftstore.formats.layout import CHECKSUM, checksum

PUT: Final = 1
REMOVE: Final = 2
RETURN: Final = 3
DELETE: Final = 4
KIND_NAMES = {PUT: "put", REMOVE: "remove", RETURN: "return", DELETE: "delete"}

Content = tuple[Sequence[bytes], int, float, int]
"""What a put adds: the bodies, their total length, their expiry time, their delivery count."""
Operation = tuple[int, bytes, int, int, Content | None]
"""A kind, a lane's address, a first position and a count. Plain tuples are quickest to make."""

FIELDS = Struct("<QIIII")
"""The tag, the payload's length, the ordinal, the synced count and the block count."""
pack_fields = FIELDS.pack
_pack_checksum = CHECKSUM.pack
HEAD_BYTES = FIELDS.size + CHECKSUM.size
_NO_OPERATIONS = b"\x90"

_encode_into = msgpack.Encoder().encode_into
_new_buffer = bytearray(384).copy
decode_operations = msgpack.Decoder(list[Operation]).decode


def encode_operations(operations: list[Operation]) -> bytearray:
    # Where memory runs out, msgspec's `encode` crashes the process, and `encode_into` raises.
    _encode_into(operations, payload := _new_buffer())
    return payload


def generation_tag(store_id: bytes, generation: int) -> int:
    """Salt a generation so that a search for it finds only records. It is its own inverse."""
    return checksum(store_id) ^ generation


def record_checksum(fields: bytes, payload: bytes | bytearray | memoryview, offset: int) -> bytes:
    """The offset is part of it, so a record is valid nowhere but where it was written."""
    return _pack_checksum(checksum(payload, checksum(fields, offset)))


def encode_mark(tag: int, synced_count: int, offset: int) -> bytes:
    """A record that holds no commit. It only says how many records have been synced."""
    fields = pack_fields(tag, len(_NO_OPERATIONS), 0, synced_count, 0)
    return fields + record_checksum(fields, _NO_OPERATIONS, offset) + _NO_OPERATIONS


def looks_like_mark(length: int, ordinal: int, block_count: int) -> bool:
    """A mark differs from any record in all three fields, so one may be damaged."""
    return (length == len(_NO_OPERATIONS)) + (ordinal == 0) + (block_count == 0) >= 2


def encode_address(queue: str, priority: int) -> bytes:
    """Name a lane: the messages of one priority in one queue."""
    name = queue.encode()
    return bytes((priority, len(name))) + name


def decode_address(address: bytes) -> tuple[str, int]:
    return address[2:].decode(), address[0]


def address_at(data: bytes, offset: int) -> bytes:
    return data[offset : offset + 2 + data[offset + 1]]


def merged(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Join neighbours that continue one another, as the commits of a busy queue do."""
    rest = iter(operations)
    following = next(rest, None)
    while following:
        kind, address, position, count, content = following
        bodies, body_bytes, expires_at, delivery_count = content or ((), 0, 0.0, 0)
        joined, end, following = list(bodies), position + count, None
        for operation in rest:
            next_kind, next_address, next_position, count, more = operation
            if (
                next_position != end
                or next_kind != kind
                or next_address != address
                or (more and (more[2] != expires_at or more[3] != delivery_count))
            ):
                following = operation
                break
            end += count
            if more:
                joined += more[0]
                body_bytes += more[1]
        content = content and (joined, body_bytes, expires_at, delivery_count)
        yield kind, address, position, end - position, content
