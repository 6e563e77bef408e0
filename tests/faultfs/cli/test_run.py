import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from faultfs.cli import main
from faultfs.report.folder import load_report

pytestmark = pytest.mark.needs("strace")

EXAMPLES = Path(__file__).parents[3] / "docs/examples/programs"
BROKEN = (EXAMPLES / "settings_broken.py").read_text()
FIXED = (EXAMPLES / "settings_fixed.py").read_text()
SAVE = "def workload(root, ack): (root / 'f').write_text('x')\n"
READ = "def check(root, acked): (root / 'f').exists()\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def run(source, *arguments):
    Path("scenario.py").write_bytes(source if isinstance(source, bytes) else source.encode())
    return main(["run", "scenario.py", "--workers=1", *arguments])


def findings():
    return load_report(Path("faultfs-report")).findings


def case(index=0):
    return f"faultfs-report/{findings()[index].case}"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def workload(:", "SyntaxError"),
        ("import no_such_module", "no_such_module"),
        ("raise SystemExit(0)", "does not import"),
        (SAVE, "no function `check(root, acked)`"),
        (READ, "no function `workload(root, ack)`"),
        (SAVE + READ + "setup = 3", "`setup` must be a function"),
        (SAVE + READ + "def setup(root): 1 / 0", "The setup fails"),
        (READ + "def workload(root): pass", "The workload fails"),
        (READ + "def workload(root, ack): ack(object())", "JSON"),
        (SAVE + "def check(root, acked): assert not (root / 'f').exists()", "The check fails"),
    ],
)
def test_bad_scenario_gets_a_short_message(source, words, capsys):
    assert run(source) == 2
    message = capsys.readouterr().err
    assert words in message
    assert "faultfs/" not in message
    assert len(message.splitlines()) < 15


def test_scenario_that_hangs_as_it_is_imported_is_the_users_error(capsys):
    retries = "import time\nwhile True:\n try: time.sleep(600)\n except Exception: pass"
    assert run(retries, "--timeout=0.5") == 2
    assert "scenario.py hangs as it is imported" in capsys.readouterr().err


def test_assertions_hold_when_python_optimizes():
    check = "def check(root, acked): found = (root / 'f').exists(); assert found or not acked"
    Path("scenario.py").write_text(SAVE.replace("\n", "; ack(1)\n") + check)
    command = [sys.executable, "-O", "-m", "faultfs", "run", "scenario.py", "--workers=1"]
    subprocess.run(command, capture_output=True, check=False)
    assert [finding.kind for finding in findings()] == ["lost"]


def test_workload_that_hangs_is_the_users_error(capsys):
    assert main(["run", "--workload=sleep 600", "--check=true", "--timeout=0.5"]) == 2
    assert "The workload hangs" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["missing.py"],
        ["--workload=true"],
        ["a.py", "--check=true"],
        ["--workload= ", "--check=x"],
    ],
)
def test_wrong_call_exits_2(arguments):
    assert main(["run", *arguments]) == 2


@pytest.mark.parametrize(
    ("source", "status"),
    [
        (SAVE + "def check(root, acked): assert root.resolve().exists()", 4),
        (READ + "def workload(root, ack): ack(1)", 4),
        (SAVE + READ, 4),
        (SAVE + "import faultfs.checks as c\n@c.repairs_everything\n" + READ, 0),
    ],
)
def test_run_that_could_not_fail_is_inconclusive(source, status):
    assert run(source, "--fault=kill") == status


@pytest.mark.parametrize(("check", "status"), [("cat", 4), ("true", 4), ("test ! -d f", 0)])
def test_command_that_reads_nothing_is_inconclusive(check, status):
    arguments = ["--workload=echo x > f", "--check", check, "--check-repairs", "--fault=kill"]
    assert main(["run", *arguments]) == status


def test_absolute_path_cannot_lead_the_check_to_uncrashed_data(capsys):
    commands = [
        '--setup=echo "$PWD/f" > config',
        "--workload=echo x > f",
        "--check=cat $(cat config)",
    ]
    assert main(["run", *commands]) == 2
    assert "No such file" in capsys.readouterr().err


def test_absolute_link_into_the_root_follows_the_root():
    source = FIXED.replace(
        "OLD)\n", 'OLD)\n    (root / "link").symlink_to(root / "settings.json")\n', 1
    )
    assert run(source.replace('(root / "settings.json").read', '(root / "link").read')) == 0


def test_scenario_saved_on_windows_gives_the_same_findings():
    assert run(BROKEN) == 1
    clean = [finding.id for finding in findings()]
    assert run(b"\xef\xbb\xbf" + BROKEN.replace("\n", "\r\n").encode()) == 1
    assert [finding.id for finding in findings()] == clean
    assert sorted(os.listdir()) == ["faultfs-report", "scenario.py"]


def test_replay_keeps_the_broken_files_and_notices_the_fix(capsys):
    assert run(BROKEN) == 1
    assert main(["replay", case(), "--keep=broken"]) == 1
    assert Path("broken/settings.json").read_text() == ""
    assert main(["replay", case(), "--keep=broken"]) == 2
    Path("scenario.py").write_text("\n\n" + BROKEN.replace('"dark"', '"darker"'))
    assert main(["replay", "faultfs-report"]) == 1
    assert "2 still failing" in capsys.readouterr().out
    Path("scenario.py").write_text(FIXED)
    assert main(["replay", "faultfs-report/cases"]) == 0
    assert "2 fixed" in capsys.readouterr().out
    Path("scenario.py").unlink()
    assert main(["replay", case()]) == 4


def test_replay_tells_each_case_apart():
    lines = FIXED.splitlines(keepends=True)
    assert run("".join(line for line in lines if "fsync" not in line)) == 1
    Path("scenario.py").write_text("".join(line for line in lines if "(directory)" not in line))
    assert [main(["replay", case(index)]) for index in (0, 1)] == [0, 1]


def test_replay_of_an_injected_error():
    assert run(BROKEN, "--fault=enospc") == 1
    assert main(["replay", case()]) == 1
    Path("scenario.py").write_text(FIXED)
    assert main(["replay", case()]) == 0


@pytest.mark.parametrize(
    "damage",
    [
        {"format": 99},
        {"settings": {"options": {"depth": "deep"}}},
        {"settings": {}},
        {"target": {"scenario": 3}},
        {"crashes": "none"},
    ],
)
def test_damaged_case_gets_a_clear_error(damage, capsys):
    sample = json.loads((Path(__file__).parent / "samples/program-case-1.json").read_text())
    Path("case.json").write_text(json.dumps(sample | damage))
    assert main(["replay", "case.json"]) == 2
    assert "case" in capsys.readouterr().err


def test_sample_of_the_case_format_still_replays():
    assert main(["replay", str(Path(__file__).parent / "samples/program-case-1.json")]) == 1


def test_replay_stops_in_the_debugger_before_recovery():
    assert run(BROKEN, "--fault=kill") == 1
    command = [sys.executable, "-m", "faultfs", "replay", case(), "--debug"]
    typed = "p (root / 'settings.json').stat().st_size + 4200\nc\n"
    result = subprocess.run(command, input=typed, capture_output=True, text=True, check=False)
    assert (result.returncode, "4200" in result.stdout) == (1, True)


def test_baseline_excuses_known_findings_after_lines_move():
    assert run(BROKEN, "--out=before") == 1
    assert run("\n\n" + BROKEN, "--baseline=before/report.json") == 0


@pytest.mark.parametrize("stuck", ["workload", "check"])
def test_ctrl_c_leaves_a_report_and_nothing_else(tmp_path, stuck):
    wait = f"sleep 600 & echo $! > {tmp_path}/pid.new; mv {tmp_path}/pid.new {tmp_path}/pid; wait"
    parts = {"workload": "echo x > f", "check": "cat f"}
    parts[stuck] = f"test -e f || {{ {wait}; }}"
    (tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "faultfs", "run", "--workers=2", "--timeout=600"]
    command += [f"--{part}={text}" for part, text in parts.items()]
    environment = {**os.environ, "TMPDIR": str(tmp_path / "scratch")}
    with subprocess.Popen(command, env=environment, start_new_session=True) as harness:
        while not (tmp_path / "pid").exists():
            assert harness.poll() is None
            time.sleep(0.01)
        family = psutil.Process(harness.pid).children(recursive=True)
        os.killpg(harness.pid, signal.SIGINT)
    assert harness.returncode == 130
    assert load_report(Path("faultfs-report")).interrupted
    assert not os.listdir(tmp_path / "scratch")
    for each in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            assert each.status() == psutil.STATUS_ZOMBIE
