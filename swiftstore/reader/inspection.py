"""Views of what a store's files hold, for a person who wants to see why it is as it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from swiftstore.disk.files import run_damage
from swiftstore.disk.real import Place
from swiftstore.errors import ArgumentError
from swiftstore.formats.header import LOG_HEADER_OFFSET, Header
from swiftstore.formats.layout import BLOCK_BYTES, LOG_FILE, PAGE_BYTES, PAGE_FILE, PAGES_PER_BLOCK
from swiftstore.reader.logview import LogRecord, LogStop
from swiftstore.reader.offline import Damage, reading
from swiftstore.reader.raw import StoreReader


@dataclass(frozen=True)
class HeaderView:
    """One of the three headers. Only `file`, `offset` and `state` are set for an unreadable one."""

    file: str
    offset: int
    state: str
    """`current`, `older`, `foreign` (another store's) or `unreadable` (torn, erased or damaged)."""
    store_id: str | None = None
    checkpoint: int | None = None
    last_commit: int | None = None
    closed: bool | None = None
    pages: int | None = None
    log_bytes: int | None = None


@dataclass(frozen=True)
class PageRange:
    first: int
    count: int
    kind: str
    """`header`, `catalog`, `messages`, `free`, or `unknown` where the catalog is lost."""
    queue: str | None = None
    priority: int | None = None


@dataclass(frozen=True)
class PageView:
    number: int
    owner: PageRange
    intact: bool | None
    """Whether the checksum that covers the page holds. None for a header or a free page."""
    data: bytes


class Inspection:
    """The files as they are, before any recovery. Pages are those of the current checkpoint."""

    def __init__(self, reader: StoreReader) -> None:
        self._reader = reader

    def damage(self) -> list[Damage]:
        """What is wrong with the headers, the catalog and the log. `check` reads the rest."""
        return list(map(Damage.of, self._reader.damage))

    def headers(self) -> list[HeaderView]:
        found = self._reader.headers
        return [
            self._view(PAGE_FILE, 0, found.slots[0]),
            self._view(PAGE_FILE, BLOCK_BYTES, found.slots[1]),
            self._view(LOG_FILE, LOG_HEADER_OFFSET, found.log),
        ]

    def _view(self, file: str, offset: int, header: Header | None) -> HeaderView:
        current = self._reader.header
        if not (header and current):
            return HeaderView(file, offset, "unreadable")
        state = "current" if header.generation == current.generation else "older"
        return HeaderView(
            file,
            offset,
            state if header.store_id == current.store_id else "foreign",
            header.store_id.hex(),
            header.generation,
            header.last_commit,
            header.clean,
            header.block_count * PAGES_PER_BLOCK,
            header.log_bytes,
        )

    def page_map(self) -> list[PageRange]:
        """Every page in order, with neighbours of one kind, queue and priority joined."""
        unowned = "free" if self._reader.catalog_complete else "unknown"
        ranges: list[PageRange] = []
        end = 0
        for pages, *owner in self._reader.owners():
            if pages.start > end:
                ranges.append(PageRange(end, pages.start - end, unowned))
            first, last = pages.start, ranges[-1] if ranges else None
            if last and first == end and [last.kind, last.queue, last.priority] == owner:
                first = ranges.pop().first
            ranges.append(PageRange(first, pages.stop - first, *owner))  # type: ignore[arg-type]
            end = max(end, pages.stop)
        if end < self._reader.page_count:
            ranges.append(PageRange(end, self._reader.page_count - end, unowned))
        return ranges

    def page(self, number: int) -> PageView:
        reader = self._reader
        if type(number) is not int or not 0 <= number < reader.page_count:
            raise ArgumentError(
                f"There is no page {number!r:.60}. {PAGE_FILE} has {reader.page_count} pages of "
                f"{PAGE_BYTES} bytes, numbered from 0."
            )
        owner = next(each for each in self.page_map() if 0 <= number - each.first < each.count)
        run = next((run for run in reader.runs() if number in run.pages), None)
        intact = not run_damage(run, b"".join(map(reader.page, run.pages))) if run else None
        return PageView(number, owner, intact, reader.page(number))

    def log_records(self) -> Iterator[LogRecord]:
        """The intact records since the checkpoint, those that replay will not reach included."""
        return self._reader.log_records()

    def log_stop(self) -> LogStop:
        """Where replay would stop, and why."""
        return self._reader.log_stop


@contextmanager
def inspect(place: Place) -> Iterator[Inspection]:
    """Look into a closed, crashed or damaged store without changing it. Use it in a `with`."""
    with reading(place) as reader:
        yield Inspection(reader)
