"""Stores that are too large, or too long in use, to recover at every cut. They crash at a few."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from random import Random

from faultfs import SimDisk
from stateful.copies import renumbered
from stateful.ledger import related_id
from stateful.model import Put
from stateful.observation import read_raw, served_by
from stateful.scratch import ScratchStore, open_sound, require_equal, require_held
from stateful.side.between_steps import Steps, backing_up, shrinking
from swiftstore import Backup, Settings, StoreReader, restore_disk, salvage, shrink_steps

_LOG_BYTES = 3 * 2**20
_CHURN_QUEUES = 5
_SIZES = (0, 1, 1, 30, 300, 700, 1500, 4000, 9000)
_COUNTS = (1, 1, 1, 2, 3, 8, 40)
_CACHES = ((0, 1), (2, 1024), (16, 32), (1024, 2048))
_LOGS = (2**12, 2**15, 2**18)


def large_store(settings: Settings) -> ScratchStore:
    """An empty one with the default cache."""
    large = replace(
        Settings(checkpoint_size=_LOG_BYTES),
        force_sync=settings.force_sync,
        group_commit_delay=settings.group_commit_delay,
    )
    return ScratchStore(SimDisk(), large)


def put_and_recover(store: ScratchStore, commits: list[list[bytes]], in_one_group: bool) -> None:
    """The log, its replay and the checkpoint after that must each give every body back."""
    engine = store.engine
    for bodies in commits:
        transaction = engine.begin()
        engine.put_many(transaction, "a", bodies)
        engine.commit(transaction)
        if not in_one_group:
            engine.run_interval()
    # A version for each commit would take quadratic time.
    store.assume([Put("a", body, 4, None) for bodies in commits for body in bodies], len(commits))
    store.recover()
    store.engine.close()
    store.engine = open_sound(store.disk, store.settings)  # it has only the pages
    store.take("a", len(store.version.queues["a"]) // 2)


def look_after(store: ScratchStore, random: Random) -> None:
    """Shrink, back up, restore and salvage it."""
    with store.losing_power(random):
        for _ in shrink_steps(store.engine):
            pass
    backups, restored, salvaged = SimDisk(), SimDisk(), SimDisk()
    Backup(store.engine, backups).finish()
    restore_disk(backups.after_power_loss(random), restored, store_id=related_id(b"restored"))
    found = served_by(open_sound(restored.after_power_loss(random), store.settings))
    require_held(found, store.version, "whole-copies", "A restored backup is not whole.")
    report = salvage(store.disk.copy(), salvaged, store.settings, store_id=related_id(b"salvaged"))
    with StoreReader(salvaged.after_power_loss(random)) as reader:
        is_whole = renumbered(read_raw(reader).queues) == renumbered(store.version.queues)
    require_equal(
        "A salvage of a sound store", (is_whole, report.complete), (True, True), "whole-copies"
    )


def churn(
    store: ScratchStore, random: Random, turns: int, body: Callable[[int], bytes], prefix: str
) -> None:
    """A long life with a backlog in many lanes, which scatters the pages and the catalog."""
    queues = [f"{prefix}{number}" for number in range(_CHURN_QUEUES)]

    def put() -> None:
        queue, priority = random.choice(queues), random.choice((4, 4, random.randrange(10)))
        count, size = random.choice(_COUNTS), random.choice(_SIZES)
        expiry = random.choice((None, None, store.now + random.choice((1, 3, 9))))
        bodies = [body(size if count < _COUNTS[-1] else min(size, 300)) for _ in range(count)]
        store.put(
            [Put(queue, each, priority, expiry) for each in bodies], wait=random.random() < 0.7
        )

    def take() -> None:
        count, keep = random.choice(_COUNTS), random.choice((0, 0, 1, 5))
        store.take(random.choice(queues), count, keep, roll_back=random.random() < 0.3)

    def pass_time() -> None:
        store.now += 1
        if random.random() < 0.5:
            store.expire(random.choice((None, *queues)))

    def checkpoint() -> None:
        with store.losing_power(random) if random.random() < 0.15 else nullcontext():
            store.require_sound()

    def go_on() -> None:
        """A few steps of a shrink or a backup, which begins if it is not running."""
        upkeep = random.choice((shrinking, backing_up))
        steps, count = running.get(upkeep) or upkeep(store), random.choice((1, 3, 200))
        running[upkeep] = steps if len(list(islice(steps, count))) == count else None

    def restart() -> None:
        """A store may be opened with other sizes than it was written with."""
        running.clear()
        if random.random() < 0.5:
            (low, high), log_bytes = random.choice(_CACHES), random.choice(_LOGS)
            store.settings = replace(
                store.settings, cache_min_size=low, cache_max_size=high, checkpoint_size=log_bytes
            )
        random.choice((store.reopen, store.recover, lambda: store.recover(random)))()

    running: dict[Steps, Iterator[tuple[int, int]] | None] = {}
    actions: Sequence[Callable[[], None]] = (
        *(put, take, pass_time, checkpoint, go_on, restart),
        lambda: store.purge(random.choice(queues), delete=random.random() < 0.5),
    )
    for action in random.choices(actions, (20, 14, 3, 6, 2, 1.5, 0.7), k=turns):
        action()
    running.clear()
    store.reopen()
    store.recover(random)
