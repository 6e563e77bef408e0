"""Each kind of call comes between the steps of a shrink, and of a backup."""

from collections.abc import Callable, Iterator
from itertools import product
from random import Random

from faultfs import SimDisk
from stateful.model import Put
from stateful.observation import read_raw
from stateful.scratch import ScratchStore, require_held
from swiftstore import Backup, StoreReader, shrink_steps

Steps = Callable[[ScratchStore], Iterator[tuple[int, int]]]
"""Each step says how much is done, and how much there is."""


def shrinking(store: ScratchStore) -> Iterator[tuple[int, int]]:
    return shrink_steps(store.engine)


def backing_up(store: ScratchStore) -> Iterator[tuple[int, int]]:
    backups = SimDisk()
    backup, version = Backup(store.engine, backups, step_bytes=1), store.version
    try:
        yield 0, backup.total_bytes
        while not backup.step():
            yield backup.done_bytes, backup.total_bytes
    finally:
        backup.abort()
    with StoreReader(backups.directory(backup.name)) as reader:
        message = "A backup does not hold what the store held when it was begun."
        require_held(read_raw(reader), version, "whole-copies", message)


def call_between_steps(start: ScratchStore, body: Callable[[int], bytes], random: Random) -> None:
    """The messages of `a` lie behind free pages, so that a shrink moves them."""

    def put(store: ScratchStore, queue: str, size: int, count: int = 1) -> None:
        store.put([Put(queue, body(size), 4, None) for _ in range(count)])

    def turn_over(store: ScratchStore) -> None:
        for _ in range(2):
            store.purge("a", delete=True)
            store.engine.checkpoint()
            put(store, "a", 5000, 3)

    def run_whole(steps: Steps) -> Callable[[ScratchStore], object]:
        return lambda store: list(steps(store))

    put(start, "drained", 9000, 6)
    put(start, "a", 3000, 9)
    put(start, "a", 30)
    start.engine.checkpoint()
    start.purge("drained")
    start.engine.checkpoint()
    calls: list[Callable[[ScratchStore], object]] = [
        lambda store: store.purge("a"),
        lambda store: store.take("a", 4, keep=1),
        lambda store: store.take("a", 10, roll_back=True),
        lambda store: put(store, "a", 30),
        lambda store: put(store, "b", 9000, 12),
        lambda store: store.put([Put("b", body(40_000), 4, None)], wait=False),
        turn_over,
    ]
    pairs = [*product((shrinking, backing_up), calls)]
    pairs += (shrinking, run_whole(shrinking)), (shrinking, run_whole(backing_up))
    pairs.append((backing_up, run_whole(shrinking)))
    for upkeep, call in pairs:
        for is_early in (True, False) if upkeep is shrinking else (True,):
            with (store := start.copy()).losing_power(random):
                for done, total in upkeep(store):
                    if done == (0 if is_early else total - 1):
                        call(store)
            store.require_sound()
            store.require_served("A call beside a shrink or a backup has altered the store.")
