"""The engine: transactions, whole queues, and the end of a store's life."""

from _thread import allocate_lock
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict
from math import inf

from swiftstore.disk.protocols import Disk
from swiftstore.engine.opening import open_files
from swiftstore.engine.pipeline import Pipeline
from swiftstore.engine.statistics import Counters, Statistics
from swiftstore.engine.storage import Storage
from swiftstore.engine.transaction import (
    Body,
    EngineTransaction,
    Ticket,
    cached_lane_address,
    check_queue_name,
    checked_bodies,
    checked_body,
    lane_address,
)
from swiftstore.errors import ArgumentError, BusyError, TooLargeError, storage_errors
from swiftstore.formats.layout import HEADER_BYTES, PAGES_PER_BLOCK
from swiftstore.formats.message import (
    DEFAULT_PRIORITY,
    MAX_DELIVERY_COUNT,
    MAX_MESSAGE_BYTES,
    MAX_TRANSACTION_BYTES,
    Message,
)
from swiftstore.formats.record import DELETE, PUT, RETURN, Content
from swiftstore.formats.segment import MESSAGE_OVERHEAD_BYTES
from swiftstore.settings import Settings


class Engine(Pipeline):
    """A store on any `Disk`, driven step by step. The same calls give the same bytes.

    With `store_id`, a directory without a store gets a new one of that id. Times are seconds, and
    must never go back. `timer` serves only to time checkpoints for the statistics. `sync_lock`
    keeps `sync_log`, the one call that may run beside others, apart from their syncs.
    """

    def __init__(
        self,
        disk: Disk,
        settings: Settings,
        *,
        store_id: bytes | None = None,
        counters: Counters | None = None,
        timer: Callable[[], float] = float,
        sync_lock: AbstractContextManager[object] | None = None,
    ) -> None:
        counters = counters or Counters()
        with storage_errors(f"open the store in {disk}"), ExitStack() as resources:
            files = open_files(disk, settings, store_id, counters, resources)
            storage = Storage(*files, settings, counters, timer, sync_lock or allocate_lock())
            storage.recover(disk)
            self._resources = resources.pop_all()
        super().__init__(storage, settings, counters)

    # Transactions

    def begin(self) -> EngineTransaction:
        return EngineTransaction(self)

    def put(
        self,
        transaction: EngineTransaction,
        queue: str,
        body: Body,
        priority: int = DEFAULT_PRIORITY,
        expires_at: float | None = None,
    ) -> None:
        if type(body) is not bytes or len(body) > MAX_MESSAGE_BYTES:
            body = checked_body(body)
        size = len(body)
        content = (body,), size, inf if expires_at is None else float(expires_at), 0
        self._add(transaction, queue, priority, content, size + MESSAGE_OVERHEAD_BYTES)

    def put_many(
        self,
        transaction: EngineTransaction,
        queue: str,
        bodies: Iterable[Body],
        priority: int = DEFAULT_PRIORITY,
        expires_at: float | None = None,
        delivery_count: int = 0,
    ) -> None:
        if type(delivery_count) is not int or not 0 <= delivery_count <= MAX_DELIVERY_COUNT:
            raise ArgumentError(f"A delivery count is from 0 to {MAX_DELIVERY_COUNT}.")
        listed, size = checked_bodies(bodies)
        content = listed, size, inf if expires_at is None else float(expires_at), delivery_count
        self._add(
            transaction, queue, priority, content, size + len(listed) * MESSAGE_OVERHEAD_BYTES
        )

    def _add(
        self, transaction: EngineTransaction, queue: str, priority: int, content: Content, size: int
    ) -> None:
        # A put changes only its transaction, so it needs no lock and no running engine.
        if transaction.engine is not self:
            self._refuse()
        try:
            address = cached_lane_address(queue, priority)
        except TypeError:
            address = lane_address(queue, priority)  # What cannot be hashed is refused here.
        total = transaction.size + size
        if total > MAX_TRANSACTION_BYTES:
            raise TooLargeError(
                f"A transaction can put at most {MAX_TRANSACTION_BYTES} bytes, counting "
                f"{MESSAGE_OVERHEAD_BYTES} more for each message. Commit, and begin another."
            )
        if size:
            transaction.puts.append((address, content))
            transaction.size = total

    def get(self, transaction: EngineTransaction, queue: str, now: float = 0.0) -> Message | None:
        messages = self.get_many(transaction, queue, 1, now)
        return messages[0] if messages else None

    def get_many(
        self, transaction: EngineTransaction, queue: str, limit: int, now: float = 0.0
    ) -> list[Message]:
        """Hold the first messages that nobody holds and that expire after `now`."""
        if self.stopped or transaction.engine is not self:
            self._refuse()
        if type(queue) is not str or queue not in self._queues.by_name:
            check_queue_name(queue)
        if type(limit) is not int or limit < 0:
            raise ArgumentError(f"The limit must be a whole number from 0 up, not {limit!r:.60}.")
        try:
            return self._queues.take(queue, limit, now, transaction.removals)
        except BaseException as error:
            self.fail(error)

    def commit(self, transaction: EngineTransaction, now: float = 0.0) -> Ticket | None:
        """Queue the commit for the log. A transaction that did nothing gets no ticket.

        After `DiskFullError` the transaction is still open, and should be rolled back.
        """
        if self.stopped or transaction.engine is not self:
            self._refuse()
        cost = 0
        if transaction.puts:
            cost = self.storage.room.cost(transaction.puts)
            if cost > self._credit_bytes:
                cost = self._find_room(transaction)
        try:
            self._credit_bytes -= cost
            transaction.engine = None
            operations = transaction.removals
            for address, content in transaction.puts:
                count, position = len(content[0]), self._next_positions.get(address)
                if position is None:
                    position = self._end_of_lane(address)
                self._next_positions[address] = position + count
                operations.append((PUT, address, position, count, content))
            return self._submit(operations, cost, now)
        except BaseException as error:
            self.fail(error)

    def rollback(self, transaction: EngineTransaction, now: float = 0.0) -> Ticket | None:
        """Drop the puts. Messages taken come back, counted, when the ticket is acknowledged."""
        if self.stopped or transaction.engine is not self:
            self._refuse()
        with self.guarded():
            transaction.engine = None
            return self._submit([(RETURN, *each[1:]) for each in transaction.removals], 0, now)

    # The end

    def close(self, *, possibly_delivered: bool = False) -> None:
        """Checkpoint, unless the engine has failed, and let go of the files.

        Open transactions vanish. If one held a message, or with `possibly_delivered`, the next
        open flags every message as it does after a crash.
        """
        try:
            if not self.stopped:
                with self.guarded():
                    self._checkpoint(clean=not (possibly_delivered or self._holds_messages()))
        finally:
            self.abandon()

    def _holds_messages(self) -> bool:
        held = sum(lane.stored_count - lane.ready_count for lane in self._queues.lanes.values())
        operations = (each for ticket in self._tickets for each in ticket.operations)
        return held > sum(count for kind, _, _, count, _ in operations if kind != PUT)

    def abandon(self) -> None:
        """Let go of the files without writing, as a killed process does."""
        self.closed = self.stopped = True
        self._resources.close()

    # Whole queues

    def queue_names(self) -> list[str]:
        """A queue exists from its first acknowledged put until it is deleted."""
        self.require_running()
        return sorted(self._queues.by_name)

    def count(self, queue: str) -> int:
        """How many messages nobody holds, with the expired ones that `expire` has not removed."""
        self.require_running()
        return sum(lane.ready_count for lane in self._queues.by_name.get(queue, ()))

    def take_refilled_queues(self) -> Iterable[str]:
        """The queues that messages have come or returned to since the last call."""
        refilled, self._queues.refilled = self._queues.refilled, {}
        return refilled

    def browse(self, queue: str) -> Iterator[Message]:
        """Yield every stored message in the order of gets, held and expired ones too."""
        for messages in self.browse_batches(queue):
            yield from messages

    def browse_batches(self, queue: str) -> Iterator[list[Message]]:
        """The same in lists. Transactions may run between them; later puts are left out."""
        self.require_running()
        ends = [(lane.address, lane.next_position) for lane in self._queues.by_name.get(queue, ())]
        for address, end in ends:
            position = 0
            while position < end:
                self.require_running()
                try:
                    messages, position = self._queues.browse_step(address, position, end)
                except BaseException as error:
                    self.fail(error)
                yield messages

    @property
    def next_expiry(self) -> float:
        """Before this time `expire` has nothing to do."""
        return self._queues.next_expiry

    def expire(
        self, until: float, now: float | None = None, queue: str | None = None
    ) -> Ticket | None:
        """Commit the removal of every message that has expired by `until` and that nobody holds.

        Give `now` if the group-commit delay runs on another clock than expiry does, and `queue` to
        leave the other queues alone.
        """
        with self.guarded():
            removals = self._queues.take_expired(until, queue)
            return self._submit(removals, 0, until if now is None else now)

    def purge(self, queue: str, now: float = 0.0) -> Ticket | None:
        """Commit the removal of every acknowledged message of the queue that nobody holds."""
        check_queue_name(queue)
        with self.guarded():
            self.counters.purges += 1
            return self._submit(self._queues.take_all(queue), 0, now)

    def delete_queue(self, queue: str, now: float = 0.0) -> Ticket | None:
        """Run an interval, then commit the removal of the queue with its messages and its ids."""
        check_queue_name(queue)
        self.run_interval()
        lanes = self._queues.by_name.get(queue)
        if not lanes:
            return None
        if any(lane.ready_count < lane.stored_count for lane in lanes):
            raise BusyError(f"An open transaction holds messages of {queue!r}. End it first.")
        with self.guarded():
            self.counters.purges += 1
            self._queues.take_all(queue)
            self._next_positions.update((lane.address, 0) for lane in lanes)
            count = sum(lane.stored_count for lane in lanes)
            return self._submit([(DELETE, lanes[0].address, 0, count, None)], 0, now)

    # Looking on

    def free_pages(self) -> set[int]:
        """The pages that may be written. Those freed since the last checkpoint are not yet."""
        return self.storage.pages.free_pages()

    def statistics(self) -> Statistics:
        pages = self.storage.pages
        free_count = pages.free_count + pages.retired_count
        return Statistics(
            **asdict(self.counters),
            last_commit=self.last_commit,
            queues=len(self._queues.by_name),
            messages=sum(lane.stored_count for lane in self._queues.lanes.values()),
            pages=pages.block_count * PAGES_PER_BLOCK,
            pages_used=(pages.block_count - free_count) * PAGES_PER_BLOCK,
            pages_free=free_count * PAGES_PER_BLOCK,
            pages_cached=self.storage.cache.page_count,
            log_bytes=self._log.offset - HEADER_BYTES,
        )
