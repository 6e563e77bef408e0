"""Ways in which a broken store, or a machine that tests nothing, could get a pass."""

import asyncio
import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

import faultfs
from faultfs.engine.merge import merge
from faultfs.engine.replay import Request
from faultfs.engine.run import RunOptions
from faultfs.machine.replay import replay
from faultfs.machine.verify import Options, examine
from faultfs.report.folder import load_report
from faultfs.report.schema import Shard
from faultfs.report.verdict import doubts, settle
from tests.faultfs.machine.toys import RegisterMachine, broken

SAMPLES = Path(__file__).parent / "samples"
UNSYNCED = set()
"""The files of `Logs` that it forgets to sync."""
LIMITS = {"rolls over at": 2}


class Logs(faultfs.CrashMachine):
    """Two files, each of which counts by its length."""

    faults, models, max_steps = ("kill", "power"), ("ext4",), 4

    def open(self):
        files = {name: self.disk.open(name, create=True) for name in ("left", "right")}
        self.disk.sync_directory()
        return files

    def read(self, files):
        return {name: file.size() for name, file in files.items()}

    def check(self, recovered, crash):
        for name, size in recovered.items():
            assert size >= crash.acked.count(name)

    def resume(self, recovered, crash):
        pass

    @rule(name=st.sampled_from(["left", "right"]))
    def add(self, name):
        self.store[name].write(self.store[name].size(), b"x")
        if name not in UNSYNCED and os.environ.get("LOGS_SYNC") != "off":
            self.store[name].sync()
        self.ack(name)


class Rolling(Logs):
    phases = ("rollover",)

    @rule()
    def add(self):
        file = self.store["left"]
        if file.size() < LIMITS["rolls over at"]:
            file.write(file.size(), b"x")
            file.sync()
        else:
            with self.phase("rollover"):
                file.write(file.size(), b"x")
        self.ack("left")


@pytest.fixture(autouse=True)
def _mended():
    yield
    UNSYNCED.clear()


def machine(base=Logs, **parts):
    return type("Mine", (base,), parts)


def run(machine=Logs, **options):
    return examine(machine, Options(**{"examples": 6} | options))


def outcomes(report):
    return {(cell.fault, cell.guarantee): cell.outcome for cell in report.grid}


def replayed(case, **options):
    return replay(case, Path("case.json"), Request(RunOptions(**options)))


# What a finding means


def test_a_plain_assertion_is_lost_if_an_earlier_promise_holds_with_its_file_and_advice():
    UNSYNCED.add("right")
    (finding,) = run()[0].findings
    assert (finding.kind, finding.file, finding.models) == ("lost", "right", ["ext4"])
    assert "(right, " in finding.summary
    assert finding.advice[0].startswith("Sync `right` before the acknowledgement")
    assert finding.repeats >= 3


def test_a_plain_assertion_that_no_promise_satisfies_is_corrupt():
    def check(self, recovered, crash):
        assert recovered["left"] != 1

    assert {finding.kind for finding in run(machine(check=check))[0].findings} == {"corrupt"}


def test_a_baseline_hides_only_the_same_file():
    UNSYNCED.add("left")
    baseline, _ = run()
    assert run(baseline=baseline, seed=5)[0].verdict == "pass"
    UNSYNCED.add("right")
    report, _ = run(baseline=baseline)
    assert [(f.file, f.known) for f in report.findings] == [("right", False), ("left", True)]
    assert sorted(finding.file for finding in run()[0].findings) == ["left", "right"]


def test_a_baseline_of_one_mode_hides_nothing_in_another():
    UNSYNCED.add("left")
    two = machine(modes={"fast": faultfs.Mode(), "safe": faultfs.Mode()})
    baseline, _ = run(two, modes=["fast"])
    report, _ = run(two, baseline=baseline)
    assert [(f.mode, f.known) for f in report.findings] == [("safe", False), ("fast", True)]


def test_a_known_loss_of_power_does_not_hide_a_swallowed_error_with_its_symptom():
    def add(self):
        with suppress(OSError):
            self.store["right"].write(self.store["right"].size(), b"x")
            self.store["right"].sync()
        self.ack("right")

    UNSYNCED.add("left")
    options = {"faults": ["power", "eio"], "examples": 12}
    baseline, _ = run(machine(), **options)
    add.__name__ = "add_carelessly"
    report, _ = run(machine(add_carelessly=rule()(add)), baseline=baseline, **options)
    assert {(f.fault, f.file) for f in report.findings if not f.known} == {("eio", "right")}


def test_a_baseline_of_the_first_format_still_knows_its_finding():
    baseline = load_report(SAMPLES / "report-1.json")
    options = {"faults": ["power"], "baseline": baseline}
    assert run(RegisterMachine, plant="no-file-sync", **options)[0].verdict == "pass"
    assert run(RegisterMachine, plant="no-directory-sync", **options)[0].verdict == "fail"


def test_what_a_kill_leaves_a_power_loss_leaves_too():
    def check(self, recovered, crash):
        assert sum(recovered.values()) == len(crash.acked)

    report, _ = run(machine(check=check), examples=1)
    assert {finding.fault for finding in report.findings} == {"kill"}
    assert outcomes(report)["power", "works"] == "corrupt"


def test_a_shrink_that_has_no_time_says_so(monkeypatch):
    monkeypatch.setattr("faultfs.engine.run._GRACE_SECONDS", -60)
    monkeypatch.setattr("faultfs.machine.shrink.time", type("Late", (), {"time": lambda: 1e18}))
    UNSYNCED.add("left")
    (finding,) = run(seconds=600)[0].findings
    assert ("cut short" in finding.cut_short[0], finding.advice) == (True, [])


def test_fail_fast_ends_a_counted_run():
    UNSYNCED.add("left")
    report, _ = run(examples=100_000, fail_fast=True)
    assert (report.verdict, report.inconclusive) == ("fail", [])


# Nothing is dropped


def fail():
    raise AssertionError("in the background")


def in_thread():
    threading.Thread(target=lambda: (time.sleep(0.001), fail())).start()


def in_future():
    with ThreadPoolExecutor() as pool:
        pool.submit(fail)


def in_task():
    async def failing():
        fail()

    async def main():
        task = asyncio.create_task(failing())
        await asyncio.wait([task])

    asyncio.run(main())


def in_fork():
    if not (child := os.fork()):
        try:
            fail()
        finally:
            os._exit(1)
    os.waitpid(child, 0)


@pytest.mark.parametrize("elsewhere", [in_thread, in_future, in_task, in_fork, lambda: sys.exit(0)])
def test_a_check_fails_wherever_it_fails(elsewhere):
    def check(self, recovered, crash):
        Logs.check(self, recovered, crash)
        if recovered["left"] == 2:
            elsewhere()

    assert run(machine(check=check), faults=["kill"], examples=3)[0].verdict == "fail"


def test_a_thread_that_fails_after_its_rule_has_returned_gives_no_pass(monkeypatch):
    monkeypatch.setattr("faultfs.machine.background._LAST_THREAD_SECONDS", 10)  # for a busy host

    def act(self):
        threading.Thread(target=lambda: (time.sleep(0.02), fail())).start()

    # Whichever call runs at that moment gets the blame, and that may be the first `open`.
    try:
        report, _ = run(machine(act=rule()(act)), faults=["kill"], examples=2)
    except faultfs.UsageError as error:
        said = str(error)
    else:
        said = f"{report.inconclusive} {report.findings}"
    assert "in the background" in said or "not when its steps ran again" in said


@pytest.mark.parametrize("die", [lambda: os._exit(0), lambda: os.kill(os.getpid(), signal.SIGSEGV)])
def test_a_worker_that_dies_once_gives_no_pass(die, tmp_path):
    def read(self, files):
        if files["left"].size() == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            die()
        return Logs.read(self, files)

    report, _ = run(machine(read=read))
    assert (report.verdict, report.findings) == ("inconclusive", [])


def test_a_check_that_fails_only_once_gives_no_pass(tmp_path):
    def check(self, recovered, crash):
        Logs.check(self, recovered, crash)
        if crash.crashes and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            fail()

    assert run(machine(check=check))[0].verdict == "inconclusive"


async def generating(self, recovered, crash):
    yield


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"act": rule()(lambda self: self.store is None)}, "returned False"),
        ({"read": lambda self, files: iter(files)}, "iterator"),
        ({"check": generating}, "async or a generator"),
    ],
)
def test_an_odd_return_value_is_refused(parts, words):
    with pytest.raises(faultfs.UsageError, match=words):
        run(machine(**parts))


def test_a_list_that_changes_after_it_was_noted_does_not_change_the_promise():
    def add(self):
        self.owed = owed = [self.store["left"].size() + 1]
        self.store["left"].write(owed[0] - 1, b"x")
        self.note(owed)
        self.store["left"].sync()
        owed[0] = 0

    def check(self, recovered, crash):
        assert not isinstance(crash.noted, list) or recovered["left"] >= crash.noted[0]

    assert run(machine(add=rule()(add), check=check))[0].verdict == "fail"


# A pass needs evidence


def swallowing(self, recovered, crash):
    with suppress(AssertionError):
        Logs.check(self, recovered, crash)


def test_a_check_that_cannot_fail_is_found_out_unless_it_is_declared():
    report, _ = run(machine(check=swallowing))
    assert (report.verdict, "cannot fail" in doubts(report)[0]) == ("inconclusive", True)
    assert run(machine(check=swallowing, check_repairs=True))[0].verdict == "pass"


def test_a_check_that_cannot_fail_in_one_mode_is_found_out():
    def check(self, recovered, crash):
        if self.mode == "safe":
            Logs.check(self, recovered, crash)

    modes = {"safe": faultfs.Mode(), "fast": faultfs.Mode()}
    assert doubts(run(machine(check=check, modes=modes))[0])[0].startswith("In mode fast")


def test_a_read_that_shows_nothing_cannot_fail():
    def add(self):
        with self.committing(None):
            self.store.set(b"x")

    parts = {"read": lambda self, store: None, "model": None, "get": None, "set": rule()(add)}
    mine = machine(RegisterMachine, refused=lambda self, error, crash: None, **parts)
    assert "cannot fail" in doubts(run(mine, faults=["kill"])[0])[0]


def test_a_check_that_accepts_an_empty_store_has_not_tested_durability():
    def check(self, recovered, crash):
        assert recovered["left"] <= crash.acked.count("left") + 3

    report, _ = run(machine(check=check, check_repairs=True), faults=["kill"])
    assert not report.evidence["durability"].seen


def test_a_guarantee_that_is_never_evaluated_is_unchecked():
    cells = outcomes(run()[0])
    assert [cells["kill", name] for name in ("opens", "durable", "stable", "works")] == [
        *("pass", "unchecked", "unchecked", "pass")
    ]

    class Named(Logs):
        guarantees: ClassVar = {"kept": "", "after a power loss": "", "forgotten": ""}

        def check(self, recovered, crash):
            if crash.crashes[-1:] == ("power",):
                self.checked("after a power loss")
            if recovered["left"] < crash.acked.count("left"):
                raise faultfs.Violation("kept", "It is gone.")

    cells = outcomes(run(Named)[0])
    assert [cells["kill", name] for name in Named.guarantees] == ["pass", "unchecked", "unchecked"]
    assert cells["power", "after a power loss"] == "pass"


def merged(machine, count, **options):
    shards = (Shard(index + 1, count) for index in range(count))
    report = merge([("", run(machine, shard=shard, **options)[0]) for shard in shards])
    settle(report)
    return report


def test_shards_of_one_example_each_do_not_hide_that_nothing_was_written():
    idle = machine(add=precondition(lambda self: False)(rule()(lambda self: None)))
    assert "wrote nothing" in doubts(merged(idle, 3, examples=3, faults=["kill"]))[0]


def test_shards_do_not_hide_a_model_that_was_not_tried():
    report = merged(Logs, 2, examples=2, models=list(RegisterMachine.models))
    assert any("No power loss was tried under" in doubt for doubt in doubts(report))


def test_kinds_are_the_pairs_of_phase_and_fault_that_can_occur():
    def add(self):
        with self.phase("writing"):
            self.store["left"].write(self.store["left"].size(), b"x")
        with self.phase("syncing"):
            self.store["left"].sync()
        self.ack("left")

    def check(self, recovered, crash):
        assert crash.fault or recovered["left"] >= len(crash.acked)

    mine = machine(add=rule()(add), check=check, phases=("writing", "syncing"))
    options = {"faults": ["kill", "fsync"], "examples": 10}
    whole = run(mine, **options)[0]
    rows = [(row.fault, row.kinds, row.kinds_tried) for row in whole.coverage]
    assert (whole.verdict, rows) == ("pass", [("kill", 2, 2), ("fsync", 1, 1)])
    assert [(r.fault, r.kinds, r.kinds_tried) for r in merged(mine, 3, **options).coverage] == rows
    assert "kinds of state" in doubts(run(mine, **options | {"examples": 2})[0])[0]


# "Fixed" is earned


@pytest.fixture
def case():
    UNSYNCED.add("left")
    (case,) = run()[1].values()
    UNSYNCED.clear()
    return case


def test_a_mended_store_is_fixed_unless_time_runs_out(case):
    assert replayed(case).status == "fixed"
    assert replayed(case, seconds=1e-9).status == "inconclusive"


def test_a_check_that_was_emptied_fixes_nothing(case, monkeypatch):
    UNSYNCED.add("left")
    monkeypatch.setattr(Logs, "check", lambda self, recovered, crash: None)
    assert "cannot fail" in replayed(case).detail


def test_another_machine_of_the_same_name_fixes_nothing(case):
    case.settings["outline"] = [f"{number:06}" for number in range(20)]
    assert "not the code that the case was made of" in replayed(case).detail


def test_another_environment_fixes_nothing_and_the_case_does_not_hold_its_values(monkeypatch):
    monkeypatch.setenv("LOGS_SYNC", "off")
    case, *_ = run()[1].values()
    assert '"off"' not in json.dumps(case.settings)
    monkeypatch.delenv("LOGS_SYNC")
    assert (replayed(case).status, "LOGS_SYNC" in replayed(case).detail) == ("inconclusive", True)


def test_steps_that_no_longer_reach_their_phase_fix_nothing(monkeypatch):
    (case,) = run(Rolling)[1].values()
    monkeypatch.setitem(LIMITS, "rolls over at", 50)
    assert "no longer reach rollover" in replayed(case).detail


def test_a_case_is_not_fixed_while_its_steps_fail_in_another_way():
    with broken("no-directory-sync"):
        case, *_ = run(RegisterMachine, faults=["power"])[1].values()
    with broken("no-file-sync"):
        assert replayed(case).status == "still failing"
