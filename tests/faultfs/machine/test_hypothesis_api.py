"""Each name that Hypothesis does not document, and that faultfs uses, still does its job."""

import ast
import sys
import types
from pathlib import Path

import hypothesis.core
import hypothesis.statistics
import pytest
from hypothesis import event, note, seed, target
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, consumes, initialize, invariant, multiple, rule

import faultfs
from faultfs.machine import hypothesis_api as api


class Shelf(api.StateMachine):
    books = Bundle("books")

    @initialize()
    def build(self):
        pass

    @rule(target=books, pages=st.integers())
    def buy(self, pages):
        pass

    @rule(book=consumes(books))
    def sell(self, book):
        pass

    @invariant()
    def stands(self):
        pass


def drawing(work, seed=0):
    return api.in_test_case(seed, lambda: work(api.current_draws()))


def test_only_one_file_imports_hypothesis_and_nothing_internal():
    imports = {
        (path.name, name)
        for path in Path(api.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in [getattr(node, "module", None) or node.names[0].name]
        if name.partition(".")[0] == "hypothesis"
    }
    assert {file for file, _ in imports} == {"hypothesis_api.py"}
    assert not [name for _, name in imports if "internal" in name]


def test_setup_state_gives_rules_with_their_functions_arguments_and_targets():
    rules = api.rules_of(Shelf)
    assert (list(rules.initializers), list(rules.rules)) == (["build"], ["buy", "sell"])
    buy, (stands,) = rules.rules["buy"], rules.invariants
    assert (list(buy.arguments), buy.targets, buy.preconditions) == (["pages"], ("books",), ())
    assert (stands.function.__name__, stands.preconditions) == ("stands", ())


def test_bundles_hold_references_by_name_and_can_be_consumed_or_transformed():
    shelf, rules = Shelf(), api.rules_of(Shelf).rules
    bundle = rules["sell"].arguments["book"]
    assert not api.has_members_for(shelf, rules["sell"])
    api.add_to_bundles(shelf, rules["buy"], 7, multiple("a", "b"))
    assert api.take_member(shelf, bundle, "books_7_1") == "b"
    assert api.members(shelf, bundle) == ["books_7"]
    mapped = Shelf.books.map(str.upper)
    assert api.members(shelf, mapped) is None
    drawn = drawing(lambda draws: draws.draw(mapped, shelf))
    assert (drawn.value, drawn.depends_on_machine) == ("A", True)


def test_to_test_case_is_what_gives_a_machine_its_test_case():
    assert Shelf.TestCase.settings is None
    assert hypothesis.is_hypothesis_test(Shelf.TestCase.runTest)


def test_check_invariants_is_what_hypothesiss_own_runner_calls_first():
    with pytest.raises(faultfs.UsageError, match="assert_survives"):
        hypothesis.stateful.run_state_machine_as_test(Shelf, settings=hypothesis.settings())


def test_seeds_are_found_on_the_class_and_in_global_force_seed(monkeypatch):
    monkeypatch.setattr(hypothesis.core, "global_force_seed", 5)
    assert api.settings_of(Shelf)[0].seed == 5
    assert api.settings_of(seed(9)(type("Seeded", (Shelf,), {})))[0].seed == 9


def test_hypothesis_runner_is_what_st_runner_gives():
    shelf = Shelf()
    assert drawing(lambda draws: draws.draw(st.runner(), shelf)).value is shelf
    assert not drawing(lambda draws: draws.draw(st.integers(), shelf)).depends_on_machine


def test_bytes_are_uniform_so_picks_follow_their_weights():
    picks = drawing(lambda draws: [draws.pick([1, 0, 3]) for _ in range(1000)])
    assert [picks.count(index) for index in range(3)] == pytest.approx([250, 0, 750], abs=50)


def test_max_length_lets_a_history_draw_more_than_the_buffer_holds():
    block = st.binary(min_size=4096, max_size=4096)
    assert drawing(lambda draws: sum(len(draws.draw(block).value) for _ in range(9))) == 9 * 4096


def test_mark_invalid_is_how_a_filter_gives_up_and_the_case_goes_on():
    def work(draws):
        with pytest.raises(api.Unfit):
            draws.draw(st.integers().filter(lambda n: n != n))
        return draws.draw(st.integers(3, 3)).value

    assert drawing(work) == 3


@pytest.mark.parametrize("strategy", [st.uuids(), st.floats(allow_nan=False), st.lists(st.text())])
def test_nodes_and_encode_failure_give_the_same_value_again_also_if_it_is_shared(strategy):
    for drawn in drawing(lambda draws: [draws.draw(strategy) for _ in range(3)]):
        assert api.draw_again(drawn.choices, strategy, Shelf())[0].value == drawn.value


def test_a_value_that_is_drawn_again_can_go_on_drawing_until_stop_test():
    random = api.draw_again((7,), st.randoms(use_true_random=False), Shelf())[0].value
    assert (random.randint(0, 9), random.randint(0, 9)) == (7, 0)
    with pytest.raises(api.Unfit), api.rejecting_overruns():
        [random.randint(0, 9) for _ in range(1000)]


def test_maybe_draw_constant_is_the_only_way_in_which_imports_change_a_draw(tmp_path, monkeypatch):
    def numbers():
        return drawing(lambda draws: [draws.draw(st.integers()).value for _ in range(400)])

    before = numbers()
    module = types.ModuleType("numbers_of_mine")
    module.__file__ = str(tmp_path / "numbers_of_mine.py")
    Path(module.__file__).write_text(f"NUMBERS = {list(range(12345, 13345))}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    assert numbers() == before


def test_events_and_target_observations_hold_what_the_rules_said():
    def work(draws):
        event("flushed", 2)
        for score in (1, 5, 3):
            target(score, label="depth")
        return draws.events, draws.scores

    assert drawing(work) == (("flushed: 2",), {"depth": 5})


def test_with_reporter_hears_notes():
    def work():
        note("a note")
        return api.current_draws().take_notes()

    assert api.with_notes(work) == ["a note"]


def test_choices_to_bytes_gives_the_shrinker_its_start():
    failing = []

    def fails():
        number = api.current_draws().draw(st.integers()).value
        failing.extend([number] * (number % 100_000 >= 77_777 and number > 0))
        return failing[-1:] == [number]

    api.shrink_choices((99_999,), fails)
    assert (failing[0], failing[-1]) == (99_999, 77_777)


def test_note_statistics_takes_what_describe_statistics_can_show():
    shown, statistics = [], hypothesis.statistics
    with statistics.collector.with_value(lambda s: shown.append(statistics.describe_statistics(s))):
        api.Statistics([(False, 1.0, ("full",)), (True, 1.0, ())], {"": 3}).publish(1, "of time")
    for words in ("1 passing, 1 failing", "50.00%, full", "target score: 3", "because of time"):
        assert words in shown[0]
