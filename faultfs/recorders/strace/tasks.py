"""What the kernel keeps for each thread and process, and how they share and inherit it."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from faultfs.recorders.strace.parser import Call, Event, Stage
from faultfs.recorders.strace.syscalls import FORKS

CLONE_VM, CLONE_FS, CLONE_FILES = 0x100, 0x200, 0x400


@dataclass(slots=True)
class Open:
    """An open file description: `dup` and `fork` share it, and so its offset."""

    inode: int | None
    """None for what the trace does not hold."""
    path: str
    flags: int = 0
    offset: int = 0
    special: bool = False
    """A pipe, socket or device that has a name under the root."""

    @property
    def writable(self) -> bool:
        return self.flags & os.O_ACCMODE in (os.O_WRONLY, os.O_RDWR)


@dataclass(slots=True)
class Position:
    cwd: Open
    umask: int


@dataclass(frozen=True, slots=True)
class Mapping:
    """A shared map of a file that was open for writing. No other can store, or sync anything."""

    start: int
    end: int
    inode: int
    offset: int


@dataclass(frozen=True, slots=True)
class Program:
    name: str = ""
    """Empty until the task or an ancestor has called exec."""
    since_us: int = 0
    parent: "tuple[Call, Program] | None" = field(default=None, compare=False, repr=False)
    """The fork that made the task, and the program that called it."""


@dataclass(slots=True)
class Task:
    position: Position
    descriptors: dict[int, tuple[Open, bool]] = field(default_factory=dict)
    """By number: the description, and whether exec closes it."""
    mappings: list[Mapping] = field(default_factory=list)
    program: Program = field(default_factory=Program)

    def open(self, number: int) -> Open | None:
        entry = self.descriptors.get(number)
        return entry[0] if entry else None

    def set_close_on_exec(self, number: int, closes: bool) -> None:
        if opened := self.open(number):
            self.descriptors[number] = opened, closes

    def unshare(self, flags: int) -> None:
        if flags & CLONE_FS:
            self.position = replace(self.position)
        if flags & CLONE_FILES:
            self.descriptors = self.descriptors.copy()

    def child(self, fork: Call) -> "Task":
        flags = fork.member("flags") if fork.name.startswith("clone") else 0
        child = replace(self)
        child.unshare(~flags)
        if not flags & CLONE_VM:
            child.mappings = self.mappings.copy()
        child.program = replace(self.program, parent=(fork, self.program))
        return child

    def execute(self, name: str, time_us: int) -> None:
        self.descriptors = {n: entry for n, entry in self.descriptors.items() if not entry[1]}
        self.mappings = []
        self.program = Program(name, time_us, self.program.parent)


class Tasks:
    """Passes events on in order, but only once the task that made each is known.

    A child often runs before strace has printed the result of its fork. If several forks are under
    way then, nothing passes until their results tell whose child it is.
    """

    def __init__(self, tid: int, first: Task) -> None:
        self.by_id = {tid: first}
        self._waiting: deque[Event] = deque()
        self._forks: dict[Call, Task] = {}
        self._born: set[Call] = set()

    @property
    def stalled(self) -> bool:
        return bool(self._waiting)

    def mapped(self) -> set[int]:
        tasks = *self.by_id.values(), *self._forks.values()
        return {mapping.inode for task in tasks for mapping in task.mappings}

    def admit(self, event: Event) -> Iterator[tuple[Stage, Call, Task | None]]:
        self._waiting.append(event)
        while self._waiting:
            stage, call = self._waiting[0]
            task = self.by_id.get(call.tid)
            if task is None and stage in (Stage.BEGAN, Stage.RETURNED):
                task = self.find(call.tid)
                if task is None and any(fork.returned == "?" for fork in self._forks):
                    return
            self._waiting.popleft()
            if stage is Stage.EXITED:
                self.by_id.pop(call.tid, None)
            elif task and call.name in FORKS:
                self._fork(stage, call, task)
            else:
                yield stage, call, task

    def find(self, tid: int) -> Task | None:
        if tid not in self.by_id:
            named = [fork for fork in self._forks if fork.returned == str(tid)]
            forks = named or [fork for fork in self._forks if fork.returned == "?"]
            if len(forks) == 1:
                self.by_id[tid] = self._forks.pop(forks[0])
                self._born.add(forks[0])
        return self.by_id.get(tid)

    def _fork(self, stage: Stage, call: Call, parent: Task) -> None:
        if stage is Stage.BEGAN:
            self._forks[call] = parent.child(call)
        elif call in self._born:
            self._born.remove(call)
        else:
            child = self._forks.pop(call, None)
            if call.succeeded:
                self.by_id[call.result] = child or parent.child(call)
