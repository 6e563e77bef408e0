"""A case: one shrunk failure, with all that is needed to see it again on any machine."""

import math
import zlib
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field

from faultfs import documents
from faultfs.errors import UsageError
from faultfs.explore.state import Crash
from faultfs.report.schema import Finding
from faultfs.text import printable
from faultfs.trace.tree import BLOCK, ROOT, ZEROS, Directory, File, Symlink, Tree

FORMAT = 2
MAX_PACKED_BYTES = 4 << 20
"""Beyond this a case leaves its files out, if a replay can make them again."""
_CHUNK_BLOCKS = 256
MAX_FILE_BYTES = 1 << 40


class Entry(Struct, frozen=True, omit_defaults=True):
    """One path of the crashed directory."""

    path: str
    kind: Literal["file", "directory", "symlink", "hardlink"]
    mode: int = 0
    target: str = ""
    size: int = 0
    blocks: list[int] = []
    data: bytes = b""
    """The blocks that `blocks` lists, joined and compressed with zlib."""


class Case(Struct, kw_only=True):
    format: int = FORMAT
    kind: Literal["machine", "program"]
    target: dict[str, Any]
    """The module or the commands that a replay runs."""
    versions: dict[str, str] = field(default_factory=documents.versions)
    settings: dict[str, Any] = {}
    steps: list[Any] = []
    """Data, which is never evaluated as code."""
    trace: str = ""
    """The fingerprint of the trace that `crashes[0]` cuts."""
    crashes: list[Crash] = []
    """Each one after the first cuts the recovery from the one before."""
    finding: Finding
    files: list[Entry] | None
    """What the last crash left. None if that was too large to keep."""

    @staticmethod
    def load(path: Path) -> "Case":
        return documents.load(path, Case, FORMAT)

    def save(self, path: Path) -> None:
        documents.save(self, path)


class Replayed(Struct, frozen=True):
    """What came of running a case again."""

    status: Literal["fixed", "still failing", "inconclusive"]
    detail: str = ""
    finding: Finding | None = None
    """The failure as it shows now."""
    files: list[Entry] | None = None
    """Its files."""
    recovered: list[Entry] | None = None
    """What recovery made of the crashed files, if that was asked for."""


def heading_of_test(case: Case, parameters: str = "") -> str:
    """The first lines of the plain test that stands for `case`."""
    name = "".join(each for each in case.finding.id if each.isalnum() and each.isascii())
    summary = printable(" ".join(case.finding.summary.split()))
    return f"def test_case_{name}({parameters}):\n    # {summary}\n"


def unpack(entries: list[Entry]) -> Tree:
    tree = Tree()
    for entry in entries:
        try:
            _add(tree, entry)
        except (ValueError, zlib.error) as error:
            raise UsageError(f"The case is damaged at {entry.path!r}: {error}.") from None
    return tree


def pack(image: Tree, most_bytes: float = math.inf) -> list[Entry] | None:
    """`image` in the form of `Case.files`, unless that takes more than `most_bytes`."""
    entries = []
    first_path: dict[int, str] = {}
    for path, inode, node in image.walk():
        if first_path.setdefault(inode, path) != path:
            entries.append(Entry(path, "hardlink", target=first_path[inode]))
        elif isinstance(node, Directory):
            entries.append(Entry(path, "directory", node.mode))
        elif isinstance(node, Symlink):
            entries.append(Entry(path, "symlink", target=node.target))
        else:
            blocks = node.written()
            stream, data = zlib.compressobj(1), bytearray()
            for start in range(0, len(blocks), _CHUNK_BLOCKS):
                chunk = blocks[start : start + _CHUNK_BLOCKS]
                data += stream.compress(b"".join(node.block(index) or ZEROS for index in chunk))
                if len(data) > most_bytes:
                    return None
            data += stream.flush()
            most_bytes -= len(data)
            entries.append(Entry(path, "file", node.mode, "", node.size, blocks, bytes(data)))
    return entries


def _add(tree: Tree, entry: Entry) -> None:
    folder, _, name = entry.path.rpartition("/")
    parent = tree.lookup(folder) if folder else ROOT
    directory = None if parent is None else tree.nodes[parent]
    if not isinstance(directory, Directory) or name in ("", ".", "..") or "\0" in name:
        raise ValueError("the path does not lie in one of the case's directories")
    inode: int | None = len(tree.nodes)
    if entry.kind == "hardlink":
        inode = tree.lookup(entry.target)
    elif entry.kind == "directory":
        tree.nodes[len(tree.nodes)] = Directory(mode=entry.mode & 0o1777)
    elif entry.kind == "symlink":
        tree.nodes[len(tree.nodes)] = Symlink(entry.target)
    else:
        tree.nodes[len(tree.nodes)] = _unpack_file(entry)
    if inode is None or (entry.kind == "hardlink" and isinstance(tree.nodes[inode], Directory)):
        raise ValueError("the link names no file")
    directory.entries[name] = inode


def _unpack_file(entry: Entry) -> File:
    expected_bytes = len(entry.blocks) * BLOCK
    stream = zlib.decompressobj()
    data = stream.decompress(entry.data, expected_bytes + 1)
    inside = all(0 <= index * BLOCK < entry.size for index in entry.blocks)
    if len(data) != expected_bytes or not (stream.eof and inside):
        raise ValueError("its data does not match its size")
    if not 0 <= entry.size <= MAX_FILE_BYTES:
        raise ValueError(f"its size is outside 0 to {MAX_FILE_BYTES} bytes")
    file = File(entry.mode & 0o777)
    for position, index in enumerate(entry.blocks):
        file.store(index, data[position * BLOCK : (position + 1) * BLOCK])
    file.size = entry.size
    return file
