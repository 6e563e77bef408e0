"""SwiftStore's state machine. faultfs adds the crashes and disk errors to these rules."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition

import faultfs
from faultfs import Aftermath, Configuration, Cost, Loss, Plant, Violation
from stateful import draws, modes
from stateful.accounts import check_accounts
from stateful.base import engine_rule
from stateful.copies import GENERATIONS_KEPT, judge_copies
from stateful.depth_rules import DepthRules
from stateful.driver import Driver, Transaction
from stateful.guarantees import GUARANTEES, judge, judge_refusal, ledger_for
from stateful.ledger import FIRST_STORE_ID, SALVAGED, Ledger
from stateful.observation import Observation, observe, require_reported, served_by, served_publicly
from stateful.phases import PHASES, marking
from stateful.public import OpenStore, PublicDriver
from stateful.public_rules import PublicRules
from stateful.side.rules import SideRules
from stateful.systems import on_system
from stateful.threaded import ThreadedStoreMachine
from stateful.upkeep import Upkeep
from swiftstore import Counters, DamageError, Engine, Settings, StorageError, StoreError


class SwiftStoreMachine(PublicRules, DepthRules, SideRules):
    """A rule with `wait=False` leaves its commit to a later interval of the log manager."""

    guarantees = GUARANTEES
    modes = modes.MODES
    faults = faultfs.ALL_FAULTS
    devices = faultfs.ALL_DEVICES
    phases = PHASES
    errors = (StoreError, OSError)
    timeout_seconds = 20  # the largest steps take half a second, and a busy host far longer
    companions: ClassVar[Mapping[type[Any], float]] = {ThreadedStoreMachine: 0.3}
    under_test = (
        "swiftstore",
        *("-swiftstore.cli", "-swiftstore.tools.bench"),
        *("-swiftstore.settings", "-swiftstore.routerconfig"),
    )
    notes = ("It is SwiftStore that was tested, not SwiftMQ.",)
    weights: ClassVar[Mapping[str, float]] = {
        "put": 5,
        "get": 4,
        "go_on": 3,
        "put_many": 2,
        "group": 2,
        "across_queues": 2,
        "put_one_by_one": 2,
        "checkpoint": 1.5,
        "restore": 1.5,
        # These write much, and would crowd out the log's own work.
        "close_and_open": 0.5,
        "open_with_another_log_size": 0.4,
        "back_up": 0.7,
        "shrink": 0.4,
        "back_up_until_one_goes": 0.25,
        "back_up_during_turnover": 0.2,
        "shrink_after_backlog": 0.3,
        "put_a_stream": 0.4,
        "salvage": 0.15,
        "delete_queue": 0.5,
        "restore_twice": 0.4,
        "salvage_after_a_kill": 0.1,
        **PublicRules.weights,
        **DepthRules.weights,
        **SideRules.weights,
    }

    # Opening and judging

    @initialize(pages=draws.initial_pages, cache=draws.caches, log_bytes=draws.log_sizes)
    def choose_sizes(self, pages: int, cache: tuple[int, int], log_bytes: int) -> None:
        drawn = Settings(
            initial_page_size=pages,
            cache_min_size=cache[0],
            cache_max_size=cache[1],
            checkpoint_size=log_bytes,
        )
        chosen = Settings(**self.configured) if self.configured else drawn
        self.store_settings = modes.in_mode(chosen, self.mode)
        self.note(Ledger())

    def open(self) -> Engine | OpenStore:
        self._before_open = self.disk.copy()
        try:
            return self._open(self.store_settings)
        except DamageError as refusal:
            require_reported(refusal, self._before_open)
            raise

    def _open(self, settings: Settings) -> Engine | OpenStore:
        counters = Counters()
        try:
            if self.is_on_real_disk:
                with on_system(self.system):
                    return OpenStore(self.root, settings)
            with marking(self, counters):
                return Engine(self.disk, settings, store_id=FIRST_STORE_ID, counters=counters)
        except StorageError as error:
            if self.fault and self.fault.kind == "capacity" and not counters.creations:
                raise Violation("opens", f"A full disk keeps the store shut: {error}") from error
            raise

    def read(self, store: Engine | OpenStore) -> Observation:
        if isinstance(store, Engine):
            return observe(served_by(store), store.free_pages(), self._before_open, self.disk)
        with store.closed_on_error(), on_system(self.system):
            return observe(served_publicly(store.store), None, self._before_open, self.disk)

    def check(self, recovered: Observation, crash: Aftermath) -> Loss | None:
        if crash.fault or crash.damage:
            self.checked("honest")
        if crash.noted.shown:
            self.checked("stable")
        if crash.noted.copies:
            self.checked("whole-copies")
        loss = judge(recovered, crash)
        judge_copies(recovered, crash)
        return loss

    def refused(self, error: Exception, crash: Aftermath) -> None:
        judge_refusal(error, crash)

    def resume(self, recovered: Observation, crash: Aftermath) -> None:
        before, (number, found) = ledger_for(recovered, crash), recovered.served
        versions = (*before.before(number), replace(before.at(number), queues=found))
        self._drive(
            Ledger(
                store_id=before.store_id,
                versions=versions,
                acknowledged=number,
                durable=number,
                shown=number,
                life="open",
                copies=before.copies,
            )
        )

    def _drive(self, ledger: Ledger) -> None:
        if isinstance(self.store, Engine):
            self.driver = Driver(self, self.store, ledger)
            self.upkeep = Upkeep(self.driver)
        else:
            self.public = PublicDriver(self, self.store.store, self.store.clock, ledger)

    @classmethod
    def configure(cls, path: Path) -> Configuration:
        return modes.configuration(path)

    @classmethod
    def costs(cls, mode: str, configured: Mapping[str, Any] | None, folder: Path) -> list[Cost]:
        return modes.costs(mode, configured, folder)

    @classmethod
    def plants(cls) -> Mapping[str, Plant]:
        from stateful.plants import PLANTS

        return PLANTS

    # One transaction

    @engine_rule(
        queue=draws.queues,
        size=draws.sizes,
        priority=draws.priorities,
        ttl=draws.ttls,
        wait=draws.waits,
    )
    def put(self, queue: str, size: int, priority: int, ttl: float | None, wait: bool) -> None:
        tx = self.driver.begin()
        self.driver.put(tx, queue, [self.body(size)], priority, ttl)
        self._commit(tx, wait)

    @engine_rule(queue=draws.queues, batch=draws.batches, ttl=draws.ttls)
    def put_many(self, queue: str, batch: tuple[int, int], ttl: float | None) -> None:
        tx = self.driver.begin()
        self.driver.put(tx, queue, [self.body(batch[1]) for _ in range(batch[0])], 4, ttl)
        self._commit(tx)

    @precondition(lambda self: self._has_messages())
    @engine_rule(queue=draws.queues, count=draws.counts, wait=draws.waits)
    def get(self, queue: str, count: int, wait: bool) -> None:
        tx = self.driver.begin()
        self.driver.get(tx, queue, count)
        self._commit(tx, wait)

    @precondition(lambda self: self._has_messages())
    @engine_rule(queue=draws.queues, count=draws.counts)
    def get_and_roll_back(self, queue: str, count: int) -> None:
        tx = self.driver.begin()
        self.driver.get(tx, queue, count)
        self.driver.rollback(tx)
        self.driver.run_interval()

    @engine_rule(size=draws.sizes, wait=draws.waits)
    def across_queues(self, size: int, wait: bool) -> None:
        """Take a message if there is one, and put one into each queue."""
        tx = self.driver.begin()
        self.driver.get(tx, "a", 1)
        for queue in ("a", "b"):
            self.driver.put(tx, queue, [self.body(size)], 4, None)
        self._commit(tx, wait)

    # Interleaved transactions

    @engine_rule(slot=draws.slots, queue=draws.queues, size=draws.sizes, priority=draws.priorities)
    def tx_put(self, slot: int, queue: str, size: int, priority: int) -> None:
        self.driver.put(self._transaction(slot), queue, [self.body(size)], priority, None)

    @precondition(lambda self: self._has_messages())
    @engine_rule(slot=draws.slots, queue=draws.queues, count=draws.counts)
    def tx_get(self, slot: int, queue: str, count: int) -> None:
        self.driver.get(self._transaction(slot), queue, count)

    @precondition(lambda self: self.driver.transactions)
    @engine_rule(slot=draws.slots, wait=draws.waits)
    def tx_commit(self, slot: int, wait: bool) -> None:
        self._commit(self.driver.transactions[slot % len(self.driver.transactions)], wait)

    @precondition(lambda self: self.driver.transactions)
    @engine_rule(slot=draws.slots)
    def tx_roll_back(self, slot: int) -> None:
        self.driver.rollback(self.driver.transactions[slot % len(self.driver.transactions)])

    # The log manager

    @engine_rule(size=draws.sizes, early=st.sampled_from([2, 1, 3]), late=st.sampled_from([0, 1]))
    def group(self, size: int, early: int, late: int) -> None:
        """An interval for `early` commits, with `late` more between each two of its steps."""
        driver = self.driver
        for joining, step in ((early, driver.write_log), (late, driver.sync_log), (late, None)):
            for _ in range(joining):
                self.put("a", size, 4, None, wait=False)
            driver.acknowledge()  # any thread may ask, at any time
            if step:
                step()

    @engine_rule(size=draws.sizes, count=st.sampled_from([2, 3, 5]))
    def put_one_by_one(self, size: int, count: int) -> None:
        for _ in range(count):
            self.put("a", size, 4, None, wait=True)

    @precondition(lambda self: self.store_settings.force_sync)
    @precondition(lambda self: self.store_settings.checkpoint_size >= draws.STREAM_LOG_BYTES)
    @engine_rule()
    def put_a_stream(self) -> None:
        """So many small commits in one log that the store writes zeros ahead of them."""
        self.driver.checkpoint()
        self.put_one_by_one(1, draws.STREAM_COMMITS)

    @precondition(lambda self: self.driver.engine.pending_count)
    @engine_rule()
    def write_log(self) -> None:
        self.driver.write_log()

    @precondition(lambda self: self.driver.engine.pending_count)
    @engine_rule()
    def sync_log(self) -> None:
        self.driver.sync_log()

    @precondition(lambda self: self.driver.engine.pending_count)
    @engine_rule()
    def acknowledge(self) -> None:
        self.driver.acknowledge()

    @engine_rule(seconds=st.sampled_from([1.0, 0.0005, 5.0]), expire=st.booleans())
    def pass_time(self, seconds: float, expire: bool) -> None:
        self.driver.pass_time(seconds)
        if expire:
            self.driver.expire()

    @engine_rule()
    def sync(self) -> None:
        self.driver.sync()

    @engine_rule()
    def checkpoint(self) -> None:
        check_accounts(self.driver.engine)
        self.driver.checkpoint()
        check_accounts(self.driver.engine, after_checkpoint=True)

    @engine_rule()
    def close_and_open(self) -> None:
        self.driver.close()
        self.restart()

    @precondition(lambda self: not (self.configured or self.driver.transactions))
    @engine_rule(log_bytes=draws.log_sizes)
    def open_with_another_log_size(self, log_bytes: int) -> None:
        """The next restart or recovery returns to the first size."""
        self.upkeep.give_up()
        self.driver.close()
        self.driver.note(life="closing")
        self.store = self._open(replace(self.store_settings, checkpoint_size=log_bytes))
        self._drive(replace(self.driver.ledger, life="open"))

    # Whole queues and stores

    @precondition(lambda self: self._has_messages())
    @engine_rule()
    def browse(self) -> None:
        self.driver.browse()
        check_accounts(self.driver.engine)

    @precondition(lambda self: self._has_messages())
    @engine_rule(queue=draws.queues, hold_one=st.booleans())
    def purge(self, queue: str, hold_one: bool) -> None:
        if hold_one:
            self.tx_get(0, queue, 1)
        with self.phase("purge"):
            self.driver.purge(queue)
            self.driver.run_interval()

    @precondition(lambda self: self.driver.visible.queues)
    @engine_rule(queue=draws.queues, wait=draws.waits)
    def delete_queue(self, queue: str, wait: bool) -> None:
        self.driver.delete_queue(queue)
        if wait:
            self.driver.run_interval()

    @engine_rule(steps=draws.steps)
    def back_up(self, steps: int) -> None:
        self.upkeep.back_up(steps)

    @engine_rule(steps=draws.steps)
    def shrink(self, steps: int) -> None:
        self.upkeep.shrink(steps)

    @engine_rule()
    def back_up_until_one_goes(self) -> None:
        """One backup more than are kept, so that the oldest is given up."""
        for _ in range(GENERATIONS_KEPT + 1):
            self.upkeep.back_up(draws.TO_THE_END)

    @engine_rule(batch=draws.batches)
    def back_up_during_turnover(self, batch: tuple[int, int]) -> None:
        """Between the backup's checkpoint and its copying, every message of a queue is replaced."""
        self.put("a", batch[1], 4, None, wait=True)
        self.upkeep.back_up(0)
        self.purge("a", hold_one=False)
        self.driver.checkpoint()
        self.put_many("a", batch, None)
        self.driver.checkpoint()
        self.upkeep.back_up(draws.TO_THE_END)

    @engine_rule(batch=draws.batches, busy=st.booleans())
    def shrink_after_backlog(self, batch: tuple[int, int], busy: bool) -> None:
        """A drained backlog leaves live pages behind free ones, so the shrink must move them."""
        self.put_many("a", (3, 9000), None)
        self.put_many("b", batch, None)
        self.driver.checkpoint()
        self.purge("a", hold_one=False)
        if busy:
            self.upkeep.shrink(2)
            self.put_many("a", (5, 9000), None)
        self.upkeep.shrink(draws.TO_THE_END)

    @precondition(lambda self: self.upkeep.is_busy)
    @engine_rule(steps=draws.steps)
    def go_on(self, steps: int) -> None:
        """Continue the backup and the shrink that are running."""
        self.upkeep.go_on(steps)

    @precondition(lambda self: self.driver.last_backup)
    @engine_rule(close=st.booleans())
    def restore(self, close: bool) -> None:
        self.upkeep.go_on(draws.TO_THE_END)
        self.driver.close() if close else self.driver.engine.abandon()
        self.upkeep.restore(self.new_store_id())
        self.restart()

    @engine_rule(stop_at=draws.stops)
    def restore_twice(self, stop_at: int) -> None:
        """The first is killed, and nobody opens the store before the second."""
        if not self.driver.last_backup:
            self.upkeep.back_up(draws.TO_THE_END)
        self.upkeep.go_on(draws.TO_THE_END)
        if not self.driver.last_backup:  # the disk has failed
            return
        self.driver.close()
        self.upkeep.restore(self.new_store_id(), stop_at)
        self.upkeep.restore(self.new_store_id())
        self.restart()

    @precondition(lambda self: not self.driver.has_finished(SALVAGED))
    @engine_rule()
    def salvage(self) -> None:
        self.driver.close()
        self.upkeep.salvage()
        self.restart()

    @precondition(lambda self: not self.driver.has_finished(SALVAGED))
    @engine_rule()
    def salvage_after_a_kill(self) -> None:
        self.driver.run_interval()
        self.driver.engine.abandon()
        self.upkeep.salvage()
        self.restart()

    # Helpers

    def _commit(self, tx: Transaction, wait: bool = True) -> None:
        self.driver.commit(tx)
        if wait:
            self.driver.run_interval()

    def _transaction(self, slot: int) -> Transaction:
        transactions = self.driver.transactions
        return transactions[slot] if slot < len(transactions) else self.driver.begin()

    def _has_messages(self) -> bool:
        return any(self.driver.visible.queues.values())
