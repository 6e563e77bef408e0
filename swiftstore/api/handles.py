"""What an open store hands out: queues and transactions."""

from collections.abc import Iterable, Iterator
from typing import Self
from weakref import ref

from swiftstore.api.manager import Action, LogManager
from swiftstore.engine.core import Engine
from swiftstore.engine.transaction import Body, EngineTransaction
from swiftstore.errors import ArgumentError, DiskFullError, StoreError, TransactionError
from swiftstore.formats.message import DEFAULT_PRIORITY, Message

_FOREVER_SECONDS = 1e18


class Queue:
    """A named queue. Each call is a transaction of its own, committed when it returns."""

    def __init__(self, manager: LogManager, name: str) -> None:
        self.name = name
        self._manager = manager

    def __repr__(self) -> str:
        return f"Queue({self.name!r})"

    def __len__(self) -> int:
        """How many messages a get could take now."""
        self._manager.expire(self.name)
        return self._manager.call(Engine.count, self.name)

    def put(self, body: Body, priority: int = DEFAULT_PRIORITY, ttl: float | None = None) -> None:
        """Add a message. Priority 9 goes first; after `ttl` seconds it is dropped."""
        manager = self._manager
        engine = manager.engine
        transaction = EngineTransaction(engine)
        engine.put(
            transaction, self.name, body, priority, None if ttl is None else _expiry(manager, ttl)
        )
        manager.submit(Engine.commit, transaction)

    def put_many(
        self, bodies: Iterable[Body], priority: int = DEFAULT_PRIORITY, ttl: float | None = None
    ) -> None:
        """Add all of these messages or none."""
        engine = self._manager.engine
        transaction = EngineTransaction(engine)
        engine.put_many(transaction, self.name, bodies, priority, _expiry(self._manager, ttl))
        self._manager.submit(Engine.commit, transaction)

    def get(self, timeout: float | None = 0) -> Message | None:
        """Remove and return the first message. Wait `timeout` seconds for one; None is forever.

        The message is gone when this returns. To keep it until it is handled, use a transaction.
        """
        messages = self.get_many(1, timeout)
        return messages[0] if messages else None

    def get_many(self, limit: int, timeout: float | None = 0) -> list[Message]:
        """Remove and return up to `limit` messages, waiting only for the first."""
        manager = self._manager
        seconds = 0 if timeout == 0 else _seconds(timeout)
        transaction = EngineTransaction(manager.engine)
        try:
            messages = manager.take(transaction, self.name, limit, seconds)
            manager.submit(Engine.commit, transaction)
        except StoreError:
            raise
        except BaseException:
            manager.mend(transaction)
            raise
        return messages

    def browse(self) -> Iterator[Message]:
        """Yield the messages in order without taking them, those held by a transaction too."""
        self._manager.expire(self.name)
        return self._browse()

    def _browse(self) -> Iterator[Message]:
        with self._manager.one_engine() as engine:
            batches = engine.browse_batches(self.name)
            while (batch := self._manager.call(lambda _: next(batches, None))) is not None:
                now = self._manager.clock.time()
                yield from (m for m in batch if m.expires_at is None or m.expires_at > now)

    def purge(self) -> int:
        """Remove every message that no open transaction holds, and return their number."""
        return self._manager.remove(Engine.purge, self.name)

    def delete(self) -> int:
        """Remove the queue, and return how many messages went with it."""
        return self._manager.remove(Engine.delete_queue, self.name)


class Transaction:
    """Puts and gets in any queues that take effect together or not at all.

    Its puts are invisible, to itself too, until it commits. What it gets is held until it ends.
    """

    def __init__(self, manager: LogManager) -> None:
        self._manager = manager
        self._work = EngineTransaction(manager.engine)
        self._reference: ref[object] | None = manager.track(self, self._work)  # None once ended.

    def __enter__(self) -> Self:
        self._require_open()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        if self._reference is None:
            return
        if error_type is None:
            self.commit()
        elif self._is_alive():
            self.rollback()
        else:
            self._end()

    def _is_alive(self) -> bool:
        engine = self._manager.engine
        return self._work.engine is engine and not (engine.stopped or self._manager.is_forked)

    def _require_open(self) -> Engine:
        engine = self._manager.engine
        if self._reference is None or not self._is_alive():
            self._manager.call(Engine.require_running)
            how = "was rolled back after an interrupt" if self._reference else "has ended"
            raise TransactionError(f"The transaction {how}. Begin another.")
        return engine

    def _end(self) -> None:
        reference, self._reference = self._reference, None
        if reference:
            self._manager.untrack(reference)

    def put(
        self, queue: str, body: Body, priority: int = DEFAULT_PRIORITY, ttl: float | None = None
    ) -> None:
        self._require_open().put(self._work, queue, body, priority, _expiry(self._manager, ttl))

    def put_many(
        self,
        queue: str,
        bodies: Iterable[Body],
        priority: int = DEFAULT_PRIORITY,
        ttl: float | None = None,
    ) -> None:
        self._require_open().put_many(
            self._work, queue, bodies, priority, _expiry(self._manager, ttl)
        )

    def get(self, queue: str, timeout: float | None = 0) -> Message | None:
        messages = self.get_many(queue, 1, timeout)
        return messages[0] if messages else None

    def get_many(self, queue: str, limit: int, timeout: float | None = 0) -> list[Message]:
        self._require_open()
        return self._manager.take(self._work, queue, limit, _seconds(timeout))

    def commit(self) -> None:
        """Return once the commit is acknowledged. On a full disk, roll back and raise."""
        self._finish(Engine.commit)

    def rollback(self) -> None:
        """Drop the puts, and return the messages taken to their places with a raised count."""
        self._finish(Engine.rollback)

    def _finish(self, action: Action[EngineTransaction]) -> None:
        self._require_open()
        try:
            self._manager.submit(action, self._work)
        except DiskFullError:
            self._manager.submit(Engine.rollback, self._work)
            raise
        except StoreError:
            raise
        except BaseException:
            self._manager.mend(self._work)
            raise
        finally:
            self._end()


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _expiry(manager: LogManager, ttl: float | None) -> float | None:
    if ttl is None:
        return None
    if not (_is_number(ttl) and ttl > 0):
        raise ArgumentError(f"ttl is a number of seconds above 0, or None, not {ttl!r:.60}.")
    return manager.clock.time() + min(ttl, _FOREVER_SECONDS)


def _seconds(timeout: float | None) -> float:
    if timeout is None:
        return _FOREVER_SECONDS
    if not (_is_number(timeout) and timeout >= 0):
        raise ArgumentError(
            f"timeout is a number of seconds, or None to wait forever, not {timeout!r:.60}."
        )
    return min(timeout, _FOREVER_SECONDS)
