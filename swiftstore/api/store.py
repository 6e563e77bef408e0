"""The store as programs use it: on real files, with the real clock, from any number of threads."""

import os
from dataclasses import replace
from typing import Any, Self

from swiftstore.api.handles import Queue, Transaction
from swiftstore.api.manager import LogManager
from swiftstore.api.runtime import RealRuntime, Runtime
from swiftstore.disk.files import Progress
from swiftstore.disk.protocols import Disk
from swiftstore.disk.real import Place, disk_at
from swiftstore.engine.core import Engine
from swiftstore.engine.shrink import shrink_steps
from swiftstore.engine.statistics import Statistics
from swiftstore.engine.transaction import check_queue_name
from swiftstore.formats.header import STORE_ID_BYTES
from swiftstore.formats.layout import BLOCK_BYTES
from swiftstore.settings import Settings
from swiftstore.tools.backup import Backup
from swiftstore.tools.family import require_own_generations
from swiftstore.tools.generations import DEFAULT_GENERATIONS, check_keep


def open(
    path: Place,
    *,
    create: bool = True,
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> "Store":
    """Open the store in a directory, recovering it if it was not closed.

    `config` names a SwiftMQ routerconfig.xml. Keywords are `Settings`, and override it.
    """
    if config is None:
        chosen = Settings(**settings)
    else:
        from swiftstore.routerconfig import read_config

        chosen = replace(read_config(config).settings, **settings)
    return Store(disk_at(path, create=create), chosen, create=create)


class Store:
    """An open store. `swiftstore.open` makes a real one; this takes any `Disk` and `Runtime`."""

    def __init__(
        self, disk: Disk, settings: Settings, *, create: bool = True, runtime: Runtime | None = None
    ) -> None:
        self.settings = settings
        runtime = runtime or RealRuntime()
        store_id = runtime.random_bytes(STORE_ID_BYTES) if create else None
        self._manager = LogManager(disk, settings, runtime, store_id)
        self._backup_lock = runtime.new_lock()
        self.dropped = self._manager.engine.storage.dropped
        """What this open has dropped from the log's end as a torn write, or None."""
        if self.dropped:
            import logging

            report = logging.getLogger("swiftstore").warning
            report("In %s, %s. %s.", disk, self.dropped, self.dropped.whereabouts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Roll back the open transactions, checkpoint, and release the directory."""
        self._manager.close()

    def queue(self, name: str) -> Queue:
        """A handle on a queue. The queue itself exists from its first put."""
        check_queue_name(name)
        self._manager.call(Engine.require_running)
        return Queue(self._manager, name)

    def queues(self) -> list[str]:
        """The names of all queues, sorted."""
        return self._manager.call(Engine.queue_names)

    def transaction(self) -> Transaction:
        """Begin a transaction. In a `with` it commits at the end, or rolls back on an error."""
        return Transaction(self._manager)

    def sync(self) -> None:
        """Make every commit so far survive a power loss, also without `force_sync`."""
        self._manager.call(Engine.sync)

    def checkpoint(self) -> None:
        """Write what has changed to the page file, and empty the log."""
        self._manager.call(Engine.checkpoint)

    @property
    def last_commit(self) -> int:
        """The number of the last acknowledged commit."""
        return self._manager.call(lambda engine: engine.last_commit)

    def statistics(self) -> Statistics:
        return self._manager.call(Engine.statistics)

    def expire(self) -> int:
        """Remove the expired messages now, and return their number. Use does this by itself."""
        return self._manager.expire()

    def backup(
        self, path: Place, keep: int = DEFAULT_GENERATIONS, *, progress: Progress | None = None
    ) -> str:
        """Copy the store as it is now into a new generation in `path`, and return its name.

        Other threads go on meanwhile. Only the newest `keep` generations stay.
        """
        self._manager.call(Engine.require_running)
        check_keep(keep)
        target = disk_at(path, create=True)
        with self._backup_lock, self._manager.one_engine() as engine:
            require_own_generations(target, engine.storage.header.store_id)
            return self._manager.call(Backup, target, keep).finish(progress)

    def shrink(self, *, progress: Progress | None = None) -> int:
        """Give free pages back to the file system, and return how many bytes that was."""
        self.expire()
        with self._manager.one_engine() as engine:
            before = engine.storage.pages.block_count
            steps = shrink_steps(engine)
            while reached := self._manager.call(lambda _: next(steps, None)):
                if progress:
                    progress(*reached)
                # The lock is not fair, so without a pause the waiting threads might never get it.
                self._manager.clock.sleep(0)
        return max(0, before - engine.storage.pages.block_count) * BLOCK_BYTES
