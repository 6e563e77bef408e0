"""`inspect`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import astuple
from itertools import chain, groupby

import swiftstore
from swiftstore.cli import options
from swiftstore.cli.output import DONE, report, table
from swiftstore.reader.inspection import Inspection, PageRange, PageView
from swiftstore.reader.logview import LoggedOperation, LogRecord, LogStop

View = tuple[dict[str, object], Iterator[str]]
_ROW_BYTES = 16
_SHOWN = bytes(byte if 32 <= byte < 127 else ord(".") for byte in range(256))


def inspect(parser: ArgumentParser) -> options.Run:
    options.add_store(parser)
    views = parser.add_argument_group("views", "With none, the headers and where replay stops.")
    views.add_argument("--headers", action="store_true", help="the three headers")
    views.add_argument("--map", action="store_true", help="the owner of every page")
    views.add_argument("--page", type=int, metavar="N", help="one page, with its bytes")
    views.add_argument("--log", action="store_true", help="the records, and where replay stops")
    return _inspect


def _inspect(args: Namespace) -> int:
    with swiftstore.inspect(args.directory) as files:
        views = [_headers(files)] if args.headers else []
        views += [_map(files.page_map())] if args.map else []
        views += [_page(files.page(args.page))] if args.page is not None else []
        views += [_records(list(files.log_records())), _stop(files.log_stop())] if args.log else []
        views = views or [_headers(files), _stop(files.log_stop())]
        damage = files.damage()
    value = {key: part for fields, _ in views for key, part in fields.items()}
    blocks = (chain([""] * bool(number), lines) for number, (_, lines) in enumerate(views))
    lines = chain(*blocks, (f"Damage: {each}." for each in damage))
    report(args.json, value | {"damage": damage}, lines)
    return DONE


def _headers(files: Inspection) -> View:
    headers = files.headers()
    heads = [name.replace("_", " ") for name in vars(headers[0])]
    return {"headers": headers}, table(list(map(astuple, headers)), heads)


def _map(ranges: list[PageRange]) -> View:
    heads = ("first page", "pages", "kind", "queue", "priority")
    return {"map": ranges}, table([tuple(vars(each).values()) for each in ranges], heads)


def _page(page: PageView) -> View:
    return {"page": vars(page) | {"data": page.data.hex()}}, _page_lines(page)


def _page_lines(page: PageView) -> Iterator[str]:
    owner = page.owner
    lane = f" of {owner.queue!r} at priority {owner.priority}" if owner.queue else ""
    state = {True: ", intact", False: ", in a run that fails its checksum", None: ""}[page.intact]
    yield f"Page {page.number}: {owner.kind}{lane}{state}."
    starts = range(0, len(page.data), _ROW_BYTES)
    for row, alike in groupby(starts, lambda start: page.data[start : start + _ROW_BYTES]):
        first, *repeats = alike
        offset = page.number * len(page.data) + first
        yield f"{offset:08x}  {row.hex(' ')}  {row.translate(_SHOWN).decode()}"
        if repeats:
            yield "*"


def _records(records: list[LogRecord]) -> View:
    value = [
        record._asdict() | {"operations": [each._asdict() for each in record.operations]}
        for record in records
    ]
    rows = [(*record[:-1], "; ".join(map(_words, record.operations))) for record in records]
    heads = ("offset", "bytes", "commit", "synced up to", "replayed", "operations")
    return {"records": value}, table(rows, heads)


def _words(operation: LoggedOperation) -> str:
    kind, queue, _, first_id, count = operation
    return (
        f"delete {queue!r}"
        if kind == "delete"
        else f"{kind} {count} from id {first_id} in {queue!r}"
    )


def _stop(stop: LogStop) -> View:
    line = f"Replay stops at byte {stop.offset:,} of the log ({stop.kind}): {stop.reason}."
    return {"log_stop": stop._asdict()}, iter([line])
