"""Reads a store that has just recovered: through the engine, and from its raw files."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from faultfs import SimDisk
from stateful.model import Contents, Stored
from swiftstore import Disk, Engine, Message, NoStoreError, StoreError, StoreReader, generations

BACKUPS = "backups"
SALVAGED = "salvaged"


class Holdings(NamedTuple):
    last_commit: int
    queues: Contents


class Observation(NamedTuple):
    store_id: bytes
    served: Holdings
    raw: Holdings
    unsound: list[str]
    """What is wrong with the structure of the files."""
    copies: Mapping[str, Holdings | str]
    """Each backup and salvaged store by its path: what it holds, or why it cannot be read."""
    kept_aside: list[str]
    """The files that hold records which a recovery has dropped."""


def as_stored(messages: Iterable[Message]) -> tuple[Stored, ...]:
    return tuple(
        [
            Stored(m.body, m.id, m.priority, m.expires_at, m.delivery_count, m.possibly_delivered)
            for m in messages
        ]
    )


def _holdings(
    last_commit: int, names: Iterable[str], browse: Callable[[str], Iterable[Message]]
) -> Holdings:
    return Holdings(last_commit, {name: as_stored(browse(name)) for name in names})


def served_by(engine: Engine) -> Holdings:
    return _holdings(engine.last_commit, engine.queue_names(), engine.browse)


def observe(engine: Engine, disk: SimDisk) -> Observation:
    served = served_by(engine)
    with StoreReader(disk) as reader:
        # Reading every message checks every page that has an owner.
        raw = _holdings(reader.last_commit, reader.counts(), reader.messages)
        unsound = [*map(str, reader.damage), *reader.warnings()]
        unsound += _ownership_faults(reader, engine.free_pages())
        if reader.log_stop.kind != "end":  # later appends could make such a record count
            unsound.append(f"the log still shows {reader.log_stop.reason}")
        store_id = reader.header.store_id if reader.header else b""
    return Observation(store_id, served, raw, unsound, _copies(disk), reader.kept_aside)


def _ownership_faults(reader: StoreReader, free: set[int]) -> list[str]:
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
    if SALVAGED in names:
        folders[SALVAGED] = disk.directory(SALVAGED)
    found: dict[str, Holdings | str] = {}
    for path, folder in folders.items():
        try:
            found[path] = _read_copy(folder)
        except NoStoreError as error:
            if path != SALVAGED:  # a backup counts from the moment that it has its name
                found[path] = str(error)
    return found


def _read_copy(folder: Disk) -> Holdings | str:
    with StoreReader(folder) as reader:
        holdings = _holdings(reader.last_commit, reader.counts(), reader.messages)
        damage: list[StoreError] = [*reader.damage]
    return str(damage[0]) if damage else holdings
