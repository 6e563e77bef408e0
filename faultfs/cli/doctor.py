"""`faultfs doctor`: tries each way of recording for real, and says how to get what is missing."""

import argparse
import errno
import subprocess
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from faultfs.cli import PASS
from faultfs.errors import FaultfsError, InconclusiveError
from faultfs.kernel.filesystems import FILE_SYSTEMS, missing
from faultfs.processes.scratch import scratch
from faultfs.recorders import Acknowledge, Job, Recorded, Workload, record
from faultfs.recorders.strace.frames import symbolizer
from faultfs.snapshot import read_tree
from faultfs.text import printable
from faultfs.trace.operations import Write

Recorder = Callable[[Job], Recorded]

_TIMEOUT_SECONDS = 60
_NEEDS_STRACE = "This needs the strace recorder, above."


def configure(parser: argparse.ArgumentParser) -> None:
    """There are no options."""


def main(args: argparse.Namespace) -> int:
    for feature, problem in _examine():
        print(f"{'missing' if problem else 'works':9}{feature}", flush=True)
        if problem:
            indent = " " * 11
            print(
                textwrap.fill(
                    printable(problem), 100, initial_indent=indent, subsequent_indent=indent
                )
            )
    return PASS


def _examine() -> Iterator[tuple[str, str]]:
    """Each feature, and what keeps it from working."""
    yield "simulated disk (faultfs verify), which needs only Python", ""
    yield "Python recorder (pure-Python workloads)", _problem(partial(record, name="python"), _save)
    no_strace = _problem(partial(record, name="strace"), "echo saved > file; echo done")
    yield "strace recorder (faultfs run on any program)", no_strace
    yield (
        "error faults and shared maps through strace (--fault enospc, eio and others)",
        _NEEDS_STRACE if no_strace else _problem(_record_with_error, _save),
    )
    yield (
        "source lines of C, Go and Rust in findings",
        _NEEDS_STRACE if no_strace else _frames_problem(),
    )
    for name in FILE_SYSTEMS:
        lacking = missing(name)
        yield (
            f"power cuts on real {name} (--kernel {name})",
            f"This needs {'; '.join(lacking)}." if lacking else "",
        )
    yield (
        "Dask clusters (--scheduler)",
        "" if find_spec("distributed") else "Install swiftstore with its `dask` extra.",
    )


def _save(root: Path, ack: Acknowledge) -> None:
    (root / "file").write_text("saved\n")
    ack("done")


def _record(recorder: Recorder, workload: Workload | str) -> Recorded:
    with scratch() as folder:
        root = folder / "root"
        root.mkdir()
        job = Job(workload, root, read_tree(root), _TIMEOUT_SECONDS)
        return recorder(job)


def _problem(recorder: Recorder, workload: Workload | str) -> str:
    try:
        recorded = _record(recorder, workload)
    except (FaultfsError, OSError) as error:
        return str(error)
    if recorded.failure or recorded.gaps:
        return f"A trial recording went wrong: {recorded.failure or recorded.gaps[0]}"
    trace = recorded.trace
    written = [op.data for op in trace.ops if isinstance(op, Write)]
    complete = written == [b"saved\n"] and trace.acked(len(trace.ops)) == ["done"]
    return "" if complete else "A trial recording missed its write or its acknowledgement."


def _record_with_error(job: Job) -> Recorded:
    """Record `job`, and also make sure that an error can be injected into it."""
    recorded = record(replace(job, plan=frozenset(["eio"])), "strace")
    for injection in recorded.injections[:1]:
        again = replace(job, injection=injection, base=read_tree(job.root))
        if f"Errno {errno.EIO}" in record(again, "strace").failure:
            return recorded
    raise InconclusiveError("An error that was injected on trial did not reach the program.")


def _frames_problem() -> str:
    if (
        b" > "
        not in subprocess.run(["strace", "-k", "true"], capture_output=True, check=False).stderr
    ):
        return "Findings name only the program. Install a build of strace that has the option -k."
    if not symbolizer():
        return "Findings name functions, but no lines. Install the package llvm, or binutils."
    return ""
