"""The report as lines of text, in colour on a terminal.

It opens with the answer: the findings and their fixes, or what each mode can lose and gains.
"""

import os
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from faultfs.report import scope, words
from faultfs.report.answers import answers, damage_losses
from faultfs.report.comparison import Speed, comparison
from faultfs.report.folder import PAGE
from faultfs.report.grid import grid, key
from faultfs.report.schema import Finding, Report
from faultfs.report.terminal.finding import details, gist, title
from faultfs.report.terminal.lines import (
    STYLES,
    WIDTH,
    Layout,
    Line,
    Span,
    columns,
    labelled,
    plain,
    run_in,
    spaced,
    stacked,
    wrapped,
)
from faultfs.report.verdict import new_findings
from faultfs.report.words import line
from faultfs.text import counted

MAX_FINDINGS = 8
"""So many get their fix and details without `--verbose`. Five times as many get a line."""

_MIN_WIDTH = 72
_SCREEN_LINES = 24
_MODE_CHARS = 26
_FAULTS_CHARS = 24


def finding_text(
    finding: Finding, case: object = "", *, allowed: bool = False, statement: str = ""
) -> str:
    """One finding, readable by itself. With the path of its case, it ends in the replay command.

    `statement` is that of the finding's guarantee.
    """
    rest = details(finding, str(case or ""), WIDTH, statement)
    return plain(gist(finding, WIDTH, allowed) + rest)


def report_text(report: Report, *, verbose: bool = False) -> str:
    return plain(_Text(report, WIDTH, verbose).lines(written=bool(report.folder)))


def overview_text(report: Report) -> str:
    """The verbose report without its findings."""
    text = _Text(report, WIDTH, verbose=True)
    return plain(chain(text.verdict(), spaced(text.overview())))


def print_report(
    report: Report, stream: TextIO, *, written: bool = True, verbose: bool = False
) -> None:
    encoding = stream.encoding or "utf-8"

    def lines(width: int) -> Iterator[Line]:
        for spans in _Text(report, width, verbose).lines(written):
            yield [(t.encode(encoding, "backslashreplace").decode(encoding), k) for t, k in spans]

    if not stream.isatty():
        print(plain(lines(WIDTH)), file=stream)
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, soft_wrap=True)
    for spans in lines(max(_MIN_WIDTH, min(console.width, WIDTH))):
        styled = Text.assemble(*((text, STYLES.get(meaning, "")) for text, meaning in spans))
        styled.rstrip()
        console.print(styled)


class _Text:
    def __init__(self, report: Report, width: int, verbose: bool) -> None:
        self._report, self._width, self._verbose = report, width, verbose

    def lines(self, written: bool) -> Iterator[Line]:
        report = self._report
        sections = [*self._findings(), *self.overview(), *self._allowed_losses()]
        lines = [*self.verdict(), *spaced(sections)]
        is_brief = not (self._verbose or new_findings(report))
        if is_brief and len(lines) >= _SCREEN_LINES:
            tight = [*self.verdict(), *self._comparison(), *self._results(run_in)]
            lines = tight if len(tight) < _SCREEN_LINES else lines
        yield from lines
        # A long report has scrolled by, so the verdict comes again where the eye is.
        if not is_brief or len(lines) >= _SCREEN_LINES:
            yield from spaced([[self._headline()]])
        if written:
            page = words.file_name(os.path.join(report.folder, PAGE))
            more = "" if self._verbose else " (or add --verbose)"
            yield [(f"  The whole report: {page}{more}", "quiet")]

    def verdict(self) -> Iterator[Line]:
        date = words.date(self._report)
        yield [(words.subject(self._report), "heading"), (date and f" · {date}", "quiet")]
        yield self._headline()
        yield from labelled(words.warnings(self._report), self._width, "inconclusive")

    def overview(self) -> Iterator[list[Line]]:
        report, width = self._report, self._width
        if self._verbose or not new_findings(report):
            yield self._comparison()
        yield self._results(labelled)
        if self._verbose:
            yield self._grid()
            yield labelled(key(report), width)
            yield self._coverage()
            faults = [(fault.name, fault.meaning) for fault in scope.by_fault(report)]
            yield labelled(faults, width)
            yield labelled(scope.facts(report), width)

    def _headline(self) -> Line:
        verdict = self._report.verdict
        return [(verdict.upper(), verdict), (f": {words.headline(self._report)}", "heading")]

    def _findings(self) -> Iterator[list[Line]]:
        findings = self._report.findings
        full = findings if self._verbose else new_findings(self._report)[:MAX_FINDINGS]
        for number, finding in enumerate(full, 1):
            first, *rest = gist(finding, self._width)
            yield [[(f"{number}. " * (len(full) > 1), "heading"), *first], *rest]
        shown = set(map(id, full))
        brief = [finding for finding in findings if id(finding) not in shown]
        titles = [[*title(f), (f"  {line(f.case)}", "quiet")] for f in brief[: 5 * MAX_FINDINGS]]
        if more := brief[5 * MAX_FINDINGS :]:
            titles.append([(f"… and {counted(len(more), 'more finding')}", "quiet")])
        yield titles
        for number, finding in enumerate(full, 1):
            heading = [(f"Finding {number} in detail", "heading")]
            lines = self._details(finding)
            yield [heading, *lines] if len(findings) > 1 else lines[1:]

    def _allowed_losses(self) -> Iterator[list[Line]]:
        for loss in self._report.allowed_losses if self._verbose else []:
            yield gist(loss, self._width, allowed=True) + self._details(loss)

    def _details(self, finding: Finding) -> list[Line]:
        case = words.case_path(self._report, finding)
        statement = self._report.guarantees.get(finding.guarantee, "")
        return details(finding, case, self._width, statement, self._verbose)

    def _comparison(self) -> list[Line]:
        if (table := comparison(self._report)) is None:
            return []
        speeds = [[self._speed(speed) for speed in row.speeds] for row in table.rows]
        names = [
            [
                (row.label, "heading"),
                *((f" {t}", "quiet") for t in wrapped(row.setting, _MODE_CHARS)),
            ]
            for row in table.rows
        ]
        taken = sum(
            2 + max(len(text) for cell in column for text, _ in cell)
            for column in (names, *zip(*speeds, strict=True))
        )
        room = max(self._width - 2 - taken, 16)
        loses = "can lose" * any(row.loss for row in table.rows)
        rows = [[(name, "quiet") for name in ("mode", loses, *table.threads)]]
        for row, name, cells in zip(table.rows, names, speeds, strict=True):
            loss = [(text, row.answer.outcome) for text in wrapped(row.loss, room)]
            rows += stacked([name, loss, *cells])
        footnote = [[(f"  {text}", "quiet")] for text in wrapped(table.footnote, self._width - 2)]
        return columns(rows) + footnote

    def _speed(self, speed: Speed | None) -> list[Span]:
        if speed is None:
            return [("-", "quiet")]
        rate = ", ".join(filter(None, [speed.ratio, speed.rate]))
        return [(rate, ""), (speed.p99, "quiet"), *[(speed.syncs, "quiet")] * self._verbose]

    def _results(self, layout: Layout) -> list[Line]:
        report, width = self._report, self._width
        seen = [(label, answer.sentence) for label, answer in answers(report)]
        rows = [*damage_losses(report), ("covered", scope.covered(report))]
        if left_out := [item.removesuffix(".") for item in scope.not_tested(report)]:
            rows.append(("not tested", "; ".join(left_out)))
        rows += [("note", line(note)) for note in report.notes]
        return layout(seen, width, "heading") + layout(rows, width, "quiet")

    def _grid(self) -> list[Line]:
        table = grid(self._report)
        rows: list[Line] = []
        for mode, results in table.modes:
            rows.append([(name, "heading") for name in (mode, *table.columns)])
            for row in results:
                faults = wrapped(", ".join(row.faults), _FAULTS_CHARS)
                if len(faults) > 1 and [other for other in results if other.is_sound] == [row]:
                    faults = [f"all {len(row.faults)}{' other' * (len(results) > 1)} faults"]
                cells = [[(words.OUTCOMES[outcome][0], outcome)] for outcome in row.outcomes]
                rows += stacked([[(f" {text}", "") for text in faults], *cells])
        return columns(rows, gap=" ")

    def _coverage(self) -> list[Line]:
        report = self._report
        header = ["fault", "states", *["kinds tried", "cuts tried"] * bool(report.coverage)]
        rows: list[Line] = [[(name, "heading") for name in header]]
        for fault in scope.by_fault(report):
            texts = (fault.name, f"{fault.states:,}", fault.kinds, fault.cuts)
            rows.append([(text, "") for text in texts[: len(header)]])
        remark = f"{scope.total(report)} {scope.KINDS_AND_CUTS * bool(report.coverage)}"
        return columns(rows, right=[1, 2, 3]) + labelled([("", remark)], self._width)
