"""The evidence of a run, or of a part of one. Workers and shards add theirs up alike."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from faultfs.engine.case import Case
from faultfs.engine.counting import Covered, Distinct
from faultfs.faults import rank
from faultfs.models import MODELS
from faultfs.report.code import joined
from faultfs.report.schema import Cell, Code, Evidence, Finding, Mode, Outcome, Report
from faultfs.report.verdict import worst

_MAX_SENTENCES, _MAX_NOTES = 20, 100


class Place(NamedTuple):
    """A cell of the report's grid."""

    mode: str
    fault: str
    model: str = ""
    guarantee: str = ""


@dataclass
class Tally:
    """No order of `add` can lose a failure or a doubt, or turn what was not seen into evidence."""

    outcomes: dict[Place, Outcome] = field(default_factory=dict)
    states: Counter[Place] = field(default_factory=Counter)
    unexplained: Counter[Place] = field(default_factory=Counter)
    """The failing states that no finding accounts for. Their cells cannot pass."""
    coverage: dict[Place, Covered] = field(default_factory=dict)
    code: dict[str, Code] = field(default_factory=dict)
    largest: Counter[str] = field(default_factory=Counter)
    checks: defaultdict[str, Distinct] = field(default_factory=lambda: defaultdict(Distinct))
    """The recoveries of the search, by mode."""
    images: Distinct = field(default_factory=Distinct)
    checks_to_first_failure: int | None = None
    modes: dict[str, Mode] = field(default_factory=dict)
    findings: dict[str, Finding] = field(default_factory=dict)
    allowed_losses: dict[str, Finding] = field(default_factory=dict)
    cases: dict[str, Case] = field(default_factory=dict)
    """These three are keyed by `Finding.id`."""
    evidence: dict[str, Evidence] = field(default_factory=dict)
    flips: int = 0
    recordings: int = 0
    exhaustive: bool = True
    doubts: list[str] = field(default_factory=list)
    caps: list[str] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)

    @property
    def check_count(self) -> int:
        return sum(map(len, self.checks.values()))

    def count(self, place: Place, outcome: Outcome = "pass", states: int = 0) -> None:
        self.outcomes[place] = worst((self.outcomes.get(place, outcome), outcome))
        self.states[place] += states

    def fail(self, place: Place, states: int = 1) -> None:
        """Note failing states, which `explain` must account for."""
        self.unexplained[place] += states
        if self.checks_to_first_failure is None:
            self.checks_to_first_failure = self.check_count

    def explain(self, place: Place, outcome: Outcome, states: int = 0) -> None:
        """Say what failing states have turned out to be."""
        self.unexplained[place] -= states
        self.count(place, outcome)

    def need(self, name: str, evidence: Evidence) -> None:
        """Note whether this part of the run has seen something that some part should."""
        if name not in self.evidence or evidence.seen:
            self.evidence[name] = evidence

    def keep(self, case: Case, allowed: bool = False) -> None:
        self._keep(self.allowed_losses if allowed else self.findings, case.finding, case)

    def _keep(self, findings: dict[str, Finding], new: Finding, case: Case | None) -> None:
        """A cause is shown by the case that a run on one worker would have come to first."""
        old = findings.get(new.id)
        if old is None or _order(new) < _order(old):
            self.cases.pop(new.id, None)
            if case is not None:
                self.cases[new.id] = case
        findings[new.id] = new if old is None else _joined(*sorted((old, new), key=_order))

    def add(self, other: "Tally") -> None:
        if self.checks_to_first_failure is None and other.checks_to_first_failure is not None:
            self.checks_to_first_failure = self.check_count + other.checks_to_first_failure
        for place, outcome in other.outcomes.items():
            self.count(place, outcome, other.states[place])
        self.unexplained.update(other.unexplained)
        for place, covered in other.coverage.items():
            self.coverage[place] = covered.joined(self.coverage.get(place))
        for file, code in other.code.items():
            self.code[file] = joined(code, self.code.get(file))
        self.largest |= other.largest
        for name, checks in other.checks.items():
            self.checks[name].add(checks)
        self.images.add(other.images)
        for name, mode in other.modes.items():
            self.modes[name] = _joined_mode(self.modes.get(name), mode)
        self.add_findings(other)
        for name, evidence in other.evidence.items():
            self.need(name, evidence)
        self.flips += other.flips
        self.recordings += other.recordings
        self.exhaustive &= other.exhaustive
        for texts in ("doubts", "caps", "untested", "notes", "models", "devices"):
            if more := getattr(other, texts):
                setattr(self, texts, _distinct([*getattr(self, texts), *more]))

    def add_findings(self, other: "Tally") -> None:
        for name, finding in other.findings.items():
            self._keep(self.findings, finding, other.cases.get(name))
        for name, finding in other.allowed_losses.items():
            self._keep(self.allowed_losses, finding, other.cases.get(name))

    @staticmethod
    def of(report: Report) -> "Tally":
        """The reverse of `report`, without the cases."""
        scope = report.scope
        tally = Tally(
            coverage={Place(c.mode, c.fault, c.model): Covered.of(c) for c in report.coverage},
            code=dict(report.code),
            largest=Counter(report.largest),
            images=Distinct(scope.distinct_states),
            checks_to_first_failure=report.first_failure and report.first_failure[1],
            modes=dict(report.modes),
            findings={finding.id: finding for finding in report.findings},
            allowed_losses={finding.id: finding for finding in report.allowed_losses},
            evidence=dict(report.evidence),
            flips=report.flips,
            recordings=scope.histories,
            exhaustive=scope.exhaustive,
            doubts=list(report.inconclusive),
            caps=list(report.caps),
            untested=list(scope.not_tested),
            notes=list(report.notes),
            models=list(scope.models),
            devices=list(scope.devices),
        )
        for cell in report.grid:
            place = Place(cell.mode, cell.fault, cell.model, cell.guarantee)
            tally.count(place, cell.outcome, cell.states)
        for name, mode in report.modes.items():
            tally.checks[name].add(Distinct(mode.states_checked))
        tally.checks[""].add(Distinct(report.states_checked - tally.check_count))
        return tally

    def report(self, heading: Report) -> Report:
        """`heading`, which says what was run, with the evidence. Its verdict is not yet settled."""
        is_part = heading.shard is not None or bool(heading.merged_shards)
        coverage = [self.coverage[place].row(*place[:3], is_part) for place in self._sorted(True)]
        return replace(
            heading,
            states_checked=self.check_count,
            modes={
                name: replace(mode, states_checked=len(self.checks[name]))
                for name, mode in self.modes.items()
            },
            grid=[self._cell(place) for place in self._sorted(False)],
            coverage=coverage,
            code=dict(sorted(self.code.items())),
            largest=dict(sorted(self.largest.items())),
            findings=sorted(self.findings.values(), key=_position),
            allowed_losses=sorted(self.allowed_losses.values(), key=_position),
            evidence=dict(self.evidence),
            flips=self.flips,
            inconclusive=_few(self.doubts),
            caps=_few(self.caps),
            notes=_few(self.notes, _MAX_NOTES),
            scope=replace(
                heading.scope,
                histories=self.recordings,
                distinct_states=min(len(self.images), self.check_count),
                exhaustive=self.exhaustive and not (self.doubts or self.caps),
                models=sorted(_distinct(self.models), key=_model_rank),
                devices=_distinct(self.devices),
                not_tested=_few(self.untested, _MAX_NOTES),
            ),
        )

    def _sorted(self, of_coverage: bool) -> list[Place]:
        modes = list(self.modes)
        places = self.coverage if of_coverage else {**self.outcomes, **+self.unexplained}
        return sorted(
            places,
            key=lambda p: ([*modes, p.mode].index(p.mode), rank(p.fault), _model_rank(p.model)),
        )

    def _cell(self, place: Place) -> Cell:
        outcome = self.outcomes.get(place, "pass")
        if self.unexplained[place] > 0:
            outcome = worst((outcome, "inconclusive"))
        return Cell(**place._asdict(), outcome=outcome, states=self.states[place])


def _model_rank(name: str) -> int:
    return ["", *MODELS, name].index(name)


def _order(finding: Finding) -> tuple[int, ...]:
    model = min(map(_model_rank, finding.models), default=0)
    size = finding.steps, model, len(finding.operations)
    if finding.causes:
        return finding.example or 0, *size
    return rank(finding.fault), bool(finding.cut_short), finding.example or 0, *size


def _position(finding: Finding) -> tuple[int, str, int, str]:
    return rank(finding.fault), finding.kind, finding.steps, finding.id


def _joined(first: Finding, other: Finding) -> Finding:
    if first.causes:  # only the first example of a machine's cause is shrunk, so only it counts
        return replace(first, states=first.states + other.states)
    models = first.models + other.models * (other.fault == first.fault)
    return replace(
        first,
        states=first.states + other.states,
        models=sorted(set(models), key=_model_rank),
        aliases=sorted({*first.aliases, *other.aliases}),
        repeats=max(first.repeats, other.repeats),
        confirmations=list(dict.fromkeys(first.confirmations + other.confirmations)),
        known=first.known and other.known,
    )


def _joined_mode(old: Mode | None, new: Mode) -> Mode:
    if old is None:
        return new
    phases = {name: old.phases.get(name, 0) + new.phases.get(name, 0) for name in old.phases}
    return replace(
        old,
        acked_lost_max=max(old.acked_lost_max, new.acked_lost_max),
        damaged_states_lost=old.damaged_states_lost + new.damaged_states_lost,
        # Costs are compared across modes, so they are not averaged over different machines.
        costs=old.costs or new.costs,
        phases=new.phases | phases,
    )


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _few(texts: list[str], most: int = _MAX_SENTENCES) -> list[str]:
    distinct = _distinct(texts)
    return distinct[:most] + [f"{len(distinct) - most:,} more of the kind"] * (len(distinct) > most)
