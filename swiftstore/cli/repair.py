"""`check` and `salvage`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import groupby

import swiftstore
from swiftstore.cli import options
from swiftstore.cli.output import DONE, NEGATIVE, counted, progress_bar, report, report_change
from swiftstore.errors import DamageError
from swiftstore.formats.message import PRIORITY_COUNT

_MOST_DAMAGE_SHOWN = 20


def check(parser: ArgumentParser) -> options.Run:
    options.add_store(parser)
    return _check


def _check(args: Namespace) -> int:
    with progress_bar("Checking") as progress:
        result = swiftstore.check(args.directory, progress)
    report(args.json, result, _check_lines(result))
    return DONE if result.sound else NEGATIVE


def _check_lines(result: "swiftstore.CheckReport") -> Iterator[str]:
    if result.sound:
        verdict = "Sound but for the log's end" if result.dropped else "Sound"
        yield f"{verdict}: {_contents(result.queues)}, up to commit {result.last_commit:,}."
    else:
        yield f"Damaged in {counted(len(result.damage), 'place')}:"
        yield from (f"  {damage}" for damage in result.damage[:_MOST_DAMAGE_SHOWN])
        if len(result.damage) > _MOST_DAMAGE_SHOWN:
            yield "  ... --json lists them all."
        yield DamageError.remedy
    yield from (f"{note}." for note in result.notes)


def _contents(queues: dict[str, int]) -> str:
    return f"{counted(sum(queues.values()), 'message')} in {counted(len(queues), 'queue')}"


def salvage(parser: ArgumentParser) -> options.Run:
    options.add_store(parser, "the damaged store, which is only read")
    parser.add_argument("target", metavar="NEW", help="the directory for the new store")
    options.add_config(parser)
    return _salvage


def _salvage(args: Namespace) -> int:
    settings = options.settings_of(args)
    with progress_bar("Copying") as progress:
        result = swiftstore.salvage(args.directory, args.target, settings, progress=progress)
    report_change(args.json, result, _salvage_lines(result, args.target))
    return DONE if result.complete else NEGATIVE


def _salvage_lines(result: "swiftstore.SalvageReport", target: str) -> Iterator[str]:
    yield f"Copied {_contents(result.copied)} to {target}."
    yield from (f"Damage: {damage}." for damage in result.damage)
    for lost in result.lost_messages:
        yield (
            f"Lost from {lost.queue!r} at priority {lost.priority}: "
            f"{counted(len(lost.ids), 'message')}, id {_spans(lost.ids, PRIORITY_COUNT)}."
        )
    if result.lost_commits:
        yield (
            f"Lost from the log: commit {_spans(result.lost_commits, 1)}. "
            "Messages put there are missing, and messages taken there are back."
        )
    yield from result.doubts
    if result.complete:
        yield "Nothing was lost."


def _spans(numbers: list[int], step: int) -> str:
    runs = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0] * step)
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{span[0]} to {span[-1]}" if span[1:] else str(span[0]) for span in spans)
