"""The report as JUnit XML: a test for each finding and grid cell, and one for the run itself."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from faultfs.report import words
from faultfs.report.folder import SIGNATURE
from faultfs.report.grid import finding_behind
from faultfs.report.schema import Cell, Finding, Report
from faultfs.report.terminal import finding_text, overview_text
from faultfs.report.verdict import doubts, new_findings
from faultfs.text import counted

_KNOWN = "known from the baseline"


def junit(report: Report) -> str:
    root = Element("testsuites", name="faultfs")
    suite = SubElement(root, "testsuite", name=words.subject(report))
    if report.date:
        suite.set("timestamp", words.line(report.date))
    _add_run(suite, report)
    for finding in report.findings:
        _add_finding(suite, report, finding, allowed=False)
    for loss in report.allowed_losses:
        _add_finding(suite, report, loss, allowed=True)
    new = new_findings(report)
    for cell in report.grid:
        _add_cell(suite, report, cell, new)
    totals = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    for element in (root, suite):
        element.attrib.update(
            {name: str(len(suite.findall(path))) for name, path in totals.items()}
        )
        element.set("time", f"{report.seconds:.3f}")
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{SIGNATURE}\n{tostring(root, "unicode")}\n'


def _test(suite: Element, report: Report, mode: str, name: str) -> Element:
    group = ".".join(filter(None, ["faultfs", report.command, words.line(mode)]))
    return SubElement(suite, "testcase", classname=group, name=name)


def _add_run(suite: Element, report: Report) -> None:
    test = _test(suite, report, "", "the run is conclusive")
    if reasons := [words.line(doubt) for doubt in doubts(report)]:
        SubElement(test, "error", type="inconclusive", message=reasons[0]).text = "\n".join(reasons)
    SubElement(test, "system-out").text = overview_text(report)


def _add_finding(suite: Element, report: Report, finding: Finding, allowed: bool) -> None:
    name = f"{'allowed loss' if allowed else 'finding'} {words.line(finding.id)}"
    test = _test(suite, report, finding.mode, f"{name}: {words.title(finding)}")
    case, statement = words.case_path(report, finding), report.guarantees.get(finding.guarantee, "")
    text = finding_text(finding, case, allowed=allowed, statement=statement)
    if finding.known:
        SubElement(test, "skipped", message=_KNOWN)
    if allowed or finding.known:
        SubElement(test, "system-out").text = text
    else:
        message = words.line(" Fix: ".join([finding.summary, *finding.advice[:1]]))
        SubElement(test, "failure", type=finding.kind, message=message).text = text


def _add_cell(suite: Element, report: Report, cell: Cell, new: list[Finding]) -> None:
    parts = [words.fault_name(cell.fault), cell.model, cell.guarantee]
    test = _test(suite, report, cell.mode, words.line(" · ".join(filter(None, parts))))
    states = counted(cell.states, "crash state")
    if cell.outcome == "inconclusive":
        SubElement(test, "error", type="inconclusive", message=f"no verdict after {states}")
    elif cell.outcome in ("lost", "corrupt"):
        has_baseline = len(new) < len(report.findings)
        if has_baseline and not any(_explains(finding, cell) for finding in new):
            SubElement(test, "skipped", message=_KNOWN)
        else:
            behind = finding_behind(report, cell)
            see = f" See finding {words.line(behind.id)}." if behind else ""
            message = f"In some of {states}, {words.OUTCOMES[cell.outcome][1]}.{see}"
            SubElement(test, "failure", type=cell.outcome, message=message)
    elif cell.outcome == "unchecked" or not cell.states:
        SubElement(test, "skipped", message="not checked")


def _explains(finding: Finding, cell: Cell) -> bool:
    return (
        (finding.mode, finding.fault) == (cell.mode, cell.fault)
        and cell.guarantee in ("", finding.guarantee)
        and cell.model in ("", *finding.models)
    )
