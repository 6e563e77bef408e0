"""The report as a GitHub job summary. It opens with the answer, as the terminal's does."""

import re
from collections.abc import Iterable, Iterator

from faultfs.report import scope, words
from faultfs.report.answers import answers, damage_losses
from faultfs.report.comparison import Speed, comparison
from faultfs.report.folder import PAGE, SIGNATURE
from faultfs.report.grid import grid, key
from faultfs.report.schema import Finding, Outcome, Report
from faultfs.report.terminal import finding_text
from faultfs.text import counted

MAX_BYTES = 1_000_000
"""GitHub drops a summary above 1 MiB. The rest is room for the closing note."""

_MAX_LISTED_FINDINGS = 20
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#!:@$]|^[-+=]|(?<=www)\.|(?<=\d)[.)](?= |$)", re.IGNORECASE)


def markdown(report: Report) -> str:
    kept, size_bytes = [], 0
    for block in filter(None, _blocks(report)):
        size_bytes += len(block.encode()) + 2
        if size_bytes > MAX_BYTES:
            kept.append(f"The rest does not fit in a job summary. See {PAGE}.")
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def _text(text: str) -> str:
    """A bar would end a table's cell even between backticks, so such code is shown as text."""
    return "".join(
        f"`{piece}`" if is_code and "|" not in piece else _MARKUP.sub(r"\\\g<0>", piece)
        for piece, is_code in words.code_spans(words.line(text))
    )


def _blocks(report: Report) -> Iterator[str]:
    yield SIGNATURE
    yield f"## {report.verdict.upper()}: {words.headline(report)}"
    yield _text(" · ".join(filter(None, [words.subject(report), words.date(report)])))
    yield _labelled(words.warnings(report))
    yield from _gists(report)
    yield from _comparison(report)
    rows = [(label, answer.sentence) for label, answer in answers(report)]
    rows += [*damage_losses(report), ("covered", scope.covered(report))]
    rows += [("not tested", item) for item in scope.not_tested(report)]
    yield _labelled(rows + [("note", note) for note in report.notes])
    yield _folded("Results by fault", [*_grid(report), _labelled(key(report))])
    yield _folded("What was covered", [*_coverage(report), _labelled(scope.facts(report))])
    for number, finding in enumerate(report.findings, 1):
        yield _in_full(report, finding, f"Finding {number} in detail", allowed=False)
    for loss in report.allowed_losses:
        yield _in_full(report, loss, "A loss that a mode allows", allowed=True)


def _labelled(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{_text(label)}**: {_text(text)}" for label, text in rows)


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [list(map(_text, header)), ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _folded(heading: str, blocks: list[str]) -> str:
    return "\n\n".join(
        filter(None, [f"<details><summary>{heading}</summary>", *blocks, "</details>"])
    )


def _gists(report: Report) -> Iterator[str]:
    for number, finding in enumerate(report.findings[:_MAX_LISTED_FINDINGS], 1):
        status = words.status(finding, allowed=False)
        yield f"### {number}\\. {status} {_text(words.title(finding))}"
        yield _text(finding.summary)
        remarks = [("fix", advice) for advice in finding.advice]
        yield _labelled(remarks + [("cut short", sentence) for sentence in finding.cut_short])
    if more := report.findings[_MAX_LISTED_FINDINGS:]:
        yield f"{counted(len(more), 'more finding')} can be opened below."
    if report.findings:
        yield "### Results"


def _comparison(report: Report) -> Iterator[str]:
    if table := comparison(report):
        yield _table(
            ["mode", "setting", "can lose", *table.threads],
            (
                [f"**{_text(row.label)}**", _text(row.setting), _text(row.loss)]
                + [_speed(speed) for speed in row.speeds]
                for row in table.rows
            ),
        )
        yield _text(table.footnote)


def _speed(speed: Speed | None) -> str:
    if speed is None:
        return "-"
    return ", ".join(filter(None, [speed.ratio and f"**{speed.ratio}**", speed.rate, speed.p99]))


def _grid(report: Report) -> Iterator[str]:
    table = grid(report)
    for mode, rows in table.modes:
        yield _table(
            [mode or "fault", *table.columns],
            ([_text(", ".join(row.faults)), *map(_cell, row.outcomes)] for row in rows),
        )


def _cell(outcome: Outcome) -> str:
    word = words.OUTCOMES[outcome][0]
    return word if outcome in ("pass", "unchecked") else f"**{word}**"


def _coverage(report: Report) -> Iterator[str]:
    header = ["fault", "what happens", "states"]
    header += ["kinds tried", "cuts tried"] * bool(report.coverage)
    yield _table(
        header,
        (
            [_text(f.name), _text(f.meaning), f"{f.states:,}", f.kinds, f.cuts][: len(header)]
            for f in scope.by_fault(report)
        ),
    )
    yield _text(f"{scope.total(report)} {scope.KINDS_AND_CUTS * bool(report.coverage)}")


def _in_full(report: Report, finding: Finding, heading: str, allowed: bool) -> str:
    case, statement = words.case_path(report, finding), report.guarantees.get(finding.guarantee, "")
    text = finding_text(finding, case, allowed=allowed, statement=statement)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return _folded(heading, [f"{fence}text\n{text}\n{fence}"])
