"""`faultfs verify`, `replay` and `score` on machines, as a user calls them."""

import bdb
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from faultfs.cli import main
from tests.faultfs.processes.pool.cluster import cluster

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "docs" / "examples"
TOY = "tests.faultfs.machine.toys:RegisterMachine"
PLANTED = [TOY, "--plant", "no-directory-sync", "--examples", "22", "--model", "ext4"]


def verify(out, *args, status):
    assert main(["verify", *map(str, args), "--out", str(out)]) == status
    return json.loads((out / "report.json").read_text())


def essence(out):
    report = json.loads((out / "report.json").read_text())
    cases = {path.name: json.loads(path.read_text()) for path in (out / "cases").iterdir()}
    cells = sorted(tuple(cell.values()) for cell in report["grid"])
    return report["states_checked"], report["modes"], cells, cases


def command(*args, cwd):
    argv = [sys.executable, "-P", "-m", "faultfs", *map(str, args)]
    return subprocess.run(argv, cwd=cwd, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    out = tmp_path_factory.mktemp("planted")
    verify(out, *PLANTED, "--workers", 1, status=1)
    return out


@pytest.fixture
def case(planted):
    return min((planted / "cases").iterdir())


@pytest.mark.slow
def test_any_number_of_workers_gives_the_same_states_and_cases(planted, tmp_path):
    verify(tmp_path, *PLANTED, "--workers", 3, status=1)
    assert essence(tmp_path) == essence(planted)


@pytest.mark.slow
def test_merged_shards_give_the_same_states_and_cases(planted, tmp_path):
    for index in (1, 2, 3):
        verify(tmp_path / str(index), *PLANTED, "--shard", f"{index}/3", status=1)
    shards = [str(tmp_path / name / "report.json") for name in "123"]
    assert main(["report", *shards, "--out", str(tmp_path / "all")]) == 1
    assert essence(tmp_path / "all") == essence(planted)


@pytest.mark.slow
def test_dask_gives_the_same_states_and_cases(planted, tmp_path):
    with cluster(tmp_path) as running:
        verify(tmp_path / "out", *PLANTED, "--scheduler", running.scheduler_address, status=1)
    assert essence(tmp_path / "out") == essence(planted)


def test_a_finding_keeps_its_id_on_another_seed_so_a_baseline_knows_it(planted, tmp_path):
    report = verify(tmp_path, *PLANTED, "--seed", 4, "--baseline", planted, status=0)
    assert report["findings"]


def test_a_timed_run_ends_soon_after_a_failure(tmp_path):
    report = verify(tmp_path, TOY, "--plant", "no-file-sync", "--time", 10_000, status=1)
    assert "ended soon after its first failure" in " ".join(report["notes"])


@pytest.mark.slow
def test_tinydb_fails_and_its_case_replays_in_a_fresh_process(tmp_path):
    shutil.copy(EXAMPLES / "tinydb_machine.py", tmp_path)
    options = "--fault", "kill", "--examples", 6
    assert command("verify", "tinydb_machine:TinyDBMachine", *options, cwd=tmp_path).returncode == 1
    (case,) = (tmp_path / "faultfs-report" / "cases").iterdir()
    assert json.loads(case.read_text())["finding"]["steps"] == 2
    replayed = command("replay", case, "--keep", tmp_path / "kept", cwd=HERE)
    assert (replayed.returncode, "JSONDecodeError" in replayed.stdout) == (1, True)
    with pytest.raises(json.JSONDecodeError):
        json.loads((tmp_path / "kept" / "db.json").read_text())


@pytest.mark.slow
def test_the_append_log_passes(tmp_path):
    target = f"{EXAMPLES / 'append_log_machine.py'}:LogMachine"
    assert verify(tmp_path, target, "--examples", 44, status=0)["states_checked"] > 1000


@pytest.mark.parametrize("name", ["tinydb_machine.py", "append_log_machine.py"])
def test_the_manual_shows_each_example_machine_as_it_is(name):
    source = (EXAMPLES / name).read_text()
    assert len(source.splitlines()) <= 60
    machine = source[source.rindex("\nclass ") :]
    assert machine in (EXAMPLES.parent / "machines.md").read_text()


def test_a_case_of_the_first_format_replays():
    assert main(["replay", str(HERE / "samples" / "case-1.json")]) == 1


def test_the_debugger_stops_just_before_recovery(case, monkeypatch):
    stops = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(sys._getframe(1).f_locals))
    assert main(["replay", str(case), "--debug"]) == 1
    assert [stop["self"].crashed is not None for stop in stops] == [True]


def test_quitting_the_debugger_is_no_failure_of_the_store(case, monkeypatch):
    def leave():
        raise bdb.BdbQuit

    monkeypatch.setattr(sys, "breakpointhook", leave)
    assert main(["replay", str(case), "--debug"]) == 130


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"rule": "teardown"}, 4),
        ({"args": {}}, 4),
        ({"args": {"value": {"eval": "1 / 0"}}}, 2),
        ({"args": {"value": {"bytes": "xyz"}}}, 2),
        ({"args": {"value": {"drawn": 7}}}, 2),
        ({"fault": {"kind": "quake"}}, 2),
        ({"cut": {"crash": {"fault": "power", "cut": 0, "model": "fat"}}}, 2),
    ],
)
def test_a_step_that_cannot_run_is_never_called_fixed(case, tmp_path, change, status):
    content = json.loads(case.read_text())
    next(step for step in content["steps"] if step["rule"] == "set").update(change)
    (tmp_path / "case.json").write_text(json.dumps(content))
    assert main(["replay", str(tmp_path / "case.json")]) == status


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["nowhere:Machine"], "no module 'nowhere'"),
        (["nowhere.py:Machine"], "no file nowhere.py"),
        (["tests.faultfs.machine.toys"], "not MODULE:CLASS"),
        (["tests.faultfs.machine.toys:Register"], "It has RegisterMachine"),
        ([TOY, "--mode", "fast"], "no mode 'fast'"),
        ([TOY, "--plant", "moth"], "Choose from no-file-sync"),
        ([TOY, "--config", "settings.xml"], "takes no --config"),
    ],
)
def test_a_wrong_call_names_the_remedy(args, words, tmp_path, capsys):
    assert main(["verify", *args, "--out", str(tmp_path)]) == 2
    assert words in capsys.readouterr().err


def test_score_counts_a_bug_that_is_missed(tmp_path, capsys):
    assert main(["score", TOY, "--examples", "11", "--out", str(tmp_path)]) == 1
    score = json.loads((tmp_path / "score.json").read_text())
    figures = [score[name] for name in ("planted", "found", "false_alarms", "median_steps")]
    assert figures == [3, 2, 0, 1]
    assert score["median_seconds"] > 0
    assert "MISSED" in next(
        line for line in capsys.readouterr().out.splitlines() if "extra" in line
    )
