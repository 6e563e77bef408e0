"""Reads a store that has just recovered, and its raw files before and after that recovery."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import reduce
from itertools import starmap
from operator import attrgetter
from typing import NamedTuple

from faultfs import SimDisk, Violation
from stateful.ledger import BACKUPS, OTHER_STORE, SALVAGED
from stateful.model import Contents, Stored, Version, flagged
from swiftstore import (
    DamageError,
    Disk,
    Engine,
    Message,
    NoStoreError,
    Store,
    StoreError,
    StoreReader,
    generations,
)

_FIELDS = attrgetter(*Stored.__struct_fields__)


class Holdings(NamedTuple):
    last_commit: int
    queues: Contents


class Observation(NamedTuple):
    store_id: bytes
    served: Holdings
    crashed: Holdings | None
    """The checkpoint with the log laid over it, before recovery. None where there was no store."""
    raw: Holdings
    unsound: list[str]
    """What is wrong with the structure of the files."""
    copies: Mapping[str, Holdings | str]
    """Each backup and salvaged store by its path: what it holds, or why it cannot be read."""
    kept_aside: list[str]
    """The files that hold records which a recovery has dropped."""


def as_stored(messages: Iterable[Message]) -> tuple[Stored, ...]:
    return tuple(starmap(Stored, map(_FIELDS, messages)))


def _holdings(
    last_commit: int, names: Iterable[str], browse: Callable[[str], Iterable[Message]]
) -> Holdings:
    return Holdings(last_commit, {name: as_stored(browse(name)) for name in names})


def served_by(engine: Engine) -> Holdings:
    return _holdings(engine.last_commit, engine.queue_names(), engine.browse)


def served_publicly(store: Store) -> Holdings:
    return _holdings(store.last_commit, store.queues(), lambda name: store.queue(name).browse())


def read_raw(reader: StoreReader) -> Holdings:
    """Reading every message checks every page that has an owner."""
    return _holdings(reader.last_commit, reader.counts(), reader.messages)


def holds(found: Holdings, version: Version) -> bool:
    """Whatever the flags say."""
    number, queues = found
    expected = version.after_crash
    return number == version.number and (queues == expected or flagged(queues) == expected)


def require_reported(refusal: DamageError, crashed: SimDisk) -> None:
    """`swiftstore check` must not call files sound that the store refuses."""
    with StoreReader(crashed) as reader:
        if not reader.verify():
            raise Violation("sound-files", f"The raw files read as sound, but: {refusal}")


def observe(served: Holdings, free: set[int] | None, before: SimDisk, disk: SimDisk) -> Observation:
    """`free` has the engine's free pages, where those can be seen."""
    crashed, early = None, []
    with suppress(NoStoreError), StoreReader(before) as reader:
        crashed = read_raw(reader)
        early = [f"The store opens, but its raw files read as: {each}" for each in reader.damage]
    with StoreReader(disk) as reader:
        raw = read_raw(reader)
        unsound = [*map(str, reader.damage), *reader.warnings()]
        unsound += ownership_faults(reader, free) if free is not None else []
        if reader.log_stop.kind != "end":  # later appends could make such a record count
            unsound.append(f"the log still shows {reader.log_stop.reason}")
        store_id = reader.header.store_id if reader.header else b""
    unsound = [f"After recovery, {each}" for each in unsound] + early
    return Observation(store_id, served, crashed, raw, unsound, _copies(disk), reader.kept_aside)


def ownership_faults(reader: StoreReader, free: set[int]) -> list[str]:
    pages = [*free, *(page for owner in reader.owners() for page in owner.pages)]
    if sorted(pages) == list(range(reader.page_count)):
        return []
    claims = Counter(pages)
    faults = {
        "are neither owned nor free": [p for p in range(reader.page_count) if p not in claims],
        "have two owners, or one and are free": [p for p, count in claims.items() if count > 1],
        "lie past the end": [page for page in claims if page >= reader.page_count],
    }
    return [f"pages {sorted(found)} of page.db {what}" for what, found in faults.items() if found]


def _copies(disk: SimDisk) -> dict[str, Holdings | str]:
    names, folders = disk.names(), {}
    if BACKUPS in names:
        backups = disk.directory(BACKUPS)
        folders = {f"{BACKUPS}/{name}": backups.directory(name) for name in generations(backups)}
    for path in (SALVAGED, OTHER_STORE):
        with suppress(FileNotFoundError):
            if path.partition("/")[0] in names:
                folders[path] = reduce(SimDisk.directory, path.split("/"), disk)
    found: dict[str, Holdings | str] = {}
    for path, folder in folders.items():
        try:
            found[path] = _read_copy(folder)
        except NoStoreError as error:
            if path.startswith(BACKUPS):  # a backup counts from the moment that it has its name
                found[path] = str(error)
    return found


def _read_copy(folder: Disk) -> Holdings | str:
    with StoreReader(folder) as reader:
        holdings = read_raw(reader)
        damage: list[StoreError] = [*reader.damage]
    return str(damage[0]) if damage else holdings
