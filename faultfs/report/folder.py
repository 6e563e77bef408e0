"""The output folder. Only files that faultfs wrote there are replaced, and none is removed."""

import os
import re
from pathlib import Path

from faultfs import documents
from faultfs.errors import UsageError
from faultfs.report.schema import FORMAT, Report

REPORT = "report.json"
PREVIOUS = "report.previous.json"
PAGE = "report.html"
JUNIT = "junit.xml"
SUMMARY = "summary.md"
CASES = "cases"
SIGNATURE = "<!-- Written by faultfs, and replaced by its next run. -->"
"""Stands near the top of each rendering."""
CASE_PATH = re.compile(rf"{CASES}/[\w-]{{1,64}}\.json", re.ASCII)


def report_file(path: Path) -> Path:
    """`path` names a report or its folder."""
    return path / REPORT if os.path.isdir(path) else path


def load_report(path: Path) -> Report:
    return documents.load(report_file(path), Report, FORMAT)


def check_folder(out: Path) -> None:
    """Make sure that a report can be written to `out`."""
    for folder in (out, out / CASES):
        nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
            raise UsageError(
                f"{nearest} is not a folder that can be written. Choose another --out."
            )
    for path in (out / PAGE, out / JUNIT, out / SUMMARY):
        if os.path.lexists(path) and not _is_signed(path):
            raise _foreign(path)
    if os.path.lexists(out / REPORT):
        try:
            documents.load(out / REPORT, Report, FORMAT)
        except UsageError:
            raise _foreign(out / REPORT) from None


def _is_signed(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(256)


def _foreign(path: Path) -> UsageError:
    return UsageError(
        f"{path} is in the way, and is not from a report that this faultfs can read. "
        "Move it, or choose another --out."
    )
