"""Keeps the workload's mapped files open, and looks at them while the listener holds a call."""

import contextlib
import os
from io import FileIO

from faultfs.recorders.looks import Looks
from faultfs.recorders.strace.interpreter import Interpreter
from faultfs.recorders.strace.parser import Call
from faultfs.recorders.strace.reopening import reopened
from faultfs.recorders.strace.tasks import Task
from faultfs.trace.tree import File


class MappedFiles:
    def __init__(self, interpreter: Interpreter, temporary: str) -> None:
        self._interpreter, self._journal = interpreter, interpreter.journal
        self._temporary = temporary
        self._looks = Looks(self._journal.recording)
        self._files: dict[int, FileIO] = {}
        self._being_mapped: dict[Call, int] = {}

    def __bool__(self) -> bool:
        return bool(self._files)

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def about_to_map(self, call: Call, task: Task, number: int) -> None:
        """Open the file now, since the task may close and remove it once it is mapped."""
        opened, live = task.open(number), self._journal.recording.live
        if not (opened and opened.inode and opened.writable):
            return
        # Runtimes keep busy maps in /tmp and /dev/shm, which never come under the root.
        near = self._interpreter.paths.inside(opened.path) or opened.path.startswith(
            self._temporary
        )
        if near and isinstance(live.nodes[opened.inode], File):
            with contextlib.suppress(OSError):  # the task has died
                if opened.inode not in self._files:
                    self._files[opened.inode] = reopened(call.tid, number, os.O_RDONLY)
                self._being_mapped[call] = opened.inode
                self._journal.watched.add(opened.inode)

    def look(self, before: tuple[Call, Task] | None = None) -> None:
        """Emit what has been stored since the last look. No write may be under way."""
        journal, interpreter = self._journal, self._interpreter
        if before:
            journal.origin = before[0], before[1].program
        stored_into = {i: file.fileno() for i, file in self._files.items() if i in journal.mapped}
        for write in self._looks.look(stored_into, running=len(interpreter.tasks.by_id) > 1):
            journal.began = len(journal.recording.ops)
            journal.emit(write)
        self._being_mapped = {
            call: inode for call, inode in self._being_mapped.items() if interpreter.is_in(call)
        }
        for inode in (
            self._files.keys() - interpreter.tasks.mapped() - {*self._being_mapped.values()}
        ):
            self._files.pop(inode).close()
