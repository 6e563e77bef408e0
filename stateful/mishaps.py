"""Faults that come together, or while the store is open. Each is done to a copy of the store."""

from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import NamedTuple

from faultfs import Crashed, DiskFault, SimDisk, Violation
from stateful.copies import is_part_of, renumbered
from stateful.model import Put, Version
from stateful.observation import Holdings, read_raw, require_reported, served_by
from stateful.scratch import ScratchStore, require_held
from swiftstore import (
    BLOCK_BYTES,
    LOG_FILE,
    PAGE_BYTES,
    PAGE_FILE,
    Backup,
    DamageError,
    DiskFullError,
    Engine,
    Settings,
    StorageError,
    StoreError,
    StoreReader,
    salvage,
    shrink_steps,
)

_SERVED = "Damaged bytes were served as good."
_MARK_BYTES = 33
_MOST_PENDING = 60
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
    if found := _open_or_refuse(store.files(), store.settings):
        allowed = store.version if found.last_commit == store.version.number else version
        require_held(found, allowed, "honest", _SERVED)


def damage_at_rest(store: ScratchStore, random: Random, places: int) -> None:
    """Then salvage the store, and kill a recovery from that damage."""
    disk = store.files()
    spots = _spots(disk)
    kinds = [random.choice(list(spots))] * places
    if random.random() < 0.5:
        kinds[-1] = random.choice(list(spots))
    hit = [random.choice(spots[kind]) for kind in kinds]
    for spot in hit:
        _harm(disk, spot, random)
    damaged = disk.snapshot()
    allowed = store.versions if sum(spot.is_log_end for spot in hit) > 1 else store.versions[-1:]
    _salvage(SimDisk(damaged), store, allowed)
    if (found := _open_or_refuse(disk, store.settings)) is None:
        return
    _require_one_of(found, allowed, _SERVED)
    disk = SimDisk(damaged)
    disk.crash_after(random.randrange(_RECOVERY_OPERATIONS))
    with suppress(Crashed):
        Engine(disk, store.settings)
    if (again := _open_or_refuse(disk.restart(), store.settings)) is None:
        raise Violation("opens", "A crash in the recovery from damage left the store shut.")
    _require_one_of(again, allowed, "A crash in the recovery from damage cost a commit.")


def _salvage(disk: SimDisk, store: ScratchStore, allowed: list[Version]) -> None:
    target = SimDisk()
    try:
        report = salvage(disk, target, store.settings, store_id=b"a salvaged store")
    except DamageError:
        with StoreReader(disk) as reader:
            if reader.header:
                raise
        return
    with StoreReader(target) as reader:
        found = renumbered(read_raw(reader).queues)
    whole = renumbered(store.version.queues)
    named = sum(len(lost.ids) for lost in report.lost_messages)
    is_counted = report.doubts or report.lost_commits or len(found) + named == len(whole)
    is_whole = any(found == renumbered(version.queues) for version in allowed)
    if not is_part_of(found, whole) or not (is_whole or (is_counted and not report.complete)):
        message = "A salvage has altered a message, or left one out without a word."
        raise Violation("whole-copies", message, expected=len(whole), recovered=report)


def put_back(store: ScratchStore, old: SimDisk, name: str, is_foreign: bool) -> None:
    """One file is replaced by its namesake from `old`, while the store is open."""
    with StoreReader(store.disk) as reader:
        assert reader.header
        checkpointed = reader.header.last_commit
    data, stopped = old.snapshot().files()[name], store.files()
    for disk in (stopped, store.disk):
        disk.open("put-back", create=True).write(0, data)
        disk.rename("put-back", name)
    if found := _open_or_refuse(stopped, store.settings):
        if is_foreign:
            raise Violation("honest", f"The store opens with the {name} of another.")
        # An earlier copy of the log looks as if the later commits had never been made.
        lowest = checkpointed if name == LOG_FILE else store.version.number
        allowed = [version for version in store.versions if version.number >= lowest]
        _require_one_of(found, allowed, f"An old {name} was taken for the current one.")
    with suppress(StorageError):
        store.put([Put("a", b"", 4, None)]).engine.sync()
        raise Violation("honest", f"A sync succeeded although {name} had been replaced.")


def fill_with_pending(store: ScratchStore, spare_bytes: int, body: Callable[[], bytes]) -> None:
    """Every commit that a nearly full disk has accepted must be stored, replayed and drained."""
    store.disk.inject(DiskFault("capacity", spare_bytes=spare_bytes))
    try:
        with suppress(DiskFullError):
            for number in range(_MOST_PENDING):
                store.put([Put("ab"[number % 2], body(), 4, None)], wait=False)
        store.engine.run_interval()
        store.recover()
        for name in store.version.queues:
            store.purge(name)
        store.engine.checkpoint()
    except StoreError as error:
        message = f"A disk that is merely full stopped the store: {error}"
        raise Violation("honest", message) from error


def _open_or_refuse(disk: SimDisk, settings: Settings) -> Holdings | None:
    before = SimDisk(disk.snapshot())
    try:
        return served_by(Engine(disk, settings))
    except DamageError as refusal:
        require_reported(refusal, before)
        return None


def _require_one_of(found: Holdings, allowed: list[Version], message: str) -> None:
    nearest = next((each for each in allowed if each.number == found.last_commit), allowed[-1])
    require_held(found, nearest, "honest", message)
