"""Applying the log to a checkpoint in memory alone, for the reader of raw files."""

from swiftstore.formats.catalog import Lane, Segment
from swiftstore.formats.message import PRIORITY_COUNT
from swiftstore.formats.record import PUT, REMOVE, RETURN, Content, Operation
from swiftstore.formats.segment import MAX_MESSAGES


def lay_over(lanes: dict[bytes, Lane], operation: Operation) -> None:
    """Lay an operation over the checkpoint. What it names may have been lost with a record."""
    kind, address, position, count, content = operation
    if kind == PUT:
        assert content
        _append(lanes.get(address) or lanes.setdefault(address, Lane(address)), position, content)
    elif kind in (REMOVE, RETURN):
        for segment, mask in lanes[address].spans(position, count) if address in lanes else ():
            if kind == RETURN:
                segment.raise_delivery_counts(mask)
            else:
                segment.live &= ~mask
        segments = lanes[address].segments if address in lanes else None
        while segments and not segments[0].live:
            segments.popleft()
    else:
        for priority in range(PRIORITY_COUNT):
            lanes.pop(bytes((priority,)) + address[1:], None)


def _append(lane: Lane, position: int, content: Content) -> None:
    bodies, _, expires_at, delivery_count = content
    if position < lane.next_position:
        # Positions start over only in a queue that was deleted, by a record that is lost.
        lane.segments.clear()
    lane.next_position = position + len(bodies)
    for start in range(0, len(bodies), MAX_MESSAGES):
        part = bodies[start : start + MAX_MESSAGES]
        tail = lane.segments[-1] if lane.segments else None
        is_open = tail and not tail.extent and tail.first + tail.count == position + start
        if not (tail and is_open and tail.count + len(part) <= MAX_MESSAGES):
            tail = Segment(lane.address, position + start)
            tail.bodies = []
            lane.segments.append(tail)
        tail.extend(part, 0, expires_at, delivery_count)
