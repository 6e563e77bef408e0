"""What a run covered, of how much, and what it left out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from faultfs.faults import rank
from faultfs.report import code
from faultfs.report.schema import Coverage, Report
from faultfs.report.words import fault_meaning, fault_name, line, listed
from faultfs.text import counted

KINDS_AND_CUTS = (
    "A cut is a point at which the fault can strike. A kind of state is a place in the program "
    "together with what the fault does there. Both are summed over modes and file systems, and "
    "several can leave the same state."
)
_MAX_NAMED_ITEMS = 4


@dataclass(frozen=True)
class FaultCoverage:
    name: str
    meaning: str
    states: int
    kinds: str
    """Such as `40 of 52`. Empty, like `cuts`, if the report has no denominator."""
    cuts: str


def by_fault(report: Report) -> list[FaultCoverage]:
    states = _states_by_fault(report)
    faults = dict.fromkeys([*report.scope.faults, *states, *(c.fault for c in report.coverage)])
    return [
        FaultCoverage(
            fault_name(fault),
            fault_meaning(fault),
            states[fault],
            *_tried([part for part in report.coverage if part.fault == fault]),
        )
        for fault in sorted(faults, key=rank)
    ]


def total(report: Report) -> str:
    """How the states of the faults add up to the count beside the verdict."""
    summed, checked = _states_by_fault(report).total(), report.states_checked
    if summed > checked:
        return (
            f"That makes {summed:,} states, of which {summed - checked:,} leave the same files "
            f"as another. So {checked:,} had to be checked."
        )
    extra = f" Another {checked - summed:,} were checked outside the search." * (summed < checked)
    return f"That makes {counted(summed, 'state')}.{extra}"


def covered(report: Report) -> str:
    """The coverage in one line."""
    if not report.states_checked:
        return "nothing"
    kinds, cuts = _tried(report.coverage)
    if not kinds:
        kinds, cuts = "", counted(report.scope.cut_points, "cut")
    else:
        kinds, cuts = f"{kinds} kinds of state, at ", f"{cuts} cuts"
    states = "every state" if report.scope.exhaustive else "a sample of the states"
    return "; ".join(filter(None, [f"{kinds}{cuts}", states, code.branch_share(report.code)]))


def facts(report: Report) -> list[tuple[str, str]]:
    """The run, as labelled lines."""
    scope = report.scope
    nouns = ("history", "histories") if report.command == "verify" else ("recording", "")
    run = [f"seed {report.seed}", counted(report.workers, "worker"), f"{report.seconds:.1f} s"]
    if shards := report.merged_shards:
        run.append(f"{len(shards)} of {shards[0].count} shards merged")
    phases: Counter[str] = Counter()
    for mode in report.modes.values():
        phases.update(mode.phases)
    rows = [
        ("run", ", ".join([counted(scope.histories, *nouns), *run])),
        ("file systems", ", ".join(scope.models)),
        ("devices", "; ".join(scope.devices)),
        ("cuts by phase", ", ".join(f"{phase} {cuts:,}" for phase, cuts in phases.items())),
    ]
    if report.first_failure:
        seconds, checks = report.first_failure
        rows.append(("first failure", f"after {seconds:.1f} s and {counted(checks, 'check')}"))
    rows.append(("largest", ", ".join(f"{name} {n:,}" for name, n in report.largest.items())))
    for clause, names in _left_out(report):
        if len(names) > _MAX_NAMED_ITEMS:
            rows.append(("not tested", listed(names) + clause))
    return [(label, line(text)) for label, text in rows + code.facts(report.code) if text]


def not_tested(report: Report) -> list[str]:
    """What the run left out or did not get to. A long list is cut short here, and is in `facts`."""
    items = []
    for clause, names in _left_out(report):
        if len(names) > _MAX_NAMED_ITEMS:
            named = names[: _MAX_NAMED_ITEMS - 1]
            items.append(listed([*named, f"{len(names) - len(named):,} more"]) + clause)
        else:
            items.append(listed(names) + clause)
    return items


def _left_out(report: Report) -> list[tuple[str, list[str]]]:
    items = [e.missing for e in report.evidence.values() if not (e.seen or e.required)]
    items += report.scope.not_tested
    states = _states_by_fault(report)
    if missed := [fault_name(fault) for fault in report.scope.faults if not states[fault]]:
        items.append(f"{listed(missed)} (no state reached)")
    return _by_clause(dict.fromkeys(map(line, [*items, *_never_evaluated(report)])))


def _by_clause(items: Iterable[str]) -> list[tuple[str, list[str]]]:
    """Items that end in the same clause, such as `which never ran`, share it."""
    heads: dict[tuple[str, str], list[str]] = {}
    for item in items:
        head, comma, clause = item.partition(", which ")
        heads.setdefault((comma + clause, "" if comma else head), []).append(head)
    return [(clause, names) for (clause, _), names in heads.items()]


def _never_evaluated(report: Report) -> list[str]:
    named = dict.fromkeys((cell.guarantee, cell.mode) for cell in report.grid if cell.guarantee)
    evaluated = {(c.guarantee, c.mode) for c in report.grid if c.outcome != "unchecked"}
    modes: dict[str, list[str]] = {}
    for guarantee, mode in named:
        if (guarantee, mode) not in evaluated:
            modes.setdefault(guarantee, []).append(mode)
    return [
        f"the guarantee {guarantee}" + f" in {listed(names)}" * (len(names) < len(report.modes))
        for guarantee, names in modes.items()
    ]


def _states_by_fault(report: Report) -> Counter[str]:
    # The cells of several guarantees count the same states.
    most: Counter[tuple[str, str, str]] = Counter()
    for cell in report.grid:
        key = cell.fault, cell.mode, cell.model
        most[key] = max(most[key], cell.states)
    states: Counter[str] = Counter()
    for (fault, _, _), count in most.items():
        states[fault] += count
    return states


def _tried(parts: Sequence[Coverage]) -> tuple[str, str]:
    if not parts:
        return "", ""
    return (
        f"{sum(part.kinds_tried for part in parts):,} of {sum(part.kinds for part in parts):,}",
        f"{sum(part.cuts_tried for part in parts):,} of {sum(part.cuts for part in parts):,}",
    )
