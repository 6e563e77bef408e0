import pytest

from ci.survey import __main__ as survey
from ci.survey import crashes, results, table
from ci.survey.catalog import ADAPTERS, FAULTS, STORES
from ci.survey.results import Cell, Results, Row
from faultfs import cli
from faultfs.engine.case import Case
from faultfs.report.schema import Confirmation, Mode, Report, Scope
from tests.faultfs.report.samples import finding

CELLS = [
    (name, mode, fault, results.load(results.SAVED, name).row(mode).cells.get(fault))
    for name, store in STORES.items()
    for mode in store.modes
    for fault in FAULTS
]


def test_the_page_holds_the_table_of_the_saved_results():
    assert table.page(results.SAVED) == table.PAGE.read_text()
    assert "not run" not in table.PAGE.read_text()


def test_every_adapter_is_surveyed():
    surveyed = {store.adapter.partition(":")[0] for store in STORES.values()}
    assert surveyed == {path.name for path in ADAPTERS.glob("*.py")}


def test_exactly_the_findings_that_contradict_a_manual_have_a_case():
    cases = {
        cell.case
        for name, mode, fault, cell in CELLS
        if cell.needs == fault and STORES[name].modes[mode].covers(fault)
    }
    assert cases == {path.name for path in results.SAVED.glob("cases/*")}


def test_no_saved_file_has_a_path_of_the_computer_that_made_it():
    for path in results.SAVED.parent.rglob("*.json"):
        assert crashes.without_folders(path.read_text()) == path.read_text()
    assert crashes.without_folders('File "/a/b-c/d.py" (db/e/f)') == 'File "d.py" (db/e/f)'


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        ({"verdict": "pass"}, "ok (5)"),
        ({"verdict": "pass", "modes": {"m": Mode(acked_lost_max=1)}}, "loses the last (5)"),
        ({"inconclusive": ["A state was not recorded."]}, "inconclusive"),
        ({"modes": {"m": Mode()}, "scope": Scope(faults=["fsync"])}, "inconclusive: no such call"),
        ({"findings": [finding(kind="lost", fault="power")]}, "lost, not promised"),
        ({"findings": [finding(kind="corrupt", fault="kill")]}, "corrupt, as after a kill"),
        ({"findings": [finding(fault="recovery")]}, "inconclusive: a crash fails first"),
    ],
)
def test_only_a_pass_is_ok(parts, text, tmp_path):
    report = Report(command="verify", target="", seed=0, states_checked=5, **parts)
    assert table.cell_text(crashes.cell_of(report), "power", tmp_path) == text


@pytest.mark.parametrize(
    ("attempts", "end"),
    [([], "by the model"), ([False], "by the model"), ([False, True], "on real fs1")],
)
def test_a_contradiction_is_a_fact_only_once_it_was_reproduced(attempts, end, tmp_path):
    noted = [Confirmation(f"fs{index}", "", seen) for index, seen in enumerate(attempts)]
    case = Case(kind="machine", target={}, finding=finding(confirmations=noted), files=None)
    case.save(results.case_path(tmp_path, "c.json"))
    cell = Cell("lost", 5, needs="power", case="c.json")
    assert table.cell_text(cell, "power", tmp_path).endswith(end)


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("ok", "ok", cli.PASS),
        ("lost", "corrupt", cli.PASS),
        ("ok", "lost", cli.FINDING),
        ("ok", "inconclusive", cli.FINDING),
        ("corrupt", "ok", cli.FINDING),
        (None, "ok", cli.FINDING),
        ("ok", None, cli.FINDING),
    ],
)
def test_any_other_verdict_than_the_baselines_fails(old, new, status, tmp_path):
    for name, outcome in (("old", old), ("new", new)):
        cells = {"kill": Cell(outcome, 5)} if outcome else {}
        results.save(Results(rows={"default": Row(cells)}), tmp_path / name, "duckdb")
    folders = [f"--baseline={tmp_path}/old", f"--out={tmp_path}/new"]
    assert survey.main(["duckdb", "--fault=kill", "--only=confirm", *folders]) == status


@pytest.mark.parametrize("line", ["nosuch", "lmdb --mode wal-full", f"--baseline {results.SAVED}"])
def test_a_wrong_call_is_refused(line):
    with pytest.raises(SystemExit, match="2"):
        survey.parse(line.split())


@pytest.mark.needs("strace")
@pytest.mark.slow
def test_one_cell_runs_and_leaves_the_others_as_they_were(tmp_path):
    results.save(Results(rows={"sync": Row({"kill": Cell("ok", 5)})}), tmp_path, "dbm")
    argv = ["dbm", "--mode=sync", "--fault=power", "--only=crashes", "--only=speed"]
    assert survey.main([*argv, "--examples=1", f"--out={tmp_path}"]) == cli.PASS
    row = results.load(tmp_path, "dbm").row("sync")
    assert (row.cells["kill"], row.cells["power"].verdict) == (Cell("ok", 5), "broken")
    assert row.commits_per_second > 0
