"""The queues in memory: applying commits to them, and taking messages from them."""

from bisect import bisect_right, insort
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from math import inf

from swiftstore.engine.cache import Cache
from swiftstore.engine.catalog import Catalog
from swiftstore.formats.catalog import Lane, Segment, assemble, bit_ranges, first_bit_range
from swiftstore.formats.header import Header
from swiftstore.formats.layout import BLOCK_BYTES
from swiftstore.formats.message import Message
from swiftstore.formats.record import PUT, REMOVE, RETURN, Content, Operation, decode_address
from swiftstore.formats.segment import MAX_MESSAGES, MESSAGE_OVERHEAD_BYTES, capacity_of

_ONE_BLOCK = capacity_of(BLOCK_BYTES)


class Queues:
    """The state after the last acknowledged commit, and which messages are held.

    How messages fall into segments depends on the commits alone, never on the cache. So a replay
    needs no more room than the commits were promised.
    """

    def __init__(self, cache: Cache, catalog: Catalog, header: Header) -> None:
        self._cache = cache
        self._catalog = catalog
        self.last_commit = header.last_commit
        self.segment_bytes = header.segment_bytes
        self.lanes = assemble(list(catalog.entries()))
        self.by_name: dict[str, list[Lane]] = {}
        """The lanes of each queue, highest priority first."""
        self.tails: dict[Lane, Segment] = {}
        """The segment that each lane has been filling since the last checkpoint."""
        self.refilled: dict[str, None] = {}
        """The queues that gained a message since this was last emptied, in order."""
        for lane in self.lanes.values():
            self._list(lane)
            lane.next_expiry = min((each.earliest_expiry for each in lane.segments), default=inf)
        self.slot_count = sum(segment.count for segment in self.segments())
        """Messages in all segments, the removed ones included."""
        self.next_expiry = min((lane.next_expiry for lane in self.lanes.values()), default=inf)
        """No message expires before this time."""

    def segments(self) -> Iterator[Segment]:
        return (segment for lane in self.lanes.values() for segment in lane.segments)

    def _list(self, lane: Lane) -> None:
        insort(self.by_name.setdefault(lane.queue, []), lane, key=lambda lane: -lane.priority)

    def apply(self, operations: Iterable[Operation], last_commit: int) -> None:
        """Apply the operations of all commits up to `last_commit`."""
        self.last_commit = last_commit
        self._catalog.changed = True
        for kind, address, position, count, content in operations:
            if kind == PUT:
                assert content
                self._put(self.lanes.get(address) or self._add_lane(address), count, content)
            elif kind == REMOVE:
                self._remove(self.lanes[address], position, count)
            elif kind == RETURN:
                self._return(self.lanes[address], position, count)
            else:
                self._delete(decode_address(address)[0])

    def _add_lane(self, address: bytes) -> Lane:
        lane = self.lanes[address] = Lane(address)
        self._list(lane)
        self._catalog.add(lane)
        return lane

    def _put(self, lane: Lane, count: int, content: Content) -> None:
        bodies, body_bytes, expires_at, delivery_count = content
        if lane.chunk:
            self._catalog.dissolve(lane.chunk)
        if expires_at < lane.next_expiry:
            self._note_expiry(lane, expires_at)
        self.refilled[lane.queue] = None
        if count == 1:
            size = body_bytes + MESSAGE_OVERHEAD_BYTES
            tail = self._tail_with_room(lane, size)
            tail.extend(bodies, size, expires_at, delivery_count)
            if tail.size > tail.cached_capacity:
                self._cache.resize(tail)
            lane.next_position += 1
        else:
            self._put_several(lane, bodies, expires_at, delivery_count)
        lane.stored_count += count
        lane.ready_count += count
        self.slot_count += count

    def _note_expiry(self, lane: Lane, expires_at: float) -> None:
        lane.next_expiry = expires_at
        self.next_expiry = min(self.next_expiry, expires_at)

    def _put_several(
        self, lane: Lane, bodies: Sequence[bytes], expires_at: float, delivery_count: int
    ) -> None:
        done = 0
        while done < len(bodies):
            tail = self._tail_with_room(lane, len(bodies[done]) + MESSAGE_OVERHEAD_BYTES)
            part, size = self._what_fits(tail, bodies[done : done + MAX_MESSAGES - tail.count])
            tail.extend(part, size, expires_at, delivery_count)
            self._cache.resize(tail)
            lane.next_position += len(part)
            done += len(part)

    def _what_fits(self, tail: Segment, bodies: Sequence[bytes]) -> tuple[Sequence[bytes], int]:
        """Return the first bodies that the tail has room for, at least one, and their size."""
        room = self.segment_bytes - tail.size
        size = sum(map(len, bodies)) + len(bodies) * MESSAGE_OVERHEAD_BYTES
        if size <= room:
            return bodies, size
        totals = list(accumulate(map(len, bodies), initial=0))

        def size_of(count: int) -> int:
            return totals[count] + count * MESSAGE_OVERHEAD_BYTES

        count = max(1, bisect_right(range(len(totals)), room, key=size_of) - 1)
        return bodies[:count], size_of(count)

    def _tail_with_room(self, lane: Lane, size: int) -> Segment:
        """Return the lane's last segment, dirty and in memory, with room for one message."""
        tail = self.tails.get(lane) or self._reopen_tail(lane, size)
        if tail is None or tail.count == MAX_MESSAGES or tail.size + size > self.segment_bytes:
            return self._add_segment(lane)
        if tail.extent:
            self._cache.load(tail)
            self._cache.mark_dirty(tail)
            self._touch(tail)
        return tail

    def _reopen_tail(self, lane: Lane, size: int) -> Segment | None:
        """Go on filling a small last segment, or a slow queue would take a block per message."""
        if not lane.segments:
            return None
        last = lane.segments[-1]
        if last.first + last.count != lane.next_position or last.size + size > _ONE_BLOCK:
            return None
        self.tails[lane] = last
        return last

    def _add_segment(self, lane: Lane) -> Segment:
        segment = self.tails[lane] = Segment(lane.address, lane.next_position)
        lane.segments.append(segment)
        self._catalog.add(segment)
        self._cache.add(segment)
        return segment

    def _touch(self, segment: Segment) -> None:
        if segment.chunk:
            self._catalog.dissolve(segment.chunk)

    def _remove(self, lane: Lane, position: int, count: int) -> None:
        lane.stored_count -= count
        for segment, mask in lane.spans(position, count):
            segment.live &= ~mask
            if not segment.live:
                del lane.segments[
                    0 if lane.segments[0] is segment else lane.index_of(segment.first)
                ]
                self._discard(lane, segment)
            elif segment.chunk:
                self._catalog.dissolve(segment.chunk)

    def _discard(self, lane: Lane, segment: Segment) -> None:
        if self.tails.get(lane) is segment:
            del self.tails[lane]
        segment.live = 0
        self.slot_count -= segment.count
        self._catalog.remove(segment)
        self._cache.discard(segment)

    def _return(self, lane: Lane, position: int, count: int) -> None:
        lane.ready_count += count
        lane.cursor = min(lane.cursor, position)
        self.refilled[lane.queue] = None
        for segment, mask in lane.spans(position, count):
            segment.available |= mask
            segment.raise_delivery_counts(mask)
            self._touch(segment)

    def _delete(self, name: str) -> None:
        self.refilled.pop(name, None)
        for lane in self.by_name.pop(name):
            for segment in lane.segments:
                self._discard(lane, segment)
            self._catalog.remove(lane)
            del self.lanes[lane.address]

    def end_replay(self) -> None:
        """Replayed commits removed and returned messages that nobody had taken."""
        for lane in self.lanes.values():
            lane.ready_count = lane.stored_count
            lane.uncertain_below = lane.next_position
            for segment in lane.segments:
                segment.available = segment.live

    def take(self, name: str, limit: int, now: float, removals: list[Operation]) -> list[Message]:
        """Hold up to `limit` messages, and note in `removals` what a commit must remove."""
        messages: list[Message] = []
        for lane in self.by_name.get(name, ()) if limit else ():
            while lane.ready_count:
                segment = lane.segments[0]
                if not segment.available and not (segment := _first_available(lane)).available:
                    break
                self._cache.load(segment)
                if segment.earliest_expiry <= now:
                    _lapse(segment, now)
                    if segment.lapsed:
                        # No get returns these again, so they must go even if the clock steps back.
                        self._note_expiry(lane, -inf)
                    if not segment.available:
                        continue
                available = segment.available
                if limit == 1:
                    segment.available = rest = available & (available - 1)
                    index = (available ^ rest).bit_length() - 1
                    lane.ready_count -= 1
                    removals.append((REMOVE, lane.address, segment.first + index, 1, None))
                    messages.append(lane.message(segment, index))
                    return messages
                start, stop = first_bit_range(available)
                stop = min(stop, start + limit)
                segment.available = available >> stop << stop
                lane.ready_count -= stop - start
                removals.append((REMOVE, lane.address, segment.first + start, stop - start, None))
                messages += lane.messages(segment, start, stop)
                limit -= stop - start
                if not limit:
                    return messages
        return messages

    def take_all(self, name: str) -> list[Operation]:
        """Hold every message of a queue that nobody holds, without reading any."""
        removals: list[Operation] = []
        for lane in self.by_name.get(name, ()):
            for segment in lane.segments:
                _hold(lane, segment, segment.available | segment.lapsed, removals)
        return removals

    def take_expired(self, now: float, name: str | None) -> list[Operation]:
        """Hold every expired message that nobody holds, in one queue or in all."""
        removals: list[Operation] = []
        if self.next_expiry <= now:
            for lane in self.lanes.values() if name is None else self.by_name.get(name, ()):
                if lane.next_expiry <= now:
                    self._hold_expired(lane, now, removals)
            if name is None:
                expiries = (lane.next_expiry for lane in self.lanes.values())
                self.next_expiry = min(expiries, default=inf)
        return removals

    def _hold_expired(self, lane: Lane, now: float, removals: list[Operation]) -> None:
        lane.next_expiry = inf
        for segment in lane.segments:
            if segment.earliest_expiry <= now:
                self._cache.load(segment)
                _lapse(segment, now)
            if segment.lapsed:
                _hold(lane, segment, segment.lapsed, removals)
            if segment.earliest_expiry < lane.next_expiry:
                lane.next_expiry = segment.earliest_expiry

    def browse_step(self, address: bytes, position: int, end: int) -> tuple[list[Message], int]:
        """Return the first segment's share of a range of a lane, and the position after it."""
        lane = self.lanes.get(address)
        if lane is None:
            return [], end
        for index in range(lane.index_of(position), len(lane.segments)):
            segment = lane.segments[index]
            if segment.first >= end:
                break
            if mask := segment.live & segment.mask_of(position, end):
                self._cache.load(segment)
                return lane.all_messages(segment, mask), segment.first + segment.count
        return [], end


def _first_available(lane: Lane) -> Segment:
    """The first segment that has a message available, or else the last."""
    segments = lane.segments
    for index in range(lane.index_of(lane.cursor), len(segments)):
        segment = segments[index]
        lane.cursor = segment.first
        if segment.available:
            break
    return segment


def _lapse(segment: Segment, now: float) -> None:
    """Set the expired messages aside."""
    expiries = segment.expiries or [inf] * segment.count
    expired = sum(1 << index for index, at in enumerate(expiries) if at <= now)
    segment.lapsed |= segment.available & expired
    segment.available &= ~expired
    ranges = bit_ranges(segment.live & ~segment.lapsed)
    segment.earliest_expiry = min((min(expiries[a:b]) for a, b in ranges), default=inf)


def _hold(lane: Lane, segment: Segment, mask: int, removals: list[Operation]) -> None:
    segment.available &= ~mask
    segment.lapsed &= ~mask
    lane.ready_count -= mask.bit_count()
    for start, stop in bit_ranges(mask):
        removals.append((REMOVE, lane.address, segment.first + start, stop - start, None))
