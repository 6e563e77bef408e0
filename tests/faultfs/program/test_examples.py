"""The examples of docs/tutorial.md and docs/programs.md, run as the pages show."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from faultfs.explore import Crash, Kill
from faultfs.program import Options, Program, examine, uncrashed
from faultfs.program.judge import CheckJudge
from faultfs.program.workspace import open_workspace
from faultfs.report.folder import load_report
from faultfs.trace.operations import Ack
from tests.faultfs.program.helpers import grid

pytestmark = pytest.mark.needs("strace")

DOCS = Path(__file__).parents[3] / "docs"
EXAMPLES = DOCS / "examples/programs"


def scenario(name, **options):
    return examine(Program.of_scenario(EXAMPLES / name), Options(**options))[0]


def commands(script, setting):
    parts = ("workload", "check", "setup")
    return Program.of_commands(*(f"sh {EXAMPLES / script} {part} {setting}" for part in parts))


def test_tutorial_shows_the_real_code_and_the_real_finding():
    page = " ".join((DOCS / "tutorial.md").read_text().split())
    assert " ".join((EXAMPLES / "settings_broken.py").read_text().split()) in page
    assert " ".join((EXAMPLES / "settings_fixed.py").read_text().split("\n\n\n")[1].split()) in page
    corrupt, lost = scenario("settings_broken.py").findings
    assert corrupt.summary in page
    assert corrupt.id in page
    assert lost.advice[0] in page
    assert scenario("settings_fixed.py").verdict == "pass"


@pytest.mark.parametrize(("synchronous", "outcome"), [("FULL", "pass"), ("NORMAL", "lost")])
def test_sqlite(monkeypatch, synchronous, outcome):
    monkeypatch.setenv("SYNCHRONOUS", synchronous)
    report = scenario("sqlite_orders.py", models=("posix",), states=600)
    assert grid(report) == {"kill": "pass", "power:posix": outcome}


def test_shell(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["sh", EXAMPLES / "shell.sh", "--out", tmp_path]
    assert subprocess.run(command, env={**os.environ, "PATH": path}, check=False).returncode == 1
    corrupt, lost = load_report(tmp_path).findings
    assert corrupt.advice[0].startswith("Sync `config.tmp` before the rename at `mv")
    assert (lost.kind, lost.fault) == ("lost", "power")


@pytest.mark.needs("redis-server")
@pytest.mark.parametrize(("appendfsync", "outcome"), [("always", "pass"), ("no", "lost")])
def test_redis(appendfsync, outcome):
    report = examine(commands("redis.sh", appendfsync), Options(models=("posix",)))[0]
    assert grid(report) == {"kill": "pass", "power:posix": outcome}


@pytest.mark.needs("pg_config")
@pytest.mark.parametrize(("synchronous_commit", "outcome"), [("on", "pass"), ("off", "lost")])
def test_postgres(synchronous_commit, outcome):
    """Each check starts a server, so this tries only the kill right after the last commit."""
    program = commands("postgres.sh", synchronous_commit)
    with open_workspace(program, Options(timeout_seconds=200)) as workspace:
        trace = uncrashed.record(workspace).trace
        cut = max(cut for cut, op in enumerate(trace.ops, 1) if isinstance(op, Ack))
        failure = CheckJudge(workspace, trace).result(Kill(trace), Crash("kill", cut))
    assert (failure.kind if failure else "pass") == outcome
