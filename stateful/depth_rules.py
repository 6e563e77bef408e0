"""The rules for what short histories lack: old stores, large ones, and faults together."""

from collections.abc import Mapping
from random import Random
from typing import ClassVar

from hypothesis import strategies as st
from hypothesis.stateful import precondition

from faultfs import SimDisk
from stateful import draws, mishaps
from stateful.ageing import aged_store, put_in_place
from stateful.base import RulesBase, engine_rule
from stateful.large import put_and_recover
from stateful.model import Put
from stateful.scratch import ScratchStore
from swiftstore import BLOCK_BYTES, LOG_FILE, PAGE_FILE

_TRIES = 3
_seeds = st.integers(0, 2**16)
# At a user's own sizes, a second store would take as long as all the rest of the history.
_at_drawn_sizes = precondition(lambda self: not self.configured)


class DepthRules(RulesBase):
    weights: ClassVar[Mapping[str, float]] = {
        "start_from_an_old_store": 5,
        "put_at_a_threshold": 0.7,
        "put_many_at_a_threshold": 0.15,
        "large_message": 0.25,
        "large_commit": 0.1,
        "many_commits": 0.15,
        "damage_while_open": 0.35,
        "damage_in_places": 0.4,
        "put_a_file_back": 0.3,
        "fill_the_disk_with_pending_commits": 0.35,
    }

    # Old and large stores

    @_at_drawn_sizes
    @precondition(lambda self: not (self.serial or self.driver.ledger.copies))
    @engine_rule(bits=draws.field_bits, queues=draws.queue_counts)
    def start_from_an_old_store(self, bits: int, queues: int) -> None:
        store_id = self.new_store_id()
        old = aged_store(self.store_settings, store_id, bits, queues, self.body)
        self.upkeep.give_up()
        self.driver.engine.abandon()
        with self.driver.replacing(store_id, (old.version,), "closed"):
            put_in_place(old.disk, self.disk)
        self.restart()

    @engine_rule(queue=draws.names, size=draws.threshold_sizes)
    def put_at_a_threshold(self, queue: str, size: int) -> None:
        self._put(queue, [self.exact_body(size)])

    @engine_rule(count=draws.threshold_counts)
    def put_many_at_a_threshold(self, count: int) -> None:
        self._put("a", [self.body(2) for _ in range(count)])

    def _put(self, queue: str, bodies: list[bytes]) -> None:
        transaction = self.driver.begin()
        self.driver.put(transaction, queue, bodies, 4, None)
        self.driver.commit(transaction)
        self.driver.run_interval()

    @engine_rule(size=draws.large_sizes)
    def large_message(self, size: int) -> None:
        commits = [[self.body(1)], [self.exact_body(size)], [self.body(1)]]
        put_and_recover(self.store_settings, commits, in_one_group=False)

    @engine_rule(count=draws.large_counts)
    def large_commit(self, count: int) -> None:
        put_and_recover(self.store_settings, [_numbers(count)], in_one_group=False)

    @engine_rule(count=draws.commit_counts, in_one_group=st.booleans())
    def many_commits(self, count: int, in_one_group: bool) -> None:
        put_and_recover(self.store_settings, [[body] for body in _numbers(count)], in_one_group)

    # Faults together

    def _copy(self) -> ScratchStore:
        self.driver.run_interval()
        return ScratchStore(SimDisk(self.disk.snapshot()), self.store_settings, self.driver.visible)

    def _add_commits(self, store: ScratchStore, count: int) -> None:
        for _ in range(count):
            store.put([Put("a", self.body(700), 4, None)]).engine.sync()

    @_at_drawn_sizes
    @engine_rule(seed=_seeds)
    def damage_while_open(self, seed: int) -> None:
        store, random = self._copy(), Random(seed)
        # Free pages in front of the messages give a shrink something to move.
        store.put([Put("drained", self.body(5 * BLOCK_BYTES), 4, None)]).engine.checkpoint()
        self._add_commits(store, 1)
        store.engine.checkpoint()
        store.purge("drained")
        store.engine.checkpoint()
        for then in ("browse", "back up", "shrink", "put"):
            uncached = ScratchStore(store.files(), store.settings, store.version)
            mishaps.damage_while_open(uncached, random, then)

    @_at_drawn_sizes
    @engine_rule(seed=_seeds, places=st.sampled_from([1, 2, 2]), logged=st.sampled_from([0, 1, 3]))
    def damage_in_places(self, seed: int, places: int, logged: int) -> None:
        store, random = self._copy(), Random(seed)
        self._add_commits(store, 1)
        store.engine.checkpoint()
        self._add_commits(store, logged)
        for _ in range(_TRIES):
            mishaps.damage_at_rest(store, random, places)

    @_at_drawn_sizes
    @engine_rule(
        name=st.sampled_from([LOG_FILE, PAGE_FILE]),
        checkpoints=st.sampled_from([0, 1, 2, 3, None]),
        logged=st.sampled_from([0, 1]),
    )
    def put_a_file_back(self, name: str, checkpoints: int | None, logged: int) -> None:
        """It is so many checkpoints old, or with None it is another store's."""
        store = self._copy()
        self._add_commits(store, 1)
        old = store.files()
        if checkpoints is None:
            old = ScratchStore(SimDisk(), self.store_settings, store_id=self.new_store_id()).disk
        for _ in range(checkpoints or 0):
            self._add_commits(store, 1)
            store.engine.checkpoint()
        self._add_commits(store, logged)
        mishaps.put_back(store, old, name, is_foreign=checkpoints is None)

    @_at_drawn_sizes
    @engine_rule(size=st.sampled_from([5000, 1500, 9000]), spare=st.sampled_from([0, 2, 9]))
    def fill_the_disk_with_pending_commits(self, size: int, spare: int) -> None:
        mishaps.fill_with_pending(self._copy(), spare * BLOCK_BYTES, lambda: self.body(size))


def _numbers(count: int) -> list[bytes]:
    return [b"%d" % number for number in range(count)]
