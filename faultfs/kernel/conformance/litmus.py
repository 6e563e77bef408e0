"""Counts how many of the failures that a model allows its file system really shows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from faultfs import program
from faultfs.errors import InconclusiveError
from faultfs.kernel.examination import examine
from faultfs.program import Options, Program
from faultfs.report.schema import Finding, Report

_STATES_WHERE_ALLOWED = 1000
_STATES_WHERE_FORBIDDEN = 150


@dataclass
class Outcomes:
    """The names of scenarios. Each has one outcome: that its check fails."""

    seen: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    """Allowed by the model."""
    forbidden: list[str] = field(default_factory=list)
    misses: list[str] = field(default_factory=list)
    """Forbidden by the model, and seen."""


def outcomes(scenarios: Iterable[Path], fs: str, seed: int) -> Outcomes:
    found = Outcomes()
    for path in scenarios:
        scenario = Program.of_scenario(path)
        options = Options(faults=("power",), models=(fs,), seed=seed)
        allowed = _decided(program.examine(scenario, options)[0]).findings
        options = replace(
            options, states=_STATES_WHERE_ALLOWED if allowed else _STATES_WHERE_FORBIDDEN
        )
        sought: list[Finding | None] = [*allowed] or [None]
        seen = any(
            _decided(examine(scenario, options, fs, toward=finding)[0]).findings
            for finding in sought
        )
        lists = (found.seen, found.unseen) if allowed else (found.misses, found.forbidden)
        lists[not seen].append(path.stem)
    return found


def _decided(report: Report) -> Report:
    if report.interrupted:
        raise KeyboardInterrupt
    if report.verdict == "inconclusive":
        raise InconclusiveError(f"{report.target}: {' '.join(report.inconclusive)}")
    return report
