"""Which files the user's globs name."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from faultfs.trace.operations import Create, Link, Rename
from faultfs.trace.subjects import Subjects
from faultfs.trace.tree import ROOT


def in_focus(path: str | PurePosixPath, globs: Sequence[str]) -> bool:
    """Whether a glob matches this path under the root, its last part, or a directory on it.

    With no globs, every path is in focus.
    """
    path = PurePosixPath(path)
    return not globs or any(
        fnmatchcase(str(candidate), str(PurePosixPath(glob.strip())))
        for candidate in (path.name, path, *path.parents[:-1])
        for glob in globs
    )


def focused(subjects: Subjects, globs: Sequence[str]) -> set[int]:
    """The inodes that are in focus at any time, so also a file that is renamed into it."""
    return {inode for inode, path in _paths(subjects) if in_focus(path, globs)}


def _paths(subjects: Subjects) -> Iterator[tuple[int, PurePosixPath]]:
    paths = {ROOT: PurePosixPath()}
    children: dict[int, dict[int, str]] = {}

    def name(directory: int, entry: str, inode: int) -> Iterator[tuple[int, PurePosixPath]]:
        children.setdefault(directory, {})[inode] = entry
        moved, seen = [(directory, entry, inode)] * (directory in paths), {inode}
        for parent, last_part, child in moved:
            paths[child] = paths[parent] / last_part
            yield child, paths[child]
            inside = children.get(child, {})
            moved += [(child, inside[other], other) for other in inside.keys() - seen]
            seen |= inside.keys()

    inodes = {"": ROOT}
    for path, inode, _ in subjects.trace.base.walk():
        inodes[path] = inode
        folder, _, entry = path.rpartition("/")
        yield from name(inodes[folder], entry, inode)
    for op, inode in zip(subjects.trace.ops, subjects.inodes, strict=True):
        if isinstance(op, Create | Link) and op.name is not None:
            yield from name(op.directory, op.name, inode)
        elif isinstance(op, Rename):
            yield from name(op.new_directory, op.new_name, inode)
