"""A slip in a machine is named as such. It is never a pass, a finding, a fix or our own error."""

import enum
from pathlib import Path

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, invariant, precondition, rule, run_state_machine_as_test

import faultfs
from faultfs.engine.replay import Request
from faultfs.machine.replay import replay
from faultfs.machine.verify import Options, examine
from faultfs.report.verdict import doubts
from tests.faultfs.machine.toys import Register, RegisterMachine, broken


class Ruleless(faultfs.CrashMachine):
    model, max_steps, faults = b"", 4, ("kill",)

    def open(self):
        self.disk.open("lock", create=True)
        return Register(self.disk)

    def read(self, register):
        return register.value

    def change(self, value=b"x"):
        with self.committing(value):
            self.store.set(value)


def machine(base=Ruleless, **parts):
    return type("Mine", (base,), parts)


def run(machine, **options):
    return examine(machine, Options(**{"examples": 6, "faults": ["kill"]} | options))


def a_rule(function, **strategies):
    function.__name__ = "act"
    return rule(**strategies)(function)


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (precondition(lambda self: self.model)(a_rule(lambda self: self.change())), "never ran"),
        (a_rule(lambda self, key: self.change(), key=Bundle("keys")), "never ran"),
        (a_rule(lambda self: hypothesis.assume(False) and self.change()), "never ran"),
        (a_rule(lambda self: self.store.value), "wrote nothing"),
        (a_rule(lambda self: self.store.set(b"")), "No rule acknowledged"),
    ],
)
def test_rules_that_put_nothing_at_risk_do_not_pass(act, words):
    report, _ = run(machine(act=act))
    assert (report.verdict, words in doubts(report)[0]) == ("inconclusive", True)


def test_a_rule_that_never_ran_is_listed_as_not_tested():
    act = precondition(lambda self: False)(a_rule(lambda self: None))
    report, _ = run(machine(RegisterMachine, act=act))
    unseen = [each.missing for each in report.evidence.values() if not each.seen]
    assert (report.verdict, unseen) == ("pass", ["rule act(), which never ran"])


async def never_awaited(self):
    self.store.set(b"y")


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"act": rule()(never_awaited)}, "async or a generator"),
        ({"same": invariant()(lambda self: self.store.value == b"?")}, "returned False"),
        ({"act": precondition(lambda self: self.typo)(a_rule(lambda _: 0))}, "precondition of act"),
        ({"act": a_rule(lambda self, n: None, n=st.integers(5, 1))}, r"strategy for n in act\(\)"),
        ({"__init__": lambda self: self.store}, "before there is a store"),
        ({"teardown": lambda self: self.store.shut()}, r"teardown\(\) fails"),
        ({"open": lambda self: self.root}, 'needs recorder = "python"'),
        ({"modes": ["safe"]}, "modes must be like"),
        ({"guarantees": ["opens"]}, "guarantees must be like"),
        ({"phases": "commit"}, "phases must be like"),
        ({"errors": OSError}, "errors must be like"),
        ({"max_steps": 0}, "above 0"),
    ],
)
def test_a_slip_is_the_users_error(parts, words):
    with pytest.raises(faultfs.UsageError, match=words):
        run(machine(RegisterMachine, **parts))


def test_a_check_that_looks_at_the_rules_state_cannot_pass_a_broken_store():
    def check(self, recovered, crash):
        assert recovered or not self.model

    mine = machine(RegisterMachine, check=check)
    with broken("no-directory-sync"), pytest.raises(faultfs.UsageError, match=r"self\.note"):
        run(mine, faults=["power"])


def test_a_precondition_may_ask_a_store_whose_disk_is_failing():
    def unreadable(self):
        with self.committing(b"x"):
            self.store.set(b"x")
        for _ in range(3):
            try:
                self.store._load()
            except OSError:
                break

    act = precondition(lambda self: not self.model or self.store._load())(a_rule(unreadable))
    assert run(machine(act=act), examples=20, faults=["eio"])[0].verdict == "pass"


def test_hypothesis_helpers_work_inside_a_rule():
    def act(self):
        hypothesis.note("a note")
        hypothesis.event("an event")
        self.change()

    assert run(machine(act=a_rule(act)))[0].verdict == "pass"


def test_what_a_random_draws_inside_a_rule_is_replayed():
    def act(self, random):
        assert random.randint(0, 99) < 10

    report, cases = run(machine(act=a_rule(act, random=st.randoms(use_true_random=False))))
    assert (report.verdict, report.inconclusive) == ("fail", [])
    assert next(iter(cases.values())).steps[0]["args"]["random"]["drawn"] == [10]


def test_a_failure_of_pytest_is_an_assertion_and_no_death():
    (finding,) = run(machine(act=a_rule(lambda self: pytest.fail("No good."))))[0].findings
    assert finding.summary.startswith("AssertionError: No good.")


class Size(enum.Enum):
    SMALL, LARGE = b"1", b"123456"


class Saved(Ruleless):
    @rule(size=st.sampled_from([Size.SMALL, Size.LARGE]))
    def act(self, size):
        self.change(size.value)


def changed(function, **strategies):
    return machine(act=a_rule(function, **strategies))


def unwritten(self, size):
    self.model = size


sizes = st.sampled_from(Size)
CHANGES = {
    "assumption": changed(lambda self, size: hypothesis.assume(False), size=sizes),
    "argument gone": changed(lambda self: self.change()),
    "strategy": changed(
        lambda self, size: self.change(size.value), size=st.sampled_from([Size.LARGE, Size.SMALL])
    ),
    "no writes": machine(open=lambda self: Register(self.disk), act=a_rule(unwritten, size=sizes)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_case_whose_steps_now_do_something_else_is_not_fixed(change, monkeypatch):
    with broken("long-unsynced"):
        (case,) = run(Saved, faults=["power"], models=["posix"])[1].values()
    assert replay(case, Path("case.json"), Request()).status == "fixed"
    monkeypatch.setitem(globals(), "Saved", CHANGES[change])
    with broken("long-unsynced"):
        assert replay(case, Path("case.json"), Request()).status == "inconclusive"


@pytest.mark.parametrize("lost", ["steps", "cut", "target"])
def test_a_case_that_has_lost_a_part_is_damaged_and_not_fixed(lost):
    with broken("long-unsynced"):
        (case,) = run(Saved, faults=["power"], models=["posix"])[1].values()
    if lost == "cut":
        del case.steps[-1]["cut"]
    else:
        setattr(case, lost, type(getattr(case, lost))())
    with pytest.raises(faultfs.UsageError, match="is damaged"):
        replay(case, Path("case.json"), Request())


def test_a_baseline_that_knows_one_assertion_does_not_hide_another():
    def check(self, recovered, crash):
        assert len(recovered) != 1
        assert len(recovered) != 2

    def one(self):
        self.change(b"1")

    def two(self):
        self.change(b"22")

    baseline, _ = run(machine(check=check, one=rule()(one)))
    assert run(machine(check=check, one=rule()(one)), baseline=baseline)[0].findings[0].known
    report, _ = run(machine(check=check, one=rule()(one), two=rule()(two)), baseline=baseline)
    assert [finding.known for finding in report.findings] == [False, True]


def test_a_machine_as_a_test_takes_single_names_and_a_folder_as_text(tmp_path):
    with broken("no-directory-sync"), pytest.raises(AssertionError, match="faultfs replay"):
        faultfs.assert_survives(RegisterMachine, examples=2, faults="power", out=str(tmp_path))


def test_a_wrong_way_to_run_a_machine_names_the_right_one():
    with pytest.raises(faultfs.UsageError, match="assert_survives"):
        run_state_machine_as_test(RegisterMachine, settings=hypothesis.settings(database=None))
    with pytest.raises(faultfs.UsageError, match="not a class"):
        faultfs.assert_survives(RegisterMachine())
    with pytest.raises(faultfs.UsageError, match="at least 1"):
        faultfs.assert_survives(RegisterMachine, examples=0)
