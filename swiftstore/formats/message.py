"""A message, and the limits on what goes into one."""

from msgspec import Struct

PRIORITY_COUNT = 10
DEFAULT_PRIORITY = 4
MAX_MESSAGE_BYTES = 64 * 2**20
MAX_TRANSACTION_BYTES = 2**30
MAX_QUEUE_NAME_BYTES = 255
MAX_DELIVERY_COUNT = 65535


class Message(Struct, frozen=True, gc=False):
    """A stored message, as a get or a browse shows it."""

    body: bytes
    id: int
    """Unique in its queue: ten times the earlier puts of this priority, plus the priority."""
    priority: int
    expires_at: float | None
    """Seconds since the epoch."""
    delivery_count: int
    """How often it was taken and rolled back."""
    possibly_delivered: bool
    """It was in the store at a crash, so a consumer may have seen it without a trace."""
