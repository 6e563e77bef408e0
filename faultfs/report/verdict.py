"""Decides what a report's content amounts to."""

from collections.abc import Iterable, Iterator
from itertools import islice

from xxhash import xxh3_64_hexdigest

from faultfs import __version__, cli
from faultfs.report.schema import Finding, Outcome, Report

_GRAVITY: list[Outcome] = ["unchecked", "pass", "allowed", "inconclusive", "lost", "corrupt"]
_NAMED_SHARDS = 20


def identity(*parts: object) -> str:
    """A `Finding.id`. Give it what names the cause, and no line numbers, seeds or counts."""
    return xxh3_64_hexdigest(ascii(parts).encode())[:12]


def run_key(*parts: object) -> str:
    """A `Report.run_key`, from the target and every option that shapes the work."""
    return identity(__version__, *parts)


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return max(outcomes, key=_GRAVITY.index)


def new_findings(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if not finding.known]


def doubts(report: Report) -> list[str]:
    """Every reason why the run cannot pass, even with no finding."""
    reasons = report.inconclusive + _missing_shards(report)
    if report.interrupted:
        reasons.append("The run was interrupted before it was done.")
    # A shard may have had no share of a small run, or of a phase. The merged report must.
    if report.shard is None or report.shard.count == 1:
        if not report.states_checked and not reasons:
            reasons.append("No crash state was checked.")
        # A run that has failed or was stopped is not expected to have reached everything.
        if report.states_checked and not (report.interrupted or new_findings(report)):
            reasons += _never_reached(report)
    if not reasons and any(cell.outcome == "inconclusive" for cell in report.grid):
        reasons.append("Part of the grid reached no verdict.")
    failed = any(cell.outcome in ("lost", "corrupt") for cell in report.grid)
    if failed and not (report.findings or reasons):
        reasons.append("Some states failed, but none of them was confirmed as a finding.")
    return list(dict.fromkeys(reasons))


def _never_reached(report: Report) -> Iterator[str]:
    reached = {(cell.mode, cell.fault) for cell in report.grid if cell.states}
    for name, mode in report.modes.items():
        where = f" in mode {name}" if name else ""
        if missed := [fault for fault in report.scope.faults if (name, fault) not in reached]:
            yield f"No state was checked for the fault {', '.join(missed)}{where}. Run for longer."
        if missed := [phase for phase, cuts in mode.phases.items() if not cuts]:
            yield f"No cut fell in {', '.join(missed)}{where}. Run for longer."


def _missing_shards(report: Report) -> list[str]:
    if not report.merged_shards:
        return []
    count, present = report.merged_shards[0].count, {s.index for s in report.merged_shards}
    if len(present) >= count:
        return []
    missing = (str(index) for index in range(1, count + 1) if index not in present)
    names = ", ".join(islice(missing, _NAMED_SHARDS))
    return [f"{count - len(present)} of {count} shards did not report. Missing: {names}."]


def settle(report: Report, baseline: Report | None = None) -> None:
    """Mark the findings that `baseline` has, and set the verdict. A finding beats a doubt."""
    if report.shard is None:  # which finding repeats another is known only for the whole run
        report.findings = _without_repeats(report.findings)
    if baseline is not None:
        known = {(finding.same_as or finding.id, finding.kind) for finding in baseline.findings}
        aliases = {alias for finding in baseline.findings for alias in finding.aliases}
        for finding in report.findings:
            cause = finding.same_as or finding.id
            finding.known = (cause, finding.kind) in known or bool(aliases & {cause, finding.id})
    report.findings.sort(key=lambda finding: finding.known)
    if new_findings(report):
        report.verdict = "fail"
    else:
        report.verdict = "inconclusive" if doubts(report) else "pass"


def _without_repeats(findings: list[Finding]) -> list[Finding]:
    first: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda finding: (finding.same_as, finding.id)):
        kept = first.setdefault(finding.same_as or finding.id, finding)
        if finding.same_as:
            kept.aliases = sorted({*kept.aliases, finding.id})
    return [each for each in findings if not each.same_as or first[each.same_as] is each]


def exit_code(report: Report) -> int:
    if report.interrupted:
        return cli.INTERRUPTED
    return {"pass": cli.PASS, "fail": cli.FINDING, "inconclusive": cli.INCONCLUSIVE}[report.verdict]
