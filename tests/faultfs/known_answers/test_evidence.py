"""Tallies and reports that are written by hand, and the verdict that each must get."""

from collections import Counter

import pytest
from msgspec.structs import replace

from faultfs.engine.counting import Covered, Distinct, mask_of
from faultfs.engine.tally import Place, Tally
from faultfs.report.schema import (
    Cell,
    Code,
    Coverage,
    Evidence,
    Mode,
    Operation,
    Report,
    Scope,
    Shard,
)
from faultfs.report.verdict import doubts, identity, run_key, settle
from tests.faultfs.report.samples import case, finding

PLACE = Place("safe", "power", "ext4", "durable")
HEADING = Report(command="verify", target="toy", seed=0, scope=Scope(faults=["power"]))


def sound():
    tally = Tally(modes={"safe": Mode(phases={"commit": 1})})
    tally.count(PLACE, states=1)
    tally.checks["safe"].update([1])
    tally.coverage[PLACE._replace(guarantee="")] = Covered(2, 0b11, 3, 0b111)
    return tally


def settled(tally, baseline=None, **heading):
    report = tally.report(replace(HEADING, **heading))
    settle(report, baseline)
    return report


def with_finding(**changes):
    tally = sound()
    tally.keep(case(finding(**{"file": "f", "repeats": 3, **changes})))
    return tally


def spoiled(spoil):
    spoil(tally := Tally())
    return tally


SPOILED = {
    "doubt": (lambda t: t.doubts.append("Why."), "inconclusive"),
    "flip": (lambda t: setattr(t, "flips", 1), "inconclusive"),
    "unexplained failure": (lambda t: t.fail(PLACE), "inconclusive"),
    "failure in a new cell": (lambda t: t.fail(Place("safe", "kill")), "inconclusive"),
    "half explained": (lambda t: (t.fail(PLACE, 2), t.explain(PLACE, "pass", 1)), "inconclusive"),
    "failed twice": (
        lambda t: (
            t.fail(PLACE),
            t.fail(PLACE),
            t.explain(PLACE, "pass", 1),
            t.explain(PLACE, "pass"),
        ),
        "inconclusive",
    ),
    "explained away": (lambda t: (t.fail(PLACE, 2), t.explain(PLACE, "pass", 2)), "pass"),
    "lost with no finding": (lambda t: t.explain(PLACE, "lost"), "inconclusive"),
    "corrupt with no finding": (lambda t: t.count(PLACE, "corrupt"), "inconclusive"),
    "unsure cell": (lambda t: t.count(PLACE, "inconclusive"), "inconclusive"),
    "allowed loss": (lambda t: (t.count(PLACE, "allowed"), t.keep(case(finding()), True)), "pass"),
    "finding": (lambda t: t.keep(case(finding())), "fail"),
    "missing evidence": (lambda t: t.need("x", Evidence(False, "Why.")), "inconclusive"),
    "optional evidence": (lambda t: t.need("x", Evidence(False, "Why.", False)), "pass"),
    "untried kind": (
        lambda t: t.coverage.update({Place("safe", "eio"): Covered(1)}),
        "inconclusive",
    ),
    "more kinds": (
        lambda t: t.coverage.update({Place(*PLACE[:3]): Covered(3, 0b1)}),
        "inconclusive",
    ),
    "uncut phase": (lambda t: t.modes.update(safe=Mode(phases={"growth": 0})), "inconclusive"),
    "phase cut elsewhere": (lambda t: t.modes.update(safe=Mode(phases={"commit": 0})), "pass"),
    "mode with no state": (lambda t: t.modes.update(fast=Mode()), "inconclusive"),
    "cap": (lambda t: t.caps.append("Why."), "pass"),
}


@pytest.mark.parametrize("name", SPOILED)
@pytest.mark.parametrize("spoiled_first", [False, True])
@pytest.mark.parametrize("through_report", [False, True])
def test_no_order_or_way_of_adding_up_changes_the_verdict(name, spoiled_first, through_report):
    spoil, verdict = SPOILED[name]
    parts, whole = [sound(), spoiled(spoil), sound()][spoiled_first:], Tally()
    for part in parts:
        shard = replace(HEADING, shard=Shard(1, 2))
        whole.add(Tally.of(part.report(shard)) if through_report else part)
    assert settled(whole).verdict == verdict


@pytest.mark.parametrize("order", [1, -1])
def test_evidence_counts_if_any_part_has_seen_it(order):
    tally = sound()
    for seen in (True, False)[::order]:
        tally.need("x", Evidence(seen, "Why."))
    assert settled(tally).verdict == "pass"


def test_no_state_is_no_pass_unless_other_shards_may_have_them():
    assert settled(Tally()).verdict == "inconclusive"
    assert settled(Tally(), shard=Shard(1, 1)).verdict == "inconclusive"
    assert settled(Tally(), shard=Shard(1, 2)).verdict == "pass"
    assert settled(Tally(doubts=["Why."]), shard=Shard(1, 2)).verdict == "inconclusive"


def test_each_fault_of_verify_needs_a_state_in_each_mode():
    tally = sound()
    tally.count(Place("safe", "kill"))
    assert settled(tally, scope=Scope(faults=["power", "kill"])).verdict == "inconclusive"


def test_what_a_report_says_besides_its_verdict_survives_a_merge():
    tally = with_finding()
    tally.keep(case(finding(id="loss")), allowed=True)
    tally.caps, tally.untested, tally.notes = ["cap"], ["untested"], ["note"]
    tally.models, tally.devices, tally.recordings = ["ext4"], ["disk"], 2
    tally.modes["safe"].acked_lost_max = 3
    whole = Tally()
    whole.add(Tally.of(tally.report(HEADING)))
    whole.add(Tally(modes={"safe": Mode()}))
    assert whole.report(HEADING) == tally.report(HEADING)
    report = whole.report(HEADING)
    assert (report.caps, report.scope.not_tested, report.notes) == (["cap"], ["untested"], ["note"])
    assert (len(report.allowed_losses), report.modes["safe"].acked_lost_max) == (1, 3)
    assert not report.scope.exhaustive


@pytest.mark.parametrize("order", [1, -1])
def test_one_cause_is_one_finding_under_its_mildest_fault(order):
    whole = Tally()
    parts = [with_finding(fault="kill", known=True), with_finding(aliases=["old"], repeats=12)]
    for part in parts[::order]:
        whole.add(part)
    (kept,) = whole.findings.values()
    assert (kept.fault, kept.states, kept.known) == ("kill", 2, False)
    assert (kept.aliases, kept.repeats) == (["old"], 12)
    assert whole.cases[kept.id].finding.fault == "kill"


@pytest.mark.parametrize(("repeats", "verdict"), [(11, "inconclusive"), (12, "fail")])
@pytest.mark.parametrize("kind", ["lost", "corrupt"])
def test_after_a_flip_a_finding_needs_twelve_failures_in_a_row(repeats, verdict, kind):
    tally = with_finding(repeats=repeats)
    tally.flips = 1
    tally.count(PLACE, kind)
    report = settled(tally)
    assert (report.verdict, report.grid[0].outcome) == (
        verdict,
        {"fail": kind}.get(verdict, verdict),
    )


@pytest.mark.parametrize("model", ["", "ext4"])
def test_a_cell_with_an_untried_kind_claims_nothing(model):
    tally = sound()
    tally.coverage[Place("safe", "power", model)] = Covered(2, 0b1)
    assert settled(tally).grid[0].outcome == "inconclusive"
    assert settled(tally, shard=Shard(1, 2)).grid[0].outcome == "pass"


def test_a_finding_that_repeats_another_is_merged_into_it():
    tally = with_finding(id="first")
    for name, same_as in (("second", "first"), ("third", "absent"), ("fourth", "")):
        tally.keep(case(finding(id=name, same_as=same_as)))
    kept = {each.id: each.aliases for each in settled(tally).findings}
    assert kept == {"first": ["second"], "third": [], "fourth": []}


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ({}, {}, "pass"),
        ({"fault": "kill"}, {}, "pass"),
        ({}, {"id": "other", "same_as": "9f2c"}, "pass"),
        ({"file": ""}, {"file": ""}, "pass"),
        ({}, {"cut_short": ["No advice."]}, "pass"),
        ({}, {"fault": "kill"}, "fail"),
        ({}, {"kind": "corrupt"}, "fail"),
        ({}, {"id": "other"}, "fail"),
        ({}, {"file": "g"}, "fail"),
        ({"file": ""}, {"file": "", "cut_short": ["Not shrunk."]}, "fail"),
    ],
)
def test_a_baseline_hides_the_same_cause_under_a_fault_no_milder(old, new, verdict):
    assert settled(with_finding(**new), settled(with_finding(**old))).verdict == verdict


@pytest.mark.parametrize("other", [{"target": "other"}, {"command": "run"}])
def test_a_baseline_of_another_subject_hides_nothing(other):
    assert settled(with_finding(), settled(with_finding(), **other)).verdict == "fail"


@pytest.mark.parametrize(("outcome", "verdict"), [("pass", "fail"), ("corrupt", "pass")])
def test_a_known_cause_is_new_in_a_model_that_the_baseline_passed(outcome, verdict):
    baseline = settled(with_finding(models=["ext4"]), command="run")
    old = baseline.findings[0]
    place = {"mode": old.mode, "fault": old.fault, "model": "xfs"}
    baseline.grid = [replace(baseline.grid[0], **place, outcome=outcome)]
    report = settled(with_finding(models=["ext4", "xfs"]), baseline, command="run")
    assert report.verdict == verdict


def test_a_known_finding_hides_no_doubt():
    baseline = settled(with_finding())
    for spoil in ("unexplained failure", "missing evidence", "untried kind"):
        tally = with_finding()
        tally.add(spoiled(SPOILED[spoil][0]))
        assert doubts(settled(tally), as_if_passed=True)
        assert not doubts(settled(tally))
        assert settled(tally, baseline).verdict == "inconclusive"


RENAME = Operation("name", "tmp", "rename to f")


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ({"summary": "If `write` (f, a.py:1) is lost."}, {}, "pass"),
        ({"summary": "If `write` (f) is lost."}, {"id": "new", "aliases": ["9f2c"]}, "pass"),
        ({"summary": "If `write` (tmp) is lost.", "operations": [RENAME]}, {}, "pass"),
        ({"summary": "If write 1 of f fails."}, {}, "pass"),
        ({"summary": "(g)"}, {"file": "log.*"}, "pass"),
        ({"summary": "(f)"}, {"id": "other"}, "fail"),
        ({"summary": "(g)"}, {}, "fail"),
        ({"summary": "(tmp)", "operations": [RENAME]}, {"file": "g"}, "fail"),
    ],
)
def test_a_baseline_of_format_1_hides_only_the_file_that_it_names(old, new, verdict):
    baseline = settled(with_finding(file="", **old), command="run", format=1)
    assert settled(with_finding(**new), baseline, command="run").verdict == verdict


def test_identities_tell_their_parts_apart():
    for name in (identity, run_key):
        assert len({name("a"), name("b"), name("a", "b"), name("a")}) == 3


def test_coverage_counts_only_what_was_tried():
    assert (mask_of(range(2, 4)), mask_of([0, 2, 2]), mask_of(range(0))) == (0b1100, 0b101, 0)
    first, second = Covered(3, 0b001, 4, 0b0011), Covered(3, 0b101, 4, 0b0110)
    for parts in ((first, second), (second, first)):
        a, b = (Covered.of(part.row("", "kill", "", with_masks=True)) for part in parts)
        assert a.joined(b) == Covered(3, 0b101, 4, 0b0111)
    bare = Covered.of(second.row("", "kill", "", with_masks=False))
    both = bare.joined(first)
    assert (bare.kinds_tried, both.kinds, both.cuts, both.cuts_tried) == (2, 3, 8, 4)


def test_distinct_things_are_counted_once():
    first, second = Distinct(2), Distinct(1, most=4)
    first.update([0, 1, 1])
    second.update(range(16))
    assert (len(first), len(second)) == (4, 17)
    first.add(second)
    assert len(first) == 19


def test_a_grid_has_the_worst_outcome_of_each_cell():
    order = ["unchecked", "pass", "allowed", "inconclusive", "lost", "corrupt"]
    for index, worse in enumerate(order):
        tally = Tally()
        for outcome in (*order[:index], worse, *order[:index]):
            tally.count(PLACE, outcome, 1)
        cell = Cell(**PLACE._asdict(), outcome=worse, states=2 * index + 1)
        assert tally.report(HEADING).grid == [cell]


def test_a_report_holds_all_that_its_tally_does():
    first, second = sound(), Tally(exhaustive=False, recordings=2, checks_to_first_failure=3)
    second.images.update([7, 8])
    second.checks["safe"].update([2, 3])
    second.models, second.devices, second.flips = ["xfs", "ext4"], ["disk"], 2
    for tally, lost in ((first, 0), (second, 5)):
        tally.modes = {
            "safe": Mode(acked_lost_max=lost, damaged_states_lost=2, phases={"commit": 1})
        }
    first.add(second)
    first.add(Tally())
    assert (first.checks_to_first_failure, first.exhaustive) == (4, False)
    report = first.report(HEADING)
    scope = replace(HEADING.scope, histories=2, distinct_states=2, models=["ext4", "xfs"])
    assert (report.scope, report.flips) == (replace(scope, devices=["disk"]), 2)
    safe = Mode(states_checked=3, acked_lost_max=5, damaged_states_lost=4, phases={"commit": 2})
    assert report.modes == {"safe": safe}
    counts = {"kinds": 2, "kinds_tried": 2, "cuts": 3, "cuts_tried": 3}
    assert report.coverage == [Coverage(mode="safe", fault="power", model="ext4", **counts)]
    assert Tally.of(report).report(HEADING) == report


@pytest.mark.parametrize("own_cuts", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "counts"),
    [
        ((0b001, 0b100), (0b010, 0), (2, 2)),
        ((0b001, 0b100), (0, 0b010), (1, 1)),
        ((0b001, 0b100), (0b100, 0), (2, 3)),
        ((0b101, 0b100), (0, 0), (2, 3)),
        ((0b001, 0), (0, 0), (1, 3)),
    ],
)
def test_a_kind_is_left_out_only_if_it_was_found_absent_and_never_tried(
    first, second, counts, own_cuts
):
    parts = [
        Covered(3, tried, 1, None if own_cuts else 1, 0, absent)
        for tried, absent in (first, second)
    ]
    reread = [Covered.of(part.row("", "kill", "", with_masks=True)) for part in parts]
    for one, other in (parts, parts[::-1], reread):
        row = one.joined(other).row("", "kill", "", with_masks=False)
        assert (row.kinds_tried, row.kinds, Covered.of(row).kinds_possible) == (*counts, counts[1])


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ({}, {}, "pass"),
        ({}, {"causes": [["x", "a"]], "id": "other", "kind": "corrupt"}, "pass"),
        ({"fault": "kill"}, {}, "pass"),
        ({}, {"causes": [["a"], ["c"]]}, "fail"),
        ({}, {"fault": "kill"}, "fail"),
        ({"causes": []}, {}, "fail"),
    ],
)
def test_a_machines_finding_is_known_only_if_all_its_causes_are(old, new, verdict):
    causes = {"causes": [["a"], ["b"]]}
    assert (
        settled(with_finding(**causes | new), settled(with_finding(**causes | old))).verdict
        == verdict
    )


def test_a_new_finding_never_joins_a_known_one():
    tally = with_finding(same_as="one", causes=[["a"]])
    tally.keep(case(finding(id="new", same_as="one", causes=[["b"]])))
    tally.keep(case(finding(id="newer", same_as="one", causes=[["c"]])))
    report = settled(tally, settled(with_finding(causes=[["a"]])))
    shown = [(each.known, each.causes, each.states) for each in report.findings]
    assert (report.verdict, shown) == ("fail", [(False, [["b"], ["c"]], 2), (True, [["a"]], 1)])


def test_masks_pass_through_a_shards_report_unchanged():
    covered = Covered(12, 0xA01, 12, 0xB02, 4, 0x1A0)
    assert Covered.of(covered.row("", "kill", "", with_masks=True)) == covered


def test_the_code_and_the_largest_values_that_parts_reached_add_up():
    parts = [
        Tally(code={"a.py": Code("f8", work, "8")}, largest=Counter(size=size))
        for work, size in (("18", 7), ("c0", 5))
    ]
    whole = Tally()
    for part in parts:
        whole.add(Tally.of(part.report(HEADING)))
    report = whole.report(HEADING)
    assert (report.code, report.largest) == ({"a.py": Code("f8", "d8", "8")}, {"size": 7})
