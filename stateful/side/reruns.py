"""Work is stopped at each of its calls in turn, and is then recovered or run again."""

import errno
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from faultfs import DiskFault, SimDisk, Violation
from faultfs.trace.operations import Sync, Write
from stateful.copies import renumbered
from stateful.hooks import CHANGES, Interrupt, Trap, hooked, raising
from stateful.ledger import related_id
from stateful.model import Put, Version
from stateful.observation import Holdings, read_raw, served_by
from stateful.scratch import ScratchStore, open_sound, require_equal, require_one_of
from swiftstore import (
    Backup,
    Disk,
    LockedError,
    NoStoreError,
    StorageError,
    StoreExistsError,
    StoreReader,
    generations,
    restore_disk,
    salvage,
)

_NEW_ID = related_id(b"run again")
_PAST_THE_FILE = 70_000

# Two crashes


def stop_each_sync(start: ScratchStore, body: Callable[[int], bytes]) -> None:
    """A kill comes just before a sync, or the sync fails. Then the recovery loses power."""
    bodies = [body(size) for size in (700, _PAST_THE_FILE, 700)]
    for skipped in count():
        for how in ("kill", "fail", "fail and evict"):
            store = start.copy()
            since = len(store.disk.recording.ops)
            store.disk.inject(DiskFault("fsync", "sync", skipped, evicts="evict" in how))
            if (durable := _work_until_an_error(store, bodies)) is None:
                return
            trace = store.disk.trace()
            if how == "kill":
                cut = next(
                    n for n, op in enumerate(trace.ops[since:], since) if _is_failed_sync(op)
                )
                store.disk = SimDisk(trace.base, trace.ops[:cut])
            _lose_power_in_recovery(store, store.versions[durable:])


def _is_failed_sync(op: object) -> bool:
    return isinstance(op, Sync) and op.failed


def _work_until_an_error(store: ScratchStore, bodies: list[bytes]) -> int | None:
    """The index of the last version that was synced before it. None if no error came."""
    durable = 0
    try:
        for number, body in enumerate(bodies):
            store.put([Put("a", body, 4, None)], wait=False)
            # The second commit is taken by a checkpoint, and never passes through the log.
            store.engine.checkpoint() if number == 1 else store.engine.sync()
            durable += 1
        store.engine.close()
    except StorageError:
        return durable
    if any(map(_is_failed_sync, store.disk.recording.ops)):
        raise Violation("honest", "The store went on after a failed sync.")
    return None


def _lose_power_in_recovery(store: ScratchStore, allowed: list[Version]) -> None:
    disk, message = store.disk.restart(), "A second crash cost a commit, or altered one."
    since = len(disk.recording.ops)
    shown = require_one_of(served_by(open_sound(disk, store.settings)), allowed, "durable", message)
    for left in disk.worst_power_losses(since):
        require_one_of(served_by(open_sound(left, store.settings)), allowed, "durable", message)
    for left in disk.worst_power_losses(len(disk.recording.ops)):
        require_one_of(served_by(open_sound(left, store.settings)), [shown], "stable", message)


# Tools


class _Tool(NamedTuple):
    name: str
    target: SimDisk
    """As it is before the first try."""
    run: Callable[[Disk], object]
    read: Callable[[SimDisk], object]
    result: object
    """What `read` gives once the tool has run."""


def run_tools_again(store: ScratchStore) -> None:
    """A try that is killed or fails leaves the old or the new, and the next one finishes."""
    for tool in _tools(store):
        allowed = [tool.read(tool.target), tool.result]
        tool.run(whole := tool.target.copy())
        trace = whole.trace()
        for cut, op in enumerate(trace.ops):
            if not isinstance(op, Write):
                _finish(tool, SimDisk(trace.base, trace.ops[:cut]), allowed)
        for left in whole.worst_power_losses():
            _require_among(tool, left, allowed)
        for error in (OSError(errno.EIO, "a bad sector"), Interrupt()):
            _fail_later_each_time(tool, allowed, error)


def _finish(tool: _Tool, disk: SimDisk, allowed: list[object]) -> None:
    _require_among(tool, disk, allowed)
    try:
        tool.run(disk)
    except StoreExistsError:  # the first try was decided
        _require_among(tool, disk, [tool.result])
    else:
        for left in disk.worst_power_losses(len(disk.recording.ops)):
            _require_among(tool, left, [tool.result])


def _fail_later_each_time(tool: _Tool, allowed: list[object], error: BaseException) -> None:
    disk, trap = tool.target.copy(), Trap((*CHANGES, "names", "open", "directory"))
    for skipped in count():
        trap.set(skipped, raising(error))
        try:
            with suppress(StoreExistsError):
                tool.run(hooked(disk, trap))
        except LockedError as locked:
            message = f"A {tool.name} that failed has kept its lock, and cannot be run again."
            raise Violation("whole-copies", message) from locked
        except (StorageError, Interrupt):
            error.__traceback__ = None
            _require_among(tool, disk, allowed)
        else:
            if trap.clear():
                raise Violation("honest", f"A {tool.name} has passed over {error!r}.")
            _require_among(tool, disk, [tool.result])
            return


def _require_among(tool: _Tool, disk: SimDisk, allowed: list[object]) -> None:
    found = tool.read(disk) in allowed
    require_equal(f"Whether a {tool.name} that was cut short is whole", found, True, "whole-copies")


def _tools(store: ScratchStore) -> Iterator[_Tool]:
    old_store, old_backups, backups = store.disk.copy(), SimDisk(), SimDisk()
    Backup(store.engine, old_backups).finish()
    store.put([Put("b", b"only in the new", 9, 60.0)])
    Backup(store.engine, backups).finish()
    source, whole = store.disk.copy(), Holdings(store.version.number, store.version.after_crash)
    yield _Tool(
        "backup",
        old_backups,
        lambda disk: Backup(store.engine, disk, keep=1).finish(),
        lambda disk: _held(disk.directory(names[-1])) if (names := generations(disk)) else None,
        whole,
    )
    yield _Tool(
        "restore",
        old_store,
        lambda disk: restore_disk(backups, disk, store_id=_NEW_ID, overwrite=True),
        _held,
        whole,
    )
    yield _Tool(
        "salvage",
        SimDisk(),
        lambda disk: salvage(source, disk, store.settings, store_id=_NEW_ID),
        lambda disk: (found := _held(disk)) and renumbered(found.queues),
        renumbered(whole.queues),
    )


def _held(disk: Disk) -> Holdings | None:
    try:
        with StoreReader(disk) as reader:
            found = read_raw(reader)
            require_equal("The damage of a copy", [*map(str, reader.damage)], [], "whole-copies")
    except NoStoreError:
        return None
    return found
