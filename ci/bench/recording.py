"""Recording a workload, beside strace alone printing the same calls and data to a file."""

import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from ci.bench.harness import Row, command_seconds, interleaved, seconds
from faultfs.processes.scratch import scratch
from faultfs.recorders import Acknowledge, Job, Workload
from faultfs.recorders.strace import record
from faultfs.trace.operations import Write
from faultfs.trace.tree import Tree

_BLOCK = 4096


def _script(count: int) -> str:
    return (
        "import os\n"
        "fd, block = os.open('data', os.O_WRONLY | os.O_CREAT), os.urandom(4096)\n"
        f"for _ in range({count}): os.write(fd, block)\n"
    )


def _function(count: int) -> Workload:
    def workload(root: Path, ack: Acknowledge) -> None:
        fd, block = os.open(root / "data", os.O_WRONLY | os.O_CREAT), os.urandom(_BLOCK)
        for _ in range(count):
            os.write(fd, block)

    return workload


def _recording_seconds(workload: Workload | str, count: int) -> float:
    def work() -> None:
        recorded = record(Job(workload, root, Tree(), timeout_seconds=600))
        writes = sum(isinstance(op, Write) for op in recorded.trace.ops)
        if writes != count or recorded.gaps:
            raise RuntimeError(f"{writes} of {count} writes were recorded: {recorded.gaps}")

    with scratch() as root:
        return seconds(work)


def _strace_seconds(count: int) -> float:
    """With the fewest options that still show all the data."""
    with scratch() as root:
        strace = ["strace", "-f", "-xx", "-s", _BLOCK, "-o", root / "trace"]
        return command_seconds([*strace, sys.executable, "-S", "-c", _script(count)], cwd=root)


def rows(quick: bool) -> Iterator[Row]:
    count = 2_000 if quick else 20_000
    command = shlex.join([sys.executable, "-S", "-c", _script(count)])
    taken = interleaved(
        {
            "strace": lambda: _strace_seconds(count),
            "function": lambda: _recording_seconds(_function(count), count),
            "command": lambda: _recording_seconds(command, count),
            "tenth": lambda: _recording_seconds(_function(count // 10), count // 10),
        }
    )
    for kind in "function", "command":
        work = f"record {count:,} writes of 4 KiB by a {kind}, parsed and verified"
        yield Row(work, taken[kind], "s", "strace alone", taken["strace"], at_most=2)
    yield Row("the same by a function", taken["function"], "s", "a tenth of them", taken["tenth"])
