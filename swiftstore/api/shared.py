"""One engine behind one lock: calls, recovery from an interrupt, and the end."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Concatenate, ParamSpec, TypeVar
from weakref import ref

from swiftstore.api.forks import ProcessBound
from swiftstore.api.runtime import Runtime
from swiftstore.api.waiting import Sleepers
from swiftstore.disk.protocols import Disk
from swiftstore.engine.core import Engine
from swiftstore.engine.transaction import EngineTransaction
from swiftstore.errors import StoreError, TransactionError
from swiftstore.settings import Settings

_P = ParamSpec("_P")
_T = TypeVar("_T")
_CLOSE_ASIDE_SECONDS = 1.0


class _Caller:
    def __init__(self) -> None:
        self.is_inside = False
        """This thread may hold a lock that `close` needs."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.caller = _Caller()  # A thread-local is slow to set, so each call only reads it once.


class SharedEngine(ProcessBound):
    """An interrupt is any exception but a `StoreError`. A signal handler can raise one anywhere.

    Invariants:

    1. `_lock` guards the engine and all fields here. Without it a thread may only fill its own
       transaction, sync the log, set a flag that is never cleared, and read a field whose stale
       value is corrected under the lock.
    2. A lock is held only by a `with`, so an interrupt releases it. A sleeper's bell is no such
       lock: it guards nothing.
    3. Whoever may have acknowledged a commit or stopped the engine wakes the sleepers before it
       lets go of `_lock`.
    4. An interrupted call ends with `mend`, which does what the thread owed to the others.
    5. An engine that an interrupt has stopped is replaced by the next holder of `_lock`.
    """

    def __init__(
        self, disk: Disk, settings: Settings, runtime: Runtime, store_id: bytes | None
    ) -> None:
        super().__init__(runtime.new_lock())
        self.clock = runtime.clock
        self._runtime = runtime
        self._disk = disk
        self._thread = _PerThread()
        self._sleepers = Sleepers(runtime)
        self._open_transactions: dict[ref[object], EngineTransaction] = {}
        self._has_reopened = False
        self._is_closing = False
        self.engine = self._open(settings, store_id)

    def __del__(self) -> None:
        if hasattr(self, "engine") and not (self.is_forked or self.engine.closed):
            self.engine.abandon()
            warnings.warn("A store was never closed.", ResourceWarning, stacklevel=1)

    def _open(self, settings: Settings, store_id: bytes | None) -> Engine:
        timer, sync_lock = self.clock.monotonic, self._runtime.new_lock()
        return Engine(self._disk, settings, store_id=store_id, timer=timer, sync_lock=sync_lock)

    def call(
        self, action: Callable[Concatenate[Engine, _P], _T], *args: _P.args, **keywords: _P.kwargs
    ) -> _T:
        """Run something on the engine that leaves no commit of its own waiting."""
        caller = self._thread.caller
        try:
            caller.is_inside = True
            with self._lock:
                try:
                    return action(self._current_engine(None), *args, **keywords)
                finally:
                    self._sleepers.wake(self.engine)
        except StoreError:
            raise
        except BaseException:
            self.mend(None)
            raise
        finally:
            caller.is_inside = False

    # Interrupts

    def mend(self, transaction: EngineTransaction | None) -> None:
        """Roll back an interrupted call's transaction, and leave nobody waiting for its thread."""
        caller = self._thread.caller
        try:
            caller.is_inside = True
            with self._lock:
                self._sleepers.wake_all()
                with suppress(StoreError):
                    engine = self._current_engine(None)
                    if transaction and transaction.engine is engine:
                        engine.rollback(transaction)
                    if engine.pending_count:
                        engine.run_interval()
        finally:
            caller.is_inside = False

    def _current_engine(self, subject: object) -> Engine:
        """Reopen after an interrupt, and carry over a transaction that has not taken anything."""
        if self.engine.stopped and self.engine.was_interrupted and not self._is_closing:
            self._reopen()
        if isinstance(subject, EngineTransaction) and subject.engine and not subject.removals:
            subject.engine = self.engine
        return self.engine

    def _reopen(self) -> None:
        """The engine's memory is half changed, but its files are as sound as after a kill."""
        self._sleepers.wake_all()
        old = self.engine
        old.abandon()
        self._disk.unlock()  # A second interrupt may have struck an earlier try while it held this.
        self._has_reopened = True
        new = self._open(old.settings, None)
        self.engine, old.recovered_commit = new, new.last_commit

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
                raise undone("call") from error
            raise

    # The end

    def close(self) -> None:
        if self.is_forked:
            return
        self._is_closing = True
        if not self._thread.caller.is_inside:
            self.call(self._close)
            return
        # A signal handler has interrupted a call, which keeps its locks until the handler ends.
        closed = self._runtime.new_lock()
        closed.acquire()
        self._runtime.start_thread(lambda: self._close_aside(closed.release))
        closed.acquire(timeout=_CLOSE_ASIDE_SECONDS)

    def _close_aside(self, on_end: Callable[[], None]) -> None:
        try:
            self.call(self._close)
        except StoreError:
            # A handler that goes on to exit stops the engine. The next open recovers.
            if not self.engine.was_interrupted:
                raise
        finally:
            on_end()

    def _close(self, engine: Engine) -> None:
        try:
            for transaction in self._open_transactions.values():
                if transaction.engine is engine and not engine.stopped:
                    engine.rollback(transaction)
        finally:
            engine.close()


def undone(what: str) -> TransactionError:
    return TransactionError(
        f"An interrupt elsewhere made the store recover, which undid this {what}. "
        "The store goes on working, so run it again."
    )
