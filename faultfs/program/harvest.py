"""What the sweeps of a run add up to: the grid, the cases and the doubts."""

from dataclasses import dataclass, field

from faultfs.engine.case import Case
from faultfs.models import MODELS
from faultfs.report.schema import Cell, Outcome

_SEVERITY: tuple[Outcome, ...] = ("pass", "inconclusive", "lost", "corrupt")


@dataclass
class Harvest:
    cells: dict[tuple[str, str], Cell] = field(default_factory=dict)
    cases: dict[str, Case] = field(default_factory=dict)
    """By the id of the finding."""
    doubts: list[str] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    checks: int = 0
    images: int = 0
    recordings: int = 0

    def count(self, fault: str, model: str, outcome: Outcome, states: int = 0) -> None:
        blank = Cell(fault=fault, model=model, outcome="pass", states=0)
        cell = self.cells.setdefault((fault, model), blank)
        cell.outcome = max(cell.outcome, outcome, key=_SEVERITY.index)
        cell.states += states

    def keep(self, case: Case) -> None:
        """The first case of a cause stands for it."""
        finding = self.cases.setdefault(case.finding.id, case).finding
        if finding is not case.finding:
            finding.states += case.finding.states
            finding.models = [m for m in MODELS if m in finding.models + case.finding.models]

    def add(self, other: "Harvest") -> None:
        for cell in other.cells.values():
            self.count(cell.fault, cell.model, cell.outcome, cell.states)
        for case in other.cases.values():
            self.keep(case)
        self.doubts += other.doubts
        self.untested += other.untested
        self.notes += other.notes
        self.checks += other.checks
        self.images += other.images
        self.recordings += other.recordings
