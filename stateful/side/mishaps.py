"""Faults that come together, or while the store is open. Each is done to a copy of the store."""

import errno
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import combinations, count, product
from random import Random
from struct import Struct
from typing import NamedTuple

from faultfs import Crashed, SimDisk, Violation
from stateful.copies import is_part_of, renumbered
from stateful.hooks import Trap, hooked, raising
from stateful.ledger import FIRST_STORE_ID
from stateful.model import Put, Version, flagged
from stateful.observation import read_raw, served_by
from stateful.scratch import (
    ScratchStore,
    open_or_refuse,
    require_blamed,
    require_equal,
    require_held,
    require_one_of,
    require_refused,
)
from stateful.side.inspection import examine
from swiftstore import (
    BLOCK_BYTES,
    LOG_FILE,
    PAGE_BYTES,
    PAGE_FILE,
    Backup,
    BlockDevice,
    DamageError,
    Disk,
    Engine,
    StorageError,
    StoreReader,
    VersionError,
    salvage,
    shrink_steps,
)
from swiftstore.formats.layout import seal

_SERVED = "Damaged bytes were served as good."
_MARK_BYTES = 33
_FRAME = Struct("<8sHH")
"""How a header of any format begins: its magic, its version and its size."""
_RECOVERY_OPERATIONS = 12


class _Spot(NamedTuple):
    file: str
    offset: int
    size: int
    is_log_end: bool = False
    """The last record or its mark. Harm to both looks like a torn write."""


def _spots(disk: SimDisk) -> dict[str, list[_Spot]]:
    """By kind, the bytes that the store needs."""
    spots = {"header": [_Spot(f, at, 1) for f in (PAGE_FILE, LOG_FILE) for at in (0, BLOCK_BYTES)]}
    with StoreReader(disk) as reader:
        for pages, kind, *_ in reader.owners():
            if kind != "header":
                spot = _Spot(PAGE_FILE, pages.start * PAGE_BYTES, len(pages) * PAGE_BYTES)
                spots.setdefault(kind, []).append(spot)
        if records := list(reader.log_records()):
            last = records[-1]
            mark = -(-(last.offset + last.size) // BLOCK_BYTES) * BLOCK_BYTES
            spots["log"] = [_Spot(LOG_FILE, r.offset, r.size, r is last) for r in records]
            spots["log"].append(_Spot(LOG_FILE, mark, _MARK_BYTES, is_log_end=True))
    return spots


def _harm(disk: SimDisk, spot: _Spot, random: Random) -> None:
    """Flip a bit among the data, or zero a byte's sector if the spot has that to itself."""
    file = disk.open(spot.file)
    data = file.read(spot.offset, spot.size)
    offset = spot.offset + random.choice([i for i, byte in enumerate(data) if byte] or [0])
    if spot.file == PAGE_FILE and random.random() < 0.25:
        file.write(offset - offset % 512, bytes(512))
    else:
        flip(file, offset, random)


def flip(file: BlockDevice, offset: int, random: Random) -> None:
    file.write(offset, bytes([file.read(offset, 1)[0] ^ 1 << random.randrange(8)]))


def damage_while_open(store: ScratchStore, random: Random, then: str) -> None:
    """Whatever next reads the pages must refuse them, and not copy them under a new checksum."""
    spots = _spots(store.disk)["messages"]
    _harm(store.disk, random.choice((spots[-1], random.choice(spots))), random)
    engine, version = store.engine, store.version
    with suppress(DamageError):
        if then == "back up":
            backups = SimDisk()
            name = Backup(engine, backups).finish()
            with StoreReader(backups.directory(name)) as reader:
                require_held(read_raw(reader), version, "whole-copies", "A backup has the damage.")
        elif then == "shrink":
            for _ in shrink_steps(engine):
                pass
        elif then == "put":
            store.put([Put(name, b"", 4, None) for name in version.queues]).engine.checkpoint()
        require_held(served_by(engine), store.version, "honest", _SERVED)
    if found := open_or_refuse(store.disk.copy(), store.settings):
        allowed = store.version if found.last_commit == store.version.number else version
        require_held(found, allowed, "honest", _SERVED)


def damage_at_rest(store: ScratchStore, random: Random, places: int) -> None:
    """Then salvage the store, and kill a recovery from that damage."""
    disk = store.disk.copy()
    spots = _spots(disk)
    kinds = [random.choice(list(spots))] * places
    if random.random() < 0.5:
        kinds[-1] = random.choice(list(spots))
    hit = [random.choice(spots[kind]) for kind in kinds]
    for spot in hit:
        _harm(disk, spot, random)
    damaged = disk.snapshot()
    allowed = store.versions if sum(spot.is_log_end for spot in hit) > 1 else store.versions[-1:]
    salvage_and_compare(SimDisk(damaged), store, allowed)
    examine(SimDisk(damaged), found := open_or_refuse(disk, store.settings))
    if found is None:
        return
    require_one_of(found, allowed, "honest", _SERVED)
    _kill_recovery(SimDisk(damaged), random.randrange(_RECOVERY_OPERATIONS), store, allowed)


def _kill_recovery(
    disk: SimDisk, operations: int, store: ScratchStore, allowed: list[Version]
) -> None:
    disk.crash_after(operations)
    with suppress(Crashed):
        Engine(disk, store.settings)
    if (again := open_or_refuse(disk.restart(), store.settings)) is None:
        raise Violation("opens", "A crash in the recovery from damage left the store shut.")
    require_one_of(again, allowed, "honest", "A crash in the recovery from damage cost a commit.")


def damage_each_page(store: ScratchStore, random: Random) -> None:
    """Whichever page of its messages is hit, the store refuses, and a salvage leaves that out."""
    for spot in _spots(store.disk)["messages"]:
        for offset in range(spot.offset, spot.offset + spot.size, PAGE_BYTES):
            _harm(disk := store.disk.copy(), _Spot(PAGE_FILE, offset, PAGE_BYTES), random)
            salvage_and_compare(disk, store, store.versions[-1:])
            if found := open_or_refuse(disk, store.settings, PAGE_FILE):
                require_held(found, store.version, "honest", _SERVED)


def damage_headers(store: ScratchStore, other_id: bytes) -> None:
    """One, two or all header blocks are zeroed, or one is that of another store or time."""
    other = ScratchStore(SimDisk(), store.settings, store_id=other_id)
    twin = ScratchStore(SimDisk(), store.settings)  # as if from a copy of this store
    for each in (other, other, twin):
        each.put([Put("b", b"", 4, None)]).engine.checkpoint()
    blocks = [(name, at) for name in (PAGE_FILE, LOG_FILE) for at in (0, BLOCK_BYTES)]
    zeroed = [*combinations(blocks, 1), *combinations(blocks, 2), blocks]
    changes = [dict.fromkeys(hit, bytes(BLOCK_BYTES)) for hit in zeroed]
    changes += (
        {(name, at): each.disk.open(name).read(at, BLOCK_BYTES)}
        for each in (other, twin)
        for name, at in blocks
    )
    with StoreReader(store.disk) as reader:
        assert reader.header
        newest = {(PAGE_FILE, reader.header.generation % 2 * BLOCK_BYTES), blocks[-1]}
        is_logged = reader.last_commit > reader.header.last_commit
    for change in changes:
        disk = store.disk.copy()
        for (name, at), data in change.items():
            disk.open(name).write(at, data)
        found = open_or_refuse(disk.copy(), store.settings, *(n for n, _ in change))
        # `DAMAGE_LIMIT`: with no record since, nothing shows that the newest checkpoint was made.
        allowed = store.versions if change.keys() == newest and not is_logged else [store.version]
        if found:
            require_one_of(found, allowed, "honest", "A damaged header cost commits in silence.")
        examine(disk, found)
    for at in (0, BLOCK_BYTES):
        disk = store.disk.copy()
        disk.open(PAGE_FILE).write(at, other.disk.open(PAGE_FILE).read(at, BLOCK_BYTES))
        require_blamed(disk, store.settings, PAGE_FILE, at)
    foreign = store.disk.copy()
    foreign.open(LOG_FILE).write(0, other.disk.snapshot().files()[LOG_FILE])
    with StoreReader(foreign) as reader:
        found_id = reader.header and reader.header.store_id
    require_equal("The store that a foreign log lies beside", found_id, FIRST_STORE_ID, "honest")


def put_headers_back(store: ScratchStore, body: bytes) -> None:
    """A header block comes from before the last checkpoint, or from a backup of that one."""
    earlier, backups = store.disk.copy(), SimDisk()
    backup = backups.directory(Backup(store.engine, backups).finish())
    store.put([Put("a", body, 4, None)]).engine.sync()
    for source, name, at in product((earlier, backup), (PAGE_FILE, LOG_FILE), (0, BLOCK_BYTES)):
        disk = store.disk.copy()
        disk.open(name).write(at, source.open(name).read(at, BLOCK_BYTES))
        if found := open_or_refuse(disk.copy(), store.settings, name):
            require_held(found, store.version, "honest", "An old header cost commits in silence.")
            for operations in range(_RECOVERY_OPERATIONS):
                _kill_recovery(disk.copy(), operations, store, [store.version])


def write_as_a_later_release(store: ScratchStore) -> None:
    """A header of another format is no damage to be healed: the files must stay as they are."""
    for name, at in (
        (PAGE_FILE, 0),
        (PAGE_FILE, BLOCK_BYTES),
        (LOG_FILE, 0),
        (LOG_FILE, BLOCK_BYTES),
    ):
        disk = store.disk.copy()
        magic, version, size = _FRAME.unpack(disk.open(name).read(at, _FRAME.size))
        content = disk.open(name).read(at + _FRAME.size, size - _FRAME.size)
        disk.open(name).write(at, seal(_FRAME.pack(magic, version + 1, size) + content))
        before = disk.snapshot().digest()
        require_refused(VersionError, "A later format", partial(Engine, disk, store.settings))
        require_equal("The files of a later format", disk.snapshot().digest(), before, "honest")


def cut_off_growth(store: ScratchStore, body: Callable[[int], bytes]) -> None:
    """The page file loses free room that only the log's records know of, or the header too."""
    size = store.disk.open(PAGE_FILE).size()
    while store.disk.open(PAGE_FILE).size() == size:
        store.put([Put("a", body(9000), 4, None)])
    for _ in range(2):
        file = (disk := store.disk.copy()).open(PAGE_FILE)
        file.truncate(file.size() - BLOCK_BYTES)
        require_blamed(disk, store.settings, PAGE_FILE, file.size())
        store.engine.checkpoint()


def fail_reads(store: ScratchStore) -> None:
    """A salvage meets a bad sector at each of its reads in turn."""
    for skipped in count():
        trap, bad = Trap(["read"]), OSError(errno.EIO, "a bad sector")

        def fail_twice(trap: Trap = trap, bad: OSError = bad) -> None:
            trap.set(0, raising(bad))  # a reader tries each page of a failed read again
            raise bad

        trap.set(skipped, fail_twice)
        with suppress(StorageError):
            salvage_and_compare(hooked(store.disk.copy(), trap), store, store.versions[-1:])
        if not trap.clear() and bad.__traceback__ is None:
            return


def salvage_and_compare(disk: Disk, store: ScratchStore, allowed: list[Version]) -> None:
    target = SimDisk()
    try:
        report = salvage(disk, target, store.settings, store_id=b"a salvaged store")
    except DamageError:
        with StoreReader(disk) as reader:
            if reader.header:
                raise
        return
    with StoreReader(target) as reader:
        queues = read_raw(reader).queues
    require_equal(
        "A salvage of a store that was not closed", queues, flagged(queues), "whole-copies"
    )
    found = renumbered(queues)
    whole = renumbered(store.version.queues)
    named = sum(len(lost.ids) for lost in report.lost_messages)
    is_counted = report.doubts or report.lost_commits or len(found) + named == len(whole)
    is_whole = any(found == renumbered(version.queues) for version in allowed)
    if not is_part_of(found, whole) or not (is_whole or (is_counted and not report.complete)):
        message = "A salvage has altered a message, or left one out without a word."
        raise Violation("whole-copies", message, expected=len(whole), recovered=report)
