"""`faultfs report`: merge the reports of shards, or render one report again."""

import argparse
import os
from pathlib import Path

from faultfs.cli.options import add_output
from faultfs.engine.case import Case
from faultfs.engine.merge import merge
from faultfs.engine.publish import conclude
from faultfs.errors import UsageError
from faultfs.report import folder
from faultfs.report.schema import Report


def configure(parser: argparse.ArgumentParser) -> None:
    summary = "a report, or its folder; give one for each shard"
    parser.add_argument("reports", nargs="+", type=Path, metavar="REPORT.json", help=summary)
    add_output(parser)


def main(args: argparse.Namespace) -> int:
    folder.check_folder(args.out)
    baseline = args.baseline and folder.load_report(args.baseline)
    paths = [folder.report_file(path) for path in args.reports]
    sources = [(str(path), _load(path)) for path in paths]
    _protect_sources(paths, args.out)
    report = merge(sources)
    cases = {}
    for finding in report.findings + report.allowed_losses:
        try:
            if finding.case:
                cases[finding.id] = Case.load(Path(finding.case))
        except UsageError as error:
            report.notes.append(f"A case was left out. {error}")
    # The shard was interrupted, not this command, whose exit status is the verdict's.
    if report.interrupted:
        report.interrupted = False
        report.inconclusive.append("A run was interrupted before it was done.")
    return conclude(report, cases, args.out, baseline, args.verbose)


def _load(path: Path) -> Report:
    """The report, with its cases named from the working directory."""
    report = folder.load_report(path)
    for finding in report.findings + report.allowed_losses:
        if finding.case and not folder.CASE_PATH.fullmatch(finding.case):
            raise UsageError(f"The report {path} is damaged: {finding.case!r} is not in cases/.")
        finding.case = finding.case and str(path.parent / finding.case)
    return report


def _protect_sources(paths: list[Path], out: Path) -> None:
    target = out / folder.REPORT
    if len(paths) > 1 and target.exists() and any(os.path.samefile(p, target) for p in paths):
        raise UsageError(f"Merging would overwrite the shard in {out}. Choose another --out.")
