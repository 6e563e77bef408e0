"""Decides what a report's content amounts to."""

from collections.abc import Iterable, Iterator
from itertools import islice

from xxhash import xxh3_64_hexdigest

from faultfs import __version__
from faultfs.faults import named, rank
from faultfs.report.baseline import mark_known
from faultfs.report.schema import Finding, Outcome, Report
from faultfs.text import counted, duration

_GRAVITY: list[Outcome] = ["unchecked", "pass", "allowed", "inconclusive", "lost", "corrupt"]
_NAMED_SHARDS = 20

STEADY_REPEATS = 12
"""Once a check has been seen to flip, a finding needs this many failures in a row."""
NO_STATE_FOR = "No state was checked for"
UNSTEADY = (
    "A state both failed and passed ({}). The check must depend on nothing but the files and the "
    "acknowledgements."
)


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


def doubts(report: Report, as_if_passed: bool = False) -> list[str]:
    """Every reason why the run cannot pass, even with no finding.

    A run that has failed or was stopped is not expected to have tried everything, unless
    `as_if_passed`.
    """
    reasons = report.inconclusive + _missing_shards(report)
    if report.interrupted:
        reasons.append("The run was interrupted before it was done.")
    if report.flips:
        reasons.append(UNSTEADY.format(counted(report.flips, "time")))
    # A shard may have had no share of a small run, or of a phase. The merged report must.
    if _is_whole(report) and not report.interrupted and (as_if_passed or not new_findings(report)):
        if not reasons:
            reasons += [e.missing for e in report.evidence.values() if e.required and not e.seen]
        if report.states_checked:
            reasons += [*_never_reached(report), *_never_tried(report)]
        elif not reasons:
            reasons.append("No crash state was checked.")
    if not reasons and (as_if_passed or not new_findings(report)):
        reasons += _unsettled_cells(report)
    return list(dict.fromkeys(reasons))


def _is_whole(report: Report) -> bool:
    return (report.shard is None or report.shard.count == 1) and not _missing_shards(report)


def _unsettled_cells(report: Report) -> Iterator[str]:
    outcomes = {cell.outcome for cell in report.grid}
    if "inconclusive" in outcomes:
        yield "Part of the grid reached no verdict."
    elif outcomes & {"lost", "corrupt"} and not report.findings:
        yield "Some states failed, but none of them was confirmed as a finding."


def _never_tried(report: Report) -> Iterator[str]:
    if not (short := [row for row in report.coverage if row.kinds_tried < row.kinds]):
        return
    kinds = sum(row.kinds for row in report.coverage)
    tried = kinds - sum(row.kinds - row.kinds_tried for row in short)
    faults = named(*(row.fault for row in short))
    estimate = "Give it more time."
    if tried:
        seconds, states = (
            spent * kinds / tried for spent in (report.seconds, report.states_checked)
        )
        estimate = f"All would take about {duration(seconds)}, or {states:,.0f} states."
    share = f"Only {tried:,} of {kinds:,} kinds of state were tried."
    yield f"{share} The rest belong to {faults}. {estimate}"


def _never_reached(report: Report) -> Iterator[str]:
    reached = {(cell.mode, cell.fault) for cell in report.grid if cell.states}
    for name, mode in report.modes.items() if report.command == "verify" else ():
        where = f" in mode {name}" if name else ""
        if missed := [fault for fault in report.scope.faults if (name, fault) not in reached]:
            yield f"{NO_STATE_FOR} {named(*missed)}{where}. Run for longer."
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
    """The one place that sets a verdict, from the report's evidence. A finding beats a doubt."""
    if report.flips:
        report.findings = [each for each in report.findings if each.repeats >= STEADY_REPEATS]
    if baseline is not None:
        mark_known(report, baseline)
    if report.shard is None:  # which finding repeats another is known only for the whole run
        report.findings = _without_repeats(report.findings)
    report.findings.sort(key=lambda finding: finding.known)
    _withhold_claims(report)
    if new_findings(report):
        report.verdict = "fail"
    else:
        report.verdict = "inconclusive" if doubts(report) else "pass"


def _withhold_claims(report: Report) -> None:
    """A cell is sound only if all its kinds were tried, and broken only if a finding stands."""
    short = {(r.mode, r.fault, r.model) for r in report.coverage if r.kinds_tried < r.kinds}
    for cell in report.grid if _is_whole(report) else ():
        is_short = short & {(cell.mode, cell.fault, cell.model), (cell.mode, cell.fault, "")}
        if cell.outcome in ("pass", "unchecked") and is_short:
            cell.outcome = "inconclusive"
        if cell.outcome in ("lost", "corrupt") and report.flips and not report.findings:
            cell.outcome = "inconclusive"


def _without_repeats(findings: list[Finding]) -> list[Finding]:
    """Show each cause once, by its mildest and smallest case. A new one never joins a known one."""
    first: dict[tuple[str, bool], Finding] = {}
    for each in sorted(findings, key=lambda f: (bool(f.cut_short), rank(f.fault), f.steps, f.id)):
        kept = first.setdefault((each.same_as or each.id, each.known), each)
        if kept is not each:
            kept.aliases = sorted({*kept.aliases, each.id, *each.aliases})
            kept.causes = sorted(kept.causes + each.causes)
            kept.states += each.states
    return [each for each in findings if first[each.same_as or each.id, each.known] is each]
