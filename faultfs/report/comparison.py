"""What each mode can lose, beside what it gains."""

from dataclasses import dataclass

from faultfs.report.answers import Answer, for_mode
from faultfs.report.schema import HARMED, Cost, Report
from faultfs.report.words import figure, line, mode_label
from faultfs.text import counted


@dataclass(frozen=True)
class Speed:
    ratio: str
    """Beside the safest mode, such as `15x`."""
    rate: str
    p99: str
    syncs: str
    share: float
    """Of the fastest mode's rate on as many threads."""


@dataclass(frozen=True)
class ModeRow:
    label: str
    setting: str
    loss: str
    answer: Answer
    speeds: list[Speed | None]
    """One for each column of `Comparison.threads`."""


@dataclass(frozen=True)
class Comparison:
    threads: list[str]
    rows: list[ModeRow]
    footnote: str
    """How to read the speeds."""


def comparison(report: Report) -> Comparison | None:
    """None if the modes have no setting, bound or cost, which leaves only their answers."""
    modes = report.modes
    if not any(mode.setting or mode.bound or mode.promise or mode.costs for mode in modes.values()):
        return None
    costs = {name: {cost.threads: cost for cost in mode.costs} for name, mode in modes.items()}
    counts = sorted({threads for by_threads in costs.values() for threads in by_threads})
    safest = min(modes, key=lambda name: (not costs[name], _harmed_cells(report, name)))
    rows = []
    for name, mode in modes.items():
        answer = for_mode(report, name)
        speeds = [_speed(costs, name, safest, threads) for threads in counts]
        label = mode_label(report, name) or "default"
        setting = "" if mode.setting == name else line(mode.setting, 200)
        rows.append(ModeRow(label, setting, _loss(report, name, answer), answer, speeds))
    footnote = (
        f"Commits a second on the tested disk; 1x is {line(safest, 80) or 'default'}; "
        "99% took at most p99."
    )
    threads = [counted(count, "thread") for count in counts]
    return Comparison(threads, rows, footnote if counts else "")


def _harmed_cells(report: Report, mode: str) -> int:
    """A cell with no verdict does not count, or the least tested mode would seem the safest."""
    cells = (cell for cell in report.grid if cell.mode == mode and not cell.is_allowed_damage)
    return sum(cell.outcome in HARMED for cell in cells)


def _loss(report: Report, name: str, answer: Answer) -> str:
    """A mode's bound is a claim, which only a pass that has cut the power supports."""
    claim = line(report.modes[name].bound or report.modes[name].promise)
    if not claim:
        return claim
    if answer.outcome in ("pass", "allowed"):
        lost_power = any(c.mode == name and c.fault == "power" and c.states for c in report.grid)
        return claim if lost_power else f"Promised, but no power loss was tried: {claim}"
    if answer.outcome == "inconclusive":
        return f"Promised, but not shown: {claim}"
    return f"No bound, as this mode failed. It promised: {claim}"


def _speed(costs: dict[str, dict[int, Cost]], name: str, safest: str, threads: int) -> Speed | None:
    rates = {mode: c[threads].commits_per_second for mode, c in costs.items() if threads in c}
    if name not in rates:
        return None
    ratio = rates[name] / rates[safest] if rates.get(safest) else 0
    cost = costs[name][threads]
    return Speed(
        ratio=(f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2g}x") if ratio else "",
        rate=f"{figure(rates[name])}/s",
        p99=f"p99 {figure(cost.p99_ms)} ms",
        syncs=f"{figure(cost.syncs_per_commit)} syncs/commit",
        share=rates[name] / (max(rates.values()) or 1),
    )
