"""What was seen, in sentences, for each mode or file system."""

from collections.abc import Iterable
from dataclasses import dataclass

from faultfs.faults import NO_FAULT, rank
from faultfs.report.schema import Cell, Finding, Outcome, Report
from faultfs.report.verdict import doubts, worst
from faultfs.report.words import capitalised, fault_in_sentence, listed, mode_label
from faultfs.text import counted

_HARMS: dict[Outcome, str] = {
    "corrupt": "the data was corrupt after {}",
    "lost": "acknowledged data was lost after {}",
    "inconclusive": "there is no verdict for {}",
    "allowed": "acknowledged data was lost, as allowed, after {}",
}
_MAX_NAMED_FAULTS = 4


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    sentence: str


def answers(report: Report) -> list[tuple[str, Answer]]:
    """Each answer once, with the modes or file systems for which it holds."""
    if report.modes:
        found = {mode_label(report, name): for_mode(report, name) for name in report.modes}
    else:
        models = dict.fromkeys(cell.model for cell in report.grid if cell.model)
        found = {model: _for_model(report, model) for model in models or [""]}
    names: dict[Answer, list[str]] = {}
    for name, answer in found.items():
        names.setdefault(answer, []).append(name)
    if len(names) == 1:
        return [("result", answer) for answer in names]
    where = "" if report.modes else "on "
    return [(where + listed(group), answer) for answer, group in names.items()]


def damage_losses(report: Report) -> list[tuple[str, str]]:
    """A labelled line, if states with damage at rest have lost commits as a guarantee allows."""
    if not (modes := dict.fromkeys(cell.mode for cell in report.grid if cell.is_allowed_damage)):
        return []
    count = sum(mode.damaged_states_lost for mode in report.modes.values())  # 0 in format 1
    states = counted(count, "damaged state") if count else "Damaged states"
    where = f", in {listed(modes)}" * (len(report.modes) > 1)
    return [("damage", f"{states} lost acknowledged data, as allowed{where}.")]


def for_mode(report: Report, name: str) -> Answer:
    cells = [cell for cell in report.grid if cell.mode == name]
    findings = [finding for finding in report.findings if finding.mode == name]
    return _answer(report, cells, findings, report.modes[name].acked_lost_max)


def _for_model(report: Report, model: str) -> Answer:
    cells = [cell for cell in report.grid if cell.model in (model, "")]
    return _answer(report, cells, [] if cells else report.findings, 0)


def _answer(report: Report, cells: list[Cell], findings: list[Finding], lost: int) -> Answer:
    cells = [c for c in cells if c.outcome != "unchecked" and (c.states or c.outcome != "pass")]
    seen = [(cell.fault, "pass" if cell.is_allowed_damage else cell.outcome) for cell in cells]
    seen += [(finding.fault, finding.kind) for finding in findings]
    if not seen:
        return Answer("inconclusive", "No crash state was checked.")
    seen += [(fault, "inconclusive") for fault in _wanted_faults(report) - dict(seen).keys()]
    by_fault = {
        fault: worst(outcome for other, outcome in seen if other == fault)
        for fault in sorted(dict(seen), key=rank)
    }
    overall = worst(by_fault.values())
    clauses = []
    if by_fault.pop(NO_FAULT, "pass") in ("lost", "corrupt"):
        clauses.append("the check failed before the harness had crashed anything")
    for outcome, phrase in _HARMS.items():
        faults = [fault for fault in by_fault if by_fault[fault] == outcome]
        if outcome == "inconclusive" and len(faults) > _MAX_NAMED_FAULTS:
            clauses.append(phrase.format(counted(len(faults), "fault")))
        elif named := [fault_in_sentence(f) + _only_on(cells, f, outcome) for f in faults]:
            clauses.append(phrase.format(listed(named, "or")))
    if overall == "allowed" and lost:
        clauses.append(f"the worst state seen lost {counted(lost, 'commit')}")
    if sound := [fault for fault in by_fault if by_fault[fault] == "pass"]:
        clauses.append(f"no check failed after {_sound(sound, others=bool(clauses))}")
    if overall in ("pass", "allowed") and doubts(report):
        overall = "inconclusive"
        clauses.append("that is not enough for a verdict")
    sentences = " ".join(f"{capitalised(clause)}." for clause in clauses)
    return Answer(overall, sentences or "No check failed.")


def _sound(faults: list[str], others: bool) -> str:
    if len(faults) > _MAX_NAMED_FAULTS:
        return f"the {len(faults)} other faults" if others else f"any of the {len(faults)} faults"
    return listed(map(fault_in_sentence, faults), "or")


def _only_on(cells: Iterable[Cell], fault: str, outcome: Outcome) -> str:
    """The file systems with this outcome, unless all have it."""
    models = {cell.model: cell.outcome for cell in cells if cell.fault == fault and cell.model}
    hit = [model for model in models if models[model] == outcome]
    return f" (on {listed(hit)})" if 0 < len(hit) < len(models) else ""


def _wanted_faults(report: Report) -> set[str]:
    """A finding in one mode can end the run before it has tried every fault in the others."""
    if not report.modes:
        return set()
    if report.command == "verify":
        return set(report.scope.faults)
    return {cell.fault for cell in report.grid if cell.states} - {NO_FAULT}
