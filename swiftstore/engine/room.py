"""The promise that every accepted commit can be checkpointed without one more byte of disk."""

from collections.abc import Sequence

from swiftstore.engine.cache import Cache
from swiftstore.engine.catalog import Catalog
from swiftstore.engine.pages import PageFile
from swiftstore.engine.queues import Queues
from swiftstore.formats.layout import BLOCK_BYTES
from swiftstore.formats.record import Content
from swiftstore.formats.segment import MAX_MESSAGES, MESSAGE_OVERHEAD_BYTES

# The catalog has two copies, and room is kept for the next one and for the one after it.
_CATALOG_FACTOR = 4
_ADDRESS_FACTOR = 2 * (_CATALOG_FACTOR + 1)  # In a segment's entry and in its lane's.


class Room:
    """Free pages, less what the cache and the catalog may come to need. All in bytes."""

    def __init__(self, pages: PageFile, cache: Cache, catalog: Catalog, queues: Queues) -> None:
        self._pages = pages
        self._cache = cache
        self._catalog = catalog
        self._queues = queues
        # One more segment: its padding, its entry, its run and its tables' fixed part.
        self._entry_bytes = _CATALOG_FACTOR * catalog.entry_bytes(b"") * 65 // 64 + 1
        self._segment_bytes = BLOCK_BYTES + 192 + self._entry_bytes
        self._message_bytes = self._lane_cost(b"", 1, 0) + 1

    def spare(self) -> int:
        pages, dirty_blocks = self._pages, self._cache.dirty_blocks
        used_blocks = pages.block_count - pages.free_count - pages.retired_count + dirty_blocks
        most = self._catalog.most_bytes(self._queues.slot_count, used_blocks)
        # A checkpoint frees the old catalog only after it has written the new one, which may be
        # larger. What is then free must still hold the largest.
        reserve = max(most, 2 * most - self._catalog.block_count * BLOCK_BYTES)
        return (pages.free_count - dirty_blocks) * BLOCK_BYTES - reserve

    def cost(self, puts: Sequence[tuple[bytes, Content]]) -> int:
        """The most by which these puts can lower `spare`."""
        if len(puts) == 1:
            address, (bodies, size, _, _) = puts[0]
            if len(bodies) == 1:
                # The usual commit. This is `_lane_cost` with its fixed part worked out beforehand.
                return self._message_bytes + _ADDRESS_FACTOR * len(address) + size + (size >> 5)
        totals: dict[bytes, tuple[int, int]] = {}
        for address, (bodies, body_bytes, _, _) in puts:
            count, size = totals.get(address, (0, 0))
            totals[address] = count + len(bodies), size + body_bytes
        return sum(self._lane_cost(address, *total) for address, total in totals.items())

    def _lane_cost(self, address: bytes, count: int, body_bytes: int) -> int:
        size = body_bytes + count * MESSAGE_OVERHEAD_BYTES
        segment_count = count
        if count > 2:
            # Any two segments in a row hold more than one is allowed to.
            by_size = 2 * size // self._queues.segment_bytes
            segment_count = min(count, by_size + count // MAX_MESSAGES + 2)
        name_bytes = (_CATALOG_FACTOR + 1) * len(address)
        segments = segment_count * (self._segment_bytes + name_bytes)
        # The last terms are page checksums and runs, and delivery counts in the catalog.
        return segments + self._entry_bytes + name_bytes + size + (size >> 5) + 9 * count
