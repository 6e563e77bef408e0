"""The grid of results by fault, ready for any rendering."""

from dataclasses import dataclass

from faultfs.faults import rank
from faultfs.report.schema import HARMED, Cell, Finding, Outcome, Report
from faultfs.report.verdict import worst
from faultfs.report.words import OUTCOMES, capitalised, fault_name, line, mode_label


@dataclass(frozen=True)
class Row:
    faults: list[str]
    """Their names. There are several where rows that are alike were folded into one."""
    outcomes: list[Outcome]
    """One for each column, like `findings`."""
    findings: list[Finding | None]

    @property
    def is_sound(self) -> bool:
        return set(self.outcomes) <= {"pass", "unchecked"}


@dataclass(frozen=True)
class Grid:
    columns: list[str]
    modes: list[tuple[str, list[Row]]]
    """A mode's label is empty if the run has no modes."""
    marks: list[Outcome]
    """The outcomes that occur."""


def grid(report: Report) -> Grid:
    named = dict.fromkeys(filter(None, map(_column, report.grid)))
    columns = list(dict.fromkeys([*(name for name in report.guarantees if name in named), *named]))
    groups: dict[str, dict[str, list[Cell]]] = {mode: {} for mode in report.modes}
    for cell in sorted(report.grid, key=lambda cell: rank(cell.fault)):
        groups.setdefault(cell.mode, {}).setdefault(cell.fault, []).append(cell)
    modes = [
        (mode_label(report, mode), _folded([_row(report, c, columns) for c in faults.values()]))
        for mode, faults in groups.items()
        if faults
    ]
    marks = {outcome for _, rows in modes for row in rows for outcome in row.outcomes}
    ordered = sorted(marks, key=list(OUTCOMES).index)
    return Grid([line(name, 80) for name in columns] or ["result"], modes, ordered)


def key(report: Report) -> list[tuple[str, str]]:
    """What the grid's marks and guarantees mean."""
    marks = [OUTCOMES[outcome] for outcome in grid(report).marks]
    rows = [(word, f"{capitalised(meaning)}.") for word, meaning in marks]
    return rows + [(line(name, 40), line(text)) for name, text in report.guarantees.items() if text]


def finding_behind(report: Report, cell: Cell) -> Finding | None:
    """The finding, or allowed loss, that best explains a cell.

    A finding is filed under its mildest fault and one mode, so it also explains other cells.
    """
    if cell.is_allowed_damage:
        return None
    if cell.outcome == "allowed":
        candidates = [loss for loss in report.allowed_losses if loss.mode == cell.mode]
    else:
        candidates = [finding for finding in report.findings if finding.kind == cell.outcome]
    return max(
        candidates,
        key=lambda finding: (
            finding.guarantee == cell.guarantee,
            not finding.models or cell.model in ("", *finding.models),
            finding.mode == cell.mode,
            finding.fault == cell.fault,
            rank(finding.fault) < rank(cell.fault),
        ),
        default=None,
    )


def _column(cell: Cell) -> str:
    return cell.guarantee or cell.model


def _row(report: Report, cells: list[Cell], columns: list[str]) -> Row:
    checked = [cell for cell in cells if cell.states or cell.outcome != "pass"]
    row = Row([fault_name(cells[0].fault)], [], [])
    for name in columns or [""]:
        # A fault that involves no model, such as a kill, has one result for every column.
        group = [cell for cell in checked if _column(cell) in (name, "")]
        outcome = worst(["unchecked", *(cell.outcome for cell in group)])
        cell = next((cell for cell in group if cell.outcome == outcome), None)
        row.outcomes.append(outcome)
        row.findings.append(finding_behind(report, cell) if cell else None)
    return row


def _folded(rows: list[Row]) -> list[Row]:
    """The rows with harm, then those with no verdict and the sound, which fold if alike."""
    harmed: list[Row] = []
    alike: dict[tuple[Outcome, ...], Row] = {}
    for row in rows:
        if HARMED.intersection(row.outcomes):
            harmed.append(row)
        elif (first := alike.setdefault(tuple(row.outcomes), row)) is not row:
            first.faults.extend(row.faults)
    return harmed + sorted(alike.values(), key=lambda row: row.is_sound)
