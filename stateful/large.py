"""Stores that are too large to recover at every cut. Each is killed once, with its log unread."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from faultfs import SimDisk, Violation
from stateful.scratch import open_sound
from swiftstore import Message, Settings, StoreReader

_LOG_BYTES = 3 * 2**20


def put_and_recover(settings: Settings, commits: list[list[bytes]], in_one_group: bool) -> None:
    """The log, its replay and the checkpoint after that must each give every body back."""
    settings = replace(
        Settings(checkpoint_size=_LOG_BYTES),
        force_sync=settings.force_sync,
        group_commit_delay=settings.group_commit_delay,
    )
    disk = SimDisk()
    engine = open_sound(disk, settings)
    for bodies in commits:
        transaction = engine.begin()
        engine.put_many(transaction, "a", bodies)
        engine.commit(transaction)
        if not in_one_group:
            engine.run_interval()
    engine.run_interval()
    expected = [body for bodies in commits for body in bodies]
    with StoreReader(disk) as reader:
        _compare("The raw files", reader.messages, expected)
    for _ in range(2):  # the second start has only the pages
        disk = disk.restart()
        engine = open_sound(disk, settings)
    transaction = engine.begin()
    _compare("Gets", lambda name: engine.get_many(transaction, name, len(expected) + 1), expected)


def _compare(what: str, read: Callable[[str], Iterable[Message]], expected: list[bytes]) -> None:
    found = [message.body for message in read("a")]
    if found != expected:
        wanted, got = (f"{len(x):,} messages, {sum(map(len, x)):,} B" for x in (expected, found))
        message = f"{what} do not give the messages of a large store."
        raise Violation("durable", message, expected=wanted, recovered=got)
