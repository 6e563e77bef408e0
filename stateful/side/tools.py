"""What backup, restore and salvage must refuse and leave alone, and what they must carry over."""

from collections.abc import Callable
from functools import partial

import swiftstore
from faultfs import SimDisk
from stateful.ledger import related_id
from stateful.model import Put
from stateful.observation import read_raw
from stateful.scratch import (
    ScratchStore,
    open_or_refuse,
    open_sound,
    require_equal,
    require_held,
    require_refused,
)
from swiftstore import (
    BLOCK_BYTES,
    LOG_FILE,
    PAGE_FILE,
    ArgumentError,
    Backup,
    BusyError,
    DamageError,
    LockedError,
    NoStoreError,
    Settings,
    StoreExistsError,
    StoreReader,
    generations,
    restore_disk,
    salvage,
)
from swiftstore.tools.backup import back_up_unopened

_FIRST, _INCOMPLETE = "backup-000001", "backup-incomplete"
_NEW_ID = related_id(b"restored")


def _refused(kind: type[Exception], what: str, disk: SimDisk, call: Callable[[], object]) -> None:
    before = disk.snapshot().files()
    require_refused(kind, what, call, "whole-copies")
    require_equal(
        f"What is left after: {what}", disk.snapshot().files() == before, True, "whole-copies"
    )


def _backed_up(store: ScratchStore) -> SimDisk:
    store.put([Put("a", b"backed up", 4, None)])
    Backup(store.engine, backups := SimDisk()).finish()
    return backups


def _require_copy(folder: swiftstore.Disk, store: ScratchStore, what: str) -> None:
    with StoreReader(folder) as reader:
        require_held(read_raw(reader), store.version, "whole-copies", f"{what} is not whole.")


def back_up_wrongly(store: ScratchStore) -> None:
    engine, backups = store.engine, _backed_up(store)
    running = Backup(engine, SimDisk())
    _refused(BusyError, "A second backup at once", backups, lambda: Backup(engine, backups))
    running.abort()
    require_refused(ArgumentError, "A backup that was given up", running.step, "whole-copies")
    other = store.disk.copy()
    _refused(StoreExistsError, "A backup into a store", other, Backup(engine, other).finish)
    backups.lock()
    _refused(LockedError, "A backup beside another's", backups, Backup(engine, backups).finish)
    backups.unlock()

    backups.directory(_FIRST).open("notes", create=True).write(0, b"the user's")
    backups.directory(_INCOMPLETE, create=True).directory(PAGE_FILE, create=True)
    for keep in (2, 1, 2, 3):
        before = generations(backups)
        name = Backup(engine, backups, keep, step_bytes=1).finish(lambda done, total: None)
        require_equal(
            "The generations", generations(backups), [*before, name][-keep:], "whole-copies"
        )
        _require_copy(backups.directory(name), store, "A backup beside other files")
    kept = list(backups.snapshot().files().values()).count(b"the user's")
    require_equal("The number of the user's own files", kept, 1, "whole-copies")


def number_backups(store: ScratchStore) -> None:
    """The newest is kept and restored also where its number gains a digit, or follows a gap."""
    backups = _backed_up(store)
    for last in (9, 999_999):
        backups.rename(generations(backups)[-1], f"backup-{last:06}")
        for keep in (2, 1):
            store.put([Put("a", b"%d" % last, 4, None)])
            names = [*generations(backups), Backup(store.engine, backups, keep).finish()]
            require_equal("The backups", backups.names(), sorted(names[-keep:]), "whole-copies")
            swiftstore.restore(backups, restored := SimDisk())
            _require_copy(restored, store, "The restore of the newest backup")
    # The log of the store that was backed up must not pass for that of the restored one.
    store.put([Put("a", b"after the backup", 4, None)])
    restored.open(LOG_FILE).write(0, store.disk.snapshot().files()[LOG_FILE])
    served = open_or_refuse(restored, store.settings)
    require_equal("What a restored store serves with the old log", served, None, "honest")


def back_up_among_strangers(store: ScratchStore) -> None:
    """Whatever has a generation's name would be removed in its turn, so it stops the backup."""
    own, strangers = _backed_up(store), [SimDisk() for _ in range(2)]
    strangers[0].open(_FIRST, create=True)
    strangers[1].directory(_FIRST, create=True).open("notes", create=True)
    strangers.append(_backed_up(ScratchStore(SimDisk(), store.settings, store_id=bytes(16))))
    strangers.append(own.copy())
    open_sound(strangers[-1].directory(_FIRST), store.settings).close()
    for disk in strangers:
        call = partial(back_up_unopened, own.directory(_FIRST), disk, 1)
        _refused(StoreExistsError, "A backup among strangers", disk, call)
    require_equal("A copy of an open store", back_up_unopened(store.disk.copy(), own, 1), None)
    ruins = SimDisk()
    ruins.directory(_FIRST, create=True)
    for progress in (None, lambda done, total: None):
        back_up_unopened(own.directory(_FIRST), ruins, 1, progress)
        (name,) = generations(ruins)
        _require_copy(ruins.directory(name), store, "A copy of a backup")


def restore_wrongly(store: ScratchStore) -> None:
    backups, target = _backed_up(store), store.disk.copy()
    restore = partial(restore_disk, target=target, store_id=_NEW_ID, overwrite=True)
    _refused(
        StoreExistsError,
        "A restore over a store",
        target,
        lambda: restore(backups, overwrite=False),
    )
    _refused(NoStoreError, "A restore of no backup", target, lambda: restore(SimDisk()))
    _refused(NoStoreError, "A restore of a live store", target, lambda: restore(store.disk.copy()))
    missing = partial(restore, backups, generation="backup-000009")
    _refused(NoStoreError, "A restore of a missing generation", target, missing)
    with StoreReader(backups.directory(_FIRST)) as reader:
        runs = reader.runs()
    for run in (runs[0], runs[-1]):
        damaged = backups.copy()
        damaged.directory(_FIRST).open(PAGE_FILE).write(run.offset, b"damage" * 9)
        _refused(DamageError, "A restore of a damaged backup", target, partial(restore, damaged))
    target.lock()
    _refused(LockedError, "A restore over an open store", target, lambda: restore(backups))
    target.unlock()
    store.put([Put("b", b"only in the second", 4, None)])
    Backup(store.engine, backups).finish()
    for source in (backups, backups.directory(generations(backups)[-1])):
        restore(source, progress=lambda done, total: None)
        _require_copy(target, store, "The restore of the newest backup")


def salvage_wrongly(store: ScratchStore) -> None:
    store.put([Put("a", b"salvaged", 4, None)])
    copy = partial(salvage, store.disk.copy(), settings=store.settings, store_id=_NEW_ID)
    other, empty = store.disk.copy(), SimDisk()
    _refused(StoreExistsError, "A salvage into a store", other, lambda: copy(other))
    for kind, disk in ((StoreExistsError, other), (LockedError, empty)):
        disk.lock()
        _refused(kind, "A salvage into a locked directory", disk, partial(copy, disk))
        disk.unlock()
    headless = store.disk.copy()
    for name in (PAGE_FILE, LOG_FILE):
        headless.open(name).write(0, bytes(2 * BLOCK_BYTES))
    for tool in (swiftstore.stats, partial(salvage, target=empty, store_id=_NEW_ID)):
        _refused(DamageError, "A tool on a store with no header", empty, partial(tool, headless))
    counts: list[tuple[int, int]] = []
    total = sum(copy(empty, progress=lambda *count: counts.append(count)).copied.values())
    require_equal("A salvage's last progress", counts[-1], (total, total), "whole-copies")


def copy_flags(settings: Settings) -> None:
    """A message that may have been delivered says so in a copy too, wherever it lies."""
    for old, new in ("ab", "ba", "aa"):
        store = ScratchStore(SimDisk(), settings).put([Put(old, b"flagged", 4, None)])
        store.recover()
        store.put([Put(new, b"new", priority, None) for priority in (0, 9)]).engine.close()
        salvage(store.disk, salvaged := SimDisk(), settings, store_id=_NEW_ID)
        flags = {m.body: m.possibly_delivered for m in open_sound(salvaged, settings).browse(old)}
        require_equal("The flag of a salvaged message", flags[b"flagged"], True, "whole-copies")
    # A lost commit may have been a get.
    store = ScratchStore(SimDisk(), settings).put([Put("a", b"taken", 4, None)])
    store.reopen()
    store.take("a", 1)
    store.engine.sync()
    (damaged := store.disk.copy()).open(LOG_FILE).write(2 * BLOCK_BYTES + 20, b"damage")
    salvage(damaged, salvaged := SimDisk(), settings, store_id=_NEW_ID)
    found = [m.possibly_delivered for m in open_sound(salvaged, settings).browse("a")]
    require_equal("The flag of a message whose get was lost", found, [True], "whole-copies")
