"""A store on a disk of its own, outside the history's trace, with the model beside it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from random import Random
from typing import Self

from faultfs import SimDisk, Violation
from stateful.accounts import check_accounts
from stateful.ledger import FIRST_STORE_ID
from stateful.model import Commit, Put, Version
from stateful.observation import (
    Holdings,
    as_stored,
    holds,
    ownership_faults,
    read_raw,
    require_reported,
    served_by,
)
from stateful.words import messages_text, store_text
from swiftstore import LOG_FILE, PAGE_FILE, DamageError, Engine, Settings, StoreError, StoreReader


class ScratchStore:
    """It is new, or it holds `version` and was not closed."""

    def __init__(
        self,
        disk: SimDisk,
        settings: Settings,
        version: Version | None = None,
        store_id: bytes = FIRST_STORE_ID,
    ) -> None:
        self.disk, self.settings, self.now = disk, settings, 0.0
        self.versions = [_after_crash(version or Version())]
        self.engine = open_sound(disk, settings, store_id)

    @property
    def version(self) -> Version:
        return self.versions[-1]

    def copy(self) -> "ScratchStore":
        """Another store, opened on what a kill would leave of this one."""
        return ScratchStore(self.disk.copy(), self.settings, self.version)

    def put(self, puts: Sequence[Put], *, wait: bool = True) -> Self:
        transaction = self.engine.begin()
        for (queue, *properties), alike in groupby(puts, lambda put: (put.queue, *put[2:])):
            bodies = [put.body for put in alike]
            self.engine.put_many(transaction, queue, bodies, *properties)
        self.engine.commit(transaction)
        self._committed(Commit(tuple(puts)), wait)
        return self

    def take(self, queue: str, count: int, keep: int = 0, roll_back: bool = False) -> None:
        """A second transaction holds the first `keep` meanwhile, and then returns them."""
        self.engine.run_interval()
        free = [m for m in self.version.unheld(queue, ()) if not m.has_expired(self.now)]
        holder, taker = self.engine.begin(), self.engine.begin()
        got = [
            as_stored(self.engine.get_many(transaction, queue, limit, self.now))
            for transaction, limit in ((holder, keep), (taker, count))
        ]
        if [*got[0], *got[1]] != free[: keep + count]:
            expected, found = messages_text(free[: keep + count]), messages_text(got[0] + got[1])
            message = "A get gave the wrong messages."
            raise Violation("prefix", message, expected=expected, recovered=found)
        held, taken = (frozenset((queue, m.id) for m in part) for part in got)
        (self.engine.rollback if roll_back else self.engine.commit)(taker)
        self._committed(Commit(returned=taken) if roll_back else Commit(removed=taken), False)
        self.engine.rollback(holder)
        self._committed(Commit(returned=held))

    def purge(self, queue: str, delete: bool = False) -> None:
        self.engine.run_interval()
        (self.engine.delete_queue if delete else self.engine.purge)(queue)
        keys = frozenset((queue, message.id) for message in self.version.unheld(queue, ()))
        deleted = queue if delete and queue in self.version.queues else None
        self._committed(Commit(removed=keys, deleted=deleted))

    def expire(self, queue: str | None = None) -> None:
        self.engine.run_interval()
        self.engine.expire(self.now, queue=queue)
        queues = self.version.queues.items()
        keys = ((q, m) for q, messages in queues if queue in (None, q) for m in messages)
        self._committed(
            Commit(removed=frozenset((q, m.id) for q, m in keys if m.has_expired(self.now)))
        )

    def assume(self, puts: Sequence[Put], commits: int) -> None:
        """The engine has been given these puts directly, in so many commits."""
        number = self.version.number + commits
        self.versions.append(replace(self.version.after(Commit(tuple(puts))), number=number))

    def _committed(self, commit: Commit, wait: bool = True) -> None:
        if commit:
            self.versions.append(self.version.after(commit))
        if wait:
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

    def recover(self, random: Random | None = None) -> None:
        """Kill the store, or with `random` sync it and cut its power. Then require every commit."""
        self.engine.sync() if random else self.engine.run_interval()
        self.disk = self.disk.after_power_loss(random) if random else self.disk.restart()
        self.engine = _recovered(self.disk, self.settings, self.versions[-1:])
        self.versions[-1] = _after_crash(self.version)

    def reopen(self) -> None:
        """Close it and open it again, which leaves every flag as it was."""
        self.engine.close()
        self.engine = open_sound(self.disk, self.settings)
        self.require_served("A clean restart has changed the store.")

    def require_served(self, message: str) -> None:
        self.engine.run_interval()
        if (found := served_by(self.engine)) != (self.version.number, self.version.queues):
            expected = store_text(self.version.number, self.version.queues)
            raise Violation("prefix", message, expected=expected, recovered=store_text(*found))

    def require_sound(self) -> None:
        """Take a checkpoint, and hold the page file and the engine's totals to the model."""
        self.engine.checkpoint()
        check_accounts(self.engine, after_checkpoint=True)
        with StoreReader(self.disk) as reader:
            faults = [*map(str, reader.verify()), *reader.warnings()]
            if self.engine.storage.pages.held is None:
                faults += ownership_faults(reader, self.engine.free_pages())
            found = faults, reader.counts()
        counts = {name: len(messages) for name, messages in self.version.queues.items()}
        require_equal("What a checkpoint has written", found, ([], counts), "sound-files")

    @contextmanager
    def losing_power(self, random: Random, times: int = 1) -> Iterator[None]:
        """What a power loss leaves at some moments of the block must lie between its two ends."""
        self.engine.sync()
        first, start = len(self.versions) - 1, len(self.disk.recording.ops)
        yield
        cuts, allowed = range(start, len(self.disk.recording.ops) + 1), self.versions[first:]
        for cut in random.sample(cuts, min(times, len(cuts))):
            _recovered(self.disk.after_power_loss(random, cut), self.settings, allowed)


def _after_crash(version: Version) -> Version:
    return replace(version, queues=version.after_crash)


def _recovered(disk: SimDisk, settings: Settings, allowed: Sequence[Version]) -> Engine:
    with StoreReader(disk) as reader:
        require_one_of(read_raw(reader), allowed, "sound-files", "The raw files lack a commit.")
    engine = open_sound(disk, settings)
    require_one_of(served_by(engine), allowed, "durable", "A crash cost a commit, or altered one.")
    return engine


def only_synced(disk: SimDisk) -> SimDisk:
    """What a power loss leaves now, if it takes all that it may."""
    return next(disk.worst_power_losses(len(disk.recording.ops)))


def open_sound(disk: SimDisk, settings: Settings, store_id: bytes = FIRST_STORE_ID) -> Engine:
    try:
        return Engine(disk, settings, store_id=store_id)
    except StoreError as error:
        message = f"The store does not open: {type(error).__name__}: {error}"
        raise Violation("opens", message) from error


def open_or_refuse(disk: SimDisk, settings: Settings, *damaged: str) -> Holdings | None:
    """None for a refusal, which must give a place, and name one of the `damaged` files if given."""
    found = _served_or_refusal(disk, settings, damaged)
    return None if isinstance(found, DamageError) else found


def _served_or_refusal(
    disk: SimDisk, settings: Settings, damaged: Sequence[str]
) -> Holdings | DamageError:
    before = disk.copy()
    try:
        return served_by(Engine(disk, settings))
    except DamageError as refusal:
        require_reported(refusal, before)
        is_placed = refusal.file in (PAGE_FILE, LOG_FILE) and isinstance(refusal.offset, int)
        is_named = not damaged or any(
            name in f"{refusal.file} {refusal.problem}" for name in damaged
        )
        if not (is_placed and refusal.problem and is_named):
            raise Violation("honest", f"The error does not name the damage: {refusal}") from refusal
        return refusal


def require_blamed(disk: SimDisk, settings: Settings, name: str, offset: int) -> None:
    """The store must refuse these files, and point at this place."""
    found = _served_or_refusal(disk, settings, [name])
    place = (found.file, found.offset) if isinstance(found, DamageError) else None
    require_equal("The place of the damage", place, (name, offset), "honest")


def require_held(found: Holdings, version: Version, guarantee: str, message: str) -> None:
    if not holds(found, version):
        expected = store_text(version.number, version.queues)
        raise Violation(guarantee, message, expected=expected, recovered=store_text(*found))


def require_one_of(
    found: Holdings, allowed: Sequence[Version], guarantee: str, message: str
) -> Version:
    alike = [each for each in allowed if each.number == found.last_commit] or allowed[-1:]
    nearest = next((each for each in alike if holds(found, each)), alike[0])
    require_held(found, nearest, guarantee, message)
    return nearest


def require_refused(
    kind: type[BaseException], what: str, call: Callable[[], object], guarantee: str = "honest"
) -> None:
    try:
        call()
    except kind:
        return
    raise Violation(guarantee, f"{what} did not raise {kind.__name__}.")


def require_equal(what: str, found: object, expected: object, guarantee: str = "prefix") -> None:
    if found != expected:
        message = f"Not as expected: {what[0].lower()}{what[1:]}."
        raise Violation(guarantee, message, expected=expected, recovered=found)
