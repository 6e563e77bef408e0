"""Finds the line of Python, or the native frame, behind each traced call."""

import os
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator

from faultfs.recorders.memory_file import memory_file
from faultfs.recorders.sites import site_of
from faultfs.recorders.strace import notes
from faultfs.recorders.strace.parser import Call
from faultfs.recorders.strace.tasks import Program

_MAX_PID = 1 << 22
_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


class Lines:
    """The file in which the workload's processes take their notes."""

    def __init__(self) -> None:
        self._file = memory_file("faultfs-lines")
        self._path = f"/proc/{os.getpid()}/fd/{self._file}"
        os.ftruncate(self._file, _MAX_PID * notes.LANE_BYTES)

    def close(self) -> None:
        os.close(self._file)

    def watch(self) -> None:
        """Call this in the workload's process, before a Python workload."""
        notes.take(self._file, site_of)

    def watch_programs(self) -> None:
        """Call this there to reach the interpreters that it starts, through their environment."""
        search = filter(None, [_STARTUP, os.environ.get("PYTHONPATH")])
        os.environ.update(FAULTFS_NOTES=self._path, PYTHONPATH=os.pathsep.join(search))

    def read(self) -> "Sites":
        by_task: dict[int, list[tuple[int, str]]] = defaultdict(list)
        end = 0
        while True:
            try:
                start = os.lseek(self._file, end, os.SEEK_DATA)
            except OSError:  # only a hole is left
                return Sites(by_task)
            end = os.lseek(self._file, start, os.SEEK_HOLE)
            for note in filter(None, os.pread(self._file, end - start, start).split(b"\0")):
                tid, since_ns, site = os.fsdecode(note).split(" ", 2)
                by_task[int(tid)].append((int(since_ns) // 1000, sys.intern(site)))


class Sites:
    def __init__(self, by_task: dict[int, list[tuple[int, str]]]) -> None:
        self._times = {tid: [time_us for time_us, _ in each] for tid, each in by_task.items()}
        self._notes = by_task

    def of(self, origins: Collection[tuple[Call, Program]]) -> Iterator[str]:
        """For each call: its own line, or else its program and what that did."""
        native: dict[tuple[str, ...], tuple[str, str]] = {}
        if stacks := {
            c.frames for c, p in origins if c.frames and not self.line(c.tid, c.time_us, p)
        }:
            from faultfs.recorders.strace.frames import sites_of  # its ELF reader is slow to load

            native = sites_of(stacks)
        starts = {id(program): self._start(program) for _, program in origins}
        last_us = {starts[id(program)][0]: call.time_us for call, program in origins}
        for call, program in origins:
            line, function = native.get(call.frames, ("", ""))
            if line := line or self.line(call.tid, call.time_us, program):
                yield line
                continue
            fork, started_at = starts[id(program)]
            what = f"{program.name or 'python'} ({function or call.name})"
            # The line that started a program explains its calls only if it waited for them all.
            waited = fork and self._stayed(fork, last_us[fork])
            yield f"{started_at} ({program.name})" if waited and program.name else what

    def _start(self, program: Program) -> tuple[Call | None, str]:
        """The nearest fork above a program that a line of Python made, and that line."""
        while program.parent:
            fork, program = program.parent
            if line := self.line(fork.tid, fork.time_us, program):
                return fork, line
        return None, ""

    def _stayed(self, fork: Call, until_us: int) -> bool:
        times = self._times[fork.tid]
        return bisect_right(times, fork.time_us) == bisect_right(times, until_us)

    def line(self, tid: int, time_us: int, program: Program) -> str:
        """The line of Python at which a task was, if its present program has noted one."""
        index = bisect_right(self._times.get(tid, ()), time_us)
        since_us, site = self._notes[tid][index - 1] if index else (0, "")
        return site if since_us >= program.since_us else ""
