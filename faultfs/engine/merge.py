"""Joins the reports of a run's shards into the report of the whole run."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import structs

from faultfs.models import MODELS
from faultfs.report.schema import Cell, Finding, Mode, Report, Scope, Shard
from faultfs.report.verdict import worst

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def merge(sources: Sequence[tuple[str, Report]]) -> Report:
    """Merge reports, each given with the name of its file.

    A report that does not belong makes the result inconclusive. Its counts are left out, but its
    findings are real, and stay.
    """
    sources = sorted(sources, key=lambda source: _shards(source[1])[0].index)
    runs = _grouped((report for _, report in sources), lambda report: repr(_run(report)))
    reference = max(runs.values(), key=len)[0]
    members, problems, present = [], [], set[Shard]()
    for name, report in sources:
        theirs, ours = _run(report), _run(reference)
        if differences := [label for label in ours if theirs[label] != ours[label]]:
            problems.append(f"{name} is from another run: it differs in {', '.join(differences)}.")
        elif present & set(_shards(report)):
            problems.append(f"{name} repeats a shard that another report holds.")
        else:
            members.append(report)
            present.update(_shards(report))
    merged = _join(members, [report for _, report in sources])
    merged.inconclusive += problems
    if reference.shard or reference.merged_shards:
        merged.merged_shards = sorted(present, key=lambda shard: shard.index)
    whole = len(present) == _shards(reference)[0].count
    merged.scope.exhaustive &= whole
    return merged


def _shards(report: Report) -> list[Shard]:
    return report.merged_shards or [report.shard or Shard(1, 1)]


def _run(report: Report) -> dict[str, object]:
    return {
        "command": report.command,
        "target": report.target,
        "seed": report.seed,
        "number of shards": _shards(report)[0].count,
        "version of faultfs": report.versions.get("faultfs"),
        "options or code": report.run_key,
    }


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> Mapping[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _union(lists: Iterable[Iterable[K]]) -> list[K]:
    return list(dict.fromkeys(item for items in lists for item in items))


def _join(members: list[Report], everyone: list[Report]) -> Report:
    scope = _join_scopes([report.scope for report in members], members[0].command)
    cells = sorted(
        (cell for report in members for cell in report.grid),
        key=lambda cell: (
            _position(cell.mode, members[0].modes),
            _position(cell.fault, scope.faults),
            _position(cell.model, MODELS),
        ),
    )
    places = _grouped(cells, lambda cell: (cell.mode, cell.fault, cell.model, cell.guarantee))
    return structs.replace(
        members[0],
        shard=None,
        first_failure=members[0].first_failure if len(members) == 1 else None,
        workers=sum(report.workers for report in members),
        states_checked=sum(report.states_checked for report in members),
        seconds=max(report.seconds for report in members),
        modes={
            name: _join_modes([report.modes[name] for report in members if name in report.modes])
            for name in _union(report.modes for report in members)
        },
        grid=[_join_cells(group) for group in places.values()],
        findings=_join_findings((f for r in everyone for f in r.findings), scope.faults),
        allowed_losses=_join_findings((f for r in members for f in r.allowed_losses), scope.faults),
        inconclusive=_union(report.inconclusive for report in members),
        interrupted=any(report.interrupted for report in members),
        scope=scope,
        notes=_union(report.notes for report in members),
    )


def _join_cells(cells: list[Cell]) -> Cell:
    outcome = worst(cell.outcome for cell in cells)
    return structs.replace(cells[0], outcome=outcome, states=sum(cell.states for cell in cells))


def _join_modes(modes: list[Mode]) -> Mode:
    return structs.replace(
        modes[0],
        states_checked=sum(mode.states_checked for mode in modes),
        acked_lost_max=max(mode.acked_lost_max for mode in modes),
        # Costs are compared across modes, so they are not averaged over different machines.
        costs=next((mode.costs for mode in modes if mode.costs), []),
        phases={
            phase: sum(mode.phases.get(phase, 0) for mode in modes)
            for phase in _union(mode.phases for mode in modes)
        },
    )


def _join_scopes(scopes: list[Scope], command: str) -> Scope:
    # Shards of `verify` make different histories. Those of `run` share out one trace's states.
    total: Callable[[list[int]], int] = sum if command == "verify" else max
    return Scope(
        histories=total([scope.histories for scope in scopes]),
        cut_points=total([scope.cut_points for scope in scopes]),
        distinct_states=sum(scope.distinct_states for scope in scopes),
        exhaustive=all(scope.exhaustive for scope in scopes),
        faults=_union(scope.faults for scope in scopes),
        models=_union(scope.models for scope in scopes),
        devices=_union(scope.devices for scope in scopes),
        not_tested=_union(scope.not_tested for scope in scopes),
    )


def _join_findings(findings: Iterable[Finding], faults: list[str]) -> list[Finding]:
    """One for each cause, shown by the case that a run without shards would have come to first."""

    def rank(finding: Finding) -> tuple[int, ...]:
        fault = _position(finding.fault, faults)
        model = min((_position(model, MODELS) for model in finding.models), default=0)
        return finding.example or 0, fault, finding.steps, model, len(finding.operations)

    joined = []
    for group in _grouped(sorted(findings, key=rank), lambda finding: finding.id).values():
        alike = [finding for finding in group if finding.fault == group[0].fault]
        models = _union(finding.models for finding in alike)
        joined.append(
            structs.replace(
                group[0],
                states=sum(finding.states for finding in group),
                models=sorted(models, key=lambda model: _position(model, MODELS)),
                confirmations=_union(finding.confirmations for finding in group),
                known=all(finding.known for finding in group),
            )
        )
    return sorted(joined, key=lambda finding: _position(finding.fault, faults))


def _position(name: str, order: Iterable[str]) -> int:
    """Faults and models are listed from the mildest."""
    return [*order, name].index(name)
