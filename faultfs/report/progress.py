"""The progress bar. It has no thread, because the process that shows it forks workers."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from faultfs.report.words import line
from faultfs.text import printable

_REFRESH_SECONDS = 0.1


class Advance(Protocol):
    def __call__(self, fraction: float | None, text: str = "", *, announce: str = "") -> None:
        """Show the part that is done, from 0 to 1 or None if unknown. Cheap to call often.

        `announce` is printed at once as a line that stays, also where there is no terminal.
        """


def silent(fraction: float | None, text: str = "", *, announce: str = "") -> None:
    """The `Advance` of a run that nobody watches."""


def _announce_only(fraction: float | None, text: str = "", *, announce: str = "") -> None:
    if announce:
        print(line(announce), file=sys.stderr, flush=True)


@contextmanager
def progress(title: str) -> Iterator[Advance]:
    """Draw a bar on standard error if that is a terminal, and remove it afterwards."""
    if not sys.stderr.isatty():
        yield _announce_only
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TimeElapsedColumn(),
        TextColumn("{task.fields[text]}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task(printable(title), total=None, text="")
    due = 0.0

    def advance(fraction: float | None, text: str = "", *, announce: str = "") -> None:
        nonlocal due
        if announce:
            bar.console.out(line(announce), highlight=False)
        if (now := time.monotonic()) >= due:
            due = now + _REFRESH_SECONDS
            # Rich stops the clock of a task that is complete, and shrinking may still follow.
            total, done = (None, 0.0) if fraction is None else (1, min(fraction, 0.999))
            bar.update(task, total=total, completed=done, text=printable(text), refresh=True)

    with bar:
        yield advance
