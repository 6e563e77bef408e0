"""A commit's way from its ticket to its acknowledgement, and what a failure does to it."""

from collections import deque
from typing import NoReturn

from swiftstore.engine.statistics import Counters
from swiftstore.engine.storage import Storage
from swiftstore.engine.transaction import EngineTransaction, Ticket
from swiftstore.errors import (
    ClosedError,
    DiskFullError,
    FailedError,
    StorageError,
    StoreError,
    TransactionError,
    is_disk_error,
)
from swiftstore.formats.layout import HEADER_BYTES, blocks_for
from swiftstore.formats.record import Operation, encode_operations
from swiftstore.settings import Settings


class Pipeline:
    """The half of `Engine` that knows commits but not transactions."""

    def __init__(self, storage: Storage, settings: Settings, counters: Counters) -> None:
        self.settings = settings
        self.counters = counters
        self.failure: BaseException | None = None
        """What stopped the engine, if anything did."""
        self.recovered_commit: int | None = None
        """For whoever replaces this engine after an interrupt: the last commit that was found."""
        self.closed = False
        self.stopped = False
        """Closed or failed."""
        self._waiting: list[bytearray] = []  # The records of the last tickets, not yet written.
        self._tickets: deque[Ticket] = deque()  # Every commit that is not yet acknowledged.
        self._waiting_since = 0.0
        self._next_positions: dict[bytes, int] = {}
        self._credit_bytes = 0  # Room known to be spare, so that most commits need not ask.
        self._force_sync = settings.force_sync
        self._delay_seconds = settings.group_commit_delay / 1000 if settings.force_sync else 0.0
        self.storage = storage
        self._log = self.storage.log
        self._queues = self.storage.queues
        self._full_offset = min(HEADER_BYTES + settings.checkpoint_size, self._log.mark_limit)

    # Failure

    def require_running(self) -> None:
        if self.closed:
            raise ClosedError("The store is closed. Open it again to use it.")
        if self.failure:
            raise FailedError(
                f"The store stopped after an error ({self.failure!r}). Close it and open it again; "
                "commits that were not acknowledged may or may not be there."
            ) from self.failure

    @property
    def was_interrupted(self) -> bool:
        """It was stopped by something like a `KeyboardInterrupt`, and not by the disk."""
        is_explained = isinstance(self.failure, StoreError | None) or is_disk_error(self.failure)
        return not is_explained

    def fail(self, error: BaseException) -> NoReturn:
        """Stop for good: memory and disk may no longer agree, and only a recovery can tell."""
        self.failure = self.failure or error
        self.stopped = True
        if is_disk_error(error):
            raise StorageError(
                f"The disk failed: {error}. The store has stopped. Close it, mend the cause and "
                "open it again; commits that were not acknowledged may or may not be there."
            ) from error
        raise error

    def guarded(self) -> "_Guard":
        """Stop the engine if the block fails. The hottest paths spell this out, to save a call."""
        self.require_running()
        return _Guard(self)

    def _refuse(self) -> NoReturn:
        self.require_running()
        raise TransactionError(
            "The transaction has ended, or was undone after an interrupt. Begin another."
        )

    # Tickets

    def _end_of_lane(self, address: bytes) -> int:
        lane = self._queues.lanes.get(address)
        return lane.next_position if lane else 0

    def _submit(self, operations: list[Operation], cost: int, now: float) -> Ticket | None:
        if not operations:
            return None
        ticket = Ticket(self._queues.last_commit + len(self._tickets) + 1, operations, cost)
        if not self._waiting:
            self._waiting_since = now
        self._waiting.append(encode_operations(operations))
        self._tickets.append(ticket)
        self.counters.commits += 1
        return ticket

    # Room

    def spare_bytes(self) -> int:
        """Free room that no commit has been promised. Whoever uses some must ask again."""
        self._credit_bytes = 0
        return self.storage.room.spare() - sum(ticket.promised_bytes for ticket in self._tickets)

    def _find_room(self, transaction: EngineTransaction) -> int:
        with self.guarded():
            cost = self._make_room(transaction)
        if cost is None:
            raise DiskFullError(
                "The disk is full, so nothing was put. Take messages out of the store or free "
                "some space, and try again."
            )
        return cost

    def _make_room(self, transaction: EngineTransaction) -> int | None:
        """Return the transaction's cost once that much is spare, or None if it cannot be."""
        pages = self.storage.pages
        may_checkpoint = True
        while True:
            cost, spare = self.storage.room.cost(transaction.puts), self.spare_bytes()
            if cost <= spare:
                self._credit_bytes = spare
                return cost
            # Taking back the pages that gets have freed keeps a steady load from growing the file.
            is_worth_checkpoint = may_checkpoint and pages.retired_count > pages.growth_step // 8
            if not is_worth_checkpoint and pages.grow(blocks_for(cost - spare)):
                continue
            if not (may_checkpoint and (pages.retired_count or self._tickets)):
                return None
            self._checkpoint()
            may_checkpoint = False

    # The log manager

    @property
    def last_commit(self) -> int:
        """The number of the last commit that was acknowledged, or that recovery found."""
        return self._queues.last_commit

    @property
    def pending_count(self) -> int:
        """How many commits are not yet acknowledged."""
        return len(self._tickets)

    def interval_due_at(self) -> float | None:
        """When the waiting commits should be written, or None if there are none."""
        return self._waiting_since + self._delay_seconds if self._waiting else None

    def interval_due(self, now: float) -> bool:
        due_at = self.interval_due_at()
        return due_at is not None and now >= due_at

    def write_log(self) -> None:
        """Step 1: write all waiting commits. If they outgrow the log, a checkpoint takes them."""
        if self.stopped:
            self._refuse()
        group, counters = self._waiting, self.counters
        if not group:
            return
        try:
            self._waiting = []
            counters.groups += 1
            size = len(group)
            if size > 1:
                counters.shared_groups += 1
            if size > counters.largest_group:
                counters.largest_group = size
            if not self._log.append(group, self.storage.pages.block_count):
                self._checkpoint()
            elif self._force_sync:
                self._log.prepare_ahead()
        except BaseException as error:
            self.fail(error)

    def sync_log(self) -> None:
        """Step 2: with `force_sync`, sync what was written. Other threads may commit meanwhile."""
        if self.stopped:
            self._refuse()
        if self._force_sync:
            self._sync_written()

    def _sync_written(self) -> None:
        try:
            if self._log.synced_commit < self._log.written_commit:
                self.counters.log_syncs += 1
                self._log.sync()
        except BaseException as error:
            self.fail(error)

    def acknowledge(self) -> None:
        """Step 3: let the commits that are safe take effect. Checkpoint if the log is full."""
        if self.stopped:
            self._refuse()
        try:
            log, tickets = self._log, self._tickets
            if log.marked_commit < log.synced_commit:
                log.mark()
            safe_commit = log.synced_commit if self._force_sync else log.written_commit
            while tickets and tickets[0].number <= safe_commit:
                ticket = tickets.popleft()
                self._queues.apply(ticket.operations, ticket.number)
                ticket.acknowledged = True
            if log.offset >= self._full_offset:
                self._checkpoint()
        except BaseException as error:
            self.fail(error)

    def run_interval(self) -> None:
        """All three steps, whether or not they are due."""
        self.write_log()
        if self._force_sync:
            self.sync_log()
        self.acknowledge()

    def sync(self) -> None:
        """Make every commit so far durable and acknowledged, in any mode."""
        self.write_log()
        is_synced = self._log.synced_commit == self._log.written_commit
        self._sync_written()
        self.check_files()
        self.acknowledge()
        if is_synced:
            # The call has cost no sync so far, so it can afford one for the mark.
            with self.guarded():
                self._log.sync_mark()

    def check_files(self) -> None:
        """Stop if a file was removed or replaced. A sync and a checkpoint do this themselves."""
        with self.guarded():
            self.storage.check_files()

    def checkpoint(self) -> None:
        """Make every commit so far durable and acknowledged, and empty the log."""
        with self.guarded():
            self._checkpoint()

    def _checkpoint(self, *, clean: bool = False) -> None:
        self.storage.check_files()
        self._waiting = []
        covered, self._tickets = self._tickets, deque()
        for ticket in covered:
            self._queues.apply(ticket.operations, ticket.number)
        self.storage.checkpoint(clean=clean)
        for ticket in covered:
            ticket.acknowledged = True
        self._next_positions.clear()
        self._credit_bytes = 0


class _Guard:
    """No generator, which an interrupt could leave suspended to fail the engine much later."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._pipeline.fail(error)
