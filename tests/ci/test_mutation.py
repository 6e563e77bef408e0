import subprocess
import sys

import pytest

from ci.mutation.__main__ import ROOT
from ci.mutation.campaign import Campaign, UnsoundError
from ci.mutation.judge import HANG, Judge
from ci.mutation.mutants import Mutant, applied, sync_removals
from faultfs.errors import InconclusiveError
from faultfs.processes.pool import open_executor
from swiftstore.engine.log import Log


def emptied(method, body="pass"):
    mutated = f"def {method}(self, *_):\n    {body}"
    return Mutant.between(f"engine.log:Log.{method}", body, "", mutated)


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


@pytest.mark.slow
def test_only_the_guilty_member_of_a_group_is_killed():
    assert Judge(0).kills([HARMLESS, HARMFUL], range(2)).keys() == {HARMFUL.name}


def test_a_hang_is_told_from_a_finding(monkeypatch):
    monkeypatch.setattr("ci.mutation.judge._HANG_CPU_SECONDS", 0.1)
    endless = emptied("reset", "while True: pass")
    assert Judge(0).failure([endless], 0) == HANG


def test_an_inconclusive_example_kills_nothing(monkeypatch):
    def inconclusive(*_):
        raise InconclusiveError("no verdict")

    monkeypatch.setattr("ci.mutation.judge.first_failure", inconclusive)
    assert Judge(0).kills([HARMFUL], range(2)) == {}


def test_no_kill_counts_where_the_store_fails_without_the_mutant(tmp_path):
    with applied([HARMFUL]), open_executor(1) as executor, pytest.raises(UnsoundError):
        Campaign(tmp_path / "results.json", 0, executor).run([HARMLESS], 2, grouped=False)


@pytest.mark.parametrize(
    "name",
    [
        "engine.pages:PageFile.erase_header: no self.file.device.sync()",
        "recovery.install:settle_names: no disk.sync_directory() #3",
    ],
)
@pytest.mark.slow
def test_the_machine_catches_a_removal_that_matters_only_after_several_mishaps(name):
    group, judge = [mutant for mutant in sync_removals() if mutant.name == name], Judge(0)
    assert judge.kills(group, range(360)).keys() == {name}


def test_the_command_catches_a_removed_sync_and_keeps_the_result(tmp_path):
    command = [sys.executable, "-m", "ci.mutation", "syncs", "--only", "Log._sync_file"]
    command += ["--results", str(tmp_path / "results.json")]
    first, again = (
        subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert "1 mutants, 0 survived" in first.stdout
    assert (again.stdout, again.stderr) == (first.stdout, "")
