"""Runs the case of a real power cut again."""

from pathlib import Path

from faultfs import documents
from faultfs.engine.case import Case, Replayed
from faultfs.engine.replay import Request
from faultfs.errors import UsageError
from faultfs.kernel.examination import examine
from faultfs.program import Options, Program
from faultfs.program import replay as modelled
from faultfs.report.verdict import doubts
from faultfs.text import counted


def replay(case: Case, path: Path, request: Request) -> Replayed:
    """Ask the model first: it needs no root, and covers more than a sample of real states can."""
    where = f"The case {path}"
    fs = documents.typed(case.settings["kernel"], str, where)
    options = documents.typed(case.settings.get("options"), Options, where)
    others = documents.typed(case.settings.get("others", []), list[str], where)
    answer = modelled.replay(case, path, request)
    # A model that did not account for the state cannot vouch that it is gone.
    if answer.status == "still failing" or (answer.status == "fixed" and case.crashes):
        return answer
    try:
        report, _ = examine(Program.of_target(case.target), options, fs, toward=case.finding)
    except UsageError as error:
        return Replayed("inconclusive", str(error))
    if report.interrupted:
        raise KeyboardInterrupt
    if ours := [finding for finding in report.findings if finding.id not in others]:
        finding = min(ours, key=lambda finding: finding.id != case.finding.id)
        return Replayed("still failing", f"A new power cut of real {fs} fails.", finding)
    if reasons := doubts(report):
        return Replayed("inconclusive", "\n".join(reasons))
    states = counted(report.states_checked, "new power cut")
    return Replayed("fixed", f"It is in none of {states} of real {fs}, which are a sample.")
