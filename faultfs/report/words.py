"""The wording that all renderings share. Whatever it returns is printable text."""

import os
import re
import shlex
from collections.abc import Iterable
from datetime import datetime

from faultfs.faults import FAULTS, NO_FAULT
from faultfs.report.schema import Confirmation, Finding, Report, Step
from faultfs.report.verdict import doubts, new_findings
from faultfs.text import counted, printable, shortened

MAX_LINE_CHARS = 2_000
MAX_BLOCK_CHARS = 20_000
_MAX_THREAD_LINES = 60

OUTCOMES = {
    "pass": ("ok", "held in every state that was checked"),
    "allowed": ("allowed", "acknowledged data was lost, as the mode or a limit for damage allows"),
    "lost": ("LOST", "the recovered data is sound, but something acknowledged is gone"),
    "corrupt": ("CORRUPT", "the recovered data is wrong, or recovery failed"),
    "inconclusive": ("unsure", "no verdict"),
    "unchecked": ("-", "not checked"),
}
"""The word for each outcome in a cell, and what it means."""

FATES = {
    "durable": ("synced", "a sync had made it safe"),
    "kept": ("kept", "survived without the help of a sync"),
    "lost": ("lost", "none of it reached the disk"),
    "torn": ("torn", "a part of it reached the disk"),
    "garbled": ("garbled", "garbage is in its place"),
    "failed": ("failed", "it got the injected error"),
    "later": ("not reached", "the crash came first"),
}
"""The word for what became of an operation, and what it means."""

_CODE = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")


def block(text: str, limit_chars: int = MAX_BLOCK_CHARS) -> str:
    """Users' text, made printable, and without its middle if it is too long."""
    text = shortened(text, limit_chars)
    return text if text.isprintable() else printable(text)


def line(text: str, limit_chars: int = MAX_LINE_CHARS) -> str:
    """Prose or a command on one line."""
    parts = re.split(r"[\n\t]", block(text.replace("\r\n", "\n"), limit_chars))
    return " ".join(filter(None, map(str.strip, parts)))


def file_name(name: str, limit_chars: int = MAX_LINE_CHARS) -> str:
    """A path on one line. Its white space is spelled out, since it is part of the name."""
    return block(name, limit_chars).replace("\n", r"\n").replace("\t", r"\t")


def code_spans(text: str) -> list[tuple[str, bool]]:
    """The pieces of a sentence, each with whether it stood between backticks."""
    return [(piece, index % 2 == 1) for index, piece in enumerate(_CODE.split(text)) if piece]


def listed(names: Iterable[str], conjunction: str = "and") -> str:
    *first, last = list(names) or [""]
    return line(f"{', '.join(first)} {conjunction} {last}" if first else last)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def fault_name(fault: str) -> str:
    if fault in FAULTS:
        return FAULTS[fault].title
    return "no crash by the harness" if fault == NO_FAULT else line(fault)


def fault_in_sentence(fault: str) -> str:
    article = FAULTS[fault].article if fault in FAULTS else ""
    return f"{article} {fault_name(fault)}".lstrip()


def fault_meaning(fault: str) -> str:
    return FAULTS[fault].meaning if fault in FAULTS else ""


def site(text: str) -> str:
    """A source line. Reports of format 1 join it to its caller with `<`."""
    return line(text, 200).replace(" < ", ", called from ")


def mode_label(report: Report, name: str) -> str:
    configured = name in report.modes and report.modes[name].configured
    return line(name, 80) + " (configured)" * configured


def subject(report: Report) -> str:
    shard = report.shard and f", shard {report.shard.index} of {report.shard.count}"
    return f"faultfs {report.command} {line(report.target, 200)}{shard or ''}"


def date(report: Report) -> str:
    try:
        return f"{datetime.fromisoformat(report.date):%Y-%m-%d %H:%M %Z}".rstrip()
    except ValueError:
        return line(report.date, 40)


def headline(report: Report) -> str:
    """What follows the verdict's own word."""
    new = len(new_findings(report))
    known = len(report.findings) - new
    found = counted(new, "new finding" if known else "finding") if new else "no finding"
    if known:
        found = f"{found if new else 'no new finding'} ({known:,} known from the baseline)"
    return f"{found} in {counted(report.states_checked, 'crash state')}"


def warnings(report: Report) -> list[tuple[str, str]]:
    """What must stand beside the verdict, as labelled lines."""
    rows = [("planted bug", report.planted)] if report.planted else []
    label = "not settled" if new_findings(report) else "no verdict"
    rows += [(label, doubt) for doubt in doubts(report)]
    rows += [("limit hit", cap) for cap in report.caps]
    return [(label, line(text)) for label, text in rows]


def status(finding: Finding, allowed: bool) -> str:
    return "ALLOWED" if allowed else "KNOWN" if finding.known else "FAILED"


def title(finding: Finding) -> str:
    broken = f"{finding.guarantee} ({finding.kind})" if finding.guarantee else finding.kind
    mode = finding.mode and f"mode {finding.mode}"
    models = ", ".join(finding.models)
    parts = [broken, file_name(finding.file), mode, fault_name(finding.fault), models]
    return line(" · ".join(filter(None, parts)))


def terms(finding: Finding, statement: str = "") -> list[tuple[str, str]]:
    """The words of a finding's title, each with its meaning. `statement` is its guarantee's."""
    rows = [
        (line(finding.guarantee, 40), line(statement)),
        (finding.kind, f"{capitalised(OUTCOMES[finding.kind][1])}."),
        (fault_name(finding.fault), fault_meaning(finding.fault)),
    ]
    return [(term, meaning) for term, meaning in rows if meaning]


def frequency(finding: Finding) -> str:
    again = f", and {counted(finding.repeats, 'time')} in a row when run again"
    return f"in {counted(finding.states, 'crash state')}{again if finding.repeats else ''}"


def confirmation(attempt: Confirmation) -> str:
    if attempt.reproduced:
        return line(f"reproduced on {attempt.fs}, kernel {attempt.kernel}")
    return line(f"allowed by the model, not reproduced on {attempt.fs}, kernel {attempt.kernel}")


def case_path(report: Report, finding: Finding) -> str:
    return finding.case and os.path.join(report.folder, finding.case)


def replay_command(case: str) -> str:
    """A command that a shell in any folder reads back as this path. Empty if there is no case."""
    case = case and os.path.abspath(case)
    if case.isprintable():
        return case and f"faultfs replay {shlex.quote(case)}"
    raw = case.encode(errors="surrogateescape" if _is_path(case) else "replace")
    escaped = re.sub(rb"[^\w./-]", lambda match: b"\\%03o" % match[0][0], raw)
    return f"faultfs replay $'{escaped.decode()}'"


def _is_path(text: str) -> bool:
    return not re.search("[\ud800-\udc7f\udd00-\udfff]", text)


def by_thread(step: Step) -> list[str]:
    """What a step's threads did last, in order. A name stands wherever the turn has passed."""
    shown = step.threads[-_MAX_THREAD_LINES:]
    hidden, width = len(step.threads) - len(shown), max((len(name) for name, _ in shown), default=0)
    lines = [f"… {counted(hidden, 'line')}"] * bool(hidden)
    for index, (name, text) in enumerate(shown):
        goes_on = index > 0 and shown[index - 1][0] == name
        lines.append(f"{line('' if goes_on else name, 40):{min(width, 40)}}  {line(text, 160)}")
    return lines
