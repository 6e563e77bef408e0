"""`put` and `get`."""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from base64 import b64encode
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import ExitStack
from io import BytesIO
from math import inf
from typing import BinaryIO

from msgspec.structs import asdict

import swiftstore
from swiftstore.cli import options
from swiftstore.cli.delivery import deliver
from swiftstore.cli.output import DONE, NEGATIVE, as_json, counted, escaped, report_change, warn
from swiftstore.disk.real import RealDisk
from swiftstore.engine.transaction import check_queue_name
from swiftstore.errors import ArgumentError, StorageError, TooLargeError
from swiftstore.formats.message import (
    DEFAULT_PRIORITY,
    MAX_MESSAGE_BYTES,
    MAX_TRANSACTION_BYTES,
    PRIORITY_COUNT,
    Message,
)

_BATCH_MESSAGES = 10_000
_BATCH_BYTES = 16 * 2**20
_READ_BYTES = 2**20


def put(parser: ArgumentParser) -> options.Run:
    options.add_store(parser)
    parser.add_argument("queue", metavar="QUEUE")
    parser.add_argument(
        "texts", metavar="MESSAGE", nargs="*", default=[], help="default: all of standard input"
    )
    parser.add_argument(
        "--file", action="append", default=[], help="put this file's bytes; may be repeated"
    )
    parser.add_argument(
        "--lines", action="store_true", help="make a message of each line of the input or files"
    )
    parser.add_argument(
        "--priority",
        type=int,
        choices=range(PRIORITY_COUNT),
        default=DEFAULT_PRIORITY,
        metavar="0-9",
        help="9 goes first (default: %(default)s)",
    )
    parser.add_argument("--ttl", type=_seconds, metavar="SECONDS", help="expire after this long")
    options.add_config(parser)
    return _put


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"give a number of seconds above 0, not {text!r}")


def _put(args: Namespace) -> int:
    # Bad input must not leave a new store behind, nor a slow pipe hold the lock.
    check_queue_name(args.queue)
    bodies = list(map(os.fsencode, args.texts))
    for path in args.file:
        with open(path, "rb") as file:
            bodies += _read_bodies(file, path, args.lines)
    if not (args.texts or args.file):
        if not sys.stdin:
            raise ArgumentError("Standard input is closed. Give a message or --file.")
        if sys.stdin.isatty():
            warn("Type the message, and end it with Ctrl-D.")
        bodies = _read_bodies(sys.stdin.buffer, "Standard input", args.lines)
    with options.open_store(args, create=True) as store:
        store.queue(args.queue).put_many(bodies, args.priority, args.ttl)
        result = {"queue": args.queue, "put": len(bodies), "last_commit": store.last_commit}
    report_change(args.json, result, [])
    return DONE


def _read_bodies(file: BinaryIO, name: str, by_line: bool) -> list[bytes]:
    limit, what = (MAX_TRANSACTION_BYTES, "put") if by_line else (MAX_MESSAGE_BYTES, "message")
    data = _read_past(file, limit)
    if len(data) > limit:
        raise TooLargeError(
            f"{name} is over the {limit >> 20} MiB that one {what} holds. Split it."
        )
    if not by_line:
        return [data]
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise ArgumentError(f"{name} is UTF-16, which --lines would garble. Save it as UTF-8.")
    lines = data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n").split(b"\n")
    return lines if lines[-1] else lines[:-1]


def _read_past(file: BinaryIO, limit: int) -> bytes:
    """Read to the end, or until there are more than `limit` bytes."""
    # On a non-blocking pipe or terminal, only the raw stream tells a pause from the end.
    raw, data = getattr(file, "raw", file), BytesIO()
    while data.tell() <= limit and (part := raw.read(_READ_BYTES)) != b"":
        if part is None:
            import select

            select.select([raw], [], [])
        else:
            data.write(part)
    return data.getvalue()


def get(parser: ArgumentParser) -> options.Run:
    options.add_store(parser)
    parser.add_argument("queue", metavar="QUEUE")
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument(
        "--count", type=options.positive, metavar="N", help="up to N messages, each with a newline"
    )
    amount.add_argument(
        "--all", dest="count", action="store_const", const=inf, help="likewise, all of them"
    )
    parser.add_argument("--output", metavar="FILE", help="write to this new file")
    options.add_config(parser)
    return _get


def _get(args: Namespace) -> int:
    check_queue_name(args.queue)
    with options.open_store(args) as store:
        taken = _move(store, args) if len(store.queue(args.queue)) else 0
    if not taken:
        warn(f"The queue {args.queue!r} has no message.")
    return DONE if taken else NEGATIVE


def _move(store: "swiftstore.Store", args: Namespace) -> int:
    wanted, taken = args.count or 1, 0
    try:
        with ExitStack() as stack:
            output = _open_output(args.output, stack)
            while count := _move_batch(store, args, output, wanted - taken):
                taken += count
    except OSError as error:
        raise StorageError(
            f"Cannot write to {args.output or 'standard output'}: {error.strerror}. "
            f"Removed from the queue: {counted(taken, 'message')}. The rest are still there."
        ) from error
    return taken


def _open_output(path: str | None, stack: ExitStack) -> BinaryIO:
    if path is None:
        if not sys.stdout:
            raise StorageError("Standard output is closed. Redirect it, or give --output.")
        return sys.stdout.buffer
    if os.path.lexists(path):
        raise ArgumentError(f"{path} exists, and may hold earlier messages. Name a new file.")
    file = stack.enter_context(open(path, "xb"))  # noqa: SIM115 - the stack closes it
    RealDisk(os.path.dirname(path) or ".").sync_directory()
    return file


def _move_batch(store: "swiftstore.Store", args: Namespace, output: BinaryIO, limit: float) -> int:
    parts: list[bytes] = []
    size, on_terminal, limit = 0, output.isatty(), min(limit, _BATCH_MESSAGES)
    with store.transaction() as transaction:
        while len(parts) < limit and size < _BATCH_BYTES:
            if (message := transaction.get(args.queue)) is None:
                break
            parts.append(_render(message, args, on_terminal))
            size += len(parts[-1])
        if parts:
            deliver(output, b"".join(parts))
    return len(parts)


def _render(message: Message, args: Namespace, on_terminal: bool) -> bytes:
    if args.json:
        return f"{as_json(described(message))}\n".encode()
    if on_terminal:
        text = escaped(message.body.decode(errors="backslashreplace"), keep="\n\t")
        return (text.removesuffix("\n") + "\n").encode(sys.stdout.encoding)
    return message.body + b"\n" if args.count else message.body


def described(message: Message) -> dict[str, object]:
    """A message for JSON. A body that is not UTF-8 is null, and comes as `body_base64`."""
    try:
        return asdict(message) | {"body": message.body.decode()}
    except UnicodeDecodeError:
        return asdict(message) | {"body": None, "body_base64": b64encode(message.body).decode()}
