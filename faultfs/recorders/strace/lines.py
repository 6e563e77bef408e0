"""Finds the line of Python, or the native frame, behind each traced call."""

import os
import re
import sys
from bisect import bisect_right
from collections import defaultdict

from faultfs.recorders.memory_file import memory_file
from faultfs.recorders.sites import site_of
from faultfs.recorders.strace import notes
from faultfs.recorders.strace.parser import Call
from faultfs.recorders.strace.tasks import Program

_MAX_PID = 1 << 22
_STARTUP = os.path.join(os.path.dirname(__file__), "startup")

_FRAME = re.compile(r"(?:.*/)?([^/]*?)\((.*)\) \[(0x\w+)\]")
_RUNTIME = re.compile(r"(libc|libpthread|ld|libstdc\+\+|libgcc_s)[-.]")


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

    def of(self, call: Call, program: Program) -> str:
        """The call's own line or frame, or else its program and the line that started that."""
        if site := self.line(call.tid, call.time_us, program) or _native(call.frames):
            return site
        name = program.name
        while program.parent and not site:
            call, program = program.parent
            site = self.line(call.tid, call.time_us, program)
        return f"{site} ({name})" if site and name and name != program.name else site or name

    def line(self, tid: int, time_us: int, program: Program) -> str:
        """The line of Python at which a task was, if its present program has noted one."""
        index = bisect_right(self._times.get(tid, ()), time_us)
        since_us, site = self._notes[tid][index - 1] if index else (0, "")
        return site if since_us >= program.since_us else ""


def _native(frames: tuple[str, ...]) -> str:
    """The innermost frame outside the C library, such as `redis-server:aofWrite+0x2b`."""
    for frame in frames:
        if (found := _FRAME.match(frame)) and not _RUNTIME.match(found[1]):
            return f"{found[1]}:{found[2] or found[3]}"
    return ""
