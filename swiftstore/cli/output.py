"""Printing, in which users' text stays text."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import Any, TextIO

DONE, NEGATIVE, REFUSED, INTERRUPTED = 0, 1, 2, 130

_QUIET_SECONDS = 0.3
_LINES_PER_WRITE = 1000


def escaped(text: str, keep: str = "") -> str:
    """Spell out what a terminal would act on, and what its encoding lacks."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
    if text.isascii():
        return text
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say_all(lines: Iterable[str]) -> None:
    remaining = map(escaped, lines)
    while some := list(islice(remaining, _LINES_PER_WRITE)):
        print("\n".join(some))


def warn(line: str) -> None:
    if sys.stderr:
        with suppress(OSError):
            print(f"swiftstore: {escaped(line)}", file=sys.stderr)
        drop_unwritable(sys.stderr)


def drop_unwritable(stream: TextIO | None) -> None:
    """Python would try the write again at exit, print a stack, and change the exit status."""
    if stream:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def as_json(value: object) -> str:
    """One line of ASCII. Dataclasses become objects."""
    import json

    return json.dumps(value, default=vars)


def report(wants_json: bool, value: object, lines: Iterable[str]) -> None:
    if wants_json:
        print(as_json(value))
    else:
        say_all(lines)


def report_change(wants_json: bool, value: object, lines: Iterable[str]) -> None:
    """The change is made, so a report that cannot be written must not invite a second try."""
    try:
        report(wants_json, value, lines)
        if sys.stdout:
            sys.stdout.flush()
    except OSError as error:
        drop_unwritable(sys.stdout)
        warn(f"Done, but the report cannot be written to standard output: {error.strerror}.")


def table(rows: Sequence[Sequence[object]], heads: Sequence[str] = ()) -> Iterator[str]:
    """Align the columns, with those that hold numbers to the right."""
    cells = [list(map(_cell, row)) for row in ([heads, *rows] if heads else rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(type(c) in (int, float) for c in column) for column in zip(*rows, strict=True)]
    aligns = [
        str.rjust if is_number else str.ljust for is_number in numeric or [False] * len(widths)
    ]
    for row in cells:
        yield "  ".join(map(lambda align, *cell: align(*cell), aligns, row, widths)).rstrip()


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return f"{value:,.0f}" if isinstance(value, int) or value >= 1000 else f"{value:.3g}"
    return "" if value is None else escaped(str(value))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a progress callback. The bar appears on a terminal, once the work proves long."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    due_at = time.monotonic() + _QUIET_SECONDS
    bar: Any = None

    def advance(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and time.monotonic() >= due_at:
            from rich.console import Console
            from rich.progress import Progress

            bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
            bar.add_task(label)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done, total=total)

    with ExitStack() as stack:
        yield advance
