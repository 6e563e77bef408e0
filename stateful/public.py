"""Drives the store as a program does: by paths and public calls, down to the system calls."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import swiftstore
from faultfs import Crashed, CrashMachine, Violation
from stateful.bookkeeper import Bookkeeper
from stateful.copies import GENERATIONS_KEPT
from stateful.ledger import BACKUPS, FIRST_STORE_ID, OTHER_STORE, SALVAGED, Ledger
from stateful.model import Commit, Key, Put, Stored, Version
from stateful.observation import served_publicly
from stateful.scratch import require_equal
from swiftstore import (
    DiskFullError,
    LockedError,
    RealRuntime,
    Settings,
    StorageError,
    Store,
    StoreError,
    StoreExistsError,
)

_Answer = TypeVar("_Answer")
_TICK_SECONDS = 0.002
_UPTIME_SECONDS = 1000
"""It keeps the two clocks apart, so that a use of the wrong one shows."""


class SteppingClock:
    """Messages age only when a rule says so. Each reading outlasts the group-commit delay."""

    def __init__(self, delay_ms: float) -> None:
        self.now = 0.0
        self._tick_seconds, self._ticks = max(_TICK_SECONDS, delay_ms / 1000), 0

    def time(self) -> float:
        return self.now

    def monotonic(self) -> float:
        self._ticks += 1
        return _UPTIME_SECONDS + self.now + self._ticks * self._tick_seconds

    def sleep(self, seconds: float, /) -> None:
        """No other thread waits for its turn."""


@contextmanager
def _repeatable(store_id: bytes, clock: SteppingClock) -> Iterator[None]:
    """Fix the clock and id that a store takes from the system, and mute its log of torn writes."""
    with (
        patch.object(RealRuntime, "clock", clock),
        patch.object(os, "urandom", lambda count: store_id[-count:]),
        patch.object(logging.getLogger("swiftstore"), "disabled", True),
    ):
        yield


class OpenStore:
    """Closes its store when the process has died, while the recorder still has its descriptors.

    Later, their numbers would be those of other files. So nothing but the machine may keep this.
    """

    def __init__(self, path: Path, settings: Settings) -> None:
        self.clock = SteppingClock(settings.group_commit_delay)
        with _repeatable(FIRST_STORE_ID, self.clock):
            self.store = swiftstore.open(path, **asdict(settings))

    def __del__(self) -> None:
        self._close()

    def _close(self) -> None:
        if store := vars(self).pop("store", None):
            with suppress(StoreError, Crashed):
                store.close()

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """A traceback would keep this object for too long."""
        try:
            yield
        except BaseException:
            self._close()
            raise


class PublicDriver(Bookkeeper):
    """A commit is in the ledger before its call begins, and acknowledged when the call returns."""

    def __init__(
        self, machine: CrashMachine[Any, Any], store: Store, clock: SteppingClock, ledger: Ledger
    ) -> None:
        super().__init__(machine, ledger)
        self._store, self._clock, self._root = store, clock, machine.root

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except DiskFullError:
            raise
        except StorageError as error:
            self.require_stopped(error, self._store.sync)
            raise

    def _commit(self, commit: Commit, call: Callable[[], _Answer]) -> _Answer | None:
        """Return None if a full disk has refused the commit."""
        before, answer = self.ledger, None
        # A transaction that finds the disk full gives back what it has taken.
        undoing = Commit(returned=commit.removed if commit.puts else frozenset())
        undone = self.visible.after(undoing) if undoing else None
        versions = (*before.versions, self.visible.after(commit)) if commit else before.versions
        if commit:
            vouchers = {**before.synced_before, versions[-1].number: before.durable}
            self.note(versions=versions, rolled_back=undone, synced_before=vouchers)
        try:
            with self._calling():
                answer = call()
        except DiskFullError:
            if not (commit.puts and (self.machine.fault or self.machine.failing)):
                raise Violation("honest", "A commit that needs no space was refused.") from None
            versions = (*before.versions, undone) if undone else before.versions
        number = versions[-1].number
        if number > before.acknowledged:
            self.machine.ack(number)
        synced = {"durable": number, "marked": number} if self._store.settings.force_sync else {}
        self.note(versions=versions, rolled_back=None, acknowledged=number, **synced)
        require_equal("The last commit", self._store.last_commit, number)
        return answer

    def _note_durable(self) -> None:
        self.note(durable=self.ledger.acknowledged)

    # Queues and transactions

    def put(self, queue: str, bodies: Sequence[bytes], priority: int, ttl: float | None) -> None:
        handle, commit = self._store.queue(queue), Commit(self._puts(queue, bodies, priority, ttl))
        if len(bodies) == 1:
            self._commit(commit, lambda: handle.put(bodies[0], priority, ttl))
        else:
            self._commit(commit, lambda: handle.put_many(bodies, priority, ttl))

    def _puts(
        self, queue: str, bodies: Sequence[bytes], priority: int, ttl: float | None
    ) -> tuple[Put, ...]:
        expires_at = None if ttl is None else self.now + ttl
        return tuple(Put(queue, body, priority, expires_at) for body in bodies)

    def get(self, queue: str, count: int) -> None:
        handle, expected = self._store.queue(queue), self.next_messages(queue, count, ())
        got = self._commit(
            Commit(removed=_keys(queue, expected)),
            lambda: [handle.get()] if count == 1 else [*handle.get_many(count)],
        )
        self.compare_get(filter(None, got or ()), expected)

    def move(
        self, count: int, bodies: Sequence[bytes], priority: int, ttl: float | None, ending: str
    ) -> None:
        """One transaction that takes from one queue and puts into both."""
        tx, expected = self._store.transaction(), self.next_messages("a", count, ())
        with self._calling():
            got = [tx.get("a")] if count == 1 else [*tx.get_many("a", count)]
        self.compare_get(filter(None, got), expected)
        tx.put("a", bodies[0], priority, ttl)
        tx.put_many("b", bodies[1:], priority, ttl)
        puts = self._puts("a", bodies[:1], priority, ttl) + self._puts(
            "b", bodies[1:], priority, ttl
        )

        def leave_block() -> None:
            with suppress(_GivenUp), tx:
                if ending == "raise":
                    raise _GivenUp

        endings = {"commit": tx.commit, "rollback": tx.rollback, "close": self._store.close}
        taken = _keys("a", expected)
        commit = Commit(puts, taken) if ending in ("commit", "with") else Commit(returned=taken)
        if ending == "close":
            versions = self.ledger.versions
            self.note(versions=(*versions, self.visible.after(commit)) if commit else versions)
            self.close()
        else:
            self._commit(commit, endings.get(ending, leave_block))

    def purge(self, queue: str, delete: bool) -> None:
        handle, keys = self._store.queue(queue), _keys(queue, self.visible.unheld(queue, ()))
        deleted = queue if delete and queue in self.visible.queues else None
        with self.machine.phase("purge"):
            count = self._commit(
                Commit(removed=keys, deleted=deleted), handle.delete if delete else handle.purge
            )
        require_equal("The number of removed messages", count, len(keys))

    def pass_time(self, seconds: float) -> None:
        self.now = self._clock.now = self.now + seconds
        expired = self.expired(())
        count = self._commit(Commit(removed=expired), self._store.expire)
        require_equal("The number of expired messages", count, len(expired))

    def browse(self) -> None:
        store = self._store
        with self._calling():
            self.compare_store(served_publicly(store), lambda name: len(store.queue(name)), ())
        require_equal("The count of messages", store.statistics().messages, self._message_count())

    def _message_count(self) -> int:
        return sum(map(len, self.visible.queues.values()))

    # The whole store

    def sync(self, checkpoint: bool) -> None:
        with self._calling():
            self._store.checkpoint() if checkpoint else self._store.sync()
        self._note_durable()

    def close(self) -> None:
        self.note(life="closing")
        self._store.close()
        number = self.ledger.versions[-1].number
        self.note(life="closed", acknowledged=number, durable=number)

    def open_again(self) -> None:
        with suppress(LockedError):
            self._open_and_close(self._root)
            raise Violation("prefix", "The store was opened while it was open.")

    def create_another(self) -> None:
        """Its directory and the parent of that do not exist yet."""
        self.begin_copy(OTHER_STORE, (Version(),))
        with suppress(DiskFullError):
            self._open_and_close(self._root / OTHER_STORE)
            self.finish_copy(OTHER_STORE)

    def _open_and_close(self, path: Path) -> None:
        with _repeatable(b"some other store", self._clock):
            swiftstore.open(path, **asdict(self._store.settings)).close()

    def back_up(self) -> None:
        self.begin_backup()
        with self.machine.phase("backup"):
            name = self._store.backup(self._root / BACKUPS, GENERATIONS_KEPT)
        self._note_durable()
        self.finish_backup(name)

    def shrink(self) -> None:
        with self.machine.phase("shrink"), self._calling():
            self._store.shrink()

    # The tools for a closed store

    def restore(self, store_id: bytes) -> None:
        with _repeatable(store_id, self._clock), self.restoring(store_id) as generation:
            number = swiftstore.restore(
                self._root / BACKUPS, self._root, generation=generation, overwrite=True
            )
        require_equal("The last restored commit", number, self.visible.number)

    def salvage(self, store_id: bytes) -> None:
        self.begin_copy(SALVAGED)
        with suppress(StoreExistsError, DiskFullError), _repeatable(store_id, self._clock):
            with self.machine.phase("salvage"):
                report = swiftstore.salvage(self._root, self._root / SALVAGED, self._store.settings)
            self.finish_salvage(report)

    def examine(self) -> None:
        report, stats = swiftstore.check(self._root), swiftstore.stats(self._root)
        with swiftstore.inspect(self._root) as inspection:
            damage, records = inspection.damage(), list(inspection.log_records())
        if not self.machine.failing:  # these tools report a read that fails as damage
            counts = {name: len(messages) for name, messages in self.visible.queues.items()}
            require_equal(
                "What check, stats and inspect say of the closed store",
                (report.sound, report.last_commit, report.queues, stats.messages, damage, records),
                (True, self.visible.number, counts, self._message_count(), [], []),
            )


class _GivenUp(Exception):
    """The program's own error, inside a transaction's block."""


def _keys(queue: str, messages: Sequence[Stored]) -> frozenset[Key]:
    return frozenset((queue, message.id) for message in messages)
