"""Drives one life of the engine and the model side by side, and keeps the ledger between them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from faultfs import CrashMachine, Violation
from stateful.bookkeeper import Bookkeeper
from stateful.ledger import Ledger
from stateful.model import Commit, Key, Put
from stateful.observation import served_by
from stateful.phases import marking
from swiftstore import (
    BusyError,
    DiskFullError,
    Engine,
    EngineTransaction,
    StorageError,
    StoreReader,
    Ticket,
)


@dataclass
class Transaction:
    real: EngineTransaction
    puts: list[Put] = field(default_factory=list)
    taken: set[Key] = field(default_factory=set)


class Driver(Bookkeeper):
    """Every answer of the engine is compared with the model's as it is given."""

    def __init__(self, machine: CrashMachine[Any, Any], engine: Engine, ledger: Ledger) -> None:
        super().__init__(machine, ledger)
        self.engine = engine
        self.transactions: list[Transaction] = []
        self._pending: deque[tuple[Ticket, Commit]] = deque()
        self._written = self._synced = ledger.acknowledged
        self._waiting_since = 0.0

    @property
    def _last_number(self) -> int:
        return self.ledger.versions[-1].number

    @contextmanager
    def calling(self, *, makes_durable: bool = False) -> Iterator[None]:
        """Wrap a call of the engine. Any call may checkpoint, and so acknowledge."""
        counters, durable = self.engine.counters, self.ledger.durable
        checkpoints = counters.checkpoints
        try:
            with marking(self.machine, counters):
                yield
        except StorageError as error:
            if self.engine.failure is None and counters.checkpoints > checkpoints:
                durable = self._written = self._synced = self._last_number
            self._collect_acknowledgements(durable)
            self._check_failure(error)
            raise
        if makes_durable or counters.checkpoints > checkpoints:
            durable = self._written = self._synced = self._last_number
        self._collect_acknowledgements(durable)

    def _collect_acknowledgements(self, durable: int) -> None:
        acknowledged = self.ledger.acknowledged
        while self._pending and self._pending[0][0].acknowledged:
            acknowledged = self._pending.popleft()[0].number
            self.machine.ack(acknowledged)
        if acknowledged < durable or any(ticket.acknowledged for ticket, _ in self._pending):
            raise Violation("prefix", f"Commit {acknowledged + 1} was passed over.")
        if self.engine.settings.force_sync:
            durable = acknowledged
        if (acknowledged, durable) != (self.ledger.acknowledged, self.ledger.durable):
            self.note(acknowledged=acknowledged, durable=durable)

    def _check_failure(self, error: StorageError) -> None:
        if self.engine.failure or not isinstance(error, DiskFullError):
            self.require_stopped(error, self.engine.sync)

    # Transactions

    def begin(self) -> Transaction:
        self.transactions.append(Transaction(self.engine.begin()))
        return self.transactions[-1]

    def put(
        self, tx: Transaction, queue: str, bodies: Sequence[bytes], priority: int, ttl: float | None
    ) -> None:
        expires_at = None if ttl is None else self.now + ttl
        if len(bodies) == 1:
            self.engine.put(tx.real, queue, bodies[0], priority, expires_at)
        else:
            self.engine.put_many(tx.real, queue, bodies, priority, expires_at)
        tx.puts += (Put(queue, body, priority, expires_at) for body in bodies)

    def get(self, tx: Transaction, queue: str, count: int) -> None:
        expected = self.next_messages(queue, count, self.held())
        with self.calling():
            got = self.engine.get_many(tx.real, queue, count, self.now)
        self.compare_get(got, expected)
        tx.taken.update((queue, message.id) for message in got)

    def commit(self, tx: Transaction) -> None:
        try:
            commit = Commit(tuple(tx.puts), removed=frozenset(tx.taken))
            self._submit(commit, lambda: self.engine.commit(tx.real, self.now))
        except DiskFullError:
            if not (tx.puts and self.machine.failing):
                raise Violation("honest", "A commit that needs no space was refused.") from None
            self.rollback(tx)
        else:
            self.transactions.remove(tx)

    def rollback(self, tx: Transaction) -> None:
        commit = Commit(returned=frozenset(tx.taken))
        self._submit(commit, lambda: self.engine.rollback(tx.real, self.now))
        self.transactions.remove(tx)

    def held(self) -> set[Key]:
        """The messages of open transactions, and of commits that are not yet acknowledged."""
        held = {key for tx in self.transactions for key in tx.taken}
        return held.union(*(commit.removed | commit.returned for _, commit in self._pending))

    def _submit(self, commit: Commit, call: Callable[[], Ticket | None]) -> None:
        with self.calling():
            ticket = call()
        expected = self._last_number + 1 if commit else None
        if (ticket and ticket.number) != expected:
            raise Violation("prefix", "A wrong commit number.", expected=expected, recovered=ticket)
        if ticket:
            if self._written == self._last_number:
                self._waiting_since = self.now
            self._pending.append((ticket, commit))
            self.note(versions=(*self.ledger.versions, self.ledger.versions[-1].after(commit)))

    # Whole queues

    def expire(self) -> None:
        expired = self.expired(self.held())
        if expired and self.engine.next_expiry > self.now:
            raise Violation("prefix", "The store does not know that messages have expired.")
        self._submit(Commit(removed=expired), lambda: self.engine.expire(self.now))

    def purge(self, queue: str) -> None:
        commit = Commit(removed=self._unheld_keys(queue))
        self._submit(commit, lambda: self.engine.purge(queue, self.now))

    def delete_queue(self, queue: str) -> None:
        self.run_interval()
        is_busy = any(name == queue for name, _ in self.held())
        deleted = queue if queue in self.visible.queues and not is_busy else None
        commit = Commit(
            removed=self._unheld_keys(queue) if deleted else frozenset(), deleted=deleted
        )
        try:
            self._submit(commit, lambda: self.engine.delete_queue(queue, self.now))
        except BusyError:
            if not is_busy:
                raise

    def _unheld_keys(self, queue: str) -> frozenset[Key]:
        return frozenset((queue, m.id) for m in self.visible.unheld(queue, self.held()))

    def browse(self) -> None:
        with self.calling():
            served = served_by(self.engine)
        self.compare_store(served, self.engine.count, self.held())

    # The log manager

    def write_log(self) -> None:
        self._write(self.engine.write_log)

    def sync_log(self) -> None:
        with self.calling():
            self.engine.sync_log()
        if self.engine.settings.force_sync:
            self._synced = self._written

    def acknowledge(self) -> None:
        with self.calling():
            self.engine.acknowledge()
        self._require_acknowledged()

    def _require_acknowledged(self) -> None:
        safe = self._synced if self.engine.settings.force_sync else self._written
        if self.ledger.acknowledged < safe:
            raise Violation("prefix", f"Commit {safe} is safe, but was not acknowledged.")
        self._note_mark()

    def _note_mark(self) -> None:
        if self.ledger.marked != self._synced:
            self.note(marked=self._synced)
        if self.machine.fault and self.machine.fault.kind == "short":
            self._check_raw_log()

    def _check_raw_log(self) -> None:
        """A short write raises nothing, so look at once: a checkpoint would hide what it left."""
        with StoreReader(self.machine.disk.copy()) as reader:
            is_marked = self._synced < self._written or reader.synced_commit >= self._synced
            if reader.last_commit < self._written or not is_marked:
                raise Violation("honest", "After a short write, the log lacks a record or a mark.")

    def run_interval(self) -> None:
        self._write(self.engine.run_interval)
        if self.engine.settings.force_sync:
            self._synced = self._written
        self._require_acknowledged()

    def pass_time(self, seconds: float) -> None:
        """Run an interval if the delay is then over, as the log manager's thread would."""
        self.now += seconds
        delay_ms = self.engine.settings.group_commit_delay * self.engine.settings.force_sync
        is_waiting = self._written < self._last_number
        is_due = is_waiting and self.now >= self._waiting_since + delay_ms / 1000
        if self.engine.interval_due(self.now) != is_due:
            raise Violation("prefix", f"An interval is {'not ' * is_due}due, against the delay.")
        if is_due:
            self.run_interval()

    def sync(self) -> None:
        self._write(self.engine.sync, makes_durable=True)
        self._note_mark()

    def checkpoint(self) -> None:
        with self.calling(makes_durable=True):
            self.engine.checkpoint()

    def close(self) -> None:
        if not any(tx.taken for tx in self.transactions):
            self.note(life="closing")
        with self.calling(makes_durable=True):
            self.engine.close()
        if self.ledger.life == "closing":
            self.note(life="closed")

    def _write(self, call: Callable[[], None], makes_durable: bool = False) -> None:
        if group := range(self._written + 1, self._last_number + 1):
            vouchers = dict.fromkeys(group, self._synced)
            self.note(synced_before={**self.ledger.synced_before, **vouchers})
        with self.calling(makes_durable=makes_durable):
            call()
        self._written = self._last_number
