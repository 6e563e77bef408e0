"""What a baseline hides: the same cause, in the same subject and file, under a fault no milder."""

import os

from faultfs.faults import rank
from faultfs.report.schema import Finding, Report


def mark_known(report: Report, baseline: Report) -> None:
    is_same = (baseline.command, _subject(baseline)) == (report.command, _subject(report))
    for finding in report.findings:
        finding.known = is_same and any(_hides(old, finding, baseline) for old in baseline.findings)
    note = f"The baseline is of {baseline.target!r}, another subject, so it excuses nothing."
    if not is_same and note not in report.notes:
        report.notes.append(note)


def _subject(report: Report) -> str:
    return os.path.normpath(report.target)


def _hides(old: Finding, new: Finding, baseline: Report) -> bool:
    if old.kind != new.kind or rank(new.fault) < rank(old.fault):
        return False
    if baseline.format > 1:
        # A failure that was never traced to a file may be any cause at all.
        is_traced = bool(new.file) or not new.cut_short
        return is_traced and old.file == new.file and _cause(old) == _cause(new)
    if {_cause(old), *old.aliases}.isdisjoint([new.id, _cause(new), *new.aliases]):
        return False
    return baseline.command != "run" or _names(old, new.file)


def _cause(finding: Finding) -> str:
    return finding.same_as or finding.id


def _names(old: Finding, file: str) -> bool:
    """Format 1 gave many files one id, and has the one at fault only in its words."""
    if not file or "*" in file:
        return True
    renamed = [op.file for op in old.operations if op.text == f"rename to {file}"]
    words = (f"({name}{end}" for name in (file, *renamed) for end in ",)")
    return f" {file}" in old.summary or any(each in old.summary for each in words)
