"""Tries to reproduce a simulated finding on a real file system."""

import math
import platform
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from random import Random
from typing import NamedTuple

from faultfs import documents
from faultfs.engine.case import Case
from faultfs.engine.run import RunOptions
from faultfs.engine.words import describe
from faultfs.errors import InconclusiveError, UsageError
from faultfs.explore import Crash
from faultfs.kernel.examination import examine
from faultfs.kernel.player import lay_out, play
from faultfs.kernel.real_disk import RealDisk, open_real_disk
from faultfs.kernel.real_recording import real_states
from faultfs.kernel.writeback_plan import plan_toward
from faultfs.program import Options, Program
from faultfs.program.options import CRASH_FAULTS
from faultfs.report.progress import Advance, silent
from faultfs.report.schema import Confirmation, Finding
from faultfs.text import counted
from faultfs.trace.operations import Trace
from faultfs.trace.tree import Tree

DEFAULT_STATES = 2000


class Attempt(NamedTuple):
    confirmation: Confirmation
    states: int
    others: list[Finding]
    """Failures of other causes that showed on the way."""


class Effort(NamedTuple):
    states: int = DEFAULT_STATES
    seconds: float | None = None
    seed: int = 0


def confirm(
    case: Case,
    path: Path,
    fs: str,
    effort: Effort,
    advance: Advance = silent,
) -> Attempt:
    """A kill counts as the power cut that loses nothing, which leaves the same files."""
    if case.finding.fault not in CRASH_FAULTS:
        raise UsageError(
            f"The case {path} needs the fault {case.finding.fault}. "
            "Only a single kill or power loss can be confirmed."
        )
    if case.kind == "machine":
        return _confirm_machine(case, path, fs, effort, advance)
    if not case.target or "pytest" in case.target:
        raise UsageError(
            f"The case {path} is from a test's own functions. Put them in a scenario file, "
            "and confirm the case that `faultfs run` gives."
        )
    saved = documents.typed(case.settings.get("options"), Options, f"The case {path}")
    options = Options(
        faults=("power",),
        timeout_seconds=saved.timeout_seconds,
        states=effort.states,
        seed=effort.seed,
    )
    where = RunOptions(seconds=effort.seconds)
    report, _ = examine(Program.of_target(case.target), options, fs, where, advance, case.finding)
    if report.interrupted:
        raise KeyboardInterrupt
    others = [
        finding
        for finding in report.findings
        if case.finding.id not in (finding.id, *finding.aliases)
    ]
    reproduced = len(others) < len(report.findings)
    if not (reproduced or report.states_checked):
        raise InconclusiveError("\n".join(report.inconclusive))
    return Attempt(Confirmation(fs, platform.release(), reproduced), report.states_checked, others)


def _confirm_machine(case: Case, path: Path, fs: str, effort: Effort, advance: Advance) -> Attempt:
    """A machine's store runs on the simulated disk, so its calls are made again on the real one."""
    from faultfs.machine.replay import first_crash

    trace, crash, fails = first_crash(case, path)
    with open_real_disk(fs) as disk:
        reproduced, states = seek(disk, trace, crash, fails, effort, advance)
    return Attempt(Confirmation(fs, platform.release(), reproduced), states, [])


def seek(
    disk: RealDisk,
    trace: Trace,
    crash: Crash,
    is_sought: Callable[[Tree], bool],
    effort: Effort,
    advance: Advance,
) -> tuple[bool, int]:
    """Play `trace` up to `crash`, and cut the power there. Also return the count of states."""
    operations = describe(trace, crash)
    start, trace = lay_out(disk, trace.base), Trace(trace.base, trace.ops[: crash.cut])
    deadline, states = time.monotonic() + (effort.seconds or math.inf), 0
    while states < effort.states and time.monotonic() < deadline:
        random = Random(f"{effort.seed} {states}")
        played = play(disk, start, trace, plan_toward(operations, random), random)
        # An earlier cut would be judged against acknowledgements that it had not made.
        since = played.returned[-1] if played.returned else 0
        with closing(real_states(disk, played, random, effort.states - states, since)) as found:
            for state in found:
                states += 1
                advance(states / effort.states, counted(states, "state"))
                if not isinstance(state, str) and is_sought(state.tree):
                    return True, states
    return False, states
