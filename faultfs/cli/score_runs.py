"""Measures how many planted bugs a machine finds, how soon, and how small their cases are.

Each run is the command that a user would type, in a new process, so its start-up counts.
"""

import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from msgspec import Struct, field

from faultfs import cli, documents
from faultfs.errors import InconclusiveError
from faultfs.report.folder import load_report
from faultfs.report.schema import Verdict

FORMAT = 1


class Run(Struct, kw_only=True):
    bug: str | None
    """None for the unchanged store."""
    seed: int
    verdict: Verdict
    findings: int
    guarantees: list[str]
    seconds: float
    """To the first failure, or else of the whole run. Start-up and the report's writing count."""
    states: int
    steps: int | None
    """Of the smallest case."""
    report: str
    """Relative to the score."""


class Score(Struct, kw_only=True):
    format: int = FORMAT
    target: str
    planted: int
    found: int
    """The bugs that were found on every seed."""
    false_alarms: int
    """The findings in the unchanged store."""
    median_seconds: float | None
    median_steps: float | None
    """Both medians are over the runs that found their bug."""
    runs: list[Run]
    versions: dict[str, str] = field(default_factory=documents.versions)


def run_once(target: str, bug: str | None, seed: int, extra: Sequence[str], out: Path) -> Run:
    name = "unchanged" if bug is None else "bug-" + "".join(c if c.isalnum() else "-" for c in bug)
    folder = Path("runs", f"{name}-{seed}")
    # -P keeps the working directory out of the import path, as the installed command does.
    argv = [sys.executable, "-P", "-m", "faultfs", "verify", target, f"--seed={seed}", *extra]
    argv += [f"--out={out / folder}", *([] if bug is None else [f"--plant={bug}"])]
    started = time.monotonic()
    status, errors = _call(argv)
    wall_seconds = time.monotonic() - started
    if status not in (cli.PASS, cli.FINDING, cli.INCONCLUSIVE):
        raise InconclusiveError(f"The run of {name} ended with status {status}:\n{errors}")
    report = load_report(out / folder)
    seconds, states = report.first_failure or (report.seconds, report.states_checked)
    return Run(
        bug=bug,
        seed=seed,
        verdict=report.verdict,
        findings=len(report.findings),
        guarantees=list(dict.fromkeys(finding.guarantee for finding in report.findings)),
        seconds=round(wall_seconds - report.seconds + seconds, 2),
        states=states,
        steps=min((finding.steps for finding in report.findings), default=None),
        report=str(folder),
    )


def _call(argv: list[str]) -> tuple[int, str]:
    # In a session of its own, the run hears of Ctrl-C once, from here, and can end its workers.
    with subprocess.Popen(
        argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            errors = process.communicate()[1]
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)
            process.communicate()
            raise
    return process.returncode, errors


def score_of(target: str, runs: list[Run]) -> Score:
    planted = [run for run in runs if run.bug is not None]
    hits = [(run.seconds, run.steps) for run in planted if run.steps is not None]
    bugs = {run.bug for run in planted}
    return Score(
        target=target,
        planted=len(bugs),
        found=len(bugs - {run.bug for run in planted if not run.findings}),
        false_alarms=sum(run.findings for run in runs if run.bug is None),
        median_seconds=round(median(seconds for seconds, _ in hits), 2) if hits else None,
        median_steps=median(steps for _, steps in hits) if hits else None,
        runs=runs,
    )
