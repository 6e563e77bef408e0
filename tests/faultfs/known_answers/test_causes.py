"""Every failing state is accounted for once, and the check is shown to be able to fail."""

from itertools import count

import pytest

from faultfs.engine.findings import confirm
from faultfs.engine.judge import Failure
from faultfs.engine.tally import Tally
from faultfs.engine.wrecks import CAN_FAIL, challenge, wrecks
from faultfs.errors import InconclusiveError
from faultfs.explore import Crash, Kill
from faultfs.program.judge import CheckJudge, ReadJudge
from faultfs.trace.recording import Recording
from tests.faultfs.known_answers.toy import (
    HANGS,
    Toy,
    Workspace,
    clock,
    counter,
    examined,
    in_memory,
    report_of,
    trace_of,
)

TEN = " ".join(f"f={number} +{number}" for number in range(1, 10))


def tally_of(toy, **options):
    explain, tallies = toy.explain, []
    toy.explain = lambda run: (tallies.append(run.tally), explain(run))
    return examined(toy, **options)[0], tallies[0]


def hangs(files, acked):
    return counter(files, acked) or HANGS


def slow(files, acked):
    return lambda explain: counter(files, acked) if explain else HANGS


@pytest.mark.parametrize("check", [counter, hangs, slow])
@pytest.mark.parametrize("script", ["f=1 +1 f=2 +2 f=3 +3", "f= f=1 f! +1 f= f=2 +2"])
def test_each_failing_state_is_explained_exactly_once(script, check):
    report, tally = tally_of(Toy(script, check))
    assert (report.verdict, set(tally.unexplained.values())) == ("fail", {0})
    assert report.evidence[CAN_FAIL].seen


def test_slow_checks_that_pass_leave_those_that_fail_as_they_are():
    report, _ = tally_of(Toy("f=1 +1 f! f=2 f! +2 f=3 f! +3", slow))
    assert [(found.kind, found.states) for found in report.findings] == [("lost", 1)]


def test_after_one_true_hang_the_others_are_not_waited_for():
    toy = Toy("f=1 +1 f=2 +2 f=3 +3", hangs, faults=["power"])
    report, _ = examined(toy)
    waited = {(files["f"], len(acked)) for files, acked, explain in toy.workspace.calls if explain}
    assert (len(waited), report.findings[0].states > 1) == (1, True)


def test_a_known_cause_does_not_hide_a_second_that_only_comes_with_it():
    def old(files, acked):
        return not acked or files.get("f") == b"1"

    def new(files, acked):
        return not acked or (files.get("f"), files.get("g")) == (b"1", b"1")

    class Harsh(Toy):
        """It gives no state that loses `g` alone."""

        def prepare(self, run):
            super().prepare(run)
            (lane,) = self.lanes
            states = [s for s in lane.source.states() if s.image.files() != {"f": b"1", "g": b"0"}]
            lane.source = type(lane.source)(**{**vars(lane.source), "states": lambda: iter(states)})

    options = {"files": "fg", "faults": ["power"]}
    baseline = report_of("f=1 g=1 +1", old, **options)
    report, _ = examined(Harsh("f=1 g=1 +1", new, **options), baseline=baseline)
    assert [(found.file, found.known) for found in report.findings] == [("g", False), ("f", True)]


@pytest.mark.parametrize(("harmed", "kind"), [(b"", "lost"), (b"9", "corrupt")])
def test_a_loss_from_far_back_is_lost_and_hides_no_corruption_beside_it(harmed, kind):
    def check(files, acked):
        return files.get("f") != harmed and (files.get("f") not in (b"8", b"9") or len(acked) == 1)

    assert kind in {found.kind for found in report_of(TEN, check, faults=["kill"]).findings}


def test_a_loss_from_far_back_hides_no_later_corruption_of_the_same_file():
    counting = " ".join(f"f={n} f! +{n}" for n in range(1, 10))
    report = report_of(f"{counting} f=3 f=x f=9", faults=["kill"])
    assert "corrupt" in {found.kind for found in report.findings}


@pytest.mark.parametrize(
    ("flips", "hung", "repeats"), [(0, False, 3), (0, True, 1), (1, False, 12)]
)
def test_a_failure_is_confirmed_as_often_as_it_claims(flips, hung, repeats):
    calls, tally = count(), Tally(flips=flips)

    def attempt():
        clock.now += 1
        return next(calls) >= 0 and Failure(hung=hung)

    with in_memory():
        assert (confirm(attempt, tally)[1], next(calls)) == (repeats, repeats)
        assert (confirm(lambda: None, tally), tally.flips) == (None, flips + 1)


def test_the_wrecks_are_each_harm_to_all_files_and_to_each():
    trace = trace_of("g=2222", files="fg")
    final = Recording(trace.base, trace.ops).live
    seen = [tree.files() for tree in wrecks(trace.base, final)]
    assert seen[:6] == [
        {"f": b"0", "g": b"0"},
        {"f": b"\xa5", "g": b"\xa5" * 4},
        {"f": b"", "g": b""},
        {"f": b"", "g": b"22"},
        {},
        {},
    ]
    assert {"f": b"0"} in seen
    assert {"f": b"", "g": b"2222"} in seen


@pytest.mark.parametrize(("seconds", "words"), [(0, "cannot fail"), (60, "Time ran out")])
def test_a_check_that_has_rejected_nothing_is_not_taken_to_be_able_to(seconds, words):
    def check(files, acked):
        clock.now += seconds - 1
        return True

    tally, judge = Tally(), CheckJudge(Workspace(check), trace_of("f=1 +1"))
    with in_memory():
        judge.deadline = clock.now - 1
        challenge(judge, tally, "")
    evidence = tally.evidence[CAN_FAIL]
    assert (evidence.seen, evidence.required, words in evidence.missing) == (False, True, True)


@pytest.mark.parametrize("steady_calls", [0, 2, 4, 5])
def test_a_read_that_begins_to_waver_gives_no_finding(steady_calls):
    calls = count()

    def read(files, acked):
        return files["f"].decode() + str(max(next(calls) - steady_calls + 1, 0))

    judge = ReadJudge(Workspace(read), trace_of("f=1 +1"), {})
    with pytest.raises(InconclusiveError, match="something else each time"):  # noqa: PT012
        judge.learn()
        assert steady_calls >= 4
        judge.check(judge.trace.base, 1, explain=True)


def test_judges_of_a_read_share_no_answer_and_allow_it_the_whole_time_when_it_counts():
    def read(files, acked):
        return lambda explain: files["f"].decode() if explain else HANGS

    workspace, trace = Workspace(read), trace_of("f=1 +1")
    workspace.shown[trace.base.digest()] = 0
    for results, fails in (({0: {1}}, False), ({0: {0}}, True)):
        judge = ReadJudge(workspace, trace, results)
        assert bool(judge.ask(lambda: trace.base, trace.base.digest(), 1)) == fails
    judge = ReadJudge(workspace, trace, {})
    assert judge.learn() == []
    assert judge.check(Kill(trace).image(Crash("kill", 2)), 1, explain=True) is None
