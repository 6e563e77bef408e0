"""A store on a disk of its own, outside the history's trace, with the model beside it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from faultfs import SimDisk, Violation
from stateful.ledger import FIRST_STORE_ID
from stateful.model import Commit, Put, Version
from stateful.observation import Holdings, holds, served_by
from stateful.words import store_text
from swiftstore import Engine, Settings, StoreError


class ScratchStore:
    def __init__(
        self,
        disk: SimDisk,
        settings: Settings,
        version: Version | None = None,
        store_id: bytes = FIRST_STORE_ID,
    ) -> None:
        self.disk, self.settings = disk, settings
        self.versions = [version or Version()]
        self.engine = open_sound(disk, settings, store_id)

    @property
    def version(self) -> Version:
        return self.versions[-1]

    def files(self) -> SimDisk:
        """A copy of what a kill would leave."""
        return SimDisk(self.disk.snapshot())

    def put(self, puts: Sequence[Put], *, wait: bool = True) -> Self:
        transaction = self.engine.begin()
        for queue, body, *properties in puts:
            self.engine.put_many(transaction, queue, [body], *properties)  # type: ignore[arg-type]
        self.engine.commit(transaction)
        self.versions.append(self.version.after(Commit(tuple(puts))))
        if wait:
            self.engine.run_interval()
        return self

    def purge(self, queue: str) -> None:
        if self.engine.purge(queue):
            keys = frozenset((queue, message.id) for message in self.version.queues[queue])
            self.versions.append(self.version.after(Commit(removed=keys)))
        self.engine.run_interval()

    def skip_ahead(self, generation: int, commit: int, position: int) -> None:
        """Set the counters of a drained store, as if so many more checkpoints and puts had come."""
        self.engine.checkpoint()
        storage = self.engine.storage
        storage.header = storage.header._replace(generation=generation - 2)
        storage.queues.last_commit = commit
        for lane in storage.queues.lanes.values():
            lane.next_position = position
        storage.catalog.vacate(0)
        for _ in range(2):  # one for each header of the page file
            storage.checkpoint()
        put_counts = dict.fromkeys(self.version.put_counts, position)
        self.versions = [replace(self.version, number=commit, put_counts=put_counts)]

    def recover(self) -> None:
        """Kill the store, open it again, and require every commit."""
        self.disk = self.disk.restart()
        self.engine = open_sound(self.disk, self.settings)
        require_held(served_by(self.engine), self.version, "durable", "A kill cost a commit.")


def open_sound(disk: SimDisk, settings: Settings, store_id: bytes = FIRST_STORE_ID) -> Engine:
    try:
        return Engine(disk, settings, store_id=store_id)
    except StoreError as error:
        message = f"The store does not open: {type(error).__name__}: {error}"
        raise Violation("opens", message) from error


def require_held(found: Holdings, version: Version, guarantee: str, message: str) -> None:
    if not holds(found, version):
        expected = store_text(version.number, version.queues)
        raise Violation(guarantee, message, expected=expected, recovered=store_text(*found))
