"""A machine is a Hypothesis test: its options work, or are refused with a remedy."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import Phase, Verbosity, example, note, reproduce_failure, seed, settings, target
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.stateful import rule

import faultfs
from faultfs.machine.verify import Options, examine
from tests.faultfs.machine.toys import RegisterMachine, broken


def machine(*decorators, **parts):
    made = type("Mine", (RegisterMachine,), {"faults": ("kill",)} | parts)
    for decorate in decorators:
        made = decorate(made)
    return made


def acting(function, **strategies):
    function.__name__ = "act"
    return {"act": rule(**strategies)(function)}


def failure(machine, tmp_path, **options):
    with pytest.raises(AssertionError) as raised:
        faultfs.assert_survives(machine, out=tmp_path, **options)
    return str(raised.value)


def histories(machine):
    return faultfs.assert_survives(machine).scope.histories


def test_max_examples_counts_from_a_decorator_a_parent_or_the_test_case():
    few, more = machine(settings(max_examples=3)), machine()
    more.TestCase.settings = settings(max_examples=6)
    assert histories(more) == 2 * histories(few) == 2 * histories(type("Child", (few,), {}))
    assert examine(few, Options())[0].scope.histories == histories(few)


def test_too_few_examples_still_reach_every_fault():
    mine = machine(settings(max_examples=1), faults=RegisterMachine.faults)
    assert faultfs.assert_survives(mine).verdict == "pass"


def test_stateful_step_count_bounds_a_history(tmp_path):
    def act(self):
        self.count = getattr(self, "count", 0) + 1
        self.set(b"x")
        assert self.count < 12

    parts = acting(act) | {"weights": {"act": 9}}
    assert histories(machine(settings(max_examples=9), **parts))
    long = machine(settings(max_examples=9, stateful_step_count=40), **parts)
    assert "assert 12 < 12" in failure(long, tmp_path)


def test_a_seed_on_the_class_repeats_a_run_and_none_does_not():
    def run(*decorators):
        chosen = settings(max_examples=3, derandomize=False)
        report = faultfs.assert_survives(machine(chosen, *decorators))
        return report.seed, report.states_checked

    assert run(seed(4)) == run(seed(4)) != run(seed("five"))
    assert run()[0] != run()[0]


def test_a_note_is_shown_at_its_step(tmp_path):
    def act(self, size):
        note(f"twice is {2 * size}")
        assert size < 21

    text = failure(machine(**acting(act, size=st.integers(0, 99))), tmp_path, examples=9)
    assert "twice is 42" in next(line for line in text.splitlines() if "act(size=21)" in line)


@pytest.mark.parametrize(
    ("strategy", "fails", "simplest"),
    [
        (st.floats(0, 1e6), lambda x: x >= 10.5, "11.0"),
        (st.integers(), lambda x: x < -1000, "-1001"),
        (st.text(), lambda x: len(set(x)) > 1, "'01'"),
        (st.lists(st.integers(0, 99)), lambda x: sum(x) > 150, "[52, 99]"),
        (st.dates(), lambda x: x.year > 2030, "datetime.date(2031, 1, 1)"),
    ],
)
def test_values_shrink_as_hypothesis_shrinks_them(strategy, fails, simplest, tmp_path):
    def act(self, x):
        assert not fails(x)

    mine = machine(**acting(act, x=strategy))
    assert f"act(x={simplest})" in failure(mine, tmp_path, examples=9)


def test_without_the_shrink_phase_a_case_stays_as_it_was_found(tmp_path):
    def act(self, x):
        assert x < 1000

    mine = machine(settings(phases=[Phase.generate]), **acting(act, x=st.integers(0, 10**9)))
    assert "act(x=1000)" not in failure(mine, tmp_path, examples=9)


def test_target_leads_to_a_state_that_chance_does_not_reach():
    def act(self, a, b):
        target(-abs(a - 7_654) - abs(b - 4_321))
        assert (a, b) != (7_654, 4_321)

    def verdict(*phases):
        parts = acting(act, a=st.integers(0, 9999), b=st.integers(0, 9999))
        mine = machine(settings(phases=phases), max_steps=1, weights={"act": 99}, **parts)
        return examine(mine, Options(examples=32))[0].verdict

    assert verdict(Phase.generate, Phase.target) == "fail"
    assert verdict(Phase.generate) != "fail"


def test_the_database_brings_a_failure_back_first_and_forgets_it_once_fixed(tmp_path):
    database = InMemoryExampleDatabase()
    chosen = settings(derandomize=False, database=database, max_examples=6)
    mine = machine(chosen, seed(0), faults=("power",), models=("posix",))
    with broken("no-directory-sync"):
        assert "@seed(0) repeats" in failure(mine, tmp_path)
        mine.TestCase.settings = settings(chosen, phases=[Phase.reuse])
        assert "example database" in failure(mine, tmp_path)
    assert "leave out Phase.generate" in failure(mine, tmp_path)
    assert not any(database.data.values())


def test_large_values_and_failing_filters_do_not_end_a_history():
    def act(self, block, rare):
        self.count = getattr(self, "count", 0) + 1
        assert self.count < 6

    strategies = {"block": st.binary(min_size=4096, max_size=4096)}
    strategies["rare"] = st.binary(min_size=1).filter(lambda b: b[0] % 4 == 1)
    mine = machine(settings(phases=[Phase.generate]), max_steps=30, **acting(act, **strategies))
    assert examine(mine, Options(examples=6))[0].verdict == "fail"


def test_verbose_prints_each_history(capfd):
    histories(machine(settings(max_examples=3, verbosity=Verbosity.verbose)))
    assert "set(value=" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("decorator", "remedy"),
    [
        (reproduce_failure("6.0.0", b"garbage"), "faultfs replay"),
        (example(value=b""), "regression_tests"),
        (settings(deadline=5000), "timeout_seconds"),
        (settings(backend="hypothesis-urandom"), 'backend="hypothesis"'),
    ],
)
def test_what_cannot_work_is_refused_with_its_remedy(decorator, remedy):
    with pytest.raises(faultfs.UsageError, match=remedy):
        faultfs.assert_survives(machine(decorator))


PROJECT = """
from hypothesis import event, target
from tests.faultfs.machine.toys import RegisterMachine

class Mine(RegisterMachine):
    faults = ("kill",)

    def teardown(self):
        event("torn down")
        target(7, label="seven")

TestMine = Mine.TestCase

def test_seed():
    import faultfs
    assert faultfs.assert_survives(Mine).seed == 77
"""


def test_pytests_options_for_profile_seed_and_statistics(tmp_path):
    (tmp_path / "test_mine.py").write_text(PROJECT)
    profile = "import hypothesis\nhypothesis.settings.register_profile('few', max_examples=5)"
    (tmp_path / "conftest.py").write_text(profile)
    options = "--hypothesis-profile=few", "--hypothesis-seed=77", "--hypothesis-show-statistics"
    argv = [sys.executable, "-m", "pytest", *options, f"-opythonpath={Path(__file__).parents[3]}"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=False)
    for words in ("2 passed", "5 passing", "100.00%, torn down", "target score: 7"):
        assert words in done.stdout
