"""`queue list`, `browse`, `purge` and `delete`."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from swiftstore.cli import options
from swiftstore.cli.messages import described
from swiftstore.cli.output import DONE, as_json, counted, report, report_change, say_all, table
from swiftstore.errors import ArgumentError
from swiftstore.formats.message import Message
from swiftstore.reader.offline import batches, reading, require_sound

_PREVIEW_BYTES = 60
_ROW = "{:>10}  {:>8}  {:>10}  {:>10}  {:>10}  {}"


def queue(parser: ArgumentParser) -> options.Run:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, run, summary in (
        ("list", _list, "show every queue with its number of messages"),
        ("browse", _browse, "show a queue's messages in order, without taking them"),
        ("purge", _remove, "remove all of a queue's messages"),
        ("delete", _remove, "remove a queue with its messages"),
    ):
        action = actions.add_parser(name, help=summary, description=summary)
        action.set_defaults(action=run, deletes=name == "delete")
        options.add_store(action)
        if run is not _list:
            action.add_argument("queue", metavar="QUEUE")
        if run is _browse:
            action.add_argument("--count", type=options.positive, metavar="N", help="the first N")
        if run is _remove:
            options.add_config(action)
    return lambda args: int(args.action(args))


def _list(args: Namespace) -> int:
    with reading(args.directory) as reader:
        counts = require_sound(reader).counts()
    report(args.json, counts, table(list(counts.items()), ("queue", "messages")))
    return DONE


def _require_queue(name: str, names: Collection[str]) -> None:
    if name not in names:
        raise ArgumentError(f"There is no queue {name!r}. `swiftstore queue list` shows them all.")


def _browse(args: Namespace) -> int:
    now = time.time()
    with reading(args.directory) as reader:
        _require_queue(args.queue, require_sound(reader).counts())
        live = (
            m for m in reader.messages(args.queue) if m.expires_at is None or m.expires_at > now
        )
        messages = islice(live, args.count)
        if args.json:
            _print_json(messages)
        else:
            say_all(_table_lines(messages, now))
        require_sound(reader)
    return DONE


def _print_json(messages: Iterable[Message]) -> None:
    """One array, written as it is read: a queue may be larger than memory."""
    print(end="[")
    for number, (batch, _) in enumerate(batches(messages)):
        print(end=", " * bool(number) + as_json(list(map(described, batch)))[1:-1])
    print("]")


def _table_lines(messages: Iterable[Message], now: float) -> Iterator[str]:
    yield _ROW.format("id", "priority", "deliveries", "expires in", "bytes", "body")
    for message in messages:
        body = message.body
        yield _ROW.format(
            message.id,
            message.priority,
            f"{message.delivery_count}{'+' * message.possibly_delivered}",
            "" if message.expires_at is None else f"{message.expires_at - now:.0f} s",
            len(body),
            body[:_PREVIEW_BYTES].decode(errors="backslashreplace")
            + "..." * (len(body) > _PREVIEW_BYTES),
        )


def _remove(args: Namespace) -> int:
    with options.open_store(args) as store:
        _require_queue(args.queue, store.queues())
        chosen = store.queue(args.queue)
        count = chosen.delete() if args.deletes else chosen.purge()
    done = f"Deleted {args.queue!r} with" if args.deletes else f"Purged {args.queue!r} of"
    result = {"queue": args.queue, "removed": count}
    report_change(args.json, result, [f"{done} {counted(count, 'message')}."])
    return DONE
