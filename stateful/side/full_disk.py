"""A full disk refuses puts, and nothing else: no get, rollback, checkpoint or recovery."""

from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

from faultfs import DiskFault, SimDisk, Violation
from stateful.draws import LONGEST_NAME, NEAR_A_BLOCK, STREAM_COMMITS
from stateful.model import Commit, Put
from stateful.scratch import ScratchStore, open_sound, require_equal, require_refused
from stateful.side.shell import Shell
from swiftstore import (
    BLOCK_BYTES,
    LOG_FILE,
    DiskFullError,
    Engine,
    Settings,
    StorageError,
    StoreError,
    shrink_steps,
)

_MOST_PENDING = 60
_PAST_THE_FILE = bytes(2**19)
_SOME_PAGES = bytes(2**15)


class Load(NamedTuple):
    """Commits that take more room than their bodies do."""

    pages: int
    cache_pages: int
    messages: int
    """In each commit."""
    size: int
    lanes: int = 1
    log_bytes: int = 2**16


LOADS = (
    Load(pages=1024, cache_pages=1024, messages=2560, size=0),  # delivery counts
    Load(pages=128, cache_pages=8, messages=1, size=0, lanes=1000),  # long names
    Load(pages=256, cache_pages=1024, messages=1, size=0, lanes=1000),  # large catalog nodes
    Load(pages=128, cache_pages=64, messages=1, size=700, lanes=4, log_bytes=2**20),  # evictions
    Load(pages=256, cache_pages=2, messages=2, size=2100),  # half-empty blocks
    Load(pages=512, cache_pages=64, messages=1, size=70_000),  # page checksums
)


@contextmanager
def _merely_full() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        message = f"A disk that is merely full stopped the store: {error}"
        raise Violation("honest", message) from error


def fill_with_pending(store: ScratchStore, spare_bytes: int, body: Callable[[], bytes]) -> None:
    """Every commit that a nearly full disk has accepted must be stored, replayed and drained."""
    store.disk.inject(DiskFault("capacity", spare_bytes=spare_bytes))
    with _merely_full():
        with suppress(DiskFullError):
            for number in range(_MOST_PENDING):
                store.put([Put("ab"[number % 2], body(), 4, None)], wait=False)
        store.engine.run_interval()
        # A larger log is asked for, and the old one must do.
        store.settings = replace(store.settings, checkpoint_size=2**20)
        store.recover()
        for name in store.version.queues:
            store.purge(name)
        store.engine.checkpoint()


def use_up_the_reserve(load: Load, settings: Settings) -> None:
    """Fill the disk to the brim, then make the catalog as large as gets and rollbacks can."""
    settings = replace(
        settings,
        initial_page_size=load.pages,
        checkpoint_size=load.log_bytes,
        cache_min_size=load.cache_pages // 2,
        cache_max_size=load.cache_pages,
    )
    engine = open_sound(disk := SimDisk(), settings)
    disk.inject(DiskFault("capacity"))
    with _merely_full():
        counts = _fill(engine, load)
        transaction = engine.begin()
        for name, stored in counts.items():
            engine.get_many(transaction, name, stored)
        engine.rollback(transaction)
        engine.run_interval()
        smallest_cache = replace(settings, cache_min_size=0, cache_max_size=1)
        engine = open_sound(disk.restart(), smallest_cache if load.lanes > 1 else settings)
        found = {name: engine.count(name) for name in engine.queue_names()}
        require_equal("What a full disk holds", found, counts, "durable")
        engine.storage.catalog.vacate(0)  # as if each entry had changed
        engine.checkpoint()
        for _ in shrink_steps(engine):
            pass
        for name in counts:
            engine.delete_queue(name)
        engine.close()


def _fill(engine: Engine, load: Load) -> dict[str, int]:
    """Whenever a commit is refused, smaller ones follow. Return the messages by queue."""
    counts: dict[str, int] = {}
    messages, size = load.messages, load.size
    for turn in count():
        name = f"{turn % load.lanes}{LONGEST_NAME[3:]}" if load.lanes > 1 else "a"
        engine.put_many(transaction := engine.begin(), name, [bytes(size)] * messages)
        try:
            engine.commit(transaction)
        except DiskFullError:
            engine.rollback(transaction)
            if messages == 1 and not size:
                break
            messages, size = max(1, messages // 4), size // 4 if messages == 1 else size
        else:
            counts[name] = counts.get(name, 0) + messages
            engine.run_interval()
            if messages == 1 and not size and turn >= load.lanes:
                break  # thousands more would fit into the last segments' blocks
    return counts


def call_on_a_full_disk(shell: Shell) -> None:
    """A refused commit is rolled back, however it was asked for, and puts work again with space."""
    store, queue = shell.store, shell.queue

    def move(is_explicit: bool) -> None:
        with store.transaction() as transaction:
            transaction.get("a")
            transaction.put("b", b"small")
            transaction.put("a", _PAST_THE_FILE)
            if is_explicit:
                transaction.commit()

    shell.disk.inject(DiskFault("capacity"))
    with _merely_full():
        for put in (queue.put, lambda body: queue.put_many([b"small", body])):
            require_refused(DiskFullError, "A put on a full disk", partial(put, _PAST_THE_FILE))
        for is_explicit in (False, True):
            require_refused(DiskFullError, "A commit on a full disk", partial(move, is_explicit))
            shell.expect(Commit(returned=shell.keys(1)))
            shell.require("A commit that a full disk refused was not rolled back.")
        backups = SimDisk(capacity_bytes=0)
        require_refused(StorageError, "A backup to a full disk", partial(store.backup, backups))
        queue.get()
        shell.expect(Commit(removed=shell.keys(1)))
        store.checkpoint()
        store.shrink()
        store.backup(SimDisk())
        shell.disk.injector.capacity_bytes = None
        queue.put(_PAST_THE_FILE)
    shell.expect(Commit((Put("a", _PAST_THE_FILE, 4, None),)))
    shell.require("A full disk has altered the store.")
    shell.end()


def put_after_gets(shell: Shell) -> None:
    """What gets have freed is room for puts again, once no backup needs it."""
    shell.queue.put(4 * _SOME_PAGES)
    shell.disk.inject(DiskFault("capacity"))
    put = partial(shell.queue.put, _SOME_PAGES)

    def fill(*progress: int) -> None:
        shell.queue.get_many(len(shell.queue))
        with suppress(DiskFullError):
            while True:
                put()

    with _merely_full():
        fill()
        shell.store.backup(SimDisk(), progress=fill)
        fill()
        shell.store.checkpoint()
        shell.queue.get_many(len(shell.queue))
        put()
    shell.store.close()


def fill_the_log(settings: Settings) -> None:
    """A record ends at each byte near the log's last block. Its mark must not grow the file."""
    settings = replace(settings, checkpoint_size=2**14, initial_page_size=64)
    start = ScratchStore(SimDisk(), settings)
    log_bytes = start.disk.open(LOG_FILE).size()
    for size in NEAR_A_BLOCK:
        store = start.copy()
        store.disk.inject(DiskFault("capacity"))
        with _merely_full():
            store.put([Put("a", bytes(log_bytes - 4 * BLOCK_BYTES + size), 4, None)], wait=False)
            store.engine.sync()


def stream_to_the_end_of_the_log(settings: Settings) -> None:
    """The zeros that are written ahead of small commits must not grow the file either."""
    settings = replace(settings, checkpoint_size=100_000, initial_page_size=64)
    store = ScratchStore(SimDisk(), settings)
    store.disk.inject(DiskFault("capacity"))
    with _merely_full():
        for _ in range(STREAM_COMMITS):
            store.put([Put("a", b"", 4, None)])


def fill_to_the_byte(settings: Settings) -> None:
    """Find the largest message that a full disk accepts. It must be stored like any other."""
    start = ScratchStore(SimDisk(), replace(settings, initial_page_size=64))

    def is_refused(queue: str, size: int) -> bool:
        store = start.copy()
        store.disk.inject(DiskFault("capacity"))
        with _merely_full():
            try:
                store.put([Put(queue, bytes(size), 4, None)])
            except DiskFullError:
                return True
            store.engine.checkpoint()
        return False

    for queue in ("a", "bb"):
        bisect(range(len(_PAST_THE_FILE)), False, key=partial(is_refused, queue))
