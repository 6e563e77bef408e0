"""Turns strace's output into a trace. It starts no process, so tests can feed it any text."""

import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from faultfs.recorders.strace import descriptors
from faultfs.recorders.strace.acks import ACK_DESCRIPTOR, Terminal
from faultfs.recorders.strace.files import Files
from faultfs.recorders.strace.journal import Journal, Unfollowable
from faultfs.recorders.strace.maps import Maps
from faultfs.recorders.strace.names import Names
from faultfs.recorders.strace.parser import Call, Event, Parser, Stage, descriptor
from faultfs.recorders.strace.paths import Paths
from faultfs.recorders.strace.syscalls import (
    ATTRIBUTE_CHANGES,
    CHANGES,
    FILE_SYNCS,
    FORKS,
    OPENS,
    PATHS,
    PLAIN_WRITES,
    READS,
    WRITES,
    last_path_index,
)
from faultfs.recorders.strace.tasks import Open, Position, Task, Tasks
from faultfs.trace.operations import Ack
from faultfs.trace.tree import ROOT, Tree

Handler = Callable[[Call, Task], None]

MALFORMED = (Unfollowable, ValueError, LookupError, AssertionError)
"""What following a call raises if its arguments, or the tree, are not as the kernel had them."""

NO_IO_URING = (
    "The workload asked for io_uring, which cannot be recorded. It was told that the kernel has "
    "none, so only its plain system calls were tested."
)

_ACK_ARGUMENT = str(ACK_DESCRIPTOR)
_USE_DESCRIPTOR = FILE_SYNCS | (CHANGES - PATHS.keys())
_WRITEBACK_ERRORS = ("EIO", "ENOSPC", "EDQUOT")
_REPORTED_PATH = re.compile(r"\d+<[^>]*>")


class Interpreter:
    def __init__(
        self,
        base: Tree,
        root: str,
        pid: int,
        umask: int,
        terminal: str = "",
        acls: dict[str, bytes] | None = None,
    ) -> None:
        self.parser = Parser()
        self.journal = Journal(base)
        self.tasks = Tasks(pid, Task(Position(Open(ROOT, root), umask)))
        self.paths = Paths(root, self.journal.recording.live, self.tasks.by_id)
        self.names = Names(self.journal, self.paths, acls or {})
        self.terminal = Terminal(self.journal, terminal or "none")
        self.files = Files(self.journal, self.paths, self.names, self.terminal)
        self.handlers = self._handlers()
        self.watchers: list[Handler] = []
        """They see each call that has ended, before the trace does."""
        self.cut_short: list[tuple[Call, Task, int]] = []
        """Changes whose task was killed in them, with the cut. The kernel may have made them."""
        self._under_way: dict[Call, tuple[int, Task]] = {}
        self._released: dict[int, tuple[int, int]] = {}
        """By task: the time of the last call that the listener let go, and the cut then."""
        self._settled: set[tuple[int, int]] = set()

    def _handlers(self) -> dict[str, Handler]:
        names, files = self.names, self.files
        maps = Maps(self.journal, files)
        table: list[tuple[Iterable[str], Handler]] = [
            (OPENS, names.open),
            (("mkdir", "mkdirat"), names.mkdir),
            (("mknod", "mknodat"), names.mknod),
            (("symlink", "symlinkat"), names.symlink),
            (("link", "linkat"), names.link),
            (("unlink", "unlinkat", "rmdir"), names.remove),
            (("rename", "renameat", "renameat2"), names.rename),
            (("chmod", "fchmodat", "fchmodat2"), names.chmod),
            (("bind",), names.bind),
            (WRITES, files.write),
            (("truncate", "truncate64", "ftruncate", "ftruncate64"), files.truncate),
            (("fallocate",), files.allocate),
            (("fchmod",), files.chmod),
            (ATTRIBUTE_CHANGES, files.set_attribute),
            (FILE_SYNCS, files.sync),
            (("sync", "syncfs"), files.sync_all),
            (("mmap", "mmap2"), maps.map),
            (("munmap",), maps.unmap),
            (("mremap",), maps.remap),
            (("mprotect", "pkey_mprotect"), maps.protect),
            (("msync",), maps.sync),
            (READS, descriptors.read),
            (("lseek", "_llseek"), descriptors.seek),
            (("close",), descriptors.close),
            (("close_range",), descriptors.close_range),
            (("dup", "dup2", "dup3"), descriptors.duplicate),
            (("fcntl", "fcntl64"), descriptors.control),
            (("umask",), descriptors.umask),
            (("unshare",), descriptors.unshare),
            (("ioctl",), self._ioctl),
            (("chdir", "fchdir"), self._chdir),
            (("execve", "execveat"), self._exec),
            (("io_uring_setup",), self._io_uring),
            (("io_submit",), self._asynchronous),
            (("chroot", "pivot_root", "mount", "move_mount", "setns"), self._remount),
        ]
        return {name: handler for group, handler in table for name in group}

    def traced(self) -> set[str]:
        return self.handlers.keys() | FORKS

    def feed(self, chunk: bytes) -> None:
        self._follow(self.parser.feed(chunk))

    def close(self) -> None:
        self._follow(self.parser.close())
        if self.tasks.stalled:
            self.journal.lose_track("A process appeared whose parent could not be told.")
        self.journal.began = len(self.journal.recording.ops)
        self.terminal.close()

    def is_in(self, call: Call) -> bool:
        """Whether a call that `Parser.current` gave has yet to return."""
        current = self.parser.current(call.tid)
        return current is not None and current.time_us == call.time_us

    def release(self, call: Call) -> None:
        """Note that a call which the listener has held really begins now."""
        self._released[call.tid] = call.time_us, len(self.journal.recording.ops)

    def settle(self, call: Call, task: Task) -> None:
        """Follow a call now, with the outcome that the caller knows, and not when it returns."""
        self._settled.add((call.tid, call.time_us))
        self._guarded(self._apply, call, task, len(self.journal.recording.ops))

    def assume_made(self, call: Call, task: Task) -> None:
        """Follow one of `cut_short` as if it had returned."""
        if call.name in PLAIN_WRITES:
            call.returned = str(len(call.data(1)))
        elif call.name in OPENS:
            path = os.fsencode(self.paths.argument(call, task, follow=True).path)
            call.returned = "-1<" + "".join(f"\\x{byte:02x}" for byte in path) + ">"
        else:
            call.returned = "0"
        self.settle(call, task)

    def _follow(self, events: Iterable[Event]) -> None:
        for event in events:
            try:
                for stage, call, task in self.tasks.admit(event):
                    if stage is Stage.UNREADABLE:
                        self.journal.lose_track(
                            f"A line of strace's was not understood: {call.name!r}."
                        )
                    elif call.name not in self.handlers:
                        continue
                    elif task is None:
                        self.journal.lose_track(
                            "A process appeared that no traced process had started."
                        )
                    else:
                        step = self._begin if stage is Stage.BEGAN else self._return
                        self._guarded(step, call, task, len(self.journal.recording.ops))
            except ValueError:
                self.journal.lose_track("The start of a thread or process could not be followed.")

    def _guarded(
        self, step: Callable[[Call, Task, int], None], call: Call, task: Task, cut: int
    ) -> None:
        try:
            step(call, task, cut)
        except MALFORMED as error:
            why = (
                error
                if isinstance(error, Unfollowable)
                else Unfollowable("it does not fit the trace")
            )
            self.journal.gap(f"A call of {call.name} could not be followed: {why}. {why.remedy}")

    def _begin(self, call: Call, task: Task, cut: int) -> None:
        self.journal.order_may_matter = True
        if call.name == "close":  # the number is free for other threads before close returns
            descriptors.close(call, task)
        elif call.name in _USE_DESCRIPTOR:  # and this call holds its files whatever they close
            numbers = [
                descriptor(found)[0] for found in _REPORTED_PATH.findall(" ".join(call.args))
            ]
            held = {n: task.descriptors[n] for n in numbers if n in task.descriptors}
            task = replace(task, descriptors=held)
        self._under_way[call] = cut, task

    def _return(self, call: Call, task: Task, cut: int) -> None:
        began = self._under_way.pop(call, None)
        if began:
            cut, task = began
        if self._released and (released := self._released.get(call.tid, (0, 0)))[0] == call.time_us:
            cut = released[1]
        for watcher in self.watchers:
            watcher(call, task)
        if call.name == "close":  # which frees the number even if it fails
            if not began:
                descriptors.close(call, task)
        elif not self._settled or (call.tid, call.time_us) not in self._settled:
            self._apply(call, task, cut)

    def _apply(self, call: Call, task: Task, cut: int) -> None:
        journal = self.journal
        journal.origin, journal.began = (call, task.program), cut
        if call.args[0] == _ACK_ARGUMENT and call.name == "write":
            if call.error != "ERESTARTSYS":  # or it is made again
                journal.emit(Ack(json.loads(call.data(1))))
        elif call.name == "io_uring_setup" and call.error == "ENOSYS":
            journal.notes[NO_IO_URING] = None
        elif call.succeeded or (call.name in FILE_SYNCS and call.error in _WRITEBACK_ERRORS):
            self.handlers[call.name](call, task)
        elif not call.error and (call.name in CHANGES or call.name in OPENS):
            self.cut_short.append((call, task, cut))
            return
        call.strings = []  # the call stays, as the origin of its operations

    def _ioctl(self, call: Call, task: Task) -> None:
        descriptors.input_output_control(call, task)
        self.files.reflink(call, task)

    def _chdir(self, call: Call, task: Task) -> None:
        if call.name == "chdir":
            place = self.paths.argument(call, task, follow=True)
        else:
            place = self.paths.resolve(self.files.opened(call, task).path, task, follow=False)
        task.position.cwd = Open(place.inode, place.path)

    def _exec(self, call: Call, task: Task) -> None:
        name = os.path.basename(call.path(last_path_index(call.name)))
        task.execute(name or "a program", call.time_us)

    def _io_uring(self, call: Call, task: Task) -> None:
        self.journal.gap(
            "The workload set up io_uring, whose reads, writes and syncs strace cannot see. "
            "Configure the program to use plain system calls."
        )

    def _asynchronous(self, call: Call, task: Task) -> None:
        for found in _REPORTED_PATH.findall(" ".join(call.args)):
            number, path, _ = descriptor(found)
            opened = task.open(number) or Open(None, path)
            if (inode := self.files.changed(opened)) is not None:
                self.journal.spoiled[inode] = (
                    f"{self.paths.shown(path)} was used through kernel AIO, which cannot be "
                    "followed. Configure the program to use plain system calls."
                )

    def _remount(self, call: Call, task: Task) -> None:
        self.journal.gap(
            f"The workload called {call.name}, after which paths cannot be followed. "
            "Run the program without its sandbox or container."
        )
