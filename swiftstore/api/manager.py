"""The log manager: one engine shared by many threads.

It has no thread of its own. A committer that finds no interval running leads one, for itself and
for all who are waiting; the lock is free during the sync, so the next group gathers meanwhile.
"""

import sys
import time
import warnings
from _thread import LockType, get_ident
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary, ref

from swiftstore.api.forks import ProcessBound
from swiftstore.api.waiting import Consumers, closed_gate
from swiftstore.disk.protocols import Disk
from swiftstore.engine.core import Engine
from swiftstore.engine.transaction import EngineTransaction, Ticket
from swiftstore.errors import DiskFullError, StoreError, TransactionError
from swiftstore.formats.message import Message
from swiftstore.settings import Settings

_P = ParamSpec("_P")
_T = TypeVar("_T")
_SWEEP_SECONDS = 1.0
_CLOSE_ASIDE_SECONDS = 1.0


class LogManager(ProcessBound):
    def __init__(self, disk: Disk, settings: Settings, store_id: bytes | None) -> None:
        super().__init__()
        self.engine = Engine(disk, settings, store_id=store_id, timer=time.perf_counter)
        self.open_transactions: dict[ref[object], EngineTransaction] = {}
        self._disk = disk
        self._has_reopened = False
        self._recovered_commits: WeakKeyDictionary[Engine, int] = WeakKeyDictionary()
        self._dropped: list[ref[object]] = []
        self._is_closing = False
        self._force_sync = settings.force_sync
        self._delays = settings.force_sync and settings.group_commit_delay > 0
        self._leader: int | None = None  # The thread that runs the interval.
        self._committers: deque[tuple[Ticket, LockType, int]] = deque()
        self._relay: deque[LockType] = deque()
        # Taking a gate and opening it is one call into C, so no interrupt can come between.
        self._relay_steps = map(LockType.release, iter(self._relay.popleft, closed_gate()))
        self._consumers = Consumers()
        self._next_sweep = 0.0

    def __del__(self) -> None:
        if hasattr(self, "_next_sweep") and not (self.is_forked or self.engine.closed):
            self.engine.abandon()
            warnings.warn("A store was never closed.", ResourceWarning, stacklevel=1)

    def call(
        self, action: Callable[Concatenate[Engine, _P], _T], *args: _P.args, **keywords: _P.kwargs
    ) -> _T:
        """Run something on the engine that leaves no commit of its own waiting."""
        try:
            with self._lock:
                try:
                    return action(self._current_engine(None), *args, **keywords)
                finally:
                    self._wake()
        except StoreError:
            raise
        except BaseException:
            self.mend_after_interrupt(None)
            raise

    # Committing

    def commit(self, transaction: EngineTransaction) -> None:
        if time.monotonic() >= self._next_sweep:
            self.expire()
        try:
            self.submit(Engine.commit, transaction)
        except DiskFullError:
            self.submit(Engine.rollback, transaction)
            raise

    def expire(self) -> int:
        self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        return self.remove(_expire, time.time())

    def track(self, owner: object, transaction: EngineTransaction) -> ref[object]:
        """Have `close` roll the transaction back, or a get or sweep once its owner is garbage."""
        # A callback in Python, like a `__del__`, would swallow a Ctrl-C that fell into it.
        reference = ref(owner, self._dropped.append)
        self.open_transactions[reference] = transaction
        return reference

    def _roll_back_dropped(self) -> None:
        with suppress(IndexError):
            while True:
                if transaction := self.open_transactions.pop(self._dropped.pop(), None):
                    with suppress(TransactionError):
                        self.submit(Engine.rollback, transaction)
                    warnings.warn("A transaction was never ended.", ResourceWarning, stacklevel=1)

    def remove(self, action: Callable[[Engine, _T, float], Ticket | None], subject: _T) -> int:
        """Submit an action that removes messages, and return their number."""
        if self._dropped:
            self._roll_back_dropped()
        ticket = self.submit(action, subject)
        return ticket.message_count if ticket else 0

    def submit(
        self, action: Callable[[Engine, _T, float], Ticket | None], subject: _T
    ) -> Ticket | None:
        """Run an engine method that gives a ticket, and wait until that is acknowledged."""
        try:
            with self._lock:
                engine = self.engine
                if engine.stopped or self._has_reopened:
                    engine = self._current_engine(subject)
                try:
                    ticket = action(engine, subject, time.monotonic() if self._delays else 0.0)
                    if ticket is None:
                        return None
                    if not self._force_sync:
                        engine.run_interval()
                        return ticket
                    gate = self._enlist(ticket)
                finally:
                    # Making room can take a checkpoint, which acknowledges everyone.
                    if self._consumers or self._committers:
                        self._wake()
            if gate:
                gate.acquire()
                if self._relay:
                    self._open_next()
            if not ticket.acknowledged:
                self._lead(engine, ticket)
            elif self._leader == get_ident():
                self._resign()
            return ticket
        except StoreError:
            raise
        except BaseException:
            self.mend_after_interrupt(subject if isinstance(subject, EngineTransaction) else None)
            raise

    def _enlist(self, ticket: Ticket) -> LockType | None:
        """Become the leader, or return the gate to wait at."""
        if self._leader is None:
            self._leader = get_ident()
            return None
        gate = closed_gate()
        self._committers.append((ticket, gate, get_ident()))
        return gate

    def _lead(self, engine: Engine, ticket: Ticket) -> None:
        try:
            if self._delays:
                time.sleep(max(0.0, (engine.interval_due_at() or 0.0) - time.monotonic()))
            with self._lock:
                engine.write_log()
            engine.sync_log()
            with self._lock:
                engine.acknowledge()
                self._hand_over()
        except StoreError as error:
            self._resign()
            if ticket.acknowledged:
                return
            if not engine.was_interrupted:
                raise
            if not self.call(lambda _: ticket.number <= self._recovered_commit(engine)):
                raise _undone("transaction") from error

    def _recovered_commit(self, interrupted: Engine) -> int:
        if interrupted not in self._recovered_commits:
            interrupted.require_running()  # The store was closed first, so nobody can tell.
        return self._recovered_commits[interrupted]

    def _resign(self) -> None:
        with self._lock:
            self._hand_over()

    def _hand_over(self) -> None:
        if self._leader == get_ident():
            self._leader = None
        if self._consumers or self._committers:
            self._wake()
        if self._leader is None and self.engine.pending_count and not self.engine.stopped:
            # The thread that made these commits was interrupted, and waits no more.
            with suppress(StoreError):
                self.engine.run_interval()
            self._wake()

    def _wake(self) -> None:
        """Wake whoever has something to learn, and one committer to lead if nobody does."""
        committers, stopped = self._committers, self.engine.stopped
        while committers and (stopped or committers[0][0].acknowledged):
            self._relay.append(committers[0][1])
            committers.popleft()
        if committers and self._leader is None:
            _, gate, self._leader = committers[0]
            self._relay.append(gate)
            committers.popleft()
        if self._relay:
            self._open_next()
        if self._consumers:
            self._consumers.wake(self.engine)

    def _open_next(self) -> None:
        """Committers wake one another in turn. All at once, they fight for the interpreter."""
        try:
            next(self._relay_steps)
        except (IndexError, RuntimeError):
            return  # There was none, or an interrupt had it listed twice.

    # Taking

    def take(
        self, transaction: EngineTransaction, queue: str, limit: int, timeout: float
    ) -> list[Message]:
        """Hold up to `limit` messages, waiting up to `timeout` seconds for the first."""
        deadline = time.monotonic() + timeout if timeout else 0.0
        try:
            while True:
                if self._dropped:
                    self._roll_back_dropped()
                with self._lock:
                    if self.engine.stopped or self._has_reopened:
                        self._current_engine(transaction)
                    messages = self.engine.get_many(transaction, queue, limit, time.time())
                    if messages or not timeout or not limit or time.monotonic() >= deadline:
                        return messages
                    gate = self._consumers.enlist(queue)
                if not self._wait_at(gate, deadline):
                    self.call(lambda _: self._consumers.forget(queue))
        except StoreError:
            # If the engine has just stopped, the sleepers must hear of it.
            self.call(lambda _: None)
            raise
        except BaseException:
            self.mend_after_interrupt(transaction)
            raise

    def _wait_at(self, gate: LockType, deadline: float) -> bool:
        """Return whether the gate was opened. Nobody opens it for a dropped transaction."""
        while not self._dropped and (remaining := deadline - time.monotonic()) > 0:
            if gate.acquire(timeout=min(remaining, _SWEEP_SECONDS)):
                return True
        return False

    # Interrupts and the end

    def mend_after_interrupt(self, transaction: EngineTransaction | None) -> None:
        """A `KeyboardInterrupt` can strike anywhere. Leave nobody waiting for this thread."""
        with self._lock:
            self._committers = deque(each for each in self._committers if each[2] != get_ident())
            if self._committers and self._committers[0][2] == self._leader:
                self._leader = None  # It was chosen, but perhaps not told.
            for queue in self._consumers:
                self._consumers.forget(queue)
            with suppress(StoreError):
                engine = self._current_engine(None)
                if transaction and transaction.engine is engine:
                    engine.rollback(transaction)
            self._hand_over()
            while self._relay:
                self._open_next()

    @contextmanager
    def one_engine(self) -> Iterator[Engine]:
        """For work in many steps, which cannot go on in the engine that a recovery makes."""
        engine = self.call(lambda engine: engine)
        try:
            yield engine
        except StoreError as error:
            if self._is_closing:
                self.call(Engine.require_running)  # A closed file is no fault of the disk.
            elif engine.was_interrupted:
                raise _undone("call") from error
            raise

    def _current_engine(self, subject: object) -> Engine:
        """Reopen after an interrupt, and carry over a transaction that has not taken anything."""
        if self.engine.was_interrupted and not self._is_closing:
            self._reopen()
        if isinstance(subject, EngineTransaction) and subject.engine and not subject.removals:
            subject.engine = self.engine
        return self.engine

    def _reopen(self) -> None:
        """The engine's memory is half changed, but its files are as sound as after a kill."""
        self._wake()
        old = self.engine
        old.abandon()
        self._has_reopened = True
        self.engine = Engine(self._disk, old.settings, timer=time.perf_counter)
        self._recovered_commits[old] = self.engine.last_commit

    def close(self) -> None:
        if self.is_forked:
            return
        self._is_closing = True
        if not self._is_inside_call():
            self.call(self._close)
            return
        from threading import Thread

        # The call that was interrupted may hold a lock, and cannot go on before this returns.
        closer = Thread(target=self._close_aside, daemon=False)
        closer.start()
        closer.join(_CLOSE_ASIDE_SECONDS)

    def _is_inside_call(self) -> bool:
        """Tell whether `close` was called by a signal handler that interrupted this manager."""
        frame = sys._getframe(1).f_back
        while frame and not (frame.f_globals is globals() and frame.f_locals.get("self") is self):
            frame = frame.f_back
        return frame is not None

    def _close_aside(self) -> None:
        try:
            self.call(self._close)
        except StoreError:
            # A handler that goes on to exit stops the engine. The next open recovers.
            if not self.engine.was_interrupted:
                raise

    def _close(self, engine: Engine) -> None:
        try:
            for transaction in list(self.open_transactions.values()):
                if transaction.engine is engine and not engine.stopped:
                    engine.rollback(transaction)
        finally:
            engine.close()


def _undone(what: str) -> TransactionError:
    return TransactionError(
        f"An interrupt elsewhere made the store recover, which undid this {what}. "
        "The store goes on working, so run it again."
    )


def _expire(engine: Engine, wall_time: float, now: float) -> Ticket | None:
    engine.require_running()
    return engine.expire(wall_time, now) if engine.next_expiry <= wall_time else None
