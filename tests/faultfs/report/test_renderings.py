import io
import os
import re
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from faultfs import cli
from faultfs.engine.publish import publish
from faultfs.faults import FAULTS
from faultfs.report import words
from faultfs.report.answers import answers, for_mode
from faultfs.report.grid import finding_behind, grid
from faultfs.report.junit import junit
from faultfs.report.markdown import markdown
from faultfs.report.page import page
from faultfs.report.progress import progress
from faultfs.report.schema import Cell, Confirmation, Evidence, Mode, Operation, Step
from faultfs.report.terminal import finding_text, print_report, report_text
from faultfs.report.verdict import settle
from tests.faultfs.report import samples
from tests.faultfs.report.samples import MARKUP, finding, run_report, verify_report


class Terminal(io.StringIO):
    def isatty(self):
        return True


def settled(report, baseline=None):
    settle(report, baseline)
    return report


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_a_finding_can_be_read_without_the_manual():
    attempts = [Confirmation("ext4", "6.1", True), Confirmation("xfs", "6.1", False)]
    assert {
        "FAILED durable (lost) · mode force-sync · power loss · ext4, posix",
        "2 checkpoint() power lost here",
        "page.db write 2048 B at 4096 lost cache.py:88",
        "page.db write header kept checkpoint.py:41",
        "expected a: [#1]",
        "recovered a: []",
        "kernel reproduced on ext4, kernel 6.1",
        "allowed by the model, not reproduced on xfs, kernel 6.1",
        "fix Sync `page.db` before the header at checkpoint.py:41.",
        f"power loss {FAULTS['power'].meaning}",
        "faultfs replay '/my report/a.json'",
    } <= set(rows(finding_text(finding(confirmations=attempts), "/my report/a.json")))


def test_a_long_trace_shows_only_the_operations_that_matter():
    lines = rows(finding_text(samples.long_finding()))
    assert len(lines) < 30
    assert {"… 5,000 operations", "file0 the lost write lost bug.py:7", "--- cut ---"} <= set(lines)


def test_losses_that_are_left_out_are_counted():
    lost = [Operation("write", "f", "write", "lost")] * 5000
    lines = rows(finding_text(finding(operations=[*lost, Operation("cut", "", "cut")])))
    assert f"… 4,987 operations ({5000 - lines.count('f write lost'):,} lost)" in lines


def junit_text(report):
    return "".join(ElementTree.fromstring(junit(report).encode()).itertext())


def flat(render, report):
    return " ".join(render(settled(report)).replace("\\", "").replace("*", "").split())


TEXT_RENDERINGS = pytest.mark.parametrize("render", [report_text, markdown, junit_text])


@pytest.mark.parametrize("columns", [80, 100])
def test_a_pass_gives_each_modes_loss_and_gain_on_one_terminal_screen(columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("TERM", "xterm")
    print_report(settled(verify_report()), out := Terminal(), written=False)
    text = re.sub("\x1b.*?m", "", out.getvalue())
    assert len(text.splitlines()) < 24
    assert max(map(len, text.splitlines())) <= columns
    assert {
        "faultfs verify shop:Machine · 2026-03-04 05:06 UTC",
        "PASS: no finding in 24,000 crash states",
        "force-sync nothing acknowledged 1x, 2,100/s 1x, 31,000/s",
        "no-sync (configured) 9,000 commits or 4 MB 30x, 64,000/s 1.9x, 58,000/s",
        "sync=off p99 1 ms p99 1 ms",
        "not tested 4 KiB sectors",
    } <= set(rows(text))


def test_speed_is_compared_with_the_safest_mode_wherever_it_is_declared():
    report = verify_report()
    report.modes = dict(reversed(report.modes.items()))
    assert "1x is group-commit" in report_text(settled(report))


def test_verbose_adds_the_folded_grid_its_key_the_coverage_and_the_allowed_loss(tmp_path, capsys):
    publish(verify_report(), {}, tmp_path)
    assert cli.main(["report", str(tmp_path), "--out", str(tmp_path), "--verbose"]) == 0
    more = {
        "all 8 faults ok ok ok ok ok ok ok",
        "power loss ok ok ok allowed ok ok ok",
        "all 7 other faults ok ok ok ok ok ok ok",
        "durable The statement of durable.",
        "power loss 3,000 30 of 30 1,125 of 1,500",
        "ALLOWED durable (lost) · mode no-sync · power loss · ext4, posix",
    }
    assert more <= set(rows(capsys.readouterr().out))
    assert not more & set(rows(report_text(settled(verify_report()))))


@pytest.mark.parametrize("render", [report_text, markdown])
def test_a_failure_opens_with_every_finding_and_its_fix(render):
    found = [finding(id=str(n), advice=[f"Fix {n}."], cut_short=["No time."]) for n in range(3)]
    text = flat(render, verify_report(*found))
    assert text.index("Fix 2.") < min(text.index("checkpoint()"), text.index("No check failed"))
    assert "cut short" in text[: text.index("Fix 1.")]


@TEXT_RENDERINGS
def test_a_planted_bug_a_cap_and_a_doubt_stand_beside_the_verdict(render):
    changes = {"planted": "no-sync-bug", "caps": ["Nine causes."], "inconclusive": ["No time."]}
    start = flat(render, verify_report(finding(), flips=2, **changes)).partition("FAILED")[0]
    assert all(text in start for text in ("no-sync-bug", "Nine causes.", "No time.", "2 times"))


@TEXT_RENDERINGS
def test_what_was_never_seen_or_evaluated_counts_as_not_tested(render):
    evidence = {
        "a": Evidence(False, "Durability: nothing was acknowledged.", required=False),
        "b": Evidence(True, "A seen thing.", required=False),
    }
    report = verify_report(evidence=evidence)
    for cell in report.grid:
        if (cell.mode, cell.guarantee) == ("no-sync", "stable"):
            cell.outcome = "unchecked"
    text = flat(render, report)
    assert re.search("not tested:? Durability: nothing was acknowledged", text)
    assert "the guarantee stable in no-sync" in text
    assert "A seen thing" not in text
    assert "240 of 240 kinds of state, at 9,000 of 12,000 cuts" in text


@pytest.mark.parametrize(
    ("checked", "sentence"),
    [(49, "That makes 49 states."), (20, "of which 29 leave the same"), (50, "Another 1 ")],
)
def test_the_states_of_the_faults_add_up_to_those_of_the_verdict(checked, sentence):
    assert sentence in flat(markdown, run_report(states_checked=checked))


def test_an_answer_names_the_file_system_as_the_place_and_not_as_the_culprit():
    assert [(label, a.sentence) for label, a in answers(run_report(finding(kind="corrupt")))] == [
        (
            "on ext4 and posix",
            "The data was corrupt after a power loss. No check failed after a process kill.",
        ),
        (
            "on xfs, btrfs and ext4-writeback",
            "No check failed after a process kill or a power loss.",
        ),
    ]


def test_each_value_of_a_parameter_has_an_answer():
    outcomes = {("n=1", "ext4"): "pass", ("n=1", "xfs"): "pass", ("n=2", "ext4"): "pass"}
    outcomes["n=2", "xfs"] = "lost"
    cells = [
        Cell(mode=m, model=x, fault="power", outcome=o, states=1) for (m, x), o in outcomes.items()
    ]
    report = run_report(finding(), grid=cells, modes={"n=1": Mode(), "n=2": Mode()})
    assert {
        "n=1 No check failed after a power loss.",
        "n=2 Acknowledged data was lost after a power loss (on xfs).",
    } <= set(rows(report_text(settled(report))))


@pytest.mark.parametrize(("states", "count"), [(62, "62 damaged"), (0, "Damaged")])
def test_a_loss_to_damage_is_shown_and_not_held_against_the_mode(states, count):
    report = verify_report()
    report.modes["force-sync"].damaged_states_lost = states
    report.grid.append(
        cell := Cell(mode="force-sync", fault="damage", outcome="allowed", states=99)
    )
    report.allowed_losses[0].mode = "force-sync"
    text = report_text(settled(report))
    for rendering in (text, markdown(report), page(report)):
        assert f"{count} states lost acknowledged data, as allowed, in force-sync." in rendering
    assert "1x is force-sync" in text
    assert finding_behind(report, cell) is None


def test_a_pass_that_is_too_long_for_the_screen_is_set_tighter():
    roomy = report_text(settled(verify_report())).splitlines()
    notes = [f"Note {number}." for number in range(24 - len(roomy))]
    tight = report_text(settled(verify_report(notes=notes))).splitlines()
    assert "" in roomy
    assert "" not in tight
    assert len(tight) < 24
    assert tight[-1] == f"  note: {notes[-1]}"


@pytest.mark.parametrize("make", [verify_report, run_report])
def test_no_answer_of_an_inconclusive_run_reads_as_a_pass(make):
    assert {answer.outcome for _, answer in answers(make(inconclusive=["x"]))} == {"inconclusive"}


def test_a_bound_is_stated_as_fact_only_for_a_mode_that_passed():
    failed = flat(markdown, verify_report(finding()))
    assert "sync=on | No bound, as this mode failed." in failed
    assert "sync=off | 9,000 commits" in failed
    assert "sync=off | Promised, but not" in flat(markdown, verify_report(inconclusive=["x"]))


def test_a_site_reads_as_words_and_the_set_up_is_left_out():
    operations = [Operation("write", "old", "write", "durable")] * 5
    operations += [Operation("write", "f", "w", "lost", "a.py:1 < b.py:2", 0)]
    lines = rows(finding_text(finding(operations=operations, history=[Step("put()")])))
    assert {"… 5 operations", "f w lost a.py:1, called from b.py:2"} <= set(lines)


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_users_text_stays_text_in_a_terminal(stream):
    out = stream()
    print_report(samples.report_with(MARKUP), out)
    assert r"[red]x \x1b[2J\x00\udcff\u202e" in out.getvalue()
    assert "\x1b[2J" not in out.getvalue()
    assert not any(line.startswith("# end") for line in rows(out.getvalue()))


def test_an_ascii_stream_gets_the_whole_report():
    out = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    print_report(settled(verify_report(finding(summary="größe"))), out)
    assert b"FAIL: 1 finding" in out.buffer.getvalue()


@pytest.mark.parametrize("path", ["a b", "it's $HOME `x` *", "new\nline'", "caf\udce9", "-x", "é"])
def test_a_shell_in_another_folder_reads_the_replay_command_back_as_the_path(path):
    script = f'faultfs() {{ printf %s "$2"; }}; {words.replay_command(path)}'
    printed = subprocess.check_output(["bash", "-c", script], cwd="/")
    assert printed == os.fsencode(os.path.abspath(path))


@pytest.mark.parametrize("text", [MARKUP, "- 1. x", "    `a` ~~b~~ _c_", "1) <b>", "`a|b` `<i>`"])
def test_users_text_stays_text_in_markdown(text):
    def structure(text):
        parser = MarkdownIt().enable(["table", "strikethrough"])
        tokens = parser.parse(markdown(samples.report_with(text)))
        inline = [child for token in tokens for child in token.children or []]
        types = [token.type for token in tokens + inline]
        return [name for name in types if not name.startswith(("text", "code_inline"))]

    assert structure(text) == structure("plain")


def test_markdown_stays_under_the_limit_of_a_job_summary():
    findings = [finding(id=str(n), error="é" * 3000) for n in range(300)]
    text = markdown(settled(verify_report(*findings)))
    assert 900_000 < len(text.encode()) < 1 << 20
    assert "FAIL: 300 findings" in text
    assert text.endswith("</details>\n\nThe rest does not fit in a job summary. See report.html.\n")


def test_users_text_stays_text_in_xml():
    root = ElementTree.fromstring(junit(samples.report_with(MARKUP + "\uffff")).encode())
    assert "<img src=x onerror=alert(1)>]]>&amp;" in root.find(".//failure").text
    assert root.find(".//img") is None


@pytest.mark.parametrize(
    ("report", "failures", "errors", "skipped"),
    [
        (settled(verify_report()), 0, 0, 0),
        (settled(verify_report(finding())), 2, 0, 0),
        (settled(verify_report(inconclusive=["x"])), 0, 1, 0),
        (settled(verify_report(finding()), verify_report(finding())), 0, 0, 2),
    ],
)
def test_junit_agrees_with_the_verdict(report, failures, errors, skipped):
    suite = ElementTree.fromstring(junit(report).encode()).find("testsuite")
    counts = [int(suite.get(name)) for name in ("failures", "errors", "skipped")]
    assert counts == [failures, errors, skipped]
    assert int(suite.get("tests")) == len({(t.get("classname"), t.get("name")) for t in suite})


@pytest.mark.parametrize(("stream", "shown"), [(Terminal, True), (io.StringIO, False)])
def test_progress_is_drawn_only_on_a_terminal(stream, shown, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", out := stream())
    with progress("verify") as advance:
        advance(0.5, "[7] states")
    assert ("[7] states" in out.getvalue()) == shown


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_an_announcement_is_printed_at_once_as_one_line(stream, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", out := stream())
    with progress("run") as advance:
        advance(0.1)
        advance(0.1, announce="[red] failed\n::error::")
        assert "[red] failed ::error::\n" in out.getvalue()


def test_a_failure_without_a_crash_is_named():
    answer = for_mode(verify_report(finding(mode="no-sync", fault="none")), "no-sync")
    assert answer.sentence.startswith("The check failed before the harness had crashed")


def test_a_fault_that_was_asked_for_and_not_reached_is_listed_as_not_tested():
    report = verify_report(finding())
    report.grid = [cell for cell in report.grid if cell.fault != "eio"]
    assert "not tested 4 KiB sectors; I/O error (no state reached)" in rows(report_text(report))


def test_what_was_left_out_for_one_reason_gives_it_once():
    report = verify_report()
    report.scope.not_tested = ["a(), which never ran", "sectors", "b(), which never ran"]
    assert "not tested a() and b(), which never ran; sectors" in rows(report_text(report))


def test_a_mode_that_a_failing_run_did_not_finish_gets_no_clean_answer():
    report = verify_report(finding())
    report.grid = [c for c in report.grid if (c.mode, c.fault) != ("group-commit", "eio")]
    assert [answer.outcome for _, answer in answers(report)] == ["lost", "inconclusive", "allowed"]
    assert "Run for longer" not in report_text(report)


def without_verdict(report, mode):
    for cell in report.grid:
        if cell.mode == mode:
            cell.outcome = "inconclusive"
    return report


def test_a_mode_does_not_become_the_safest_by_being_tested_less():
    report = without_verdict(verify_report(), "force-sync")
    assert "1x is force-sync" in report_text(settled(report))


def test_a_fault_that_a_mode_never_met_is_counted_as_having_no_verdict():
    report = without_verdict(verify_report(), "force-sync")
    report.grid = [cell for cell in report.grid if cell.fault in ("kill", "power")]
    assert for_mode(report, "force-sync").sentence == "There is no verdict for 8 faults."
    assert for_mode(report, "group-commit").sentence.startswith("There is no verdict for 6 faults.")


def test_rows_with_no_verdict_fold_and_are_not_called_all_the_faults():
    report = without_verdict(verify_report(), "force-sync")
    report.grid[0].outcome = "lost"
    for cell in report.grid:
        if (cell.mode, cell.fault) == ("force-sync", "power"):
            cell.outcome = "pass"
    assert [len(row.faults) for row in grid(report).modes[0][1]] == [1, 6, 1]
    assert "all 6" not in report_text(report, verbose=True)


def test_a_long_list_of_what_was_not_tested_is_whole_only_in_the_details():
    report = verify_report()
    report.scope.not_tested = [f"r{n}(), which never ran" for n in range(30)]
    assert "not tested r0(), r1(), r2() and 27 more, which never ran" in rows(report_text(report))
    assert "r29()" in report_text(report, verbose=True)
    assert "r29()" in markdown(report).partition("What was covered")[2]


def test_a_run_that_checked_nothing_claims_no_sample():
    assert "covered nothing" in rows(report_text(run_report(states_checked=0, grid=[])))


def test_a_cell_speaks_only_for_the_states_that_were_checked():
    assert "ok: Held in every state that was checked." in flat(markdown, verify_report())


@pytest.mark.parametrize(("reasons", "times"), [(1, 1), (20, 2)])
def test_a_verdict_that_has_scrolled_off_the_screen_comes_again(reasons, times):
    report = settled(run_report(inconclusive=[f"Reason {n}." for n in range(reasons)]))
    assert report_text(report).count("INCONCLUSIVE") == times


def test_a_bound_is_not_stated_as_fact_if_no_power_loss_was_tried():
    report = verify_report()
    report.scope.faults = ["kill"]
    report.grid = [cell for cell in report.grid if cell.fault == "kill"]
    text = flat(markdown, report)
    assert "PASS" in text
    assert "sync=on | Promised, but no power loss was tried: nothing acknowledged" in text
