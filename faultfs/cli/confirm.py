"""`faultfs confirm`: try to reproduce a simulated finding on a real file system."""

import argparse
from pathlib import Path

from faultfs import cli
from faultfs.choices import chosen
from faultfs.cli import options
from faultfs.engine.case import Case
from faultfs.engine.publish import render
from faultfs.errors import UsageError
from faultfs.kernel.confirmation import DEFAULT_STATES, Attempt, confirm
from faultfs.kernel.filesystems import FILE_SYSTEMS, require
from faultfs.kernel.power_cuts import Effort
from faultfs.program.options import MAX_STATES
from faultfs.report import folder, words
from faultfs.report.progress import progress
from faultfs.report.schema import Confirmation, Finding
from faultfs.text import counted, printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "exit status: 1 reproduced, 4 not reproduced, 2 wrong call or input; never 0"
    add = parser.add_argument
    add("case", type=Path, metavar="CASE.json", help="a case; this runs the code that it names")
    summary = f"one of {', '.join(FILE_SYSTEMS)}, or all; may be repeated (default: the case's)"
    add("--fs", action="append", default=[], metavar="FS", help=summary)
    summary = "give up after this many real states (default: %(default)s)"
    add("--states", type=_states, default=DEFAULT_STATES, metavar="N", help=summary)
    add("--time", type=options.seconds, metavar="SECONDS", help="give up after this long")
    add("--seed", type=_seed, default=0, metavar="N", help="try other writebacks (default: 0)")


def _states(text: str) -> int:
    return options.whole_number(text, 1, MAX_STATES)


def _seed(text: str) -> int:
    return options.whole_number(text, 0)


def main(args: argparse.Namespace) -> int:
    case = Case.load(args.case)
    real = [model for model in case.finding.models if model in FILE_SYSTEMS]
    names = chosen("file system", args.fs, FILE_SYSTEMS) or real[:1] or ["ext4"]
    status = cli.INCONCLUSIVE
    for fs in [require(name).name for name in names]:
        with progress(f"confirm on {fs}") as advance:
            effort = Effort(args.states, args.seed)
            attempt = confirm(case, args.case, fs, effort, args.time, advance)
        print(printable(_text(case.finding, attempt)), flush=True)
        _note(case.finding, attempt.confirmation)
        _save(case, args.case)
        if attempt.confirmation.reproduced:
            status = cli.FINDING
    return status


def _text(finding: Finding, attempt: Attempt) -> str:
    fs, tried = attempt.confirmation.fs, counted(attempt.states, "real state")
    lines = [finding.summary, f"  {words.confirmation(attempt.confirmation)} (after {tried})"]
    if not attempt.confirmation.reproduced:
        if finding.fault == "power" and fs not in finding.models:
            lines.append(f"  It was found in {', '.join(finding.models)}, not in the model {fs}.")
        lines.append("  This is not a pass: real states are only sampled.")
    lines += [f"  Also seen on {fs}: {other.summary}" for other in attempt.others]
    return "\n".join(lines)


def _note(finding: Finding, new: Confirmation) -> None:
    """One entry for each file system and kernel. What was seen once stays seen."""
    attempts = {(old.fs, old.kernel): old for old in finding.confirmations}
    if new.reproduced or (new.fs, new.kernel) not in attempts:
        attempts[new.fs, new.kernel] = new
    finding.confirmations = list(attempts.values())


def _save(case: Case, path: Path) -> None:
    """Update the case, and the report that lists it."""
    out = path.absolute().parent.parent
    try:
        case.save(path)
        if path.absolute().parent.name != folder.CASES or not (out / folder.REPORT).exists():
            return
        folder.check_folder(out)
        report = folder.load_report(out)
        listed = [f for f in report.findings + report.allowed_losses if f.id == case.finding.id]
        for finding in listed:
            for confirmation in case.finding.confirmations:
                _note(finding, confirmation)
        if listed:
            render(report, out)
    except OSError as error:
        raise UsageError(f"Cannot note the result in {error.filename}: {error.strerror}.") from None
