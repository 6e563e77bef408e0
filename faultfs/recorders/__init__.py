"""What every recorder of a program is given, and what it returns.

A recorder is a module with a function `record(job: Job) -> Recorded`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec import Struct

from faultfs.trace.operations import Trace
from faultfs.trace.recording import Recording
from faultfs.trace.tree import Tree

Acknowledge = Callable[[object], None]
Workload = Callable[[Path, Acknowledge], object]
"""A plain function: `async` ones are wrapped before they reach a recorder."""

ErrorFault = Literal["short", "enospc", "eio", "fsync"]


class Injection(Struct, frozen=True):
    """One error to inject into one more run of the workload."""

    fault: ErrorFault
    call: str
    """For people: `write 3 of queue.db`."""
    selector: tuple[int | str, ...]
    """How the recorder that proposed this injection finds the call again."""
    variant: Literal["", "short", "evict"] = ""
    """The second run of `enospc` makes the write short; that of `fsync` evicts what it strands."""


@dataclass(frozen=True)
class Job:
    workload: Workload | str
    """A string is a shell command, and each line that it prints is an acknowledgement."""
    root: Path
    """A real directory that holds `base`. The recorder may leave anything in it."""
    base: Tree
    timeout_seconds: float
    plan: frozenset[ErrorFault] = frozenset()
    """The error faults for which to list `Recorded.injections`."""
    injection: Injection | None = None
    native_sites: bool = False
    """Also find the native frames of calls that have no Python line, however slow that is."""
    pause: Callable[[Recording], None] | None = None
    """For strace: given the recording so far, while a call that may change or ack waits."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables that the workload gets besides the usual ones."""


@dataclass(frozen=True)
class Recorded:
    trace: Trace
    failure: str = ""
    """How the workload failed, if it did: the user's traceback, or its status and output."""
    timed_out: bool = False
    gaps: list[str] = field(default_factory=list)
    """I/O that the trace misses or may miss, in sentences. Any gap forbids a pass."""
    injections: list[Injection] = field(default_factory=list)
    injected: bool = False
    """Whether `Job.injection` really hit a call under the root."""
    ack_gaps: list[str] = field(default_factory=list)
    """Those of the gaps that can hide an acknowledgement."""


Recorder = Callable[[Job], Recorded]
