import ast
import inspect
import subprocess
import sys
import textwrap
from dataclasses import replace
from functools import partial

import pytest

from ci.mutation.__main__ import ROOT
from ci.mutation.campaign import Campaign
from ci.mutation.judge import HANG, NO_VERDICT, Judge
from ci.mutation.mutants import Mutant, applied, sync_removals
from ci.mutation.plan import UnsoundError, plan
from faultfs.errors import InconclusiveError
from faultfs.processes.pool import open_executor
from swiftstore.engine.log import Log


def emptied(method, body="pass"):
    mutated = f"def {method}(self, *_):\n    {body}"
    function = ast.parse(textwrap.dedent(inspect.getsource(getattr(Log, method)))).body[0]
    statement = getattr(Log, method).__code__.co_firstlineno + function.body[1].lineno - 1
    return Mutant.between(f"engine.log:Log.{method}", body, "", mutated, statement)


HARMLESS, HARMFUL = emptied("prepare_ahead"), emptied("reset")


def test_a_mutant_is_undone():
    before = Log.reset.__code__
    with applied([HARMFUL]):
        assert Log.reset(None, None) is None
    assert Log.reset.__code__ is before


def test_syncs_are_found_everywhere_but_in_the_real_disk():
    modules = {mutant.function.partition(":")[0] for mutant in sync_removals()}
    assert {"engine.log", "engine.pages", "recovery.install"} <= modules
    assert {"tools.generations", "tools.salvage"} <= modules
    assert "disk.real" not in modules


@pytest.fixture(scope="module")
def judge():
    with open_executor(1) as executor:
        ((_, planned),) = executor.map(partial(plan, 0), [1])
    return Judge(0, planned)


def test_only_the_guilty_member_of_a_group_is_killed(judge):
    assert judge.kills([HARMLESS, HARMFUL], [0]).keys() == {HARMFUL.name}


def test_a_mutant_meets_only_the_examples_that_reach_it(judge, monkeypatch):
    reaching = judge.planned[0]
    monkeypatch.setattr(judge, "planned", [reaching._replace(reached={}), reaching])
    assert not judge.kills([HARMFUL], [0])


def test_a_mutant_that_none_is_seen_to_reach_meets_them_all(judge):
    assert judge.kills([replace(HARMFUL, statement=1)], [0])


def test_a_hang_and_a_run_without_a_verdict_are_told_from_a_finding(judge, monkeypatch):
    def inconclusive(*_):
        raise InconclusiveError("no verdict")

    monkeypatch.setattr("ci.mutation.judge._HANG_FACTOR", 0)
    monkeypatch.setattr("ci.mutation.judge._HANG_CPU_SECONDS", 0.1)
    assert judge.failure([emptied("reset", "while True: pass")], 0) == HANG
    monkeypatch.setattr("ci.mutation.judge.first_failure", inconclusive)
    assert judge.failure([HARMFUL], 0) == NO_VERDICT


def test_no_kill_counts_where_the_store_fails_without_the_mutant(tmp_path):
    with applied([HARMFUL]), open_executor(1) as executor:
        campaign = Campaign(tmp_path / "results.json", 0, 1, executor)
        with pytest.raises(UnsoundError):
            campaign.run([HARMLESS], lambda mutant: False, grouped=False)


@pytest.mark.slow
def test_the_command_catches_a_removed_sync_and_keeps_the_result(tmp_path):
    command = [sys.executable, "-m", "ci.mutation", "syncs", "--only", "Log._sync_file"]
    command += ["--examples", "4"]
    command += ["--results", str(tmp_path / "results.json")]
    first, again = (
        subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert "1 mutants, 0 survived" in first.stdout
    assert (again.stdout, again.stderr) == (first.stdout, "")
