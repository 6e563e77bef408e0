"""What an open transaction has gathered, and the ticket that its end gets."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from swiftstore.errors import ArgumentError, BodyTypeError, TooLargeError
from swiftstore.formats.message import MAX_MESSAGE_BYTES, MAX_QUEUE_NAME_BYTES, PRIORITY_COUNT
from swiftstore.formats.record import Content, Operation, encode_address

Body = bytes | bytearray | memoryview


class EngineTransaction(Struct, eq=False):
    """Pass it to the methods of the engine that began it."""

    engine: object
    """None once the transaction has ended."""
    puts: list[tuple[bytes, Content]] = []  # A `Struct` makes a new list each time.
    removals: list[Operation] = []
    size: int = 0


class Ticket(Struct, eq=False, gc=False):
    """One commit on its way through the log."""

    number: int
    operations: list[Operation]
    promised_bytes: int
    acknowledged: bool = False

    def __repr__(self) -> str:
        return f"Ticket(number={self.number}, acknowledged={self.acknowledged})"

    @property
    def message_count(self) -> int:
        """How many messages the commit puts, removes or returns."""
        return sum(operation[3] for operation in self.operations)


def check_queue_name(name: object) -> None:
    if not isinstance(name, str):
        raise ArgumentError(f"A queue's name must be a str, not {name!r:.60}.")
    if not (name.isprintable() and 0 < len(name.encode()) <= MAX_QUEUE_NAME_BYTES):
        raise ArgumentError(
            f"{name!r:.60} cannot name a queue. Use 1 to {MAX_QUEUE_NAME_BYTES} bytes of "
            "printable text."
        )
    if name != name.strip():
        raise ArgumentError(f"{name!r} cannot name a queue. Remove the spaces at its ends.")


def lane_address(queue: str, priority: int) -> bytes:
    check_queue_name(queue)
    is_whole = isinstance(priority, int) and not isinstance(priority, bool)
    if not (is_whole and 0 <= priority < PRIORITY_COUNT):
        raise ArgumentError(f"A priority is a whole number from 0 to 9, not {priority!r:.60}.")
    return encode_address(queue, priority)


cached_lane_address = lru_cache(maxsize=2**16, typed=True)(lane_address)


def checked_body(body: Body) -> bytes:
    """Return the bytes as they are now, whatever the caller does to its buffer later."""
    if not isinstance(body, Body):
        remedy = "Call .encode() on it." if isinstance(body, str) else "Serialise it first."
        raise BodyTypeError(f"A message's body must be bytes, not {type(body).__name__}. {remedy}")
    frozen = bytes(body)
    if len(frozen) > MAX_MESSAGE_BYTES:
        raise TooLargeError(
            f"A message of {len(frozen)} bytes is over the limit of {MAX_MESSAGE_BYTES}. "
            "Split it, or store it elsewhere and queue a reference."
        )
    return frozen


def checked_bodies(bodies: Iterable[Body]) -> tuple[list[bytes], int]:
    """Return the bodies as plain bytes, and their total length."""
    if isinstance(bodies, Body | str) or not isinstance(bodies, Iterable):
        kind = type(bodies).__name__
        raise BodyTypeError(f"put_many takes a list of bodies, not {kind}. Use put for one.")
    listed = list(bodies)
    if set(map(type, listed)) == {bytes} and (size := sum(map(len, listed))) <= MAX_MESSAGE_BYTES:
        return listed, size  # type: ignore[return-value]
    checked = list(map(checked_body, listed))
    return checked, sum(map(len, checked))
