"""The public calls that the threads make, each checked against the model as it returns."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from hashlib import shake_128
from itertools import count
from math import inf
from typing import Any

from faultfs import CrashMachine, Violation
from stateful.threaded_model import Commit, Entry, Get, Holdings, Promises, passed_over, text
from swiftstore import (
    ClosedError,
    Disk,
    DiskFullError,
    FailedError,
    Message,
    StorageError,
    Store,
    StoreError,
    StoreReader,
    Transaction,
)

BACKUPS = "backups"
DELAY_SECONDS = 0.005
"""The group-commit delay."""


def holdings_of(store: Store) -> Holdings:
    return tuple((name, m.body) for name in store.queues() for m in store.queue(name).browse())


def backup_holdings(folder: Disk) -> Holdings:
    with StoreReader(folder) as reader:
        found = tuple(
            (name, m.body) for name in sorted(reader.counts()) for m in reader.messages(name)
        )
        if reader.damage:
            raise Violation("whole-copies", f"A finished backup is damaged: {reader.damage[0]}")
    return found


@dataclass(eq=False)
class _Call:
    name: str
    began: int
    waits_on: str = ""
    """The queue of a get that may still be waiting for a message."""
    timeout: float = 0
    idle_seconds: float = 0
    """How long it has waited while no thread could run. A stall may make it take longer."""
    was_waiting: float = inf
    """The first tick at which it was seen to wait while no thread could run."""


class Calls:
    """Those of one process. A method is one step of a thread's script."""

    def __init__(
        self, machine: CrashMachine[Any, Any], promises: Promises, serials: Iterator[int]
    ) -> None:
        self._machine, self._threads, self._serials = machine, machine.threads, serials
        self._store: Store = machine.store
        self._queues = {name: self._store.queue(name) for name in "abc"}
        self._ticks = count(1)
        self._running: list[_Call] = []
        self._gets: list[Get] = []
        self._checked_gets = 0
        self._backups: dict[str, tuple[int, Promises]] = {}
        self._is_closing = self._has_failed = False
        self.is_closed = self.has_erred = False
        self.promises = promises
        self._note()

    def run(self, script: Iterable[tuple[Any, ...]]) -> None:
        """A thread stops at its first error."""
        try:
            for name, *arguments in script:
                getattr(self, name)(*arguments)
                # A preempted thread then misses one call of each other thread, and not all.
                self._threads.sleep(0)
        except ClosedError:
            if not self._is_closing:
                raise
        except (StoreError, OSError) as error:
            self.has_erred = True
            if not self._machine.failing:
                raise
            fault = self._machine.fault
            if self._has_failed and fault and fault.kind == "capacity":
                message = f"A disk that is merely full stopped the store: {error}"
                raise Violation("honest", message) from error

    # Messages

    def put(self, queue: str, size: int) -> None:
        (entry,) = entries = self._new(queue, size, 1)
        with self._committing(f"put({text(entries)})", puts=entries):
            self._queues[queue].put(entry[1])

    def put_many(self, queue: str, size: int, number: int) -> None:
        entries = self._new(queue, size, number)
        with self._committing(f"put_many({text(entries)})", puts=entries):
            self._queues[queue].put_many(body for _, body in entries)

    def get(self, queue: str, limit: int, timeout: float) -> None:
        name = f"get_many({queue!r}, {limit}, timeout={timeout})"
        with self._committing(name, queue, timeout, may_take=(queue,) * limit) as began:
            get = self._begin_get(queue, limit)
            self._end_get(
                get, timeout, self._threads.now, self._queues[queue].get_many(limit, timeout)
            )
            self._change(began, taken=get.entries, may_take=())

    def move(self, queue: str, timeout: float) -> None:
        """One transaction takes a message, and puts one into each queue."""
        with self._transaction() as transaction:
            get = self._hold(transaction, queue, timeout)
            entries = self._new("a", 20, 1) + self._new("b", 20, 1)
            for entry in entries:
                transaction.put(*entry)
            with self._committing(f"commit({text(entries)})", puts=entries, taken=get.entries):
                transaction.commit()

    def roll_back(self, queue: str, timeout: float, hold_seconds: float) -> None:
        with self._transaction() as transaction:
            get = self._hold(transaction, queue, timeout)
            self.sleep(hold_seconds)
            get.ending = next(self._ticks)
            with self._calling("rollback()"):
                transaction.rollback()
            get.gave_back = next(self._ticks)

    def browse(self, queue: str) -> None:
        before = self.promises
        with self._calling(f"browse({queue!r})"):
            seen = self._shown(queue, self._queues[queue].browse())
        commits = self.promises.commits
        gone = {e for c in before.commits if c.acknowledged < inf for e in c.taken}
        owed = {e for e in before.acknowledged if e[0] == queue}
        missing = owed.difference(seen, *(commit.taken for commit in commits))
        if gone.intersection(seen) or len(missing) > sum(c.may_take.count(queue) for c in commits):
            self._wrong("A browse gave the wrong messages.", seen)

    # The whole store

    def sync(self) -> None:
        with self._syncing("sync()"):
            self._store.sync()

    def checkpoint(self) -> None:
        with self._syncing("checkpoint()"):
            self._store.checkpoint()

    def shrink(self) -> None:
        with self._syncing("shrink()"):
            self._store.shrink()

    def back_up(self) -> None:
        folder = self._machine.disk.directory(BACKUPS, create=True)
        self._machine.disk.sync_directory()
        with self._syncing("backup()", stops_store=False) as began:
            name = self._store.backup(folder, keep=2)
        if name in self._backups:
            raise Violation("whole-copies", f"Two backups were given the name {name}.")
        self._backups[name] = began, self.promises

    def close(self) -> None:
        self._is_closing = True
        with self._calling("close()"):
            self._store.close()
        self.is_closed = True
        if not self._machine.failing:  # a store that has failed closes without a checkpoint
            self._note(synced=next(self._ticks))

    def sleep(self, seconds: float) -> None:
        if seconds:
            self._threads.sleep(seconds)

    # Checks that look at all threads

    def check_waiters(self, idle_seconds: float) -> None:
        """Every thread waits. A call may wait only for the group-commit delay, or for a message."""
        tick, is_long = next(self._ticks), idle_seconds > 1.1 * DELAY_SECONDS
        may_delay = self._machine.mode == "group-commit" and not is_long
        for call in self._running:
            call.was_waiting = min(call.was_waiting, tick)
            call.idle_seconds += idle_seconds
            if self.is_closed or self._has_failed:
                why = "the store has stopped"
            elif not call.waits_on and not may_delay:
                why = "there is nothing to wait for"
            elif not call.waits_on and call.was_waiting < self.promises.synced:
                why = "its commit has been synced"
            elif is_long and call.idle_seconds > call.timeout + 2 * DELAY_SECONDS:
                why = "its timeout has passed"
            elif is_long and (free := self._free(call.waits_on)):
                why = f"it could have {text(free)}"
            else:
                continue
            raise Violation("works", f"A lost wake-up: {call.name} still waits, although {why}.")

    def check_at_rest(self) -> None:
        """All threads have ended, so it is now known what each get has held."""
        # A get that has raised may have held any message.
        if all(get.returned < inf for get in self._gets):
            for get in self._gets[self._checked_gets :]:
                if entry := passed_over(get, self._gets, self.promises):
                    self._wrong(f"A get passed over {text([entry])}, which was free.", get.entries)
        self._checked_gets = len(self._gets)
        with self._machine.disk.injector.paused():
            self._check_backups()
        if self.is_closed and not self._machine.failing:
            self._note(synced=next(self._ticks))

    def _check_backups(self) -> None:
        if not self._backups:
            return
        folder, name = self._machine.disk.directory(BACKUPS), max(self._backups)
        began, promises = self._backups[name]
        self._backups.clear()
        if name not in folder.names():
            if self.has_erred or self._is_closing:  # newer ones were made, but not reported
                return
            raise Violation("whole-copies", f"{name} was finished, and is gone.", kind="lost")
        held = backup_holdings(folder.directory(name))
        if promises.fewest_lost(held, began) is None or not promises.is_in_order(held):
            message = f"{name} holds what the store never held while it was made."
            expected = text(promises.acknowledged)
            raise Violation("whole-copies", message, expected=expected, recovered=text(held))
        self._note(backups={name: held})

    def _free(self, queue: str) -> list[Entry]:
        if any(get.returned == inf for get in self._gets) and self.has_erred:
            return []
        held = {entry for get in self._gets if get.gave_back == inf for entry in get.entries}
        return [e for e in self.promises.acknowledged if e[0] == queue and e not in held]

    # Keeping the model

    @contextmanager
    def _calling(
        self, name: str, waits_on: str = "", timeout: float = 0, stops_store: bool = True
    ) -> Iterator[int]:
        call = _Call(name, next(self._ticks), waits_on, timeout)
        had_stopped = self._has_failed or self.is_closed
        self._running.append(call)
        self._threads.say(f"calls {name}")
        try:
            yield call.began
        except StoreError as error:
            self._threads.say(f"gets {type(error).__name__}")
            stops = isinstance(error, StorageError) and not isinstance(error, DiskFullError)
            self._has_failed |= isinstance(error, FailedError) or (stops and stops_store)
            raise
        finally:
            self._running.remove(call)
        self._threads.say(f"returns from {name}")
        if had_stopped and name != "close()":
            raise Violation("honest", f"{name} succeeded on a store that had stopped.")

    @contextmanager
    def _committing(
        self, name: str, waits_on: str = "", timeout: float = 0, **effects: Any
    ) -> Iterator[int]:
        with self._calling(name, waits_on, timeout) as began:
            self._note(commits=(*self.promises.commits, Commit(began, **effects)))
            try:
                yield began
            except DiskFullError:
                if not self._has_stopped():
                    self._change(began, puts=(), taken=(), may_take=())
                raise
        self._acknowledge(began)
        self._machine.ack(name)

    def _has_stopped(self) -> bool:
        fault = self._machine.fault
        return fault is not None and fault.kind != "capacity"

    @contextmanager
    def _syncing(self, name: str, stops_store: bool = True) -> Iterator[int]:
        with self._calling(name, stops_store=stops_store) as began:
            yield began
        self._note(synced=max(began, self.promises.synced))
        self._machine.ack(name)

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        with self._calling("transaction()"):
            transaction = self._store.transaction()
        with transaction:
            yield transaction

    def _hold(self, transaction: Transaction, queue: str, timeout: float) -> Get:
        with self._calling(f"transaction.get({queue!r}, timeout={timeout})", queue, timeout):
            get = self._begin_get(queue, 1)
            self._end_get(get, timeout, self._threads.now, transaction.get_many(queue, 1, timeout))
        return get

    def _begin_get(self, queue: str, limit: int) -> Get:
        self._gets.append(Get(queue, limit, next(self._ticks)))
        return self._gets[-1]

    def _end_get(self, get: Get, timeout: float, began_at: float, messages: list[Message]) -> None:
        entries = self._shown(get.queue, messages)
        held = {entry for other in self._gets if other.ending == inf for entry in other.entries}
        if held.intersection(entries) and not (self.has_erred or self._machine.failing):
            self._wrong("Two gets were given one message.", entries)
        if len(entries) > get.limit or (not entries and self._threads.now < began_at + timeout):
            self._wrong("A get took too many messages, or gave up before its timeout.", entries)
        get.entries, get.returned = entries, next(self._ticks)
        self._threads.say(f"is given {text(entries)}")

    def _shown(self, queue: str, messages: Iterable[Message]) -> Holdings:
        """A message that anyone has seen counts as acknowledged, even if its put still runs."""
        entries = tuple((queue, message.body) for message in messages)
        places = self.promises.places
        if len(set(entries) & places.keys()) < len(entries) or not self.promises.is_in_order(
            entries
        ):
            self._wrong("Messages came that were never put, twice, or out of order.", entries)
        for began in sorted({places[entry][0].began for entry in entries}):
            self._acknowledge(began)
        return entries

    def _acknowledge(self, began: int) -> None:
        if any(c.began == began and c.acknowledged == inf for c in self.promises.commits):
            self._change(began, acknowledged=next(self._ticks))
            self._note()

    def _change(self, began: int, **changes: Any) -> None:
        commits = (c._replace(**changes) if c.began == began else c for c in self.promises.commits)
        self.promises = replace(self.promises, commits=tuple(commits))

    def _note(self, **changes: Any) -> None:
        if changes:
            self.promises = replace(self.promises, **changes)
        self._machine.note(self.promises)

    def _new(self, queue: str, size: int, number: int) -> Holdings:
        names = [b"#%d " % next(self._serials) for _ in range(number)]
        return tuple((queue, name + shake_128(name).digest(size)) for name in names)

    def _wrong(self, message: str, entries: Holdings) -> None:
        expected = text(self.promises.acknowledged)
        raise Violation("prefix", message, expected=expected, recovered=text(entries))
