import io
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from faultfs.report import words
from faultfs.report.answers import answers
from faultfs.report.junit import junit
from faultfs.report.markdown import markdown
from faultfs.report.progress import progress
from faultfs.report.schema import Confirmation, Operation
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
        "kernel allowed by the model, not reproduced on xfs, kernel 6.1",
        "faultfs replay 'my report/a.json'",
    } <= set(rows(finding_text(finding(confirmations=attempts), "my report/a.json")))


def test_a_long_trace_shows_only_the_operations_that_matter():
    lines = rows(finding_text(samples.long_finding()))
    assert len(lines) < 25
    assert {"… 5,000 operations", "file0 the lost write lost bug.py:7", "--- cut ---"} <= set(lines)


def test_losses_that_are_left_out_are_counted():
    lost = [Operation("write", "f", "write", "lost")] * 5000
    lines = rows(finding_text(finding(operations=[*lost, Operation("cut", "", "cut")])))
    assert f"… 4,987 operations ({5000 - lines.count('f write lost'):,} lost)" in lines


def test_the_terminal_shows_grid_risk_cost_and_the_allowed_loss_in_100_columns():
    text = report_text(settled(verify_report()))
    assert max(map(len, text.splitlines())) <= 100
    assert {
        "ALLOWED durable (lost) · mode no-sync · power loss · ext4, posix",
        "power loss ok ok ok allowed ok ok ok 1,000",
        "no-sync (configured) 7 64,000 58,000 0 0",
        "not tested 4 KiB sectors",
        "PASS: no finding in 24,000 crash states",
    } <= set(rows(text))


def test_there_is_an_answer_for_each_file_system():
    found = {a.name: a.sentence for a in answers(run_report(finding(kind="corrupt")))}
    assert found["ext4"] == "Is corrupted by power loss; survives process kill."
    assert found["xfs"] == "Survives process kill and power loss."


@pytest.mark.parametrize("make", [verify_report, run_report])
def test_no_answer_of_an_inconclusive_run_reads_as_a_pass(make):
    assert {answer.outcome for answer in answers(make(inconclusive=["x"]))} == {"inconclusive"}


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
def test_a_shell_reads_the_replay_command_back_as_the_path(path):
    script = f'faultfs() {{ printf %s "${{2#./}}"; }}; {words.replay_command(path)}'
    assert subprocess.check_output(["bash", "-c", script]) == path.encode(errors="surrogateescape")


@pytest.mark.parametrize("text", [MARKUP, "- 1. x", "    `a` ~~b~~ _c_", "1) <b>"])
def test_users_text_stays_text_in_markdown(text):
    def structure(text):
        parser = MarkdownIt().enable(["table", "strikethrough"])
        tokens = parser.parse(markdown(samples.report_with(text)))
        inline = [child for token in tokens for child in token.children or []]
        return [token.type for token in tokens + inline if not token.type.startswith("text")]

    assert structure(text) == structure("plain")


def test_markdown_stays_under_the_limit_of_a_job_summary():
    findings = [finding(id=str(n), error="é" * 3000) for n in range(300)]
    text = markdown(settled(verify_report(*findings)))
    assert 900_000 < len(text.encode()) < 1 << 20
    assert "FAIL: 300 findings" in text
    assert text.endswith("```\n\nThe rest does not fit in a job summary. See report.html.\n")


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
        assert "[red] failed\\n::error::\n" in out.getvalue()


def test_a_failure_without_a_crash_is_named_and_the_promise_is_not_stated_as_fact():
    answer = answers(verify_report(finding(mode="no-sync", fault="none")))[2]
    assert answer.sentence.startswith("Goes wrong with no crash at all")
    assert answer.promise.startswith("Its promise: ")


def test_a_fault_that_was_asked_for_and_not_reached_is_listed_as_not_tested():
    report = verify_report(finding())
    report.grid = [cell for cell in report.grid if cell.fault != "eio"]
    assert "not tested 4 KiB sectors; I/O error (no state reached)" in rows(report_text(report))


def test_a_mode_that_a_failing_run_did_not_finish_gets_no_clean_answer():
    report = verify_report(finding())
    report.grid = [c for c in report.grid if (c.mode, c.fault) != ("group-commit", "eio")]
    assert [answer.outcome for answer in answers(report)] == ["lost", "inconclusive", "allowed"]
    assert "Run for longer" not in report_text(report)
