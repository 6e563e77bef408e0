"""Reading a checkpoint's catalog."""

from collections.abc import Callable

from swiftstore.formats.catalog import Chunk, Entry, decode_node
from swiftstore.formats.header import Header
from swiftstore.formats.layout import Extent

Copies = tuple[Extent, Extent]
NO_ROOT: Copies = ((), ())


def read_catalog(
    header: Header, read: Callable[[Copies], bytes | None]
) -> tuple[list[Chunk], list[Entry]]:
    """Return the chunks and the root's own entries. `read` gives None for a node that is lost."""
    root = read(header.root) if header.root != NO_ROOT else None
    if root is None:
        return [], []
    pointers, loose = decode_node(root, header.crash_generation)
    chunks = []
    for copies in pointers:
        data = read(copies)
        chunks.append(Chunk(copies, decode_node(data, header.crash_generation)[1] if data else []))
    return chunks, loose
