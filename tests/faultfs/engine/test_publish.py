import json
import os
from pathlib import Path

import pytest

from faultfs import cli
from faultfs.engine.case import Case
from faultfs.engine.publish import conclude, publish
from faultfs.errors import UsageError
from faultfs.report.folder import load_report
from faultfs.report.schema import Cell, Mode, Scope, Shard
from faultfs.report.verdict import doubts, settle
from tests.faultfs.report.samples import case, finding, run_report, verify_report

FILES = ["junit.xml", "report.html", "report.json", "summary.md"]


def cell(outcome):
    return Cell(fault="kill", outcome=outcome, states=1)


@pytest.mark.parametrize(
    ("report", "verdict", "status"),
    [
        (verify_report(), "pass", 0),
        (verify_report(finding()), "fail", 1),
        (verify_report(finding(), inconclusive=["Out of time."]), "fail", 1),
        (verify_report(inconclusive=["Out of time."]), "inconclusive", 4),
        (verify_report(interrupted=True), "inconclusive", 130),
        (verify_report(modes={"no-sync": Mode(phases={"growth": 0})}), "inconclusive", 4),
        (verify_report(scope=Scope(faults=["kill", "capacity"])), "inconclusive", 4),
        (run_report(states_checked=0), "inconclusive", 4),
        (run_report(states_checked=0, shard=Shard(1, 1)), "inconclusive", 4),
        (run_report(states_checked=0, shard=Shard(9, 9)), "pass", 0),
        (run_report(grid=[cell("inconclusive")]), "inconclusive", 4),
        (run_report(grid=[cell("corrupt")]), "inconclusive", 4),
    ],
)
def test_verdict_and_exit_status(report, verdict, status, tmp_path, capsys):
    assert conclude(report, {}, tmp_path) == status
    assert json.loads((tmp_path / "report.json").read_text())["verdict"] == verdict
    out = capsys.readouterr().out
    assert f"\n{verdict.upper()}: " in out
    assert all(doubt in out for doubt in doubts(report))


def test_only_findings_that_the_baseline_lacks_fail():
    baseline = verify_report(finding(id="old"))
    report = verify_report(finding(id="old"))
    settle(report, baseline)
    assert report.verdict == "pass"
    report = verify_report(finding(id="old"), finding(id="new"))
    settle(report, baseline)
    assert report.verdict == "fail"
    assert [(f.id, f.known) for f in report.findings] == [("new", False), ("old", True)]


@pytest.mark.parametrize("worse", [finding(id="old", kind="corrupt"), finding(id="a110")])
def test_a_baseline_does_not_excuse_what_has_become_worse(worse):
    report = verify_report(worse)
    settle(report, verify_report(finding(id="old")))
    assert report.verdict == "fail"


def test_a_baseline_does_not_turn_a_doubt_into_a_pass():
    report = verify_report(finding(), inconclusive=["Out of time."])
    settle(report, verify_report(finding()))
    assert report.verdict == "inconclusive"


def test_cases_are_saved_relative_to_the_report_whatever_their_id(tmp_path):
    found = finding(id="../odd")
    publish(verify_report(found), {found.id: case(found)}, tmp_path / "out")
    saved = tmp_path / "out" / load_report(tmp_path / "out").findings[0].case
    assert saved.parent == tmp_path / "out" / "cases"
    assert Case.load(saved).finding.id == "../odd"


def test_a_new_report_replaces_the_old_one_and_keeps_its_cases(tmp_path):
    publish(verify_report(finding()), {"9f2c": case(finding())}, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    publish(verify_report(), {}, tmp_path)
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.*")}
    assert left == {*FILES, "notes.txt", "cases/9f2c.json"}


@pytest.mark.parametrize("name", [*FILES, "cases"])
def test_a_users_file_with_one_of_our_names_is_not_overwritten(name, tmp_path):
    (tmp_path / name).write_text('{"format": 1}')
    with pytest.raises(UsageError, match="another --out"):
        publish(verify_report(), {}, tmp_path)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [(name, '{"format": 1}')]


def test_the_verdict_is_printed_even_if_it_cannot_be_written(tmp_path, capsys):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError):
        conclude(verify_report(finding()), {}, tmp_path / "file" / "out")
    assert "FAIL: 1 finding" in capsys.readouterr().out


def test_a_closed_pipe_does_not_change_the_exit_status(tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as stream, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", stream)
        assert conclude(verify_report(finding()), {}, tmp_path) == 1


def test_every_rendering_is_made_again_from_the_json_alone(tmp_path):
    publish(verify_report(finding()), {"9f2c": case(finding())}, tmp_path)
    before = {name: (tmp_path / name).read_text() for name in FILES}
    for name in set(FILES) - {"report.json"}:
        (tmp_path / name).unlink()
    assert cli.main(["report", str(tmp_path), "--out", str(tmp_path)]) == 1
    assert {name: (tmp_path / name).read_text() for name in FILES} == before


def test_a_report_of_format_1_opens(tmp_path, capsys):
    sample = Path(__file__).parents[1] / "report/format-1"
    assert cli.main(["report", str(sample), "--out", str(tmp_path)]) == 1
    assert f"faultfs replay {tmp_path}/cases/" in capsys.readouterr().out
