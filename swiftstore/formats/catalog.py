"""The catalog: an unordered bag of lanes and segments, kept in chunks under one root.

These two classes are both its entries and the store's picture of the queues in memory. A
segment's masks have one bit for each message, so that ranges are handled in one step.
"""

from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import repeat
from math import inf
from operator import attrgetter
from struct import Struct, pack, unpack_from
from typing import NamedTuple

from swiftstore.formats.layout import RUN, Extent, decode_extent, encode_extent
from swiftstore.formats.message import MAX_DELIVERY_COUNT, PRIORITY_COUNT, Message
from swiftstore.formats.record import address_at, decode_address

_LANE_KIND, _SEGMENT_KIND = 1, 2
_NODE = Struct("<QII")
_POINTER = Struct("<HH")
_LANE = Struct("<BQQ")
_SEGMENT = Struct("<BQHI32sdQH?")

ENTRY_BYTES = _SEGMENT.size
"""The most that an entry takes, apart from its address, runs and delivery counts."""
NODE_BYTES = _NODE.size + _POINTER.size

_first = attrgetter("first")


class Chunk(NamedTuple):
    """Entries that were written together, and are written again when one of them changes."""

    copies: tuple[Extent, Extent]
    entries: "list[Entry]"


class Segment:
    """Consecutive messages of one lane."""

    __slots__ = (
        *("address", "available", "bodies", "cached_capacity", "cached_pages", "chunk", "count"),
        *("delivery_counts", "earliest_expiry", "expiries", "extent", "first", "lapsed", "live"),
        *("size", "table_checksum"),
    )

    def __init__(self, address: bytes, first: int) -> None:
        self.address = address
        self.first = first
        self.count = 0
        self.size = 0
        self.live = 0  # Not removed by a commit.
        self.available = 0  # Live, and neither held by a transaction nor lapsed.
        self.lapsed = 0  # Live, not held, and seen to have expired.
        self.earliest_expiry = inf  # No live message that has not lapsed expires sooner.
        self.delivery_counts: array[int] | None = None
        self.extent: Extent = ()  # Empty while the cache holds the only current copy.
        self.table_checksum = 0
        self.chunk: Chunk | None = None
        self.bodies: list[bytes] | None = None
        self.expiries: list[float] | None = None
        self.cached_pages = 0
        self.cached_capacity = 0  # Up to this size it needs no more than those pages.

    def extend(
        self, bodies: Sequence[bytes], size: int, expires_at: float, delivery_count: int
    ) -> None:
        assert self.bodies is not None
        old, added = self.count, len(bodies)
        self.bodies += bodies
        self.count = old + added
        self.size += size
        mask = ((1 << added) - 1) << old
        self.live |= mask
        self.available |= mask
        if expires_at != inf or self.expiries:
            self.expiries = self.expiries or [inf] * old
            self.expiries += repeat(expires_at, added)
            self.earliest_expiry = min(self.earliest_expiry, expires_at)
        if delivery_count or self.delivery_counts:
            self.delivery_counts = self.delivery_counts or array("H", [0]) * old
            self.delivery_counts.extend(repeat(delivery_count, added))

    def mask_of(self, position: int, end: int) -> int:
        """The mask of this segment's share of a range of positions."""
        start, stop = max(0, position - self.first), min(self.count, end - self.first)
        return (1 << stop) - (1 << start) if start < stop else 0

    def raise_delivery_counts(self, mask: int) -> None:
        counts = self.delivery_counts = self.delivery_counts or array("H", [0]) * self.count
        for start, stop in bit_ranges(mask):
            for index in range(start, stop):
                counts[index] = min(counts[index] + 1, MAX_DELIVERY_COUNT)


class Lane:
    """The messages of one priority in one queue, numbered by position in commit order."""

    __slots__ = (
        *("address", "chunk", "cursor", "next_expiry", "next_position", "priority", "queue"),
        *("ready_count", "segments", "stored_count", "uncertain_below"),
    )

    def __init__(self, address: bytes) -> None:
        self.address = address
        self.queue, self.priority = decode_address(address)
        self.next_position = 0
        self.uncertain_below = 0  # Messages before this position were there at a crash.
        self.segments: deque[Segment] = deque()
        self.stored_count = 0
        self.ready_count = 0  # Stored and not held.
        self.next_expiry = inf  # Before this time, no message needs to be removed as expired.
        self.cursor = 0  # No segment that ends before this position has a message available.
        self.chunk: Chunk | None = None

    def index_of(self, position: int) -> int:
        """The index of the last segment that starts at or before `position`, or else 0."""
        return max(0, bisect_right(self.segments, position, key=_first) - 1)

    def spans(self, position: int, count: int) -> list[tuple[Segment, int]]:
        """The segments that hold a range of positions, each with the mask of its share."""
        segments = self.segments
        if segments and 0 <= (start := position - segments[0].first) <= segments[0].count - count:
            return [(segments[0], ((1 << count) - 1) << start)]
        found = []
        for index in range(self.index_of(position), len(segments)):
            segment = segments[index]
            if segment.first >= position + count:
                break
            if mask := segment.mask_of(position, position + count):
                found.append((segment, mask))
        return found

    def all_messages(self, segment: Segment, mask: int) -> list[Message]:
        messages: list[Message] = []
        for start, stop in bit_ranges(mask):
            if stop - start == 1:
                messages.append(self.message(segment, start))
            else:
                messages += self.messages(segment, start, stop)
        return messages

    def message(self, segment: Segment, index: int) -> Message:
        """Present one message of a segment whose bodies are in memory."""
        expiries, counts = segment.expiries, segment.delivery_counts
        position = segment.first + index
        return Message(
            segment.bodies[index],  # type: ignore[index]
            position * PRIORITY_COUNT + self.priority,
            self.priority,
            expiries[index] if expiries and expiries[index] != inf else None,
            counts[index] if counts else 0,
            position < self.uncertain_below,
        )

    def messages(self, segment: Segment, start: int, stop: int) -> Iterable[Message]:
        """Present a range of a segment whose bodies are in memory."""
        bodies, expiries, counts = segment.bodies, segment.expiries, segment.delivery_counts
        assert bodies is not None
        position, priority = segment.first + start, self.priority
        first_id = position * PRIORITY_COUNT + priority
        uncertain_count = min(max(0, self.uncertain_below - position), stop - start)
        return map(
            Message,
            bodies[start:stop],
            range(first_id, first_id + (stop - start) * PRIORITY_COUNT, PRIORITY_COUNT),
            repeat(priority),
            [at if at != inf else None for at in expiries[start:stop]]
            if expiries
            else repeat(None),
            counts[start:stop] if counts else repeat(0),
            [True] * uncertain_count + [False] * (stop - start - uncertain_count),
        )


Entry = Lane | Segment


def first_bit_range(mask: int) -> tuple[int, int]:
    """The start and the stop of the lowest run of ones."""
    lowest = mask & -mask
    carried = mask + lowest
    return lowest.bit_length() - 1, (carried & -carried).bit_length() - 1


def bit_ranges(mask: int) -> Iterable[tuple[int, int]]:
    while mask:
        start, stop = first_bit_range(mask)
        yield start, stop
        mask = mask >> stop << stop


def encode_node(generation: int, chunks: Sequence[Chunk], entries: Sequence[Entry]) -> bytes:
    """Encode the root, or with no `chunks` a chunk."""
    parts = [_NODE.pack(generation, len(chunks), len(entries))]
    for (first, second), _ in chunks:
        parts += (_POINTER.pack(len(first), len(second)), encode_extent(first + second))
    for entry in entries:
        if isinstance(entry, Lane):
            fields = _LANE.pack(_LANE_KIND, entry.next_position, entry.uncertain_below)
            parts += (fields, entry.address)
        else:
            parts += _encode_segment(entry)
    return b"".join(parts)


def _encode_segment(segment: Segment) -> tuple[bytes, ...]:
    counts = segment.delivery_counts
    fields = _SEGMENT.pack(
        _SEGMENT_KIND,
        segment.first,
        segment.count,
        segment.size,
        segment.live.to_bytes(32, "little"),
        -inf if segment.lapsed else segment.earliest_expiry,
        segment.table_checksum,
        len(segment.extent),
        bool(counts),
    )
    packed_counts = pack(f"<{len(counts)}H", *counts) if counts else b""
    return fields, segment.address, encode_extent(segment.extent), packed_counts


def decode_node(
    data: bytes, crash_generation: int
) -> tuple[list[tuple[Extent, Extent]], list[Entry]]:
    """Return a node's pointers to chunks, and its entries."""
    generation, chunk_count, entry_count = _NODE.unpack_from(data)
    offset = _NODE.size
    pointers = []
    for _ in range(chunk_count):
        first_count, second_count = _POINTER.unpack_from(data, offset)
        runs = decode_extent(data, offset + _POINTER.size, first_count + second_count)
        pointers.append((runs[:first_count], runs[first_count:]))
        offset += _POINTER.size + len(runs) * RUN.size
    entries: list[Entry] = []
    entry: Entry
    for _ in range(entry_count):
        if data[offset] == _LANE_KIND:
            entry, offset = _decode_lane(data, offset, generation < crash_generation)
        else:
            entry, offset = _decode_segment(data, offset)
        entries.append(entry)
    return pointers, entries


def _decode_lane(data: bytes, offset: int, predates_crash: bool) -> tuple[Lane, int]:
    lane = Lane(address_at(data, offset + _LANE.size))
    _, lane.next_position, lane.uncertain_below = _LANE.unpack_from(data, offset)
    if predates_crash:
        # This spares a recovery from writing every lane again.
        lane.uncertain_below = lane.next_position
    return lane, offset + _LANE.size + len(lane.address)


def _decode_segment(data: bytes, offset: int) -> tuple[Segment, int]:
    fields = _SEGMENT.unpack_from(data, offset)
    _, first, count, size, live, earliest_expiry, table_checksum, run_count, counted = fields
    segment = Segment(address_at(data, offset + _SEGMENT.size), first)
    segment.count, segment.size, segment.table_checksum = count, size, table_checksum
    segment.live = segment.available = int.from_bytes(live, "little")
    segment.earliest_expiry = earliest_expiry
    offset += _SEGMENT.size + len(segment.address)
    segment.extent = decode_extent(data, offset, run_count)
    offset += run_count * RUN.size
    if counted:
        segment.delivery_counts = array("H", unpack_from(f"<{count}H", data, offset))
        offset += 2 * count
    return segment, offset


def assemble(entries: Sequence[Entry]) -> dict[bytes, Lane]:
    """Give each lane its segments, in order. A lane whose own entry is lost is made anew."""
    lanes = {entry.address: entry for entry in entries if isinstance(entry, Lane)}
    for segment in sorted((entry for entry in entries if isinstance(entry, Segment)), key=_first):
        lane = lanes.get(segment.address) or lanes.setdefault(
            segment.address, Lane(segment.address)
        )
        segment.address = lane.address  # One copy in memory serves them all.
        lane.segments.append(segment)
        lane.stored_count = lane.ready_count = lane.stored_count + segment.live.bit_count()
    return lanes
