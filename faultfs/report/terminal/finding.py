"""One finding as lines of text: first what is wrong and its fix, then how it comes about."""

from faultfs.report import words
from faultfs.report.excerpt import excerpt
from faultfs.report.schema import Finding, Operation
from faultfs.report.terminal.lines import Line, columns, labelled, spaced
from faultfs.report.words import line
from faultfs.text import counted

_MAX_STEPS = 30
_MAX_BLOCK_LINES = 30
_BRIEF_BLOCK_LINES = 8


def title(finding: Finding, allowed: bool = False) -> Line:
    status = words.status(finding, allowed)
    return [(status, status), (f" {words.title(finding)}", "heading")]


def gist(finding: Finding, width: int, allowed: bool = False) -> list[Line]:
    remarks = [("fix", line(advice)) for advice in finding.advice]
    remarks += [("cut short", line(sentence)) for sentence in finding.cut_short]
    summary = labelled([("", line(finding.summary))], width)
    return [title(finding, allowed), *summary, *labelled(remarks, width, "heading")]


def details(
    finding: Finding, case: str, width: int, statement: str = "", verbose: bool = True
) -> list[Line]:
    """`statement` is that of the finding's guarantee."""
    texts = {"expected": finding.expected, "recovered": finding.recovered, "error": finding.error}
    most = _MAX_BLOCK_LINES if verbose else _BRIEF_BLOCK_LINES
    remarks = words.terms(finding, statement)
    remarks += [("kernel", words.confirmation(attempt)) for attempt in finding.confirmations]
    if finding.states > 1 or finding.repeats:
        remarks.append(("seen", words.frequency(finding)))
    sections = [
        _history(finding),
        _operations(finding.operations, width),
        [row for label, text in texts.items() for row in _quoted(label, text, most)],
        labelled(remarks, width),
        [[(f"  {words.replay_command(case)}", "")]] if case else [],
    ]
    return list(spaced(sections))


def _history(finding: Finding) -> list[Line]:
    rows: list[Line] = [
        [(str(number), "quiet"), (line(step.text, 160), ""), (line(step.note, 160), "quiet")]
        for number, step in enumerate(finding.history, 1)
    ]
    groups: list[list[Line]] = [
        [row, *([("", ""), (f"  {text}", "")] for text in words.by_thread(step))]
        for row, step in zip(rows, finding.history, strict=True)
    ]
    if len(rows) > _MAX_STEPS:
        half = _MAX_STEPS // 2
        groups[half:-half] = [[[("", ""), (f"… {counted(len(rows) - 2 * half, 'step')}", "quiet")]]]
    return columns([row for group in groups for row in group], right=[0])


def _operations(operations: list[Operation], width: int) -> list[Line]:
    rows: list[Line] = []
    fates = {}
    for row in excerpt(operations):
        if isinstance(row, str):
            rows.append([("", ""), (row, "quiet")])
        elif (op := row[1]).kind == "cut":
            rows.append([("", ""), (f"--- {line(op.text, 80)} ---", "heading")])
        else:
            word, fates[op.fate] = words.FATES.get(op.fate, ("", ""))
            what = [(words.file_name(op.file, 60), ""), (line(op.text, 80), "")]
            rows.append([*what, (word, op.fate), (words.site(op.site), "quiet")])
    key = "; ".join(": ".join(words.FATES[fate]) for fate in fates if fate)
    return columns(rows) + [
        [(text, "quiet") for text, _ in spans]
        for spans in labelled([("", key and f"({key})")], width)
    ]


def _quoted(label: str, text: str, most_lines: int) -> list[Line]:
    """Several lines stand behind a bar, so that none can pass for ours or for a CI command."""
    lines = words.block(text.replace("\r\n", "\n"), 4_000).rstrip().splitlines()
    if len(lines) > most_lines + 1:
        first = most_lines // 3
        last = most_lines - first
        lines[first:-last] = [f"… {counted(len(lines) - most_lines, 'line')}"]
    bar = "| " if len(lines) > 1 else ""
    return [
        [(f"  {'' if number else label:9}  {bar}", "quiet"), (text, "")]
        for number, text in enumerate(lines)
    ]
