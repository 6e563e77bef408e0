"""Puts the results into docs/survey.md, between its two marks."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ci.survey import results
from ci.survey.catalog import ADAPTERS, FAULTS, ROOT, STORES
from ci.survey.results import Cell
from faultfs.engine.case import Case
from faultfs.report.verdict import NO_STATE_FOR

PAGE = ROOT / "docs/survey.md"
_MARKED = re.compile(r"(?<=<!-- made by make survey -->\n).*(?=<!-- end -->)", re.DOTALL)


def page(folder: Path) -> str:
    text = "".join(f"{line}\n" for line in _lines(folder))
    return _MARKED.sub(lambda _: text, PAGE.read_text())


def _lines(folder: Path) -> Iterator[str]:
    yield _line("store", "mode", "its manual", *FAULTS.values(), "commits/s")
    yield _line(*["---"] * (3 + len(FAULTS)), "--:")
    for name, store in STORES.items():
        kept = results.load(folder, name)
        adapter = _link(ADAPTERS / store.adapter.partition(":")[0])
        title = f"[{store.title}]({adapter}) {kept.version} ([manual]({store.manual}))"
        for key, mode in store.modes.items():
            row = kept.row(key)
            cells = (cell_text(row.cells.get(fault), fault, folder) for fault in FAULTS)
            rate = row.commits_per_second
            speed = f"{float(f'{rate:.2g}'):,.0f}" if rate else "not run"
            yield _line(title, f"`{key}`", mode.promise, *cells, speed)
            title = ""


def cell_text(cell: Cell | None, fault: str, folder: Path) -> str:
    if cell is None:
        return "not run"
    text = _outcome(cell, fault, folder)
    return (
        f"ext4: {_outcome(cell.on_ext4, fault, folder)}<br>posix: {text}" if cell.on_ext4 else text
    )


def _outcome(cell: Cell, fault: str, folder: Path) -> str:
    if cell.outcome == "inconclusive":
        return "inconclusive" + ": no such call" * (NO_STATE_FOR in cell.summary)
    if cell.outcome in ("ok", "allowed"):
        return f"{'ok' if cell.outcome == 'ok' else 'loses the last'} ({cell.states:,})"
    if cell.needs == "kill" and fault == "power":  # what a kill leaves, a power loss leaves too
        return f"{cell.outcome}, as after a kill"
    if cell.needs != fault:
        return f"inconclusive: a {FAULTS.get(cell.needs, 'crash')} fails first"
    if not cell.case:
        return f"{cell.outcome}, not promised"
    path = results.case_path(folder, cell.case)
    if real := [each.fs for each in Case.load(path).finding.confirmations if each.reproduced]:
        return f"**[{cell.outcome}]({_link(path)})**, on real {real[0]}"
    return f"[{cell.outcome}]({_link(path)}), allowed by the model"


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _link(path: Path) -> str:
    return os.path.relpath(path, PAGE.parent)
