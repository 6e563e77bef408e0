"""Whole runs of a toy, whose right verdict is known."""

from itertools import count

import pytest

from faultfs.engine.case import Replayed
from faultfs.engine.judge import OutOfTime
from faultfs.engine.merge import merge
from faultfs.engine.replay import replay
from faultfs.engine.run import RunOptions, Subject
from faultfs.engine.tally import Tally
from faultfs.errors import InconclusiveError, UsageError
from faultfs.report.schema import Shard
from faultfs.report.verdict import doubts, settle
from tests.faultfs.known_answers.toy import (
    DIED,
    HANGS,
    Toy,
    counter,
    examined,
    executor,
    in_memory,
    outcomes,
    report_of,
)

SAFE, UNSYNCED, EMPTIED = "f=1 f! +1 f=2 f! +2", "f=1 f! +1 f=2 +2", "f= f=1 f! +1"
MANY_ACKS = "f=1 f! +a +b +c +d +e f=2 f!"


def found(report):
    return [(finding.kind, finding.fault, finding.file) for finding in report.findings]


def says(report, words):
    return report.verdict == "inconclusive" and words in " ".join(doubts(report))


def shows(files, acked):
    return "f" in files and files["f"].decode("latin-1")


@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize(
    ("script", "kill", "power", "findings"),
    [
        (SAFE, "pass", "pass", []),
        (UNSYNCED, "pass", "lost", [("lost", "power", "f")]),
        (EMPTIED, "corrupt", "corrupt", [("corrupt", "kill", "f")]),
        ("t=1 t! t>f .! +1", "pass", "pass", []),
        ("t=1 t! t>f +1", "pass", "lost", [("lost", "power", "f")]),
        ("t=1 t>f .! f! +1", "pass", "corrupt", [("corrupt", "power", "f")]),
    ],
)
def test_each_small_bug_is_found_and_its_twin_passes(script, kill, power, findings, reads):
    report = report_of(script, shows if reads else counter, reads=reads)
    assert (outcomes(report), found(report)) == ({"kill": kill, "ext4": power}, findings)
    assert (report.verdict, doubts(report)) == ("fail" if findings else "pass", [])
    assert bool(report.first_failure) == bool(findings)
    assert all(row.kinds_tried == row.kinds > 0 for row in report.coverage)
    assert all(row.cuts_tried == row.cuts > 0 for row in report.coverage)
    assert report.scope.exhaustive


def test_every_chosen_model_is_asked_and_no_other():
    report = report_of(UNSYNCED, faults=["power"], models=["xfs", "posix"])
    assert outcomes(report) == {"xfs": "lost", "posix": "lost"}
    assert report.findings[0].models == ["xfs", "posix"]
    assert outcomes(report_of(UNSYNCED, faults=["kill"])) == {"kill": "pass"}


@pytest.mark.parametrize("acks", range(6))
def test_a_state_is_held_to_every_promise_that_it_faces(acks):
    def check(files, acked):
        return (files.get("f"), len(acked)) != (b"1", acks) and files.get("f") in (b"0", b"1", b"2")

    assert report_of(MANY_ACKS, check, faults=["kill"]).verdict == "fail"


def test_two_causes_are_two_findings():
    def check(files, acked):
        return all(files.get(name) == b"1" for name in acked)

    report = report_of("f=1 +f f! g=1 +g", check, files="fg")
    assert found(report) in ([("lost", "power", x) for x in order] for order in ("fg", "gf"))


def test_a_loss_is_told_from_corruption_however_far_back_it_goes():
    script = " ".join(f"f={n} +{n}" for n in range(1, 10))

    def check(files, acked):
        return files.get("f") != b"2" or len(acked) in (1, 2, 3, 4, 5, 6, 7, 8)

    assert [kind for kind, *_ in found(report_of(script, check))] == ["lost"]


# What must not pass


def test_a_check_that_cannot_fail_is_found_out_unless_it_is_exempt():
    assert says(report_of(SAFE, lambda files, acked: True), "cannot fail")
    assert report_of(SAFE, lambda files, acked: True, is_exempt=True).verdict == "pass"


@pytest.mark.parametrize(
    "check",
    [
        lambda files, acked: "f" in files,
        lambda files, acked: files.get("f") != b"",
        lambda files, acked: files.get("f") != b"\xa5\xa5",
        lambda files, acked: files.get("f") != b"2",
        lambda files, acked: files.get("f") != b"\xa5",
        lambda files, acked: "f" in files or "g" not in files,
        lambda files, acked: (files.get("f"), files.get("g")) != (b"", b""),
    ],
)
def test_one_rejected_wreck_is_enough(check):
    assert report_of("f=22 f! +1", check, files="fg", faults=["kill"]).verdict == "pass"


@pytest.mark.parametrize(
    ("script", "check", "gap"),
    [
        (SAFE, counter, ""),
        ("f=1 f!", counter, "nothing was acknowledged"),
        ("f=1 f! +1 f!", counter, "after the last change"),
        (SAFE, lambda files, acked: "f" in files, "accepts the untouched setup"),
    ],
)
def test_a_pass_says_if_durability_was_not_tested(script, check, gap):
    report = report_of(script, check)
    evidence = report.evidence["durability"]
    assert (report.verdict, evidence.seen, gap in evidence.missing) == ("pass", not gap, True)


@pytest.mark.parametrize("failures", [1, 2, 3])
def test_a_check_that_flips_gives_neither_a_pass_nor_a_finding(failures):
    calls = count()

    def check(files, acked):
        is_marked = (files.get("f"), acked) == (b"1", [])
        return next(calls) >= failures if is_marked else counter(files, acked)

    report = report_of(SAFE, check, faults=["kill"])
    assert says(report, "both failed and passed")
    assert (report.findings, outcomes(report)) == ([], {"kill": "inconclusive"})


def test_beside_a_flip_only_a_steady_failure_is_a_finding():
    calls = count()

    def check(files, acked):
        is_marked = (files.get("f"), files.get("g"), acked) == (b"1", b"1", ["1"])
        return next(calls) >= 2 if is_marked else counter(files, acked)

    report = report_of("f= f=1 f! +1 g=1 g! f=2 f! +2", check, faults=["kill"], files="fg")
    assert report.flips
    assert (report.verdict, [finding.repeats for finding in report.findings]) == ("fail", [12])


def test_a_hang_is_a_finding_and_a_slow_check_is_not():
    hung = report_of(UNSYNCED, lambda files, acked: counter(files, acked) or HANGS)
    assert (found(hung), "hangs" in hung.findings[0].summary) == ([("corrupt", "power", "f")], True)

    def slow(files, acked):
        return lambda explain: counter(files, acked) if explain else HANGS

    assert report_of(SAFE, slow).verdict == "pass"
    assert found(report_of(EMPTIED, slow, faults=["kill"])) == [("corrupt", "kill", "f")]


@pytest.mark.parametrize("seconds", [0.5, 1, 2, 3, 4, 6, 8])
@pytest.mark.parametrize("hangs", [False, True])
def test_no_budget_lets_a_bug_pass(seconds, hangs):
    def check(files, acked):
        return counter(files, acked) or (HANGS if hangs else False)

    report = report_of(UNSYNCED, check, run_options={"seconds": seconds})
    assert report.verdict != "pass"
    assert report.verdict == "fail" or not report.first_failure or hangs


def test_a_search_that_was_cut_short_says_how_far_it_came():
    report = report_of(SAFE, run_options={"seconds": 1})
    assert says(report, "kinds of state were tried. The rest belong to process kill, power loss.")
    assert "inconclusive" in outcomes(report).values()
    assert not report.scope.exhaustive
    assert report_of(SAFE, run_options={"seconds": 100}).verdict == "pass"


def test_fail_fast_stops_at_the_first_failure_and_reports_it():
    whole, fast = (report_of(EMPTIED, run_options={"fail_fast": is_on}) for is_on in (False, True))
    assert (fast.verdict, fast.states_checked < whole.states_checked) == ("fail", True)
    assert report_of(SAFE, run_options={"fail_fast": True}).verdict == "pass"
    with pytest.raises(UsageError):
        RunOptions(fail_fast=True, baseline=whole)


@pytest.mark.parametrize("step", ["prepare", "collect", "explain", "conclude"])
@pytest.mark.parametrize("error", [InconclusiveError("Why."), OutOfTime(), KeyboardInterrupt()])
def test_a_step_that_breaks_off_gives_no_pass(step, error):
    toy = Toy(SAFE)
    whole = getattr(toy, step)

    def broken(*arguments):
        whole(*arguments)
        raise error

    setattr(toy, step, broken)
    report, _ = examined(toy)
    assert (report.verdict, report.scope.exhaustive) == ("inconclusive", False)
    assert report.interrupted == isinstance(error, KeyboardInterrupt)
    assert report.interrupted or report.inconclusive


def test_a_failure_is_reported_although_the_search_broke_off():
    class Interrupted(Toy):
        def rounds(self, run):
            yield from super().rounds(run)
            raise KeyboardInterrupt

    assert examined(Interrupted(UNSYNCED))[0].verdict == "fail"


class WithOneMoreTask(Toy):
    """Its last task has a result of its own, which the engine's defaults must take in."""

    def __init__(self, result):
        super().__init__(SAFE)
        self._result = result

    def rounds(self, run):
        yield from super().rounds(run)
        yield [None, "more"]

    def worker(self):
        work = super().worker()
        return lambda task, deadline: self._result if task == "more" else work(task, deadline)

    def collect(self, run, task, result):
        (Subject if task == "more" else Toy).collect(self, run, task, result)


def test_a_dead_worker_or_a_workers_doubt_gives_no_pass():
    assert says(examined(WithOneMoreTask(DIED))[0], "SIGSEGV")
    assert says(examined(WithOneMoreTask(Tally(doubts=["Why."])))[0], "Why.")
    sampled, _ = examined(WithOneMoreTask(Tally(exhaustive=False)))
    assert (sampled.verdict, sampled.scope.exhaustive) == ("pass", False)
    sampled.shard = Shard(1, 1)
    assert not merged(sampled).scope.exhaustive


def test_a_failure_that_is_never_explained_gives_no_pass():
    toy = Toy(UNSYNCED)
    toy.explain = lambda run: None
    report, _ = examined(toy)
    assert (report.verdict, outcomes(report)["ext4"]) == ("inconclusive", "inconclusive")


def test_a_failure_of_a_state_that_may_not_occur_is_a_doubt():
    class Uncertain(Toy):
        def prepare(self, run):
            super().prepare(run)
            self.lanes[0].space.is_certain = lambda crash: False

    report, _ = examined(Uncertain(EMPTIED, faults=["kill"]))
    assert (says(report, "shared map"), outcomes(report)) == (True, {"kill": "inconclusive"})


# `read`


def test_a_read_that_fails_is_corrupt_and_one_that_wavers_gives_no_verdict():
    def refuses(files, acked):
        return bool(files.get("f")) and shows(files, acked)

    assert found(report_of(EMPTIED, refuses, reads=True)) == [("corrupt", "kill", "f")]
    calls = count()
    assert says(report_of(SAFE, lambda *_: str(next(calls)), reads=True), "something else each")
    with pytest.raises(UsageError):
        report_of(SAFE, lambda files, acked: files["f"] != b"2" and "x", reads=True)


def test_an_acknowledgement_that_changes_nothing_gives_no_pass():
    assert says(report_of("f=1 f! +1 +2 f=2 f! +3", shows, reads=True), "changes nothing")


# Shards and baselines


def merged(*reports):
    report = merge([(str(number), each) for number, each in enumerate(reports)])
    settle(report)
    return report


def shards(script, check=counter, total=3, **options):
    parts = [Shard(index + 1, total) for index in range(total)]
    return [report_of(script, check, run_options={"shard": part, **options}) for part in parts]


@pytest.mark.parametrize("script", [SAFE, UNSYNCED, EMPTIED])
def test_shards_add_up_to_the_whole_run(script):
    whole, joined = report_of(script), merged(*shards(script))
    for field in ("verdict", "grid", "states_checked", "inconclusive"):
        assert getattr(joined, field) == getattr(whole, field)
    assert (found(joined), joined.scope.exhaustive) == (found(whole), True)
    assert [(r.kinds_tried, r.cuts_tried) for r in joined.coverage] == [
        (row.kinds, row.cuts) for row in whole.coverage
    ]


def test_no_split_hides_a_doubt():
    first, second, third = shards(SAFE)
    assert says(merged(first, third), "1 of 3 shards did not report. Missing: 2.")
    assert merged(report_of(SAFE)).verdict == "pass"
    assert not merged(first, third).scope.exhaustive
    assert says(merged(first, second, third, third), "repeats a shard")
    assert merged(merged(first, third), second).verdict == "pass"
    assert says(merged(*shards(SAFE, lambda *_: True)), "cannot fail")
    assert says(merged(*shards(SAFE, seconds=0.5)), "kinds of state were tried")
    assert says(shards(SAFE, lambda *_: True, total=1)[0], "cannot fail")


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("inconclusive", ["Why."]),
        ("interrupted", True),
        ("flips", 1),
        ("command", "verify"),
        ("target", "other"),
        ("seed", 1),
        ("run_key", "other"),
        ("versions", {"faultfs": "0"}),
        ("shard", Shard(2, 3)),
    ],
)
def test_one_odd_shard_spoils_the_pass(field, value, position):
    parts = shards(SAFE, total=2)
    setattr(parts[position], field, value)
    assert merged(*parts).verdict == "inconclusive"


def test_a_report_of_another_run_spoils_the_pass_and_keeps_its_finding():
    safe, broken = report_of(SAFE), report_of(UNSYNCED)
    broken.seed = 1
    assert merged(safe, broken).verdict == "fail"
    assert says(merged(*shards(SAFE), safe), "another run")


def test_a_baseline_excuses_its_own_finding_and_no_other():
    def against(script, old, **options):
        return report_of(script, run_options={"baseline": report_of(old), **options})

    assert against(UNSYNCED, UNSYNCED).verdict == "pass"
    assert against(EMPTIED, UNSYNCED).verdict == "fail"
    assert against(UNSYNCED, SAFE).verdict == "fail"
    assert against(EMPTIED, EMPTIED, seconds=1).verdict == "inconclusive"
    assert against(EMPTIED, EMPTIED, seconds=9).verdict == "pass"


# Replay


def replayed(old, *subjects, variables=None, settings=(), **options):
    case, *_ = examined(old)[1].values()
    case.settings.update(settings)
    with in_memory():
        return replay(case, subjects, RunOptions(**options), variables or {})


def test_replay_says_fixed_only_if_the_last_subject_passes_and_none_has_the_cause():
    still = replayed(Toy(UNSYNCED), Toy(SAFE), Toy(UNSYNCED))
    assert (still.status, still.finding.kind, bool(still.files)) == ("still failing", "lost", True)
    assert replayed(Toy(UNSYNCED), Toy(UNSYNCED), Toy(SAFE)).status == "still failing"
    assert replayed(Toy(UNSYNCED), Toy(SAFE)).status == "fixed"
    assert replayed(Toy(UNSYNCED), Toy(SAFE), seconds=1).status == "inconclusive"
    assert replayed(Toy(UNSYNCED), Toy(SAFE, lambda *_: True)).status == "inconclusive"


def test_replay_excuses_another_cause_only_if_it_had_a_case():
    torn = "t=1 t>f .! f! +1"
    other = replayed(Toy(UNSYNCED), Toy(torn))
    assert (other.status, other.finding.kind) == ("still failing", "corrupt")
    known = {"others": [other.finding.id]}
    assert replayed(Toy(UNSYNCED), Toy(torn), settings=known).status == "fixed"
    emptied = replayed(Toy(UNSYNCED), Toy(EMPTIED))
    assert (emptied.status, emptied.finding.fault) == ("still failing", "kill")
    known = {"others": [emptied.finding.id]}
    hasty = replayed(Toy(UNSYNCED), Toy(EMPTIED), settings=known, fail_fast=True)
    assert hasty.status == "inconclusive"


def test_each_case_knows_the_other_findings_of_its_run():
    _, cases = examined(Toy("f= f=1 +1"))
    assert {name: case.settings["others"] for name, case in cases.items()} == dict(
        zip(cases, ([name] for name in reversed(cases)), strict=True)
    )


def test_replay_is_inconclusive_in_another_environment():
    settings = {"environment": {"FAULTFS_NOT_SET": "00"}}
    assert replayed(Toy(UNSYNCED), Toy(SAFE), settings=settings).status == "inconclusive"


def test_replay_of_a_subject_that_does_not_run_is_not_fixed():
    def raising(error):
        def prepare(run):
            raise error

        toy = Toy(SAFE)
        toy.prepare = prepare
        return toy

    assert replayed(Toy(UNSYNCED), raising(UsageError("Why."))) == Replayed("inconclusive", "Why.")
    with pytest.raises(KeyboardInterrupt):
        replayed(Toy(UNSYNCED), raising(KeyboardInterrupt()))


def test_the_workers_get_the_options_and_the_subjects_limit_on_a_hang():
    toy = Toy(SAFE)
    toy.limit_seconds = 7
    assert examined(toy, workers=3, scheduler="address")[0].workers == 3
    assert (executor.scheduler, executor.limit_seconds) == ("address", 7)
    assert examined(Toy(SAFE), workers=None)[0].workers == 1


def test_no_round_begins_after_time_has_run_out():
    class Unfinished(Toy):
        def rounds(self, run):
            yield from super().rounds(run)
            raise AssertionError("the subject takes its search for complete")

    assert not examined(Unfinished(SAFE), seconds=1)[0].scope.exhaustive
