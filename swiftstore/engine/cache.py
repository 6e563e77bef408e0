"""The page cache. It holds whole segments, decoded, and counts them in pages."""

from collections import OrderedDict

from swiftstore.engine.pages import PageFile
from swiftstore.engine.statistics import Counters
from swiftstore.formats.catalog import Segment
from swiftstore.formats.layout import PAGE_BYTES
from swiftstore.formats.segment import (
    capacity_of,
    decode_segment,
    encode_segment,
    pages_for,
    table_checksum,
)
from swiftstore.settings import Settings


class Cache:
    """The segment being read or filled is pinned; the others leave oldest first."""

    def __init__(self, pages: PageFile, settings: Settings, counters: Counters) -> None:
        self.page_count = 0
        self.dirty_blocks = 0
        """The most blocks that `flush` can need."""
        self._pages = pages
        self._min_pages = settings.cache_min_size
        self._max_pages = settings.cache_max_size
        self._counters = counters
        self._segments: OrderedDict[Segment, None] = OrderedDict()

    def load(self, segment: Segment) -> None:
        """Have the segment's bodies in memory until the next call for another segment."""
        if segment.bodies is not None:
            self._counters.cache_hits += 1
            return
        self._counters.cache_misses += 1
        data = self._pages.file.read_extent(segment.extent)
        segment.bodies, segment.expiries = decode_segment(data)
        self._segments[segment] = None
        self.resize(segment)

    def add(self, segment: Segment) -> None:
        segment.bodies = []
        self._segments[segment] = None

    def mark_dirty(self, segment: Segment) -> None:
        """The copy on disk is about to be out of date. The next one goes to other blocks."""
        self._pages.release(segment.extent)
        segment.extent = ()
        self.dirty_blocks += _blocks(segment.cached_pages)

    def resize(self, segment: Segment) -> None:
        """Account for the segment's present size, and make room for it."""
        page_count = pages_for(segment.size)
        if page_count == segment.cached_pages:
            return
        self.page_count += page_count - segment.cached_pages
        if not segment.extent:
            self.dirty_blocks += _blocks(page_count) - _blocks(segment.cached_pages)
        segment.cached_pages = page_count
        segment.cached_capacity = capacity_of(page_count * PAGE_BYTES)
        if self.page_count >= self._max_pages:
            self._trim(pinned=segment)

    def discard(self, segment: Segment) -> None:
        """The segment has no message left. If it was never written, it never will be."""
        if segment.extent:
            self._pages.release(segment.extent)
        else:
            self.dirty_blocks -= _blocks(segment.cached_pages)
        if segment.bodies is not None:
            self._drop(segment)

    def flush(self) -> None:
        for segment in self._segments:
            if not segment.extent:
                self._write(segment)

    def _trim(self, pinned: Segment) -> None:
        self._segments.move_to_end(pinned)
        while self.page_count > self._min_pages:
            oldest = next(iter(self._segments))
            if oldest is pinned:
                break
            self._evict(oldest)

    def _evict(self, segment: Segment) -> None:
        self._counters.evictions += segment.cached_pages
        if not segment.extent:
            self._write(segment)
        self._drop(segment)

    def _write(self, segment: Segment) -> None:
        assert segment.bodies
        self._counters.cache_flushes += segment.cached_pages
        self._counters.multi_page_writes += max(map(len, segment.bodies)) > PAGE_BYTES
        data = encode_segment(segment.bodies, segment.expiries)
        segment.table_checksum = table_checksum(data)
        segment.extent = self._pages.write(data)
        self.dirty_blocks -= _blocks(segment.cached_pages)

    def _drop(self, segment: Segment) -> None:
        del self._segments[segment]
        self.page_count -= segment.cached_pages
        segment.cached_pages = segment.cached_capacity = 0
        segment.bodies = segment.expiries = None


def _blocks(page_count: int) -> int:
    return (page_count + 1) >> 1
