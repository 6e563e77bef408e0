"""The function behind the fixture, called in this process."""

import asyncio
import os
import sqlite3

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pyfakefs.fake_filesystem_unittest import Patcher

import faultfs
from faultfs import checks
from faultfs.engine.case import Case

QUICK = {"recorder": "python", "models": ["ext4"]}


def replace_without_sync(root, ack):
    (root / "draft").write_text("new")
    os.replace(root / "draft", root / "f")
    ack("saved")


CHECK = checks.old_or_new("f", None, "new")


def test_code_may_promise_only_to_survive_a_kill(crashtest, tmp_path):
    report = crashtest(replace_without_sync, CHECK, faults="kill", out=tmp_path, **QUICK)
    assert (report.verdict, report.scope.faults) == ("pass", ["kill"])
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(faultfs.CrashTestFailed, match="power loss") as caught:
        crashtest(replace_without_sync, CHECK, out=tmp_path, **QUICK)
    finding = caught.value.report.findings[0]
    assert f"faultfs replay {tmp_path / finding.case}" in str(caught.value)
    assert f"recovered  {finding.recovered}" in str(caught.value)
    target = Case.load(tmp_path / finding.case).target
    assert target["pytest"].endswith(
        "test_crashtest.py::test_code_may_promise_only_to_survive_a_kill"
    )
    assert target["call"] == 2


def test_async_closures_work_from_inside_a_running_loop(tmp_path):
    old, new = "old", "new"

    async def setup(root):
        (root / "f").write_text(old)

    async def workload(root, ack):
        await asyncio.to_thread((root / "f").write_text, new)

    async def check(root, acked):
        await asyncio.sleep(0)
        checks.old_or_new("f", old, new)(root, acked)

    async def test():
        faultfs.crashtest(workload, check, setup=setup, faults=["kill"], out=tmp_path, **QUICK)

    with pytest.raises(faultfs.CrashTestFailed, match="recovered  ''"):
        asyncio.run(test())


def test_inconclusive_run_fails_the_test(crashtest, tmp_path):
    with pytest.raises(faultfs.CrashTestFailed, match=r"(?s)^inconclusive.*SQLite.*strace"):
        crashtest(lambda root, ack: sqlite3.connect(root / "db"), CHECK, out=tmp_path, **QUICK)


def test_finding_is_shown_even_if_no_report_can_be_written(crashtest, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(faultfs.CrashTestFailed, match=r"(?s)FAILED.*No report or case") as caught:
        crashtest(replace_without_sync, CHECK, out=tmp_path / "file", **QUICK)
    assert "faultfs replay" not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"faults": ["flood"]}, "no fault 'flood'"),
        ({"models": []}, "nothing to try"),
        ({"check": None}, "without calling it"),
        ({"check": lambda root, acked: 1 / 0}, "check fails with no fault"),
    ],
)
def test_wrong_call_is_named_as_such(crashtest, arguments, message):
    with pytest.raises(faultfs.UsageError, match=message):
        crashtest(**{"workload": replace_without_sync, "check": CHECK} | QUICK | arguments)


@pytest.mark.parametrize("name", ["", "missing"])
def test_folder_without_cases_is_no_green_test(tmp_path, name):
    with pytest.raises(faultfs.UsageError, match="There is no"):
        faultfs.regression_tests(tmp_path / name)


def test_hypothesis_shrinks_the_input_with_the_crash(tmp_path):
    @settings(max_examples=20, phases=[Phase.generate, Phase.shrink])
    @given(st.integers(1, 6))
    def test(count):
        def workload(root, ack):
            with open(root / "log", "ab", buffering=0) as log:
                for number in range(count):
                    if number >= 2:
                        ack(number)
                    log.write(bytes([number]))

        check = checks.acked_survive(lambda root: (root / "log").read_bytes())
        faultfs.crashtest(
            workload,
            check,
            setup=lambda root: (root / "log").touch(),
            faults=["kill"],
            out=tmp_path,
            **QUICK,
        )

    with pytest.raises(faultfs.CrashTestFailed) as caught:
        test()
    assert "count=3" in "".join(caught.value.__notes__)
    [case] = (tmp_path / "cases").iterdir()
    assert Case.load(case).steps == [2]


def write_in_place(root, ack):
    (root / "f").write_text("new")


@pytest.mark.parametrize(
    ("check", "words"),
    [
        (checks.old_or_new("misspelt", None, "new"), "expected 'new', recovered None"),
        (checks.prefix_of(lambda root: list(root.glob("misspelt")), ["new"]), "recovered \\[\\]"),
        (checks.acked_survive(os.listdir), "and no ack"),
        (checks.right_or_missing(lambda root, key: (root / key).read_text(), {"g": ""}), "misses"),
    ],
)
def test_a_ready_made_check_that_is_aimed_amiss_does_not_pass(check, words):
    with pytest.raises(faultfs.UsageError, match=words):
        faultfs.crashtest(write_in_place, check, **QUICK)


def test_a_ready_made_check_takes_an_async_reader(tmp_path):
    async def load(root):
        return [path.read_text() for path in root.iterdir()]

    check = checks.old_or_new(load, [], ["new"])
    with pytest.raises(faultfs.CrashTestFailed, match=r"recovered  \[''\]"):
        faultfs.crashtest(write_in_place, check, out=tmp_path, **QUICK)


def test_a_fake_file_system_in_the_test_is_named_as_the_obstacle():
    crashtest = faultfs.crashtest  # imported first, as the fixture is
    with Patcher(), pytest.raises(faultfs.UsageError, match="pyfakefs has replaced"):
        crashtest(replace_without_sync, CHECK, **QUICK)
