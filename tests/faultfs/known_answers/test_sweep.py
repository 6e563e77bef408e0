"""The judge and the sweep, on states that are listed by hand."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from faultfs.engine.judge import Failure, OutOfTime
from faultfs.engine.sweep import Lane, Listed, Sweep, crash_lanes
from faultfs.engine.tally import Place, Tally
from faultfs.explore import Crash, Damage, Kill, State
from faultfs.faults.damage import AtRest
from faultfs.models import Device
from faultfs.program.checker import Checked
from faultfs.program.judge import CheckJudge, RestartJudge
from faultfs.report.schema import Shard
from tests.faultfs.known_answers.toy import HANGS, Workspace, clock, counter, in_memory, trace_of

KILL, POWER = Place("", "kill"), Place("", "power", "ext4")
REFUSES = Checked(failed=True, refused=True)


def acks(count):
    return "f=1 " + " ".join(f"+{number}" for number in range(count))


def judge_of(script, check):
    return CheckJudge(Workspace(check), trace_of(script))


def asked(judge):
    return [len(acked) for _, acked, _ in judge.workspace.calls]


def at_end(judge, **options):
    return judge.result(Kill(judge.trace), Crash("kill", len(judge.trace.ops)), **options)


def lane(judge, *windows, place=KILL, exhaustive=True):
    """Each window is the first and the last cut of one state, which is a kind of its own."""
    space, states = Kill(judge.trace), []
    for kind, (first, last) in enumerate(windows):
        image = space.image(crash := Crash("kill", first))
        states.append(State(crash, image, image.digest(), range(first, last + 1), (kind,)))
    cuts = range(len(judge.trace.ops) + 1)
    known = {"kind_count": len(states), "cuts": cuts, "exhaustive": exhaustive}
    return Lane(place, space, SimpleNamespace(**known, states=lambda: iter(states)))


def sweep_of(judge, *lanes, shard=None):
    tally, failed = Tally(), []

    def note(trial, failure):
        failed.append((trial.lane.place.fault, trial.crash().cut, failure.kind))

    return Sweep(judge, lanes, tally, note, shard), tally, failed


@pytest.mark.parametrize("kept", range(10))
def test_a_state_that_keeps_any_earlier_promise_is_lost(kept):
    def check(files, acked):
        return len(acked) == kept

    quick, thorough = (at_end(judge_of(acks(10), check), **o) for o in ({}, {"thorough": True}))
    assert thorough.kind == "lost"
    assert quick.kind == ("lost" if kept in (0, 7, 8, 9) else "corrupt")


@pytest.mark.parametrize("count", [0, 1, 2, 3, 9])
def test_a_corrupt_state_is_asked_each_promise_once(count):
    judge = judge_of(acks(count), lambda *_: False)
    assert at_end(judge, thorough=True).kind == "corrupt"
    assert (sorted(asked(judge)), judge.checks) == (list(range(count + 1)), count + 1)
    assert sorted(judge.earlier(count)) == list(range(count))


def test_the_answer_about_one_image_is_not_given_for_another():
    judge = judge_of("f=1 +a f=2 +b +c +d +e +f +g +h", lambda files, acked: files["f"] == b"0")
    space = Kill(judge.trace)
    assert judge.result(space, Crash("kill", 0)) is None
    assert at_end(judge, thorough=True).kind == "corrupt"
    assert all(digest is not None for digest, _ in judge.answers)


def test_judges_share_an_answer_only_for_the_same_acknowledgements():
    workspace = Workspace(lambda files, acked: acked != ["b", "c"])
    scripts = ("f=1 +a +c", "f=1 +a +c", "f=1 +b +c")
    results = [at_end(CheckJudge(workspace, trace_of(script))) for script in scripts]
    assert [result is None for result in results] == [True, True, False]
    assert [acked for _, acked, _ in workspace.calls][:2] == [["a", "c"], ["b", "c"]]


def test_the_clock_stops_a_new_question_but_drops_no_failure():
    with in_memory():
        judge = judge_of(acks(3), lambda files, acked: not acked)
        judge.deadline = clock.now + 0.5
        assert at_end(judge).kind == "lost"
        with pytest.raises(OutOfTime):
            judge.result(Kill(judge.trace), Crash("kill", 0))


@pytest.mark.parametrize("damaged", [False, True])
@pytest.mark.parametrize("answer", [REFUSES, False, HANGS])
def test_only_a_refusal_of_damaged_files_is_no_failure(answer, damaged):
    judge = judge_of("f=1", lambda *_: answer)
    space, damage = AtRest(judge.trace), Damage("bit", "f", 0, 1) if damaged else None
    crash, fails = Crash("kill", 1, damage=damage), not (damaged and answer is REFUSES)
    sweep, _, failed = sweep_of(judge, Lane(KILL, space, Listed(space, [crash])))
    sweep.run()
    assert (bool(failed), judge.result(space, crash) is not None) == (fails, fails)
    assert judge.classified(None, space.image(crash).digest(), 0) is not None


def test_a_refusal_of_damage_does_not_excuse_the_same_files_after_a_crash():
    judge = judge_of("f=", lambda files, acked: bool(files["f"]) or REFUSES)
    space = AtRest(judge.trace)
    crashes = [Crash("kill", 0, damage=Damage("cut-short", "f", 0, 1)), Crash("kill", 1)]
    sweep, _, failed = sweep_of(judge, Lane(KILL, space, Listed(space, crashes)))
    sweep.run()
    assert failed == [("kill", 1, "corrupt")]


def test_a_listed_crash_is_held_to_the_promise_at_its_own_cut():
    judge = judge_of(acks(3), lambda *_: True)
    space = Kill(judge.trace)
    source = Listed(space, [Crash("kill", 3)], 2)
    sweep_of(judge, Lane(KILL, space, source))[0].run()
    assert (asked(judge), source.cuts, Listed(space, []).cuts) == ([2], range(2, 5), range(5))
    assert judge.at_cut(space, Crash("kill", 3))[0] == next(source.states())


def test_one_check_settles_a_state_in_every_lane():
    judge = judge_of("f=1", lambda *_: False)
    lanes = lane(judge, (1, 1), (1, 1)), lane(judge, (0, 0), (1, 1), place=POWER)
    sweep, tally, failed = sweep_of(judge, *lanes)
    sweep.run()
    assert sorted(failed) == [("kill", 1, "corrupt"), *(("power", n, "corrupt") for n in (0, 1))]
    assert (tally.states, tally.check_count, len(tally.images)) == ({KILL: 1, POWER: 2}, 2, 2)


def test_trials_that_wait_for_one_answer_all_get_it():
    judge = judge_of("f=1", lambda *_: False)
    sweep, _, failed = sweep_of(judge, lane(judge, (1, 1)), lane(judge, (1, 1), place=POWER))
    (trial,) = filter(None, sweep.trials())
    assert not sweep.exhaustive
    sweep.settle(trial, Failure(kind="lost"))
    assert (len(failed), sweep.exhaustive) == (2, True)


@pytest.mark.parametrize("recovers_once", [False, True])
@pytest.mark.parametrize("promise", range(7))
def test_every_state_meets_every_promise_although_an_earlier_state_has_failed(
    promise, recovers_once
):
    def check(files, acked):
        return files["f"] == b"2" and len(acked) != promise + 6

    judge = judge_of(acks(6) + " f=2 +a +b +c +d +e +f", check)
    judge.recovers_once = recovers_once
    for more in ([], [(1, 1)]):  # which changes whose promises come first of those put off
        sweep, tally, failed = sweep_of(judge, lane(judge, (1, 7), (8, 14), *more))
        sweep.run()
        assert 8 + promise in [cut for _, cut, _ in failed]
        assert (tally.check_count == 2) == recovers_once


def test_a_kind_counts_as_tried_only_after_both_ends():
    judge = judge_of(acks(4), lambda *_: True)
    for checks, kinds, cuts in ((1, 0, 1), (2, 1, 2), (3, 1, 3), (9, 1, 5)):
        sweep, _, _ = sweep_of(judge, lane(judge, (1, 5)))
        assert not sweep.dealt_every_kind
        sweep.run(checks)
        covered = sweep.coverage[KILL]
        assert (covered.kinds_tried, covered.cuts_tried, covered.cuts) == (kinds, cuts, 6)
        assert (sweep.exhaustive, sweep.dealt_every_kind) == (checks == 9, checks > 2)


def test_every_kind_must_have_been_dealt():
    judge = judge_of("f=1 f=2", lambda *_: True)
    sweep, _, _ = sweep_of(judge, lane(judge, (0, 0), (1, 1), (2, 2)))
    assert [sweep.dealt_every_kind for _ in sweep.trials()] == [False] * 3
    assert (sweep.dealt_every_kind, sweep.question_count) == (True, 3)


@pytest.mark.parametrize(("count", "exhaustive"), [(61, True), (62, False)])
def test_a_sample_of_promises_or_of_states_is_not_called_exhaustive(count, exhaustive):
    judge = judge_of(acks(count) + " f=2 +a +b", lambda *_: True)
    sweep, _, _ = sweep_of(judge, lane(judge, (1, count + 1), (count + 2, count + 4)))
    sweep.run()
    assert sweep.exhaustive == exhaustive
    sweep, _, _ = sweep_of(judge, lane(judge, (0, 0), exhaustive=False))
    sweep.run()
    assert not sweep.exhaustive


def test_shards_share_the_states_out():
    script, seen = " ".join(f"f={n}" for n in range(1, 10)), []
    for index in (1, 2):
        judge = judge_of(script, lambda *_: False)
        windows = [(cut, cut) for cut in range(10)]
        sweep, _, failed = sweep_of(judge, lane(judge, *windows), shard=Shard(index, 2))
        sweep.run()
        assert failed
        seen += [cut for _, cut, _ in failed]
    assert sorted(seen) == list(range(10))


def test_lanes_have_the_place_device_and_options_that_were_asked_for():
    device, trace = Device(4096, powersafe=False), trace_of("f=1 f=2")
    kill, power = crash_lanes(trace, ["kill", "power"], ["xfs"], device, Place("m", "eio"), start=1)
    assert (kill.place, power.place) == (Place("m", "eio"), Place("m", "eio", "xfs"))
    assert (power.space.device, power.source.cuts) == (device, range(1, 3))
    assert [each.place for each in crash_lanes(trace, ["kill"], [], device)] == [KILL]


# `read` and `resume`


@pytest.mark.parametrize(("failure", "hung"), [("", False), ("Broken.", False), ("Slow.", True)])
def test_a_program_that_does_not_start_again_is_corrupt(failure, hung):
    workspace = Workspace(counter)
    workspace.record_resume = lambda image: (
        image and SimpleNamespace(failure=failure, timed_out=hung)
    )
    judge = RestartJudge(workspace, trace_of("f=1 +a"))
    workspace.answers[judge.question(Kill(judge.trace).image(Crash("kill", 1)).digest(), 1)] = None
    found = at_end(judge)
    wanted = Failure(kind="corrupt", error=failure, hung=hung) if failure else None
    assert (found and replace(found, summary="")) == wanted


@pytest.mark.parametrize("broken", [0, 1, 2])
def test_a_cut_with_several_promises_is_held_to_the_one_that_it_breaks(broken):
    judge = judge_of(acks(2), lambda files, acked: len(acked) != broken)
    judge.promises = lambda state: [0, 1, 2][: 2 + (broken == 2)]
    with in_memory():
        judge.deadline = clock.now - 1
        assert judge.at_cut(Kill(judge.trace), Crash("kill", 3))[1] == broken
    assert all(digest is not None for digest, _ in judge.answers)
