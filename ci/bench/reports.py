"""Rendering and merging reports."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ci.bench.harness import Row, command_seconds, interleaved, seconds
from faultfs import cli
from faultfs.engine.case import Case
from faultfs.engine.publish import publish
from faultfs.processes.pool import open_executor
from faultfs.report.junit import junit
from faultfs.report.markdown import markdown
from faultfs.report.page import page
from faultfs.report.schema import Finding, Operation, Report, Shard
from faultfs.report.terminal import report_text

FAULTFS = [sys.executable, "-m", "faultfs"]
FINDINGS = 10


def rows(quick: bool) -> Iterator[Row]:
    with TemporaryDirectory() as name:
        scratch = Path(name)
        yield from _rendering(1_000 if quick else 10_000)
        yield _merging(scratch, 1_000 if quick else 10_000)
        yield _dispatch()


def _report(length: int) -> Report:
    operations = [
        Operation("write", f"file{n % 7}", f"write 64 B at {64 * n}", "lost" if n % 99 else "kept")
        for n in range(length)
    ]
    findings = [
        Finding(
            id=str(n),
            kind="lost",
            fault="power",
            models=[],
            summary="",
            steps=1,
            operations=operations,
        )
        for n in range(FINDINGS)
    ]
    return Report(command="run", target="bench", seed=0, states_checked=1, findings=findings)


def _rendering(length: int) -> Iterator[Row]:
    reports = {"large": _report(length), "small": _report(length // 10)}
    renderers = {"terminal": report_text, "HTML": page, "JUnit": junit, "Markdown": markdown}
    for name, render in renderers.items():
        took = interleaved(
            {size: partial(seconds, partial(render, r)) for size, r in reports.items()}
        )
        work = f"{name}, {FINDINGS} findings of {length:,} operations"
        yield Row(
            work, took["large"] * 1e3, "ms", "a tenth of them", took["small"] * 1e3, at_most=12
        )


def _merging(scratch: Path, length: int, count: int = 16) -> Row:
    folders = [scratch / f"shard{index}" for index in range(count)]
    for index, folder in enumerate(folders, 1):
        report = _report(length)
        report.shard = Shard(index, count)
        cases = {
            f.id: Case(kind="program", target={}, finding=f, files=[]) for f in report.findings
        }
        publish(report, cases, folder)
    merge = [*FAULTFS, "report", *folders, "--out", scratch / "merged"]
    parse = "import json, sys\nfor name in sys.argv[1:]: json.load(open(name + '/report.json'))"
    took = interleaved(
        {
            "merge": partial(command_seconds, merge, cli.FINDING),
            "parse": partial(command_seconds, [sys.executable, "-c", parse, *folders]),
        }
    )
    work = f"merging {count} shards, each with {FINDINGS} findings of {length:,} operations"
    return Row(work, took["merge"], "s", "only parsing their JSON", took["parse"])


def _dispatch(tasks: int = 50_000) -> Row:
    with open_executor(2) as executor:
        took = seconds(lambda: list(executor.map(abs, range(tasks))))
    return Row("an empty task on two local workers", took / tasks * 1e6, "µs")
