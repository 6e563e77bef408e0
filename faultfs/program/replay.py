"""Runs a program's case again, and says whether it is fixed."""

import os
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import chdir
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from faultfs import documents, processes
from faultfs.cli.options import cores
from faultfs.engine.case import Case, Replayed
from faultfs.errors import InconclusiveError, UsageError
from faultfs.explore import space_of
from faultfs.processes.scratch import make_root, scratch
from faultfs.program import uncrashed
from faultfs.program.checker import lines
from faultfs.program.definition import Program
from faultfs.program.examination import examine, open_lab
from faultfs.program.findings import RECOVERY
from faultfs.program.judge import Judge
from faultfs.program.options import CRASH_FAULTS, Options
from faultfs.program.relocation import placed
from faultfs.report.verdict import doubts
from faultfs.snapshot import write_tree
from faultfs.text import counted, printable


def replay(case: Case, path: Path, debug: bool = False) -> Replayed:
    """Replay the scenario or the commands that `case`, which was read from `path`, names."""
    if not case.target:
        return Replayed("inconclusive", "The case names no program. Run its test again.")
    target = documents.typed(case.target, dict[str, str], f"The case {path}")
    timeout_seconds = _options(case, f"The case {path}").timeout_seconds
    try:
        program = Program.of_target(target, timeout_seconds)
    except UsageError as error:
        return Replayed("inconclusive", str(error))
    return replay_program(program, case, debug, cores(), f"The case {path}")


def replay_program(
    program: Program, case: Case, debug: bool = False, workers: int = 1, where: str = "The case"
) -> Replayed:
    options = replace(_options(case, where), workers=workers)
    others = documents.typed(case.settings.get("others", []), list[str], where)
    if debug:
        _debug(program, case)
    try:
        return _same_crash(program, options, case) or _sweep(program, options, case, others)
    except (UsageError, InconclusiveError) as error:
        return Replayed("inconclusive", str(error))


def _options(case: Case, where: str) -> Options:
    """The run's options, narrowed to the finding's fault. A case never chooses where it runs."""
    options = documents.typed(case.settings.get("options"), Options, where).portable()
    if case.finding.fault == RECOVERY:
        return replace(options, faults=tuple(f for f in CRASH_FAULTS if f in options.faults))
    return replace(options, faults=(case.finding.fault,), depth=1)


def _same_crash(program: Program, options: Options, case: Case) -> Replayed | None:
    """The short way, for a workload that still does exactly what it did."""
    if not case.trace or len(case.crashes) != 1:
        return None
    with open_lab(program, options) as lab:
        trace, crash = uncrashed.record(lab).trace, case.crashes[0]
        if trace.fingerprint() != case.trace or not (space := space_of(trace, crash)).allows(crash):
            return None
        uncrashed.vouch(lab, trace)
        if Judge(lab, trace).result(space, crash, thorough=True) != case.finding.kind:
            return None
        failure = lab.check(space.image(crash), trace.acked(crash.cut), explain=True)
    if failure is None:
        return None
    error, expected, recovered, _ = failure[1:5]
    finding = replace(case.finding, error=error, expected=expected, recovered=recovered)
    return Replayed("still failing", "The same crash fails.", finding)


def _sweep(program: Program, options: Options, case: Case, others: list[str]) -> Replayed:
    report, _ = examine(program, options)
    if report.interrupted:
        raise KeyboardInterrupt
    # A change can turn a fault into a new one. Only those that had cases of their own are excused.
    ours = [finding for finding in report.findings if finding.id not in others]
    if ours:
        finding = min(ours, key=lambda finding: finding.id != case.finding.id)
        how = "The same cause" if finding.id == case.finding.id else "Another cause"
        return Replayed("still failing", f"{how} fails in a new recording.", finding)
    if reasons := doubts(report):
        return Replayed("inconclusive", "\n".join(reasons))
    detail = f"It is in none of {counted(report.states_checked, 'state')} of a new recording."
    if report.findings:
        detail += f" Still open: {counted(len(report.findings), 'other finding')} of the same run."
    return Replayed("fixed", detail)


def _debug(program: Program, case: Case) -> None:
    """Stop just before recovery runs on the case's files."""
    from unittest.mock import patch

    with scratch() as folder:
        root = make_root(folder)
        write_tree(placed(case.image(), root), root)
        (folder / "acked").write_bytes(lines(case.steps))
        with chdir(root), patch.dict(os.environ, processes.environment(root)):
            if isinstance(program.check, str):
                _open_shell(program.check)
            else:
                _open_debugger(program.check, root, case.steps)


def _open_shell(check: str) -> None:
    print("This shell is in the crashed directory. Leave it with `exit`.", file=sys.stderr)
    print(f"The check reads ../acked on standard input:\n  {printable(check)}", file=sys.stderr)
    subprocess.run([os.environ.get("SHELL", "/bin/sh")], check=False)


def _open_debugger(check: Callable[..., object], root: Path, acked: list[Any]) -> None:
    import pdb

    try:
        if isinstance(result := pdb.runcall(check, root, acked), Awaitable):
            pdb.runcall(processes.completed, result)
    except Exception as error:
        print(printable(processes.user_traceback(error)), file=sys.stderr)
