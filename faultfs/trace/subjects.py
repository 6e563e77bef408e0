"""Which file each operation of a trace concerns, found without replaying any data."""

from weakref import WeakValueDictionary

from faultfs.trace.operations import Ack, Create, Link, Remove, Rename, Sync, Trace
from faultfs.trace.tree import ROOT, Directory, File


class Subjects:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.inodes: list[int] = []
        """By operation: what it changes, moves, removes or syncs. ROOT stands in for nothing."""
        self.unlinked: dict[int, int] = {}
        """By operation: the inode that loses a name to it, by a removal or a rename over it."""
        self._entries: dict[tuple[int, str], int] = {}
        files = set()
        for inode, node in trace.base.nodes.items():
            if isinstance(node, Directory):
                self._entries |= {(inode, name): child for name, child in node.entries.items()}
            elif isinstance(node, File):
                files.add(inode)
        for op in trace.ops:
            if isinstance(op, Rename):
                self.inodes.append(self._rename(op))
            elif isinstance(op, Remove):
                inode = self.unlinked[len(self.inodes)] = self._entries.pop((op.directory, op.name))
                self.inodes.append(inode)
            elif isinstance(op, Ack) or (isinstance(op, Sync) and op.kind == "all"):
                self.inodes.append(ROOT)
            else:
                self.inodes.append(op.inode)
                if isinstance(op, Create | Link) and op.name is not None:
                    self._entries[op.directory, op.name] = op.inode
                if isinstance(op, Create) and op.kind == "file":
                    files.add(op.inode)
        self.named = set(self._entries.values())
        """The inodes that have a name at the end."""
        self.last_uses = self._last_uses(files - self.named)
        """By operation: a file that has no name after it, and that no later operation concerns."""

    @staticmethod
    def of(trace: Trace) -> "Subjects":
        """Shared by all who ask about this same trace."""
        if (subjects := _SHARED.get(id(trace))) is None:
            subjects = _SHARED[id(trace)] = Subjects(trace)
        return subjects

    def _rename(self, op: Rename) -> int:
        old, new = (op.old_directory, op.old_name), (op.new_directory, op.new_name)
        moved, replaced = self._entries[old], self._entries.get(new)
        if replaced is not None and op.exchange:
            self._entries[old] = replaced
        elif replaced != moved:
            del self._entries[old]
            if replaced is not None:
                self.unlinked[len(self.inodes)] = replaced
        self._entries[new] = moved
        return moved

    def _last_uses(self, files: set[int]) -> dict[int, int]:
        last = {inode: op for op, inode in enumerate(self.inodes) if inode in files}
        for op, inode in self.unlinked.items():
            if inode in files:
                last[inode] = max(last.get(inode, op), op)
        return {op: inode for inode, op in last.items()}


_SHARED: WeakValueDictionary[int, Subjects] = WeakValueDictionary()
"""By the id of the trace, which each value keeps alive."""
