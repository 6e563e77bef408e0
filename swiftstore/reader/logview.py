"""The log's records, and the place where they stop, in a reader's terms."""

from typing import NamedTuple

from swiftstore.formats.message import PRIORITY_COUNT
from swiftstore.formats.record import KIND_NAMES, decode_address, decode_operations
from swiftstore.recovery.logscan import LogScan, Record
from swiftstore.recovery.tail import Tail


class LoggedOperation(NamedTuple):
    kind: str
    """`put`, `remove`, `return` or `delete`."""
    queue: str
    priority: int
    first_id: int
    message_count: int


class LogRecord(NamedTuple):
    offset: int
    size: int
    commit: int
    synced_commit: int
    """The last commit that was known to be synced when this one was written."""
    replayed: bool
    """False for an intact record that lies beyond the place where replay stops."""
    operations: list[LoggedOperation]


class LogStop(NamedTuple):
    offset: int
    kind: str
    """`end`, `torn` (what follows was not shown to be synced, and is dropped) or `damaged`."""
    reason: str


def stop_of(scan: LogScan, tail: Tail) -> LogStop:
    if tail.damage:
        return LogStop(scan.offset, "damaged", tail.damage.problem)
    if tail.dropped:
        return LogStop(scan.offset, "torn", str(tail.dropped))
    reason = "no later record is intact" if scan.count else "no record follows the checkpoint"
    return LogStop(scan.offset, "end", reason)


def describe(record: Record, base_commit: int, *, replayed: bool) -> LogRecord:
    """`base_commit` is the last commit of the checkpoint that the record follows."""
    operations = []
    for kind, address, position, count, _ in decode_operations(record.payload):
        queue, priority = decode_address(address)
        first_id = position * PRIORITY_COUNT + priority
        operations.append(LoggedOperation(KIND_NAMES[kind], queue, priority, first_id, count))
    commit, synced_commit = base_commit + record.ordinal, base_commit + record.synced_count
    size = record.end - record.offset
    return LogRecord(record.offset, size, commit, synced_commit, replayed, operations)
