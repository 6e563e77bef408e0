"""The paths of inodes, as a trace goes on."""

from faultfs.trace.operations import Create, Link, Op, Rename, Trace
from faultfs.trace.recording import Recording
from faultfs.trace.tree import OUTSIDE, ROOT, Directory


class Paths:
    """Follows a trace, and knows the path that each inode was last given."""

    def __init__(self, trace: Trace) -> None:
        self._recording = Recording(trace.base)
        self._places = {
            child: (inode, name)
            for inode, node in trace.base.nodes.items()
            if isinstance(node, Directory)
            for name, child in node.entries.items()
        }

    def of(self, inode: int) -> str:
        if inode not in self._places:
            return "." if inode == ROOT else "(unnamed file)"
        return self.entry(*self._places[inode])

    def entry(self, directory: int, name: str) -> str:
        return name if directory in (ROOT, OUTSIDE) else f"{self.of(directory)}/{name}"

    def follow(self, op: Op) -> None:
        self._recording.emit(op)
        named = []
        if isinstance(op, Create | Link) and op.name is not None:
            named = [(op.directory, op.name)]
        elif isinstance(op, Rename):
            named = [(op.old_directory, op.old_name)] * op.exchange
            named.append((op.new_directory, op.new_name))
        for directory, name in named:
            self._places[self._recording.live.directory(directory).entries[name]] = directory, name
