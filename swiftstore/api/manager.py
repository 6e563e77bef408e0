"""The log manager: commits from many threads, their groups, and the gets that wait for them."""

import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import TypeVar
from weakref import ref

from swiftstore.api.runtime import Lock, Runtime
from swiftstore.api.shared import SharedEngine, undone
from swiftstore.disk.protocols import Disk
from swiftstore.engine.core import Engine
from swiftstore.engine.transaction import EngineTransaction, Ticket
from swiftstore.errors import StoreError, TransactionError
from swiftstore.formats.message import Message
from swiftstore.settings import Settings

_T = TypeVar("_T")
Action = Callable[[Engine, _T, float], Ticket | None]
"""An engine method that commits. It is given its subject and the time."""

_SWEEP_SECONDS = 1.0


class LogManager(SharedEngine):
    """It has no thread of its own: the first committer of a group leads the group's interval.

    Invariants, beside those of `SharedEngine`:

    6. A commit returns only once its ticket is acknowledged, whatever woke its thread.
    7. A leader holds its group's gate from before anyone can join until the interval has ended.
       The others wait by passing through the gate. That wakes them one after another; all at
       once, they would fight for the interpreter.
    8. Commits join the group of `_gathering`. Its leader ends that when it writes the log.
    9. One leader at a time holds `_turn`. `_lock` is free during its sync, so the next group
       gathers meanwhile.
    10. Locks are taken in this order: a gate, `_turn`, `_lock`, the engine's sync lock.
    """

    def __init__(
        self, disk: Disk, settings: Settings, runtime: Runtime, store_id: bytes | None
    ) -> None:
        self._force_sync = settings.force_sync
        self._delays = settings.mode == "group-commit"
        self._gathering: Lock | None = None
        self._turn = runtime.new_lock()
        self._next_sweep = -inf  # It needs no lock: at worst two threads sweep.
        # The garbage collector appends to this in any thread, which a deque allows.
        self._forgotten: deque[ref[object]] = deque()
        super().__init__(disk, settings, runtime, store_id)

    # Committing

    def expire(self, queue: str | None = None) -> int:
        if queue is not None:
            return self.remove(self._expire, queue)
        # This is a sweep. Another just before it would leave no message to count.
        self._next_sweep = self.clock.monotonic() + _SWEEP_SECONDS
        return self.remove(self._sweep, None)

    def remove(self, action: Action[_T], subject: _T) -> int:
        """Submit an action that removes messages, and return their number."""
        if self._forgotten:
            self._roll_back_forgotten()
        ticket = self.submit(action, subject)
        return ticket.message_count if ticket else 0

    def submit(self, action: Action[_T], subject: _T) -> Ticket | None:
        """Run the action, and wait until its ticket, if it gives one, is acknowledged."""
        caller = self._thread.caller
        try:
            now = self.clock.monotonic()
            if now >= self._next_sweep:
                self._next_sweep = now + _SWEEP_SECONDS
                self.submit(self._sweep, None)
            caller.is_inside = True
            if self._force_sync:
                return self._submit_to_group(action, subject, now)
            with self._lock:
                engine = self.engine
                if engine.stopped or self._has_reopened:
                    engine = self._current_engine(subject)
                try:
                    if ticket := action(engine, subject, now):
                        engine.run_interval()
                    return ticket
                finally:
                    if self._sleepers.consumers:
                        self._sleepers.wake(engine)
        except StoreError:
            raise
        except BaseException:
            self.mend(subject if isinstance(subject, EngineTransaction) else None)
            raise
        finally:
            caller.is_inside = False

    def _sweep(self, engine: Engine, _: None, now: float) -> Ticket | None:
        engine.check_files()
        return self._expire(engine, None, now)

    def _expire(self, engine: Engine, queue: str | None, now: float) -> Ticket | None:
        return engine.expire(self.clock.time(), now, queue)

    def _submit_to_group(self, action: Action[_T], subject: _T, now: float) -> Ticket | None:
        own_gate = self._runtime.new_lock()
        with own_gate:
            with self._lock:
                engine = self._current_engine(subject)
                try:
                    ticket = action(engine, subject, now)
                finally:
                    # Making room can take a checkpoint, which acknowledges everyone.
                    self._sleepers.wake(engine)
                if ticket is None:
                    return None
                gate = self._gathering = self._gathering or own_gate
            if gate is own_gate:
                self._lead(engine, ticket, gate)
        with gate:
            pass
        if not ticket.acknowledged:
            self._settle(engine, ticket, gate)
        return ticket

    def _lead(self, engine: Engine, ticket: Ticket, gate: Lock) -> None:
        try:
            if self._delays:
                self._wait_out_delay(engine, ticket)
            with self._turn:
                with self._lock:
                    self._end_gathering(gate)
                    engine.write_log()
                engine.sync_log()
                with self._lock:
                    engine.acknowledge()
                    self._sleepers.wake(engine)
        except StoreError:
            with self._lock:
                self._sleepers.wake(self.engine)
            if not (ticket.acknowledged or engine.was_interrupted):
                raise

    def _wait_out_delay(self, engine: Engine, ticket: Ticket) -> None:
        """A sync, checkpoint or close may acknowledge the commit sooner, which ends the wait."""
        with self._lock:
            due_at = engine.interval_due_at()
            if due_at is None or ticket.acknowledged or engine.stopped:
                return
            bell = self._sleepers.add_leader(ticket)
        bell.acquire(timeout=max(0.0, due_at - self.clock.monotonic()))

    def _end_gathering(self, gate: Lock) -> None:
        if self._gathering is gate:
            self._gathering = None

    def _settle(self, engine: Engine, ticket: Ticket, gate: Lock) -> None:
        """The leader was interrupted, or the engine has stopped. Finish the commit, or raise."""
        with self._lock:
            self._end_gathering(gate)
            if ticket.acknowledged:
                return
            try:
                engine.run_interval()
                return
            except StoreError:
                if not engine.was_interrupted:
                    raise
            finally:
                self._sleepers.wake(self.engine)
            self._current_engine(None)
            if engine.recovered_commit is None:
                engine.require_running()  # The store was closed first, so nobody can tell.
            elif ticket.number > engine.recovered_commit:
                raise undone("transaction")

    # Transactions that the program holds

    def track(self, owner: object, transaction: EngineTransaction) -> ref[object]:
        """Have `close` roll the transaction back, or the next get once its owner is garbage."""
        # A callback in Python, like a `__del__`, would swallow a Ctrl-C that fell into it.
        reference = ref(owner, self._forgotten.append)

        def add(engine: Engine) -> None:
            engine.require_running()
            transaction.engine = engine
            self._open_transactions[reference] = transaction

        self.call(add)
        return reference

    def untrack(self, reference: ref[object]) -> EngineTransaction | None:
        if self.is_forked:
            return None
        return self.call(lambda _: self._open_transactions.pop(reference, None))

    def _roll_back_forgotten(self) -> None:
        """Each stays on the list until it is rolled back, so an interrupt cannot strand it."""
        with suppress(IndexError):
            while True:
                reference = self._forgotten[0]
                if transaction := self._open_transactions.get(reference):
                    with suppress(TransactionError):
                        self.submit(Engine.rollback, transaction)
                if self.untrack(reference):
                    warnings.warn("A transaction was never ended.", ResourceWarning, stacklevel=1)
                with suppress(ValueError):  # Another thread may have been quicker.
                    self._forgotten.remove(reference)

    # Taking

    def take(
        self, transaction: EngineTransaction, queue: str, limit: int, timeout: float
    ) -> list[Message]:
        """Hold up to `limit` messages, waiting up to `timeout` seconds for the first."""
        caller, clock = self._thread.caller, self.clock
        bell = None
        try:
            deadline = timeout and clock.monotonic() + timeout
            while True:
                if self._forgotten:
                    self._roll_back_forgotten()
                caller.is_inside = True
                with self._lock:
                    if bell:
                        self._sleepers.remove_consumer(queue, bell)
                    if self.engine.stopped or self._has_reopened:
                        self._current_engine(transaction)
                    messages = self.engine.get_many(transaction, queue, limit, clock.time())
                    if messages or not timeout or not limit or clock.monotonic() >= deadline:
                        return messages
                    bell = self._sleepers.add_consumer(queue)
                caller.is_inside = False
                self._sleep(bell, deadline)
        except StoreError:
            # Another get must have the message that this one was woken for, or hear of a stop.
            self.call(lambda _: self._sleepers.wake_consumers(queue, 1))
            raise
        except BaseException:
            self.mend(transaction)
            raise
        finally:
            caller.is_inside = False

    def _sleep(self, bell: Lock, deadline: float) -> None:
        """Nobody rings for the messages of a forgotten transaction, so look for those at times."""
        while not self._forgotten and (remaining := deadline - self.clock.monotonic()) > 0:
            if bell.acquire(timeout=min(remaining, _SWEEP_SECONDS)):
                return
