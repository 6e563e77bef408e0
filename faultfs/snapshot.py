"""Moves trees between memory and real directories. Symbolic links are never followed."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from faultfs.trace.tree import BLOCK, ROOT, ZEROS, Directory, File, Symlink, Tree, blocks_in

_CHUNK_BLOCKS = 256
_FORMATS = {File: stat.S_IFREG, Directory: stat.S_IFDIR, Symlink: stat.S_IFLNK}


def read_tree(root: Path, like: Tree | None = None) -> Tree:
    """Read a real directory, with its holes and hard links. Sockets and pipes are left out.

    A block that `like` has at the same path and offset is shared with it, and takes no memory.
    """
    walk = like.walk() if like else ()
    known = {root / path: node for path, _, node in walk if isinstance(node, File)}
    with ExitStack() as modes:
        return _read_tree(root, known, modes)


def _unlock(path: Path, mode: int, needed: int, modes: ExitStack) -> None:
    """Let the owner read what it has locked itself out of, until `modes` is closed."""
    if needed & ~mode and os.geteuid() == path.lstat().st_uid != 0:
        path.chmod(mode | needed)
        modes.callback(path.chmod, mode)


def _read_tree(root: Path, known: dict[Path, File], modes: ExitStack) -> Tree:
    tree = Tree()
    tree.directory(ROOT).mode = stat.S_IMODE(root.stat().st_mode)
    inodes: dict[tuple[int, int], int] = {}
    folders = [(root, tree.directory(ROOT))]
    for folder, directory in folders:
        _unlock(folder, directory.mode, stat.S_IRUSR | stat.S_IXUSR, modes)
        for path in sorted(folder.iterdir()):
            status = path.lstat()
            key, mode = (status.st_dev, status.st_ino), stat.S_IMODE(status.st_mode)
            if key not in inodes:
                inode = len(tree.nodes)
                if stat.S_ISREG(status.st_mode):
                    _unlock(path, mode, stat.S_IRUSR, modes)
                    tree.nodes[inode] = read_file(path, known.get(path))
                    tree.nodes[inode].mode = mode
                elif stat.S_ISLNK(status.st_mode):
                    tree.nodes[inode] = Symlink(os.readlink(path))
                elif stat.S_ISDIR(status.st_mode):
                    tree.nodes[inode] = Directory(mode=mode)
                    folders.append((path, tree.directory(inode)))
                else:
                    continue
                inodes[key] = inode
            directory.entries[path.name] = inodes[key]
    return tree


def read_file(path: Path, like: File | None = None) -> File:
    with open(path, "rb", buffering=0) as source:
        status = os.fstat(source.fileno())
        file = File(stat.S_IMODE(status.st_mode))
        for start, end in extents(source.fileno(), status.st_size):
            for offset in range(start, end, _CHUNK_BLOCKS * BLOCK):
                length = min(_CHUNK_BLOCKS * BLOCK, end - offset)
                file.write(offset, os.pread(source.fileno(), length, offset))
                for index in range(offset // BLOCK, blocks_in(offset + length)):
                    if like and (block := like.block(index)) == file.block(index):
                        file.store(index, block)
    file.size = status.st_size
    return file.copy()  # the copy's blocks are all in the shared layer


def extents(descriptor: int, size: int) -> Iterator[tuple[int, int]]:
    """Where each stretch of data begins and ends. This moves the descriptor's offset."""
    end = 0
    while end < size:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # only a hole is left
                return
            raise
        end = os.lseek(descriptor, start, os.SEEK_HOLE)
        yield start, end


def write_tree(tree: Tree, root: Path) -> None:
    """Write `tree` into `root`, which is empty or missing."""
    root.mkdir(parents=True, exist_ok=True)
    first_path: dict[int, Path] = {}
    folders = []
    for name, inode, node in tree.walk():
        path = root / name
        if first_path.setdefault(inode, path) is not path:
            os.link(first_path[inode], path, follow_symlinks=False)
        elif isinstance(node, Directory):
            path.mkdir()
            folders.append((path, node.mode))
        elif isinstance(node, Symlink):
            path.symlink_to(node.target)
        else:
            with open(path, "xb", buffering=0) as target:
                write_blocks(target.fileno(), node, node.written())
                os.fchmod(target.fileno(), node.mode)
    for path, mode in reversed(folders):  # last, since a directory may be read-only
        path.chmod(mode)


def write_blocks(descriptor: int, file: File, indexes: Iterable[int]) -> None:
    """Copy the blocks at `indexes`, which ascend, to a real file, and give it `file`'s size."""
    runs: list[tuple[int, list[bytes]]] = []
    for index in indexes:
        if not runs or runs[-1][0] + len(runs[-1][1]) != index or len(runs[-1][1]) == _CHUNK_BLOCKS:
            runs.append((index, []))
        runs[-1][1].append(file.block(index) or ZEROS)
    for first, blocks in runs:
        if os.pwritev(descriptor, blocks, first * BLOCK) < len(blocks) * BLOCK:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    os.ftruncate(descriptor, file.size)


def first_difference(tree: Tree, root: Path) -> str:
    """Say where a real directory differs from `tree`, if it does. No file is read whole."""
    paths = {"": (ROOT, tree.nodes[ROOT])} | {path: (i, n) for path, i, n in tree.walk()}
    inodes: dict[int, int] = {}
    with ExitStack() as modes:
        for name, (inode, node) in paths.items():
            path, shown = root / name, name or "the root"
            status = path.lstat()
            if stat.S_IFMT(status.st_mode) != _FORMATS[type(node)]:
                return f"{shown} is another kind of file"
            if inodes.setdefault(status.st_ino, inode) != inode:
                return f"{shown} is a link to another file"
            if isinstance(node, Symlink):
                if os.readlink(path) != node.target:
                    return f"{shown} points elsewhere"
            elif stat.S_IMODE(status.st_mode) != node.mode:
                return f"{shown} has another mode"
            elif isinstance(node, Directory):
                _unlock(path, node.mode, stat.S_IRUSR | stat.S_IXUSR, modes)
                if odd := node.entries.keys() ^ os.listdir(path):
                    return f"{os.path.join(name, min(odd))} is missing or unexpected"
            else:
                _unlock(path, node.mode, stat.S_IRUSR, modes)
                if not holds(path, node):
                    return f"{shown} has other bytes"
    return ""


def holds(path: Path | str, file: File) -> bool:
    """Whether the real file at `path` has the size and bytes of `file`."""
    with open(path, "rb", buffering=0) as source:
        descriptor, step = source.fileno(), _CHUNK_BLOCKS * BLOCK
        if os.fstat(descriptor).st_size != file.size:
            return False
        chunks = {index // _CHUNK_BLOCKS for index in file.written()}
        for start, end in extents(descriptor, file.size):
            chunks.update(range(start // step, -(-end // step)))
        return all(
            os.pread(descriptor, step, chunk * step) == file.read(chunk * step, step)
            for chunk in chunks
        )


def differences(expected: Tree, actual: Tree, unknown: Iterable[int] = ()) -> list[str]:
    """Say where two trees differ, apart from modes and the bytes of the `unknown` inodes."""
    ours = {path: (inode, node) for path, inode, node in expected.walk()}
    theirs = {path: node for path, _, node in actual.walk()}
    skipped = set(unknown)
    found = [f"{path} is unexpected" for path in theirs if path not in ours]
    for path, (inode, node) in ours.items():
        other = theirs.get(path)
        if other is None:
            found.append(f"{path} is missing")
        elif isinstance(node, File) and isinstance(other, File):
            if node.size != other.size:
                found.append(f"{path} has {other.size} bytes, not {node.size}")
            elif inode not in skipped and (blocks := node.blocks_unlike(other)):
                found.append(f"{path} differs in the block at byte {blocks[0] * BLOCK}")
        elif type(node) is not type(other) or (isinstance(node, Symlink) and node != other):
            found.append(f"{path} is another kind of file, or points elsewhere")
    return found
