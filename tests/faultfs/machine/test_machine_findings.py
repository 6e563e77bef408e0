"""Each fault finds its own bug, and the case is minimal and replays."""

import math
import struct
import zlib
from pathlib import Path

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import rule
from msgspec.structs import replace

from faultfs import Violation, documents
from faultfs.engine.case import unpack
from faultfs.engine.replay import Request
from faultfs.explore import Crash
from faultfs.explore.state import LOST
from faultfs.machine import values
from faultfs.machine.findings import CaseBuilder
from faultfs.machine.job import Job
from faultfs.machine.replay import first_crash, replay
from faultfs.machine.runner import Runner
from faultfs.machine.search import Search, reproduce
from faultfs.machine.shrink import without_needless_faults
from faultfs.machine.steps import OPEN, Cut, Step, Steps, fault_of, loaded, saved, with_changes
from faultfs.machine.verify import Options, examine
from faultfs.recorders.simdisk import DiskFault
from tests.faultfs.machine.toys import (
    DamagedMachine,
    ImpatientMachine,
    Register,
    RegisterMachine,
    broken,
)

TestRegister = RegisterMachine.TestCase
PATH = Path("case.json")


def only_case(machine, **options):
    report, cases = examine(machine, Options(**{"examples": 22} | options))
    assert report.verdict == "fail"
    (finding,) = report.findings
    return cases[finding.id]


def one_thing_less(steps):
    for index, step in enumerate(steps):
        if step.rule != OPEN:
            yield *steps[:index], *steps[index + 1 :]
        if step.fault:
            yield with_changes(steps, index, fault=None)
        if cut := step.cut:
            yield with_changes(steps, index, cut=None)
            for number in cut.crash.fates:
                fates = {n: fate for n, fate in cut.crash.fates.items() if n != number}
                kept = replace(cut, crash=replace(cut.crash, fates=fates))
                yield with_changes(steps, index, cut=kept)


@pytest.mark.parametrize(
    ("bug", "faults", "guarantee", "size"),
    [
        ("no-file-sync", {"power"}, "opens", 1),
        ("no-directory-sync", {"power"}, "durable", 1),
        ("no-sync-in-recovery", {"recovery"}, "stable", 2),
        ("ignores-count", {"short", "enospc"}, "opens", 1),
        ("swallows-errors", {"enospc", "eio", "capacity"}, "opens", 1),
        ("unreadable-is-empty", {"eio"}, "durable", 2),
        ("retries-sync", {"fsync"}, "opens", 1),
    ],
)
@pytest.mark.slow
def test_bug_is_found_under_its_fault_with_a_minimal_case(bug, faults, guarantee, size):
    with broken(bug):
        report, cases = examine(RegisterMachine, Options(examples=33))
        finding = next(f for f in report.findings if f.guarantee == guarantee)
        assert (finding.fault in faults, finding.steps) == (True, size)
        case = cases[finding.id]
        assert replay(case, PATH, Request()).status == "still failing"
        steps, runner = (
            loaded(documents.typed(case.steps, Steps, "case")),
            Runner(RegisterMachine, "default"),
        )
        assert reproduce(runner, steps).outcome.guarantee == guarantee
        for smaller in one_thing_less(steps):
            found = reproduce(runner, smaller)
            # A loss that another one implies comes back, which leaves the same case.
            same = found and documents.plain(saved(found.steps)) == case.steps
            assert found is None or same
    assert replay(case, PATH, Request()).status == "fixed"


@pytest.mark.slow
def test_a_correct_store_passes_every_fault_three_crashes_deep():
    class Watched(RegisterMachine):
        def check(self, recovered, crash):
            if len(crash.crashes) >= 3:
                raise AssertionError("three deep")
            return super().check(recovered, crash)

    report, _ = examine(RegisterMachine, Options(examples=33))
    assert report.verdict == "pass"
    assert {cell.fault for cell in report.grid} == set(RegisterMachine.faults)
    case = only_case(Watched, faults=["recovery"], examples=6)
    assert sum("cut" in step for step in case.steps) == 3


def test_damage_may_be_refused_but_not_served():
    assert examine(DamagedMachine, Options(examples=12))[0].verdict == "pass"
    with broken("ignores-checksum"):
        report, cases = examine(DamagedMachine, Options(examples=12))
        assert {finding.fault for finding in report.findings} == {"damage"}
        assert replay(cases[report.findings[0].id], PATH, Request()).status == "still failing"


def test_arguments_shrink_to_the_edge_of_the_bug():
    with broken("long-unsynced"):
        case = only_case(RegisterMachine, faults=["power"])
    assert case.steps[0]["args"] == {"value": {"bytes": "00" * 5}}


def test_a_finding_names_its_models_lines_and_files():
    with broken("no-file-sync"):
        case = only_case(RegisterMachine, faults=["power"])
        trace, crash, fails = first_crash(case, PATH)
        assert (crash.cut, fails(unpack(case.files))) == (len(trace.ops), True)
        assert not fails(trace.base)
    assert len(case.finding.models) == 5
    assert all("toys.py:" in op.site for op in case.finding.operations if op.file)
    assert [op.step for op in case.finding.operations if op.kind == "write"] == [0]
    assert "value is damaged" in case.finding.error


def test_only_the_models_that_allow_the_failure_are_named():
    with broken("no-directory-sync"):
        case = only_case(RegisterMachine, faults=["power"], models=["xfs"])
    assert case.finding.models == ["xfs"]


def test_a_forbidden_loss_counts_in_the_modes_risk():
    with broken("no-directory-sync"):
        report, _ = examine(RegisterMachine, Options(examples=4, faults=["power"]))
    assert report.modes["default"].acked_lost_max == 1


def test_a_change_that_only_shifts_the_cut_is_not_a_fix():
    with broken("no-file-sync"):
        case = only_case(RegisterMachine, faults=["power"])
    case.steps[0]["cut"]["after_events"] = 1
    with broken("no-file-sync", "extra-writes"):
        replayed = replay(case, PATH, Request())
    assert replayed.status == "still failing"
    assert "another in the same steps" in replayed.detail


def test_a_change_that_only_shifts_the_failing_call_is_not_a_fix():
    with broken("ignores-count"):
        case = only_case(RegisterMachine, faults=["short"])
    with broken("ignores-count", "extra-writes"):
        assert replay(case, PATH, Request()).status == "still failing"


@pytest.mark.parametrize(("bug", "words"), [("dies", "SIGSEGV"), ("hangs", "did not finish")])
@pytest.mark.slow
def test_a_recovery_that_dies_or_hangs_is_a_finding_with_its_stack(bug, words):
    with broken(bug):
        report, cases = examine(ImpatientMachine, Options(examples=2, workers=2))
        (finding,) = report.findings
        assert words in finding.summary
        assert "in _load" in finding.error
        assert (finding.guarantee, finding.steps) == ("opens", 1)
        assert replay(cases[finding.id], PATH, Request()).status == "still failing"
    assert replay(cases[finding.id], PATH, Request()).status == "fixed"


def test_a_new_failure_does_not_shrink_into_one_that_the_baseline_knows():
    class Old(RegisterMachine):
        faults = ("kill",)
        limit = None

        def check(self, recovered, crash):
            if self.limit and len(recovered) > self.limit:
                raise Violation("stable", "The new bug.")
            if recovered:
                raise Violation("durable", "The old bug.")

    baseline, _ = examine(Old, Options(examples=6))
    Old.limit = 2
    merged, _ = examine(Old, Options(examples=6))
    assert [finding.summary[:12] for finding in merged.findings] == ["The old bug."]
    report, _ = examine(Old, Options(examples=6, baseline=baseline))
    assert [f.summary[:12] for f in report.findings if not f.known] == ["The new bug."]
    assert examine(Old, Options(examples=6, baseline=merged))[0].verdict == "pass"


class RenamesFirst(Register):
    def set(self, value):
        file = self.disk.open("draft", create=True)
        file.write(0, struct.pack("<I", zlib.crc32(value, 1)) + value)
        self.disk.rename("draft", "value")
        self.disk.sync_directory()
        file.sync()
        self.value = value


def test_an_error_that_only_prolongs_a_risk_is_shrunk_away():
    class Machine(RegisterMachine):
        def open(self):
            return RenamesFirst(self.disk)

    runner = Runner(Machine, "default")
    failing = Step("set", {"value": values.encode(b"new")}, fault=DiskFault("fsync", "sync", 1))
    losses = (Crash("power", 0, "posix", fates={-back: LOST}) for back in range(1, 6))
    tried = (reproduce(runner, loaded((replace(failing, cut=Cut(each)),))) for each in losses)
    witness = next(each for each in tried if each and each.steps[-2].cut.crash.fates)
    assert (
        reproduce(runner, with_changes(witness.steps, len(witness.steps) - 2, fault=None)) is None
    )

    job = Job(Machine, {}, ("default",), ("power", "fsync"), ("posix",))
    exactly = Search(job, runner, witness.symptom).exactly
    assert fault_of(without_needless_faults(job, runner, witness, exactly).steps) == "power"


def test_a_lasting_error_before_a_power_loss_names_the_file_that_loses_data():
    class Machine(RegisterMachine):
        @rule(value=st.just(b"new"))
        def set(self, value):
            notes, written = self.disk.open("notes", create=True), 0
            while written < 2:
                written += notes.write(written, b"ab"[written:])
            super().set(value)

    job = Job(Machine, {}, ("default",), ("power", "short"), ("posix",))
    fault = DiskFault("short", persistent=True)
    failing = Step("set", {"value": values.encode(b"new")}, fault=fault)
    with broken("no-file-sync"):
        runner = Runner(Machine, "default")
        losses = (Crash("power", 0, "posix", fates={-back: LOST}) for back in range(1, 6))
        tried = (reproduce(runner, loaded((replace(failing, cut=Cut(each)),))) for each in losses)
        witness = next(filter(None, tried))
        case, _ = CaseBuilder(job, math.inf, shrinks=False).build("id", 0, witness)
    assert (case.finding.file, case.finding.advice) == ("value", [])
    assert "(notes) meets a short write that lasts, and then if `" in case.finding.summary


def test_a_power_loss_before_an_error_is_not_said_to_follow_it():
    job = Job(RegisterMachine, {}, ("default",), ("power", "short"), ("posix",))
    plain = Step("set", {"value": values.encode(b"new")})
    early = replace(plain, cut=Cut(Crash("power", 0, "posix", fates={-1: LOST}), 2))
    with broken("ignores-count"):
        steps = early, replace(plain, fault=DiskFault("short"), cut=Cut(Crash("kill", 0)))
        witness = reproduce(Runner(RegisterMachine, "default"), loaded(steps))
        case, _ = CaseBuilder(job, math.inf, shrinks=False).build("id", 0, witness)
    assert any(op.fate == "lost" for op in case.finding.operations)
    assert case.finding.summary.endswith("meets a short write.")
    assert "count" in case.finding.advice[0]
