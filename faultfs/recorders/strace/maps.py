"""Follows shared maps, whose stores no system call shows."""

import mmap
from dataclasses import replace

from faultfs.recorders.linux import MS_SYNC
from faultfs.recorders.strace.files import Files
from faultfs.recorders.strace.journal import Journal
from faultfs.recorders.strace.parser import Call
from faultfs.recorders.strace.tasks import Mapping, Task
from faultfs.trace.operations import Map


def _span(start: int, length: int) -> tuple[int, int]:
    return start, start + -(-length // mmap.PAGESIZE) * mmap.PAGESIZE


def _within(task: Task, start: int, end: int) -> list[Mapping]:
    """The parts of the task's maps that lie in a range of addresses."""
    return [
        Mapping(max(m.start, start), min(m.end, end), m.inode, m.offset + max(start - m.start, 0))
        for m in task.mappings
        if m.start < end and start < m.end
    ]


def _unmap(task: Task, start: int, end: int) -> None:
    if task.mappings:
        task.mappings[:] = _within(task, 0, start) + _within(task, end, 2**64)


class Maps:
    def __init__(self, journal: Journal, files: Files) -> None:
        self._journal = journal
        self._files = files

    def map(self, call: Call, task: Task) -> None:
        start, end = _span(call.result, call.number(1))
        _unmap(task, start, end)
        flags = call.number(3)
        if not flags & mmap.MAP_SHARED or flags & mmap.MAP_ANONYMOUS:
            return
        opened, writable = self._files.opened(call, task, 4), call.number(2) & mmap.PROT_WRITE
        inode = self._files.changed(opened) if writable else opened.inode
        if inode is not None and opened.writable:
            task.mappings.append(Mapping(start, end, inode, call.number(5)))
            if writable:
                self._writable(inode)

    def unmap(self, call: Call, task: Task) -> None:
        _unmap(task, *_span(call.number(0), call.number(1)))

    def remap(self, call: Call, task: Task) -> None:
        found = _within(task, call.number(0), call.number(0) + 1)
        start, end = _span(call.result, call.number(2))
        self.unmap(call, task)
        _unmap(task, start, end)
        task.mappings += [replace(mapping, start=start, end=end) for mapping in found]

    def protect(self, call: Call, task: Task) -> None:
        if call.number(2) & mmap.PROT_WRITE:
            for mapping in _within(task, *_span(call.number(0), call.number(1))):
                self._writable(mapping.inode)

    def sync(self, call: Call, task: Task) -> None:
        if call.number(2) & MS_SYNC:
            for mapping in _within(task, *_span(call.number(0), call.number(1))):
                span = mapping.offset, mapping.offset + mapping.end - mapping.start
                self._files.emit_sync(mapping.inode, "msync", span=span)

    def _writable(self, inode: int) -> None:
        if inode not in self._journal.mapped:
            self._journal.mapped.add(inode)
            self._journal.emit(Map(inode))
