"""Backing up a store while it is in use."""

from collections.abc import Generator
from contextlib import closing

from swiftstore.disk.files import READ_BYTES, File, Progress
from swiftstore.disk.protocols import Disk
from swiftstore.disk.real import Place, disk_at
from swiftstore.engine.core import Engine
from swiftstore.errors import ArgumentError, BusyError, storage_errors
from swiftstore.formats.layout import HEADER_BYTES
from swiftstore.reader.offline import reading, require_sound
from swiftstore.recovery.install import current_names
from swiftstore.tools.family import require_own_generations
from swiftstore.tools.generations import (
    DEFAULT_GENERATIONS,
    Source,
    add_generation,
    check_keep,
    generations,
)


class Backup:
    """A backup of the store as it is now. Making one takes a checkpoint.

    Call `step` until it returns True, or `abort`. The engine may be used between the steps, and
    by another thread during them. A failure ends the backup and leaves the engine working.
    """

    def __init__(
        self,
        engine: Engine,
        target: Disk,
        keep: int = DEFAULT_GENERATIONS,
        *,
        step_bytes: int = 8 * READ_BYTES,
    ) -> None:
        check_keep(keep)
        engine.require_running()
        self._pages = engine.storage.pages
        if self._pages.held is not None:
            raise BusyError("A backup of this store is running. Wait for it to end.")
        engine.counters.backups += 1
        engine.checkpoint()
        self._engine = engine
        self._target = target
        self._step_bytes = step_bytes
        self.last_commit = engine.last_commit
        self.name = ""
        """The generation's name, once it is complete."""
        # Consumers may take any of these messages before the backup is restored.
        header = engine.storage.header._replace(log_bytes=HEADER_BYTES, clean=False)
        runs = engine.storage.catalog.message_runs()
        with engine.guarded():
            # Holding the catalog's pages instead would use up the reserve of a full disk.
            nodes = {
                run: self._pages.file.read_run(run) for run in engine.storage.catalog.own_runs()
            }
        self.done_bytes = 0
        self.total_bytes = sum(run.size for run in runs)
        self._steps = self._copy(Source(header, self._pages.file, runs, nodes), keep)
        self._pages.held = frozenset(runs)
        self._ended = False

    def step(self) -> bool:
        """Do some more, and return whether the backup is complete."""
        try:
            self._engine.require_running()
            if self._ended and not self.name:
                raise ArgumentError("This backup was given up. Start another.")
            with storage_errors(f"back up to {self._target}"):
                self._copy_some()
        except BaseException:
            self.abort()
            raise
        return self._ended

    def _copy_some(self) -> None:
        pause_at = min(self.done_bytes + self._step_bytes, self.total_bytes)
        for size in self._steps:
            self.done_bytes += size
            if self.done_bytes >= pause_at:
                return
        self.abort()

    def finish(self, progress: Progress | None = None) -> str:
        """Take all remaining steps, and return the generation's name."""
        try:
            while not self.step():
                if progress:
                    progress(self.done_bytes, self.total_bytes)
        finally:
            self.abort()
        return self.name

    def abort(self) -> None:
        """Stop, and let the store reuse its pages. The next backup removes what is left."""
        if not self._ended:
            self._ended = True
            self._pages.held = None
            self._steps.close()

    def _copy(self, source: Source, keep: int) -> Generator[int, None, None]:
        self.name = yield from add_generation(source, self._target, keep)


def back_up_unopened(
    place: Place, backups: Place, keep: int, progress: Progress | None = None
) -> tuple[str, int] | None:
    """Copy a store that was never opened, only reading it, since it may be a backup itself.

    Return the generation's name and last commit, or None if the store has been opened.
    """
    check_keep(keep)
    store = disk_at(place)
    with reading(store) as reader, storage_errors(f"back up to {backups}"):
        header = reader.header
        if not (header and header.is_unopened):
            return None
        require_sound(reader)
        target = disk_at(backups, create=True)
        require_own_generations(target, header.store_id)
        runs, done = reader.runs(), 0
        total = sum(run.size for run in runs)
        with (
            File(store, current_names(store.names())[0], read_only=True) as pages,
            closing(add_generation(Source(header, pages, runs, {}), target, keep)) as steps,
        ):
            for size in steps:
                done += size
                if progress:
                    progress(done, total)
        return generations(target)[-1], header.last_commit
