"""Applying the log to a checkpoint in memory alone. The bodies stay in the log."""

from array import array
from collections.abc import Iterator, Sequence

from msgspec import Raw, msgpack

from swiftstore.disk.files import File
from swiftstore.errors import DamageError, storage_errors
from swiftstore.formats.catalog import Lane, Segment
from swiftstore.formats.layout import checksum
from swiftstore.formats.message import PRIORITY_COUNT, Message
from swiftstore.formats.record import PUT, REMOVE, RETURN, Operation
from swiftstore.formats.segment import MAX_MESSAGES
from swiftstore.recovery.logscan import Record

_BATCH_BYTES = 2**20

_split_operations = msgpack.Decoder(list[Raw]).decode
_decode_operation = msgpack.Decoder(Operation).decode
_decode_without_bodies = msgpack.Decoder(
    tuple[int, bytes, int, int, tuple[Raw, int, float, int] | None]
).decode

Pointer = tuple[int, int, int]
"""The offset, size and checksum of one operation in the log."""


class LoggedSegment(Segment):
    """Messages that are only in the log."""

    __slots__ = ("_pointers",)

    def __init__(self, address: bytes, first: int) -> None:
        super().__init__(address, first)
        self._pointers = array("Q")

    def add(self, pointer: Pointer, count: int, expires_at: float, delivery_count: int) -> None:
        self._pointers.extend(pointer)
        self.bodies = []
        self.extend([b""] * count, pointer[1], expires_at, delivery_count)
        self.bodies = None

    def pointers(self) -> Iterator[Pointer]:
        numbers = iter(self._pointers)
        return zip(numbers, numbers, numbers, strict=True)


def lay_over(lanes: dict[bytes, Lane], record: Record) -> None:
    """Lay a commit over the checkpoint. What it names may have been lost with another record."""
    operations = _split_operations(record.payload)
    offset = record.end - sum(map(len, operations))
    for encoded in operations:
        kind, address, position, count, content = _decode_without_bodies(encoded)
        if kind == PUT:
            assert content
            lane = lanes.get(address) or lanes.setdefault(address, Lane(address))
            _append(lane, position, count, (offset, len(encoded), checksum(encoded)), *content[2:])
        elif kind not in (REMOVE, RETURN):
            for priority in range(PRIORITY_COUNT):
                lanes.pop(bytes((priority,)) + address[1:], None)
        elif address in lanes:
            _take(lanes[address], position, count, returned=kind == RETURN)
        offset += len(encoded)


def _take(lane: Lane, position: int, count: int, *, returned: bool) -> None:
    for segment, mask in lane.spans(position, count):
        if returned:
            segment.raise_delivery_counts(mask)
        else:
            segment.live &= ~mask
    while lane.segments and not lane.segments[0].live:
        lane.segments.popleft()


def _append(
    lane: Lane, position: int, count: int, pointer: Pointer, expires_at: float, delivery_count: int
) -> None:
    if position < lane.next_position:
        # Positions start over only in a queue that was deleted, by a record that is lost.
        lane.segments.clear()
    end = lane.next_position = position + count
    for first in range(position, end, MAX_MESSAGES):
        added = min(MAX_MESSAGES, end - first)
        tail = lane.segments[-1] if lane.segments else None
        if not (
            isinstance(tail, LoggedSegment)
            and tail.first + tail.count == first
            and tail.count + added <= MAX_MESSAGES
            and tail.size < _BATCH_BYTES
        ):
            tail = LoggedSegment(lane.address, first)
            lane.segments.append(tail)
        tail.add(pointer, added, expires_at, delivery_count)


class LoggedBodies:
    """Reads bodies from the log. It keeps the last put, which may span many segments."""

    def __init__(self, log: File) -> None:
        self._log = log
        self._pointer: Pointer | None = None
        self._position = 0
        self._bodies: Sequence[bytes] = ()

    def messages(self, lane: Lane, segment: LoggedSegment) -> list[Message]:
        bodies: list[bytes] = []
        for pointer in segment.pointers():
            if pointer != self._pointer:
                self._read(pointer)
            start = segment.first + len(bodies) - self._position
            bodies += self._bodies[start : start + segment.count - len(bodies)]
        segment.bodies = bodies
        messages = lane.all_messages(segment, segment.live)
        segment.bodies = None
        return messages

    def _read(self, pointer: Pointer) -> None:
        offset, size, expected_checksum = pointer
        with storage_errors(f"read {self._log.name}"):
            data = self._log.device.read(offset, size)
        if checksum(data) != expected_checksum:
            raise DamageError(self._log.name, offset, "a record changed while it was being read")
        _, _, self._position, _, content = _decode_operation(data)
        assert content
        self._pointer, self._bodies = pointer, content[0]
