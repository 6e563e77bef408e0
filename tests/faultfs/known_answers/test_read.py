"""The judges that hold `read` to what it showed with no crash."""

from itertools import count
from types import SimpleNamespace

import pytest

from faultfs.errors import InconclusiveError
from faultfs.explore import Crash, Kill, State
from faultfs.program.checker import Checked
from faultfs.program.judge import AfterErrorJudge, BorrowingJudge, ReadJudge, after_crash
from tests.faultfs.known_answers.toy import HANGS, Workspace, trace_of

RETURNING = "f=1 +a f=2 +b f=0 +c f=2 +d f=1 +e"
"""Each of its last three steps leads back to an older result."""


def shows(files, acked):
    return files["f"].decode() if files["f"] != b"x" else False


def read_judge(script, read=shows, start=0, results=None):
    judge = ReadJudge(Workspace(read), trace_of(script), {} if results is None else results)
    return judge, judge.learn(start)


def state_at(cuts, **more):
    return State(Crash("kill", cuts[0], **more), trace_of("").base, 0, cuts)


def verdicts(judge, promise, explain):
    """What the judge makes of `f` holding each of 0, 1, 2, 3, 9 and what `read` refuses."""
    images = (Kill(trace_of(f"f={text}")).image(Crash("kill", 1)) for text in "01239x")
    failures = (judge.check(image, promise, explain) for image in images)
    return " ".join(failure.kind if failure else "ok" for failure in failures)


@pytest.mark.parametrize("explain", [False, True])
@pytest.mark.parametrize(
    ("promise", "expected"),
    [
        (0, "ok ok ok ok corrupt corrupt"),
        (1, "lost ok ok ok corrupt corrupt"),
        (2, "lost lost ok ok corrupt corrupt"),
    ],
)
def test_read_may_show_the_last_acknowledged_result_or_a_later_one(promise, expected, explain):
    judge, doubts = read_judge("f=9 f=1 +a f=2 +b f=3")
    assert (verdicts(judge, promise, explain), doubts) == (expected, [])


@pytest.mark.parametrize(
    ("promise", "expected"),
    [
        (1, "lost ok ok ok"),
        (2, "lost lost ok ok"),
        (~3, "lost lost lost ok"),
        (3, "ok lost lost ok"),
    ],
)
def test_an_old_result_that_returns_is_right_only_in_the_step_that_leads_to_it(promise, expected):
    judge, _ = read_judge("f=1 +a f=2 +b f=3 +c f=0 +d")
    assert verdicts(judge, promise, explain=True) == f"{expected} corrupt corrupt"


def test_after_a_crash_read_may_show_only_what_that_crash_left_until_the_next_acknowledgement():
    first, _ = read_judge("f=1 +a f=2 +b")
    judge, doubts = read_judge("f=1 +a f=9 f=3 +c", start=2, results=after_crash(first.results, 1))
    assert (verdicts(judge, 1, True), doubts) == ("lost ok ok ok corrupt corrupt", [])
    assert verdicts(judge, 2, True) == "lost lost lost ok corrupt corrupt"


@pytest.mark.parametrize("script", ["+a f=1 +b", "f=1 +a +b", "f=x +a f=1 +b +c"])
def test_an_acknowledgement_that_changes_nothing_is_a_doubt(script):
    assert "changes nothing" in read_judge(script)[1][0]


@pytest.mark.parametrize(("answer", "refused"), [(False, True), (HANGS, False)])
def test_a_read_that_hangs_has_not_refused_the_files(answer, refused):
    judge, _ = read_judge("f=9 f=1", lambda files, acked: answer if files["f"] == b"9" else "x")
    failure = judge.result(Kill(judge.trace), Crash("kill", 1))
    assert (failure.kind, failure.refused, failure.hung) == ("corrupt", refused, not refused)


@pytest.mark.parametrize(
    ("cuts", "promises"),
    [
        (range(2, 3), [1]),
        (range(4, 5), [~2, 2]),
        (range(5, 6), [2]),
        (range(6, 7), [~3, 3]),
        (range(5, 9), [~3, ~4, 4]),
    ],
)
def test_at_an_acknowledgement_the_step_back_to_an_old_result_has_not_begun(cuts, promises):
    judge, _ = read_judge(RETURNING)
    assert judge.promises(state_at(cuts)) == promises


@pytest.mark.parametrize("more", [{"partial": 1}, {"real": 7}])
def test_a_state_that_may_hold_a_part_of_the_next_step_may_show_its_result(more):
    judge, _ = read_judge(RETURNING)
    assert judge.promises(state_at(range(4, 5), **more)) == [2]


def test_the_stricter_promise_holds_at_one_cut_and_expects_that_acknowledgements_result():
    judge, _ = read_judge(RETURNING)
    assert (judge.cuts(2), judge.cuts(~2)) == (range(4, 6), range(4, 5))
    assert [judge.uncrashed(promise) for promise in (0, 1, 2, ~2, ~4)] == list("01222")


def test_a_result_from_elsewhere_is_held_to_the_same_promise():
    judge, _ = read_judge("f=1 +a f=2 +b f=3 +c")
    kept = [judge.keeps(Checked(shown=text), 2) for text in "01239"]
    assert kept == [False, False, True, True, False]


def test_the_files_that_show_a_result_are_the_last_that_did():
    judge, _ = read_judge("f=1 +a f=2 +b g=new f=1 +c f=3")
    assert judge.showing("1").files() == {"f": b"1", "g": b"new"}
    assert (judge.showing("3").files()["f"], judge.showing("9")) == (b"3", None)


def test_what_was_learned_tells_two_lives_apart_and_has_a_gap_for_a_failed_read():
    first, again, other = (read_judge(f"f=x +a f={last} +b")[0].learned for last in "112")
    assert first == again != other
    assert [each is None for each in first] == [False, True, False]


def test_a_read_that_fails_after_a_crash_is_left_to_the_search():
    judge, doubts = read_judge("f=x f=1 +a", start=1)
    assert (judge.learned[0], doubts) == (None, [])


def test_a_read_that_changes_its_answer_later_gives_no_finding():
    answers = iter(["0", "1", "9", "1", "other"])
    judge, _ = read_judge("f=1 +a", lambda files, acked: next(answers))
    with pytest.raises(InconclusiveError, match="something else each time"):
        judge.check(judge.trace.base, 1, explain=True)


def test_a_run_that_may_be_wrong_with_no_crash_is_held_to_the_sound_one():
    sound, _ = read_judge("f=1 +a f=2 +b")
    judge = BorrowingJudge(trace_of("f=9 +a"), sound)
    assert verdicts(judge, 1, explain=True) == "lost ok ok corrupt corrupt corrupt"
    assert (judge.uncrashed(1), judge.values) == ("1", ["a"])


def after_error(script, *recordings):
    """The sound run is the first of the recordings, and each later run takes the next."""
    sound, _ = read_judge(recordings[0])
    later = (recordings[min(number, len(recordings) - 1)] for number in count(1))
    sound.workspace.record = lambda: SimpleNamespace(trace=trace_of(next(later)))
    return AfterErrorJudge(trace_of(script), sound)


def test_after_an_error_a_loss_is_found_and_a_step_may_have_been_left_out():
    judge = after_error("f=1 +a f=2 +b", RETURNING)
    assert verdicts(judge, 1, explain=True) == "lost ok ok corrupt corrupt corrupt"
    assert [judge.promises(state_at(range(cut, cut + 1))) for cut in (3, 4)] == [[1], [2]]
    assert [judge.uncrashed(promise) for promise in (1, 2, 1)] == ["1", "2", "1"]


def test_after_an_error_other_acknowledgements_give_no_verdict():
    with pytest.raises(InconclusiveError, match="other things"):
        after_error("f=2 +b", "f=1 +a f=2 +b")


@pytest.mark.parametrize("varied", "124")
def test_an_error_is_not_blamed_for_what_the_workload_varies_by_itself(varied):
    script = "f=1 +a f=2 +b f=3 +c f=4"
    judge = after_error("f=9 +a", script, script.replace(varied, "7"))
    with pytest.raises(InconclusiveError, match="stores something else"):
        judge.uncrashed(1)
