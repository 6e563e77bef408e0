"""Lays text out in lines whose parts have a meaning, and so a colour."""

import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import zip_longest

Span = tuple[str, str]
"""Text, and its meaning: a key of `STYLES`, or empty."""
Line = list[Span]
Layout = Callable[[Sequence[tuple[str, str]], int, str], list[Line]]
"""`labelled` or `run_in`."""

WIDTH = 100
STYLES = {
    **dict.fromkeys(("fail", "FAILED", "lost", "corrupt", "torn", "garbled", "failed"), "bold red"),
    **dict.fromkeys(("inconclusive", "allowed", "ALLOWED", "KNOWN"), "yellow"),
    **dict.fromkeys(("pass", "kept"), "green"),
    **dict.fromkeys(("quiet", "durable", "later", "unchecked"), "dim"),
    "heading": "bold",
}
_MAX_LABEL_CHARS = 28


def plain(lines: Iterable[Line]) -> str:
    return "\n".join("".join(text for text, _ in spans).rstrip() for spans in lines)


def spaced(sections: Iterable[list[Line]]) -> Iterator[Line]:
    """The sections that are not empty, each after a blank line."""
    for section in filter(None, sections):
        yield []
        yield from section


def wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def labelled(rows: Sequence[tuple[str, str]], width: int, key: str = "quiet") -> list[Line]:
    """Paragraphs beside their labels. A label that is too long gets a line of its own."""
    margin = max(
        (len(name) + 2 for name, _ in rows if 0 < len(name) <= _MAX_LABEL_CHARS), default=0
    )
    margin = margin or 2 * any(label for label, _ in rows)
    lines: list[Line] = []
    for at, (label, text) in enumerate(rows):
        if at and label == rows[at - 1][0]:
            label = ""
        if len(label) > _MAX_LABEL_CHARS:
            lines.append([(f"  {label}", key)])
            label = ""
        for number, part in enumerate(wrapped(text, width - 2 - margin)):
            lines.append([(f"  {'' if number else label:{margin}}", key), (part, "")])
    return lines


def run_in(rows: Sequence[tuple[str, str]], width: int, key: str) -> list[Line]:
    """Paragraphs that begin with their labels, which takes fewer lines than `labelled`."""
    lines: list[Line] = []
    for label, text in rows:
        first, *rest = wrapped(f"{label}: {text}", width - 3)
        lines.append([(f"  {first[: len(label)]}", key), (first[len(label) :], "")])
        lines += [[(f"   {part}", "")] for part in rest]
    return lines


def stacked(cells: Sequence[Sequence[Span]]) -> list[Line]:
    """The lines of a table's row whose cells have several lines."""
    return [list(spans) for spans in zip_longest(*cells, fillvalue=("", ""))]


def columns(rows: list[Line], right: Collection[int] = (), gap: str = "  ") -> list[Line]:
    """Align the cells. A row with fewer cells than the others may run on to the right."""
    count = max(map(len, rows), default=0)
    full = [row for row in rows if len(row) == count]
    widths = [max(len(row[column][0]) for row in full) for column in range(count)]
    return [
        [
            (f"{gap if at else '  '}{text:{'>' if at in right else '<'}{widths[at]}}", key)
            for at, (text, key) in enumerate(row)
        ]
        for row in rows
    ]
