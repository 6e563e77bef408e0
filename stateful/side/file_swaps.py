"""A file is replaced, overwritten or cut while the store is open."""

from contextlib import suppress

from faultfs import SimDisk, Violation
from stateful.model import Put
from stateful.scratch import (
    ScratchStore,
    open_or_refuse,
    require_blamed,
    require_one_of,
    require_refused,
)
from swiftstore import BLOCK_BYTES, LOG_FILE, StorageError, StoreReader


def put_back(store: ScratchStore, old: SimDisk, name: str, is_foreign: bool) -> None:
    """One file is replaced by its namesake from `old`."""
    with StoreReader(store.disk) as reader:
        assert reader.header
        checkpointed, generation = reader.header.last_commit, reader.header.generation
    with StoreReader(old) as reader:
        assert reader.header
        is_stale = not is_foreign and generation - reader.header.generation > 1
    data, stopped = old.snapshot().files()[name], store.disk.copy()
    for disk in (stopped, store.disk):
        disk.open("put-back", create=True).write(0, data)
        disk.rename("put-back", name)
    if is_stale:
        require_blamed(stopped, store.settings, name, 0)
    elif found := open_or_refuse(stopped, store.settings, name):
        if is_foreign:
            raise Violation("honest", f"The store opens with the {name} of another.")
        # An earlier copy of the log looks as if the later commits had never been made.
        lowest = checkpointed if name == LOG_FILE else store.version.number
        allowed = [version for version in store.versions if version.number >= lowest]
        require_one_of(found, allowed, "honest", f"An old {name} was taken for the current one.")
    _require_stop(store, name, "replaced", puts=1)


def overwrite(store: ScratchStore, old: SimDisk, name: str, puts: int) -> None:
    """The file keeps its inode, as under `cp`. So many more commits come before the next sync."""
    store.disk.open(name).write(0, old.snapshot().files()[name])
    _require_stop(store, name, "overwritten", puts)


def cut(store: ScratchStore, name: str) -> None:
    file = store.disk.open(name)
    file.truncate(file.size() - BLOCK_BYTES)
    _require_stop(store, name, "cut short", puts=0)


def _require_stop(store: ScratchStore, name: str, how: str, puts: int) -> None:
    acknowledged = store.version.number
    with suppress(StorageError):
        for _ in range(puts):
            store.put([Put("a", b"", 4, None)])
    if not store.engine.stopped:
        require_refused(StorageError, f"A sync after {name} was {how}", store.engine.sync)
    if name == LOG_FILE:
        with StoreReader(store.disk.copy()) as reader:
            header = reader.header
        if not header or header.clean or header.last_commit < acknowledged:
            raise Violation("durable", f"The commits of a log that was {how} were not saved.")
