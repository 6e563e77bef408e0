"""Keeping the catalog on disk at a cost that depends only on what changed."""

from collections.abc import Iterator

from swiftstore.engine.pages import PageFile
from swiftstore.formats.catalog import (
    ENTRY_BYTES,
    NODE_BYTES,
    Chunk,
    Entry,
    Segment,
    encode_node,
)
from swiftstore.formats.header import Header
from swiftstore.formats.layout import BLOCK_BYTES, RUN, Run
from swiftstore.recovery.catalog import NO_ROOT, Copies, read_catalog


class Catalog:
    """Entries that changed are loose. A checkpoint packs them into chunks, the rest in the root.

    Every node is written twice, since its loss would cost more than the messages of one page.
    """

    def __init__(self, pages: PageFile, header: Header, chunk_entries: int) -> None:
        self._pages = pages
        self.root = header.root
        self.changed = False
        chunks, loose = read_catalog(header, lambda copies: pages.file.read_extent(copies[0]))
        self._chunks = {chunk.copies: chunk for chunk in chunks}
        self._loose = dict.fromkeys(loose)
        for chunk in chunks:
            for entry in chunk.entries:
                entry.chunk = chunk
        self.set_chunk_entries(chunk_entries)
        self.block_count = sum(run.block_count for run in self.own_runs())
        """What the last checkpoint's catalog takes."""

    def set_chunk_entries(self, count: int) -> None:
        """For the chunks that are packed from now on."""
        self._chunk_entries = count
        self._entry_bytes = sum(self.entry_bytes(entry.address) for entry in self.entries())

    def entries(self) -> Iterator[Entry]:
        yield from self._loose
        for chunk in self._chunks.values():
            yield from chunk.entries

    def own_runs(self) -> list[Run]:
        return [run for first, second in (self.root, *self._chunks) for run in first + second]

    def message_runs(self) -> list[Run]:
        segments = (entry for entry in self.entries() if isinstance(entry, Segment))
        return [run for segment in segments for run in segment.extent]

    def entry_bytes(self, address: bytes) -> int:
        """An entry's size, with its share of a chunk's padding and pointers."""
        chunk_bytes = BLOCK_BYTES + NODE_BYTES + 2 * RUN.size
        return ENTRY_BYTES + len(address) + chunk_bytes // self._chunk_entries + 1

    def most_bytes(self, message_count: int, block_count: int) -> int:
        """The most room that both copies can take, whatever gets and rollbacks do."""
        content = self._entry_bytes + 2 * message_count + RUN.size * block_count
        return 2 * (content + content // 64 + NODE_BYTES + BLOCK_BYTES)

    def add(self, entry: Entry) -> None:
        self._loose[entry] = None
        self._entry_bytes += self.entry_bytes(entry.address)

    def remove(self, entry: Entry) -> None:
        if entry.chunk:
            self.dissolve(entry.chunk)
        del self._loose[entry]
        self._entry_bytes -= self.entry_bytes(entry.address)

    def dissolve(self, chunk: Chunk) -> None:
        """One of the chunk's entries changes, so all of them must be written again."""
        del self._chunks[chunk.copies]
        self._release(chunk.copies)
        for entry in chunk.entries:
            entry.chunk = None
            self._loose[entry] = None

    def vacate(self, block: int) -> None:
        """Have the next checkpoint rewrite every node that reaches past `block`."""
        for (first, second), chunk in list(self._chunks.items()):
            if any(run.end_block > block for run in first + second):
                self.dissolve(chunk)
        self.changed = True

    def write(self, generation: int) -> None:
        if not self.changed:
            return
        loose = list(self._loose)
        packed_count = len(loose) - len(loose) % self._chunk_entries
        for start in range(0, packed_count, self._chunk_entries):
            self._pack(generation, loose[start : start + self._chunk_entries])
        self._loose = dict.fromkeys(loose[packed_count:])
        self._release(self.root)
        self.root = NO_ROOT
        if loose or self._chunks:
            root = encode_node(generation, list(self._chunks.values()), loose[packed_count:])
            self.root = self._write_twice(root)
        self.block_count = sum(run.block_count for run in self.own_runs())
        self.changed = False

    def _pack(self, generation: int, entries: list[Entry]) -> None:
        chunk = Chunk(self._write_twice(encode_node(generation, (), entries)), entries)
        self._chunks[chunk.copies] = chunk
        for entry in entries:
            entry.chunk = chunk

    def _write_twice(self, node: bytes) -> Copies:
        return self._pages.write(node), self._pages.write(node)

    def _release(self, copies: Copies) -> None:
        self._pages.release(copies[0] + copies[1])
