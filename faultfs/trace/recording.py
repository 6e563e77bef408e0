"""Builds a trace, and keeps the live tree: what a process would read with no power loss."""

from collections.abc import Iterable
from typing import Literal

from faultfs.trace.operations import (
    Allocate,
    Chmod,
    Create,
    Evict,
    Link,
    Op,
    Remove,
    Rename,
    Trace,
    Truncate,
    Write,
)
from faultfs.trace.tree import Directory, File, Node, Symlink, Tree


def new_node(op: Create) -> Node:
    if op.kind == "file":
        return File(op.mode)
    return Directory(mode=op.mode) if op.kind == "directory" else Symlink(op.target)


class Recording:
    """Every recorder resolves its calls to inodes through `live`, and passes them to `emit`."""

    def __init__(self, base: Tree | None = None, ops: Iterable[Op] = ()) -> None:
        self.base = base or Tree()
        self.live = Tree(self.base.nodes.copy())
        self.ops: list[Op] = []
        self._private: set[int] = set()
        self._last_inode = max(self.base.nodes)
        for op in ops:
            self.emit(op)

    def trace(self) -> Trace:
        return Trace(self.base, tuple(self.ops))

    def snapshot(self) -> Tree:
        """The live tree as it is now, unaffected by what is emitted later."""
        self._private.clear()
        return Tree(self.live.nodes.copy())

    def create(
        self,
        directory: int,
        name: str | None,
        kind: Literal["file", "directory", "symlink"] = "file",
        mode: int = 0o644,
        target: str = "",
        site: str = "",
    ) -> int:
        """Emit a `Create` with an unused inode, and return that inode."""
        self.emit(Create(directory, name, self._last_inode + 1, kind, mode, target, site=site))
        return self._last_inode

    def emit(self, op: Op) -> None:
        """Append a call that succeeded, and apply it to the live tree."""
        if isinstance(op, Write):
            self._file(op.inode).write(op.offset, op.data)
        elif isinstance(op, Truncate):
            self._file(op.inode).truncate(op.size)
        elif isinstance(op, Allocate):
            file = self._file(op.inode)
            file.size = max(file.size, op.size)
        elif isinstance(op, Create):
            self.live.nodes[op.inode] = new_node(op)
            self._last_inode = max(self._last_inode, op.inode)
            if op.name is not None:
                self._entries(op.directory)[op.name] = op.inode
        elif isinstance(op, Link):
            self._entries(op.directory)[op.name] = op.inode
        elif isinstance(op, Remove):
            del self._entries(op.directory)[op.name]
        elif isinstance(op, Rename):
            self._rename(op)
        elif isinstance(op, Chmod):
            self._own(op.inode)
            self.live.nodes[op.inode].mode = op.mode
        elif isinstance(op, Evict):
            for index, block in op.blocks:
                self._file(op.inode).store(index, block)
        self.ops.append(op)

    def forget(self, inode: int) -> None:
        """Free a file that has no name, and that no later call uses."""
        del self.live.nodes[inode]
        self._private.discard(inode)

    def _rename(self, op: Rename) -> None:
        old, new = self._entries(op.old_directory), self._entries(op.new_directory)
        inode = old[op.old_name]
        if op.exchange:
            old[op.old_name], new[op.new_name] = new[op.new_name], inode
        elif new.get(op.new_name) != inode:  # between two names of one file, rename does nothing
            new[op.new_name] = old.pop(op.old_name)

    def _own(self, inode: int) -> None:
        if inode not in self._private:
            self._private.add(inode)
            self.live.nodes[inode] = self.live.nodes[inode].copy()

    def _file(self, inode: int) -> File:
        self._own(inode)
        return self.live.file(inode)

    def _entries(self, inode: int) -> dict[str, int]:
        self._own(inode)
        return self.live.directory(inode).entries
