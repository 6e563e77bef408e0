"""Damage to the log's records: refused where they were synced, and kept aside where not."""

import errno
import logging
from itertools import combinations
from random import Random
from unittest.mock import patch

from faultfs import DiskFault, SimDisk
from stateful.draws import NEAR_A_BLOCK
from stateful.hooks import Trap, hooked, raising
from stateful.model import Put
from stateful.modes import RECORD_HEAD_BYTES
from stateful.observation import served_by, served_publicly
from stateful.scratch import (
    ScratchStore,
    only_synced,
    open_or_refuse,
    open_sound,
    require_equal,
    require_held,
    require_refused,
)
from stateful.side.inspection import examine
from stateful.side.mishaps import flip, salvage_and_compare
from swiftstore import BLOCK_BYTES, LOG_FILE, Engine, Settings, StorageError, Store, StoreReader

_TAG, _LENGTH, _ORDINAL = 0, 9, 12
"""Bytes of these fields in a record."""
_WINDOWED = Settings(checkpoint_size=28 * 2**10, initial_page_size=64)
"""A quarter of this log, which is what recovery reads at once, is a whole number of blocks."""


def damage_records(store: ScratchStore, random: Random, body: bytes) -> None:
    """Each record is hit in each of its parts. Only the last was never synced."""
    synced = store.version
    store.put([Put("a", body, 4, None)], wait=False).engine.write_log()
    with StoreReader(store.disk) as reader:
        records = list(reader.log_records())
    for hit in combinations(records, 2):
        if hit[0] is records[-2]:  # no witness would be left
            continue
        disk = store.disk.copy()
        for record in hit:
            flip(disk.open(LOG_FILE), record.offset + RECORD_HEAD_BYTES, random)
        found = open_or_refuse(disk, store.settings, LOG_FILE)
        require_equal("What a log with two damaged records serves", found, None, "honest")
    for record in records[:1] + records[-2:]:
        for inside in (_TAG, _LENGTH, _ORDINAL, random.randrange(RECORD_HEAD_BYTES, record.size)):
            disk, is_last = store.disk.copy(), record is records[-1]
            flip(disk.open(LOG_FILE), record.offset + inside, random)
            examine(disk, found := open_or_refuse(disk.copy(), store.settings, LOG_FILE))
            require_equal("Whether a damaged log opens", found is not None, is_last, "honest")
            salvage_and_compare(disk, store, store.versions[-1:])
            if found:
                require_held(found, synced, "honest", "A torn record cost a synced one.")
                first = (
                    record.offset if inside != _ORDINAL else records[-2].offset + records[-2].size
                )
                _require_kept(disk, store, range(first, record.offset + record.size))


def _require_kept(damaged: SimDisk, store: ScratchStore, torn: range) -> None:
    log = damaged.snapshot().files()[LOG_FILE]
    for obstacle in (None, "capacity", "permission"):
        disk = damaged.copy()
        if obstacle == "capacity":
            disk.inject(DiskFault("capacity"))
        trap = Trap(["open"] * (obstacle == "permission"))
        trap.set(2, raising(PermissionError()))  # after the store's own two files
        with (
            patch.object(logging.getLogger("swiftstore"), "warning") as warning,
            Store(hooked(disk, trap), store.settings) as opened,
        ):
            dropped, number = opened.dropped, served_publicly(opened).last_commit
        kept = only_synced(disk).snapshot().files().get(dropped.name, b"") if dropped else b""
        said = [str(dropped) in call.args[0] % call.args[1:] for call in warning.call_args_list]
        found = dropped and (dropped.commit, dropped.offset, dropped.kept, said)
        expected = number + 1, torn.start, not obstacle, [True]
        require_equal("What is said of a dropped record", found, expected, "honest")
        if dropped and not obstacle:
            is_kept = dropped.size == len(kept) >= len(torn) and log[torn.start :].startswith(kept)
            require_equal("Whether a dropped record is kept", is_kept, True, "honest")
    disk, trap = damaged.copy(), Trap(["write"])

    def fail_the_copy(call: str) -> None:
        if any(name.startswith("dropped") for name in disk.names()):
            trap(call)

    # The store must then stay shut, since the next open can keep the record.
    trap.set(0, raising(OSError(errno.EIO, "a bad sector")))
    opening = "An open that cannot keep a torn record"
    require_refused(
        StorageError, opening, lambda: Engine(hooked(disk, fail_the_copy), store.settings)
    )


def damage_what_does_not_count(store: ScratchStore) -> None:
    """Bits flip in the mark, or in the tag of a record that a checkpoint has outdated."""
    marked, log_end = store.disk.copy(), 3 * BLOCK_BYTES
    store.engine.checkpoint()
    flips = [(marked, log_end + byte, 1) for byte in range(RECORD_HEAD_BYTES)]
    flips += ((store.disk, 2 * BLOCK_BYTES + _TAG, bits) for bits in range(1, 16))
    for source, offset, bits in flips:
        log = (disk := source.copy()).open(LOG_FILE)
        log.write(offset, bytes([log.read(offset, 1)[0] ^ bits]))
        engine = open_sound(disk, store.settings)
        require_held(served_by(engine), store.version, "honest", "Idle bytes cost a commit.")
        if source is marked:
            require_equal("What a damaged mark drops", engine.storage.dropped, None, "honest")


def damage_far_from_the_witness(random: Random) -> None:
    """The only proof of a record's sync, its mark, lies in each block of the log in turn."""
    for blocks in range(1, _WINDOWED.checkpoint_size // BLOCK_BYTES):
        store = ScratchStore(SimDisk(), _WINDOWED)
        store.put([Put("a", b"x" * (blocks * BLOCK_BYTES - 100), 4, None)])
        store.engine.sync()  # it finds nothing else to sync, and so syncs the mark
        for inside in (_TAG, RECORD_HEAD_BYTES):
            disk = store.disk.after_power_loss(random)
            flip(disk.open(LOG_FILE), 2 * BLOCK_BYTES + inside, random)
            require_equal(
                "What a damaged log serves", open_or_refuse(disk, _WINDOWED), None, "honest"
            )


def shift_the_witness(random: Random) -> None:
    """A long first record moves the end of a read through each byte of the witness's head."""
    start = ScratchStore(SimDisk(), _WINDOWED)
    for size in NEAR_A_BLOCK:
        store = start.copy()
        for length in (3 * BLOCK_BYTES + size, 10_000, 1):
            store.engine.sync_log()
            store.put([Put("a", bytes(length), 4, None)], wait=False).engine.write_log()
        with StoreReader(disk := store.disk.copy()) as reader:
            _, second, _ = reader.log_records()
        flip(disk.open(LOG_FILE), second.offset + _TAG, random)
        require_equal("What a damaged log serves", open_or_refuse(disk, _WINDOWED), None, "honest")
