import json
from pathlib import Path

import pytest

from faultfs import cli
from faultfs.engine.case import Case
from faultfs.engine.publish import publish
from faultfs.report.folder import load_report
from faultfs.report.schema import Mode, Scope, Shard
from tests.faultfs.report.samples import case, finding, run_report, verify_report


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shard(tmp_path_factory):
    def write(index, count, *findings, make=verify_report, **changes):
        out = tmp_path_factory.mktemp("shard")
        report = make(*findings, shard=Shard(index, count), **changes)
        publish(report, {found.id: case(found) for found in findings}, out)
        return out

    return write


def merged(*arguments, out="merged"):
    status = cli.main(["report", *map(str, arguments), "--out", out])
    return status, load_report(Path(out))


def test_counts_add_up_and_the_worst_outcome_stays(shard):
    status, report = merged(shard(2, 2, finding()), shard(1, 2) / "report.json")
    assert (status, report.shard, report.states_checked) == (1, None, 48000)
    assert report.modes["no-sync"].states_checked == 16000
    assert report.modes["no-sync"].acked_lost_max == 7
    assert report.modes["no-sync"].phases == {"checkpoint": 1800, "growth": 80}
    assert report.scope.histories == 600
    assert {cell.states for cell in report.grid} == {2000}
    assert [cell.outcome for cell in report.grid if cell.outcome != "pass"] == ["lost", "allowed"]


def test_shards_of_a_program_count_the_cuts_of_its_trace_once(shard):
    status, report = merged(shard(1, 2, make=run_report), shard(2, 2, make=run_report))
    assert (status, report.scope.cut_points, report.scope.exhaustive) == (0, 5, True)


def test_one_cause_is_one_finding_with_the_case_found_first(shard, tmp_path):
    late = finding(example=8, summary="late", models=["posix"], states=2)
    early = finding(example=3, summary="early", models=["xfs"], states=5)
    _, report = merged(shard(1, 2, late), shard(2, 2, early))
    [found] = report.findings
    assert (found.summary, found.states, found.models) == ("early", 7, ["xfs", "posix"])
    assert Case.load(tmp_path / "merged" / found.case).target == {"summary": "early"}


def test_a_missing_shard_is_inconclusive_until_it_is_added(shard, capsys):
    assert merged(shard(1, 3), shard(3, 3), out="part")[0] == 4
    assert "Missing: 2." in capsys.readouterr().out
    assert merged("part", out="again")[0] == 4
    assert merged("part", shard(2, 3))[0] == 0


def test_one_shard_alone_is_inconclusive(shard):
    assert merged(shard(1, 2))[0] == 4


def test_a_repeated_shard_is_inconclusive_and_counted_once(shard):
    status, report = merged(shard(1, 2), shard(1, 2), shard(2, 2))
    assert (status, report.states_checked) == (4, 48000)


@pytest.mark.parametrize(
    ("count", "changes", "named"),
    [
        (2, {"seed": 2}, "seed"),
        (2, {"target": "other"}, "target"),
        (2, {"run_key": "other"}, "options"),
        (2, {"versions": {"faultfs": "0"}}, "version"),
        (3, {}, "number of shards"),
    ],
)
def test_a_shard_of_another_run_is_inconclusive(shard, count, changes, named):
    status, report = merged(shard(1, 2), shard(2, count, **changes))
    assert (status, report.states_checked) == (4, 24000)
    assert named in report.inconclusive[0]


def test_a_finding_fails_the_merge_even_from_a_mismatched_shard(shard):
    assert merged(shard(1, 2), shard(2, 2, finding(), seed=2))[0] == 1


def test_an_interrupted_shard_is_inconclusive(shard):
    assert merged(shard(1, 2), shard(2, 2, interrupted=True))[0] == 4


@pytest.mark.parametrize(("cuts", "status"), [(0, 4), (1, 0)])
def test_a_phase_must_be_cut_in_some_shard(shard, cuts, status):
    shards = [
        shard(index, 2, modes={"m": Mode(phases={"growth": count})}, scope=Scope())
        for index, count in ((1, 0), (2, cuts))
    ]
    assert merged(*shards)[0] == status


def test_a_baseline_applies_to_the_merge(shard):
    shards = shard(1, 2, finding()), shard(2, 2)
    merged(*shards, out="baseline")
    assert merged(*shards, "--baseline", "baseline/report.json")[0] == 0
    assert merged("merged", "--baseline", shards[1], out="strict")[0] == 1


def test_a_finding_outlasts_the_loss_of_its_case(shard):
    only = shard(1, 1, finding())
    (only / "cases/9f2c.json").unlink()
    status, report = merged(only)
    assert (status, report.findings[0].case) == (1, "")
    assert "9f2c.json" in report.notes[0]


def test_merging_does_not_overwrite_one_of_its_shards(shard):
    first = shard(1, 2)
    status, report = merged(first, shard(2, 2), out=str(first))
    assert (status, report.shard) == (2, Shard(1, 2))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"format": 99}, "Upgrade"),
        ({"grid": 3}, "damaged"),
        ({"shard": {"index": 3, "count": 2}}, "damaged"),
        ({"findings": [{"id": "x"}]}, "damaged"),
    ],
)
def test_a_damaged_report_is_the_users_error(shard, damage, message, capsys):
    path = shard(1, 1) / "report.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    assert cli.main(["report", str(path)]) == 2
    assert message in capsys.readouterr().err
