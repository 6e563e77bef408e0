"""The one replay: aims at a saved failure, covers the rest, and must earn its "fixed"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from faultfs import documents
from faultfs.engine import environment
from faultfs.engine.case import Case, Replayed
from faultfs.engine.run import RunOptions, Subject, run
from faultfs.errors import UsageError
from faultfs.report.schema import Finding
from faultfs.report.verdict import doubts
from faultfs.text import counted


@dataclass(frozen=True)
class Request:
    """How the user wants a case replayed."""

    run: RunOptions = field(default_factory=lambda: RunOptions(workers=None))
    debug: bool = False
    """Stop just before recovery."""
    wants_files: bool = False
    """Return the files of the failure, however large they are."""
    at_failure: bool = False
    """With `debug`: let recovery run, and stop where it or the check fails."""
    wants_recovered: bool = False
    """Return the files as recovery leaves them."""


def replay(
    case: Case,
    subjects: Sequence[Subject],
    options: RunOptions,
    variables: Mapping[str, str],
    where: str = "The case",
) -> Replayed:
    """Run each of `subjects` until one fails. The last must cover all that the case stands for.

    Those before it only aim at the saved failure. `variables` are the subject's
    `environment.digests`, as they are now.
    """
    others = set(documents.typed(case.settings.get("others", []), list[str], where))
    for subject in subjects:
        try:
            report, cases = run(subject, options)
        except UsageError as error:
            return Replayed("inconclusive", str(error))
        if report.interrupted:
            raise KeyboardInterrupt
        if same := [finding for finding in report.findings if is_among(finding, {case.finding.id})]:
            return _failing("The same cause fails.", same[0], cases)
    # A change can turn a fault into a new one. Only those that had cases of their own are excused.
    for finding in report.findings:
        if not is_among(finding, others):
            return _failing("Another cause fails in its place.", finding, cases)
    if reasons := doubts(report, as_if_passed=True) + _other_environment(case, variables, where):
        return Replayed("inconclusive", "\n".join(reasons))
    detail = f"It is in none of {counted(report.states_checked, 'new state')}."
    if report.findings:
        detail += f" Still open: {counted(len(report.findings), 'other finding')}."
    return Replayed("fixed", detail)


def is_among(finding: Finding, ids: set[str]) -> bool:
    """Whether the finding has one of these ids, or once had."""
    return not ids.isdisjoint([finding.id, *finding.aliases])


def _failing(detail: str, finding: Finding, cases: Mapping[str, Case]) -> Replayed:
    files = cases[finding.id].files if finding.id in cases else None
    return Replayed("still failing", detail, finding, files)


def _other_environment(case: Case, variables: Mapping[str, str], where: str) -> list[str]:
    saved = documents.typed(case.settings.get("environment"), dict[str, str] | None, where)  # type: ignore[arg-type]
    if saved is None or not (names := environment.differences(saved, variables)):
        return []
    return [
        f"It passes, but the environment differs from the case's in {', '.join(names)}, which the "
        "code mentions. Set that as it was. If the new value is the fix, run the whole test again."
    ]
