"""Keeps the ledger for one life of the store, and compares the store's answers with the model's."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from faultfs import CrashMachine, Violation
from stateful.copies import GENERATIONS_KEPT
from stateful.ledger import BACKUPS, SALVAGED, Copy, Ledger, Life
from stateful.model import Key, Stored, Version
from stateful.observation import Holdings, as_stored
from stateful.words import messages_text, store_text
from swiftstore import FailedError, Message, SalvageReport, StorageError, generations


class Bookkeeper:
    """What the driver of the engine and that of the public calls share."""

    def __init__(self, machine: CrashMachine[Any, Any], ledger: Ledger) -> None:
        self.machine, self.ledger = machine, ledger
        self.now = 0.0
        machine.note(ledger)

    @property
    def visible(self) -> Version:
        return self.ledger.at(self.ledger.acknowledged)

    def note(self, **changes: Any) -> None:
        self.ledger = replace(self.ledger, **changes)
        self.machine.note(self.ledger)

    # The model's answers

    def next_messages(self, queue: str, count: int, held: Collection[Key]) -> tuple[Stored, ...]:
        unheld = self.visible.unheld(queue, held)
        return tuple(message for message in unheld if not message.has_expired(self.now))[:count]

    def expired(self, held: Collection[Key]) -> frozenset[Key]:
        return frozenset(
            (queue, message.id)
            for queue in self.visible.queues
            for message in self.visible.unheld(queue, held)
            if message.has_expired(self.now)
        )

    def compare_get(self, messages: Iterable[Message], expected: tuple[Stored, ...]) -> None:
        if (got := as_stored(messages)) != expected:
            wanted, found = (messages_text(each, flags=True) for each in (expected, got))
            raise Violation(
                "prefix", "A get gave the wrong messages.", expected=wanted, recovered=found
            )

    def compare_store(
        self, served: Holdings, count: Callable[[str], int], held: Collection[Key]
    ) -> None:
        version = self.visible
        is_counted = all(count(name) == len(version.unheld(name, held)) for name in version.queues)
        if served != (version.number, version.queues) or not is_counted:
            raise Violation(
                "prefix",
                "The running store does not hold, or count, what was acknowledged.",
                expected=store_text(version.number, version.queues, flags=True),
                recovered=store_text(*served, flags=True),
            )

    def require_stopped(self, error: StorageError, sync: Callable[[], None]) -> None:
        fault = self.machine.fault
        if fault and fault.kind == "capacity":
            raise Violation("honest", f"A disk that is merely full stopped the store: {error}")
        try:
            sync()
        except FailedError:
            return
        raise Violation("honest", f"The store went on writing after an error: {error}")

    # Copies

    @property
    def last_backup(self) -> Copy | None:
        finished = [copy for copy in self.ledger.copies if copy.finished and copy.is_backup]
        return max(finished, key=lambda copy: copy.path, default=None)

    def has_finished(self, path: str) -> bool:
        return any(copy.finished and copy.path == path for copy in self.ledger.copies)

    def begin_copy(self, path: str, lineage: tuple[Version, ...] = ()) -> None:
        self.note(copies=(*self.ledger.copies, Copy(path, lineage or self.ledger.versions)))

    def finish_copy(self, path: str) -> None:
        last = [copy for copy in self.ledger.copies if copy.path == path][-1]
        self.machine.ack(path)
        self.note(copies=(*self.ledger.copies, replace(last, finished=True)))

    def begin_backup(self) -> None:
        last = max((int(name.rpartition("-")[2]) for name in self._generations()), default=0)
        self.begin_copy(f"{BACKUPS}/backup-{last + 1:06}")

    def finish_backup(self, name: str) -> None:
        self.finish_copy(f"{BACKUPS}/{name}")
        if len(names := self._generations()) > GENERATIONS_KEPT:
            raise Violation("whole-copies", "Too many backups were kept.", recovered=names)

    def _generations(self) -> list[str]:
        disk = self.machine.disk
        with disk.injector.paused():
            return generations(disk.directory(BACKUPS)) if BACKUPS in disk.names() else []

    def finish_salvage(self, report: SalvageReport) -> None:
        if report.complete:
            self.finish_copy(SALVAGED)
        elif not self.machine.failing:
            message = "A sound store was not salvaged whole."
            raise Violation("whole-copies", message, recovered=report)

    @contextmanager
    def restoring(self, store_id: bytes) -> Iterator[str]:
        """Wrap a restore of the last finished backup, and give that generation's name."""
        source = self.last_backup
        assert source
        with self.replacing(store_id, source.lineage, "open"), self.machine.phase("restore"):
            yield source.path.removeprefix(f"{BACKUPS}/")

    @contextmanager
    def replacing(
        self, store_id: bytes, versions: tuple[Version, ...], life: Life
    ) -> Iterator[None]:
        """Inside, a crash may leave this store or the one with these versions; after, only that."""
        number = versions[-1].number
        new = Ledger(
            store_id=store_id,
            versions=versions,
            acknowledged=number,
            durable=number,
            life=life,
            copies=self.ledger.copies,
        )
        self.note(restoring=(*self.ledger.restoring, new))
        yield
        self.ledger = new
        self.machine.note(new)
