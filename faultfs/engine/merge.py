"""Joins the reports of a run's shards into the report of the whole run."""

from collections.abc import Sequence

from msgspec.structs import replace

from faultfs.engine.tally import Tally
from faultfs.explore.sampling import grouped
from faultfs.report.schema import Report, Shard


def merge(sources: Sequence[tuple[str, Report]]) -> Report:
    """Merge reports, each given with the name of its file.

    A report that does not belong makes the result inconclusive. Its counts are left out, but its
    findings are real, and stay.
    """
    sources = sorted(sources, key=lambda source: _shards(source[1])[0].index)
    runs = grouped((report for _, report in sources), lambda report: repr(_run(report)))
    reference = max(runs, key=len)[0]
    tally, members, present = Tally(), [], set[Shard]()
    for name, report in sources:
        theirs, ours = _run(report), _run(reference)
        if differences := [label for label in ours if theirs[label] != ours[label]]:
            tally.doubts.append(
                f"{name} is from another run: it differs in {', '.join(differences)}."
            )
        elif present & set(_shards(report)):
            tally.doubts.append(f"{name} repeats a shard that another report holds.")
        else:
            tally.add(Tally.of(report))
            members.append(report)
            present.update(_shards(report))
            continue
        tally.add_findings(Tally.of(report))
    tally.exhaustive &= len(present) == _shards(reference)[0].count
    heading = joined_heading(members)
    if reference.shard or reference.merged_shards:
        heading.merged_shards = sorted(present, key=lambda shard: shard.index)
    # Shards of `verify` make different histories. Those of `run` share out one trace's states.
    if heading.command == "run":
        heading.scope.cut_points = max(report.scope.cut_points for report in members)
    return tally.report(heading)


def joined_heading(parts: Sequence[Report]) -> Report:
    """What the parts of a run, which ran side by side, say besides their evidence."""
    failures = [report.first_failure for report in parts if report.first_failure]
    return replace(
        parts[0],
        shard=None,
        first_failure=min(failures, default=None),
        workers=sum(report.workers for report in parts),
        seconds=max(report.seconds for report in parts),
        guarantees={name: text for report in parts for name, text in report.guarantees.items()},
        interrupted=any(report.interrupted for report in parts),
        scope=replace(parts[0].scope, cut_points=sum(r.scope.cut_points for r in parts)),
    )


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
