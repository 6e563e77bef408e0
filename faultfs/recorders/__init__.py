"""What every recorder of a program is given, and what it returns.

A recorder is a package with a function `record(job: Job) -> Recorded`, and a row in `RECORDERS`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from faultfs.errors import InconclusiveError, UsageError
from faultfs.recorders.injections import Injection as Injection
from faultfs.trace.operations import Trace
from faultfs.trace.recording import Recording
from faultfs.trace.tree import Tree

Acknowledge = Callable[[object], None]
Workload = Callable[[Path, Acknowledge], object]
"""A plain function: `async` ones are wrapped before they reach a recorder."""


class Unavailable(InconclusiveError):
    """The recorder cannot record on this machine. The workload has not run."""


@dataclass(frozen=True)
class Job:
    workload: Workload | str
    """A string is a shell command, and each line that it prints is an acknowledgement."""
    root: Path
    """A real directory that holds `base`. The recorder may leave anything in it."""
    base: Tree
    timeout_seconds: float
    plan: frozenset[str] = frozenset()
    """The names, from `faults.ERRORS`, for which to list `Recorded.injections`."""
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
    injections: Sequence[Injection] = ()
    injected: bool = False
    """Whether `Job.injection` really hit a call under the root."""
    ack_gaps: list[str] = field(default_factory=list)
    """Those of the gaps that can hide an acknowledgement."""
    injected_at: int = 0
    """The cut at which the error hit: what the failing call stored comes just after it."""
    changed_outside: list[str] = field(default_factory=list)
    """The absolute paths outside the root that the workload created, wrote, renamed or removed."""
    notes: list[str] = field(default_factory=list)
    """What a report should say of this recording, in sentences. None forbids a pass."""
    recorder: str = ""
    """The name of the recorder that `record` chose."""
    left_running: tuple[str, ...] = ()
    """The command lines of the processes that were still alive when the workload returned."""


class Recorder(NamedTuple):
    package: str
    """Imported on first use, since most runs need only one."""
    sees_commands: bool


RECORDERS = {
    "strace": Recorder("faultfs.recorders.strace", sees_commands=True),
    "python": Recorder("faultfs.recorders.python", sees_commands=False),
}
"""In the order of preference."""


def record(job: Job, name: str = "") -> Recorded:
    """Record with the named recorder, or else with the first that works here."""
    if name and name not in RECORDERS:
        raise UsageError(f"There is no recorder {name!r}. Choose {' or '.join(RECORDERS)}.")
    is_command = isinstance(job.workload, str)
    able = [each for each, row in RECORDERS.items() if row.sees_commands or not is_command]
    refusals = []
    for each in [name] if name else able:
        try:
            recorded: Recorded = import_module(RECORDERS[each].package).record(job)
            return replace(recorded, recorder=each)
        except Unavailable as refusal:
            refusals.append(refusal)
    raise refusals[0]
