"""What a baseline hides: the same cause, in the same subject and file, under a fault no milder."""

import os

from faultfs.faults import rank
from faultfs.report.schema import Finding, Report


def mark_known(report: Report, baseline: Report) -> None:
    is_same = (baseline.command, _subject(baseline)) == (report.command, _subject(report))
    for finding in report.findings:
        finding.known = is_same and _is_known(finding, baseline)
    note = f"The baseline is of {baseline.target!r}, another subject, so it excuses nothing."
    if not is_same and note not in report.notes:
        report.notes.append(note)


def _subject(report: Report) -> str:
    return os.path.normpath(report.target)


def _is_known(new: Finding, baseline: Report) -> bool:
    if not new.causes or baseline.format == 1:
        return any(_hides(old, new, baseline) for old in baseline.findings)
    no_harsher = (old for old in baseline.findings if rank(old.fault) <= rank(new.fault))
    known = {name for old in no_harsher for names in old.causes for name in names}
    return all(not known.isdisjoint(names) for names in new.causes)


def _hides(old: Finding, new: Finding, baseline: Report) -> bool:
    # A machine's ids hold the kind, and its finding may show another one that it shrank to.
    if (old.kind != new.kind and not new.causes) or rank(new.fault) < rank(old.fault):
        return False
    if baseline.format > 1:
        # A failure that was never traced to a file may be any cause at all.
        is_traced = bool(new.file) or not new.cut_short
        is_same = old.file == new.file and _cause(old) == _cause(new)
        return is_traced and is_same and not _has_spread(new, baseline)
    if {old.id, _cause(old), *old.aliases}.isdisjoint([new.id, _cause(new), *new.aliases]):
        return False
    return baseline.command != "run" or _names(old, new.file)


def _has_spread(new: Finding, baseline: Report) -> bool:
    """Whether it now breaks a model that the baseline has shown to be sound."""
    if baseline.command != "run" or baseline.shard:  # which saw only a part of the states
        return False
    sound = {(c.mode, c.fault, c.model) for c in baseline.grid if c.outcome == "pass"}
    return any((new.mode, new.fault, model) in sound for model in new.models)


def _cause(finding: Finding) -> str:
    return finding.same_as or finding.id


def _names(old: Finding, file: str) -> bool:
    """Format 1 gave many files one id, and has the one at fault only in its words."""
    if not file or "*" in file:
        return True
    renamed = [op.file for op in old.operations if op.text == f"rename to {file}"]
    words = (f"({name}{end}" for name in (file, *renamed) for end in ",)")
    return f" {file}" in old.summary or any(each in old.summary for each in words)
