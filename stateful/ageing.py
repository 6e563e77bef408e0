"""Makes, in a few milliseconds, a store that looks as if it had run for years."""

from collections.abc import Callable
from dataclasses import replace

from faultfs import SimDisk
from stateful import draws
from stateful.model import MAX_DELIVERIES, Put
from stateful.scratch import ScratchStore
from swiftstore import BLOCK_BYTES, LOG_FILE, PAGE_FILE, Settings
from swiftstore.disk.files import File
from swiftstore.formats.layout import NEW_LOG, NEW_PAGES
from swiftstore.recovery.install import adopt_new_files, remove_leftovers

_STALE_COMMITS = (9, 7, 5, 3, 1)
"""In each of the first logs. Each is shorter than the last, so records of all of them remain."""
_MARGIN = 2
"""By so many the counters fall short of their power of two."""


def aged_store(
    settings: Settings, store_id: bytes, bits: int, queue_count: int, body: Callable[[int], bytes]
) -> ScratchStore:
    """A closed store whose checkpoints, commits and positions in a queue are about to be 2**bits.

    Its log holds records from 2**bits checkpoints before the next few.
    """
    synced = replace(settings, force_sync=True)
    store = ScratchStore(SimDisk(), synced, store_id=store_id)
    for commits in _STALE_COMMITS:
        for number in range(commits):
            store.put([Put("ab"[number % 2], body(1), 4, None)])
        store.engine.checkpoint()
    store.purge("a")
    store.purge("b")
    # The last put, and the checkpoint of the close, take up one more.
    count = 2**bits - _MARGIN - 1
    store.skip_ahead(generation=count, commit=count, position=count)
    deliveries = min(2**bits - 1, MAX_DELIVERIES)
    names = [draws.LONGEST_NAME, *(f"q{number}" for number in range(queue_count - 3))]
    store.put(
        [
            Put("a", body(1), 4, None, deliveries),
            Put("b", body(1), 4, None, deliveries - 1),
            *(Put(name, body(1), number % 10, None) for number, name in enumerate(names)),
        ]
    )
    store.engine.close()
    return store


def put_in_place(source: SimDisk, target: SimDisk) -> None:
    """Replace the store on `target` in one step, as a restore does."""
    remove_leftovers(target)
    for name, new_name in ((PAGE_FILE, NEW_PAGES), (LOG_FILE, NEW_LOG)):
        with File(source, name) as old, File(target, new_name, create=True) as new:
            data = old.device.read(0, old.device.size())
            new.device.allocate(len(data))
            new.write(0, data[: len(data.rstrip(b"\0")) + BLOCK_BYTES])
            new.device.sync()
    adopt_new_files(target)
