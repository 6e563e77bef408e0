"""What a user can write, and what is said when a machine is wrong or proves nothing."""

import enum
import itertools
import os
import sqlite3
from pathlib import Path
from typing import ClassVar

import pytest
from hypothesis import assume, given, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, consumes, invariant, multiple, precondition, rule
from xxhash import xxh3_128_intdigest

import faultfs
from faultfs import documents
from faultfs.engine.counting import Distinct
from faultfs.engine.replay import Request
from faultfs.machine import values
from faultfs.machine.replay import replay
from faultfs.machine.verify import Options, examine
from faultfs.report.verdict import doubts
from tests.faultfs.machine.toys import CounterMachine, RegisterMachine, broken


def run(machine, **options):
    return examine(machine, Options(**{"examples": 12, "faults": ["kill"]} | options))


def shrunk(machine):
    report, cases = run(machine, examples=20)
    (finding,) = report.findings
    assert replay(cases[finding.id], Path("case.json"), Request()).status == "still failing"
    return finding, [step.text for step in finding.history]


class Colour(enum.Enum):
    RED, GREEN, BLUE = range(3)


class Bundles(RegisterMachine):
    keys, max_steps = Bundle("keys"), 20

    @rule(target=keys, first=st.integers(2, 9))
    def make(self, first):
        return multiple([first], [first + 1])

    @rule(key=consumes(keys))
    def drop(self, key):
        assert "dropped" not in key, "a consumed member came again"
        key.append("dropped")

    @precondition(lambda self: self.model)
    @rule(key=keys)
    def use(self, key):
        assert key[0] < 5


class Objects(RegisterMachine):
    max_steps = 20

    @rule(colour=st.sampled_from(Colour), data=st.data())
    def paint(self, colour, data):
        assume(colour is not Colour.RED)
        assert data.draw(st.integers(10, 30)) < 12


class Invariant(RegisterMachine):
    @invariant()
    def short(self):
        assert len(self.store.value) < 3


def test_bundles_and_preconditions_hold_while_shrinking():
    finding, lines = shrunk(Bundles)
    (made,) = [line for line in lines if "make(" in line]
    assert (finding.fault, finding.steps) == ("none", 3)
    assert lines[-1].startswith(f"use(key={made.split()[0]}")


def test_objects_and_draws_inside_a_rule_are_logged_and_shrunk():
    assert shrunk(Objects)[1] == ["paint(colour=<Colour.GREEN: 1>, data=data(), data.1=12)"]


def test_invariants_are_checked_after_each_step():
    assert shrunk(Invariant)[1] == [r"set(value=b'\x00\x00\x00')"]


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
plain_data = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.binary(), inner),
    max_leaves=5,
)


@seed(0)
@settings(database=None, max_examples=60, deadline=None)
@given(plain_data | st.frozensets(st.integers()))
def test_plain_arguments_survive_the_trip_through_json(value):
    back = values.decode(documents.plain(values.encode(value)))
    assert back == value or repr(back) == repr(value)
    assert type(back) is type(value)


def test_a_mode_that_allows_loss_passes_and_shows_the_smallest():
    report, cases = examine(CounterMachine, Options(examples=24))
    (loss,) = report.allowed_losses
    assert (report.verdict, loss.mode, loss.steps) == ("pass", "fast", 1)
    assert (loss.expected, loss.recovered, loss.history[0].text) == ("1", "0", "choose(width=3)")
    assert [mode.acked_lost_max for mode in report.modes.values()] == [0, 1]
    assert all(mode.phases["counting"] for mode in report.modes.values())
    assert "allows" in replay(cases[loss.id], Path("case.json"), Request()).detail


def test_a_loss_to_damage_is_counted_apart_from_the_modes_own():
    class Forgiving(CounterMachine):
        def open(self):
            try:
                return super().open()
            except OSError:
                self.disk.remove("value")
                return super().open()

        def check(self, recovered, crash):
            if crash.damage:
                return faultfs.Loss(max(crash.noted[0] - recovered, 0))
            return super().check(recovered, crash)

    report, _ = run(Forgiving, modes=["safe"], faults=["power", "damage"])
    mode = report.modes["safe"]
    assert (report.verdict, mode.acked_lost_max, report.allowed_losses) == ("pass", 0, [])
    assert [cell.fault for cell in report.grid if cell.outcome == "allowed"] == ["damage"]
    damaged = max(cell.states for cell in report.grid if cell.fault == "damage")
    assert 0 < mode.damaged_states_lost < damaged


def test_the_faults_and_modes_that_were_not_chosen_are_named_in_plain_words():
    modes, faults, *_ = run(CounterMachine, modes=["safe"], examples=1)[0].scope.not_tested
    assert modes == "the mode fast"
    assert faults.startswith("power loss, ")
    assert "full disk (enospc), I/O error (eio)" in faults


def test_a_configuration_marks_its_mode_and_reaches_histories_and_costs(tmp_path):
    (config := tmp_path / "width").write_text("900")
    report, _ = run(CounterMachine, config=config, costs_in=tmp_path)
    assert [mode.configured for mode in report.modes.values()] == [False, True]
    assert [mode.costs[0].commits_per_second for mode in report.modes.values()] == [0, 900]
    assert "From a file." in report.notes
    assert list(tmp_path.iterdir()) == [config]
    config.write_text("777")
    with pytest.raises(faultfs.UsageError, match="width 777"):
        run(CounterMachine, config=config)


def test_a_phase_that_is_never_cut_is_inconclusive_unless_its_mode_lacks_it():
    class Phased(CounterMachine):
        phases = ("counting", "resting")
        modes: ClassVar = {"safe": faultfs.Mode(), "fast": faultfs.Mode("", ["resting"])}

    no_cut, short = doubts(run(Phased)[0])
    assert no_cut == "No cut fell in resting in mode safe. Run for longer."
    assert short.startswith("Only 2 of 3 kinds")


def test_a_machine_that_writes_nothing_does_not_pass():
    class Idle(faultfs.CrashMachine):
        def open(self):
            return None

        def read(self, store):
            return None

        @rule()
        def rest(self):
            pass

    with pytest.raises(AssertionError, match="wrote nothing"):
        faultfs.assert_survives(Idle, examples=3)


def test_a_fault_that_was_never_reached_does_not_pass():
    report, _ = examine(RegisterMachine, Options(examples=2))
    assert report.verdict == "inconclusive"


def test_io_that_the_recorder_cannot_see_does_not_pass():
    class Native(RegisterMachine):
        recorder = "python"

        def open(self):
            return sqlite3.connect(self.root / "db")

    report, _ = run(Native)
    assert (report.verdict, "SQLite" in report.inconclusive[0]) == ("inconclusive", True)


def test_a_death_that_its_steps_do_not_cause_is_no_finding_and_no_pass():
    class Cursed(RegisterMachine):
        opens = 0

        def open(self):
            self.opens += 1  # only a sweep opens one instance so often
            if self.opens == 9:
                os._exit(9)
            return super().open()

    report, _ = run(Cursed, examples=6)
    assert (report.verdict, report.findings) == ("inconclusive", [])


def test_a_failure_that_does_not_repeat_is_no_finding_and_no_pass():
    calls = itertools.count()

    class Flaky(RegisterMachine):
        def check(self, recovered, crash):
            assert not (crash.files and crash.files.files()) or next(calls) != 5

    report, _ = run(Flaky)
    assert (report.verdict, report.findings) == ("inconclusive", [])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": b"wrong"}, "with no crash"),
        ({"check": lambda self, recovered, crash: False}, "must raise to fail"),
        ({"read": faultfs.CrashMachine.read}, r"must define read\(\)"),
        ({"faults": ("quake",)}, "has 'quake'"),
        ({"weights": {"sett": 2}}, "has 'sett'"),
        ({"modes": {}}, "nothing to test"),
    ],
)
def test_a_wrong_machine_is_the_users_error(changes, words):
    with pytest.raises(faultfs.UsageError, match=words):
        run(type("Wrong", (RegisterMachine,), changes))


def test_a_slip_in_a_rule_is_the_users_error():
    class Slip(RegisterMachine):
        @rule()
        def slip(self):
            self.stoer.set(b"x")

    with pytest.raises(faultfs.UsageError, match="stoer"):
        run(Slip)


def test_as_a_test_it_fails_with_the_finding_and_the_replay_command(tmp_path):
    with broken("no-directory-sync"), pytest.raises(AssertionError) as failure:
        faultfs.assert_survives(RegisterMachine, examples=6, models=["ext4"], out=tmp_path)
    (case,) = (tmp_path / "cases").iterdir()
    assert f"faultfs replay {case}" in str(failure.value)
    assert "An acknowledged change is gone" in str(failure.value)


def test_distinct_states_are_counted_in_bounded_memory():
    distinct = Distinct(most=2000)
    for start in range(0, 50_000, 500):
        distinct.update(xxh3_128_intdigest(b"%d" % n) for n in range(start, start + 1000))
        assert start != 500 or len(distinct) == 1500
    assert distinct.one_in >= 25
    assert len(distinct) == pytest.approx(50_500, rel=0.1)
