"""Online backup into numbered generations.

A generation is a subdirectory that holds a whole store, with an empty log. It is built under
another name, so one that was cut short never counts.
"""

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress

from swiftstore.disk.files import READ_BYTES, File, Progress, lock, run_damage
from swiftstore.disk.protocols import Disk
from swiftstore.disk.real import Place, disk_at
from swiftstore.engine.core import Engine
from swiftstore.errors import (
    ArgumentError,
    BusyError,
    StoreExistsError,
    storage_error,
)
from swiftstore.formats.header import Header
from swiftstore.formats.layout import BLOCK_BYTES, HEADER_BYTES, LOG_FILE, PAGE_FILE, Run
from swiftstore.recovery.install import (
    complete_page_file,
    holds_store,
    make_log,
)

DEFAULT_GENERATIONS = 3
_GENERATION = re.compile(r"backup-([0-9]{6,})")
_INCOMPLETE = "backup-incomplete"


def generations(place: Place) -> list[str]:
    """The names of the complete backups in a directory, oldest first."""
    return sorted(filter(_GENERATION.fullmatch, disk_at(place).names()), key=_number)


def _number(name: str) -> int:
    return int(name.removeprefix("backup-"))


def check_keep(keep: int) -> None:
    if type(keep) is not int or keep < 1:
        raise ArgumentError(f"The generations to keep must be 1 or more, not {keep!r:.60}.")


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
        self._keep = keep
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
        self._steps = self._run(header, nodes, runs)
        self._pages.held = frozenset(runs)
        self._ended = False

    def step(self) -> bool:
        """Do some more, and return whether the backup is complete."""
        try:
            self._engine.require_running()
            if self._ended and not self.name:
                raise ArgumentError("This backup was given up. Start another.")
            if next(self._steps, True):
                self.abort()
        except BaseException as error:
            self.abort()
            if isinstance(error, OSError):
                raise storage_error(f"back up to {self._target}", error) from error
            raise
        return self._ended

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

    def _run(
        self, header: Header, nodes: dict[Run, bytes], runs: list[Run]
    ) -> Generator[bool, None, None]:
        if holds_store(self._target.names()):
            raise StoreExistsError(f"{self._target} holds a store. Back up to another directory.")
        lock(self._target)
        try:
            _remove_incomplete(self._target)
            yield from self._build(header, nodes, runs)
            name = self._publish()
            self._prune()
            self.name = name
        except OSError:
            # A disk that has just filled up gets its space back.
            with suppress(OSError):
                _remove_incomplete(self._target)
            raise
        finally:
            self._target.unlock()

    def _build(self, header: Header, nodes: dict[Run, bytes], runs: list[Run]) -> Iterator[bool]:
        folder = self._target.directory(_INCOMPLETE, create=True)
        with File(folder, PAGE_FILE, create=True) as copy:
            copy.device.truncate(header.block_count * BLOCK_BYTES)
            for run, data in nodes.items():
                copy.write(run.offset, data)
            pause_at = self._step_bytes
            for size in copy_runs(self._pages.file, copy, runs):
                self.done_bytes += size
                if self.done_bytes >= min(pause_at, self.total_bytes):
                    pause_at = self.done_bytes + self._step_bytes
                    yield False
            complete_page_file(copy, header)
        make_log(folder, LOG_FILE, header)
        # The files must have their names before the directory gets one that counts.
        folder.sync_directory()

    def _publish(self) -> str:
        numbers = map(_number, generations(self._target))
        name = f"backup-{max(numbers, default=0) + 1:06}"
        self._target.rename(_INCOMPLETE, name)
        # The new generation must be on disk before it is reported, or an old one is given up.
        self._target.sync_directory()
        return name

    def _prune(self) -> None:
        for name in generations(self._target)[: -self._keep]:
            self._target.rename(name, _INCOMPLETE)
            _remove_incomplete(self._target)


def _remove_incomplete(target: Disk) -> None:
    if _INCOMPLETE not in target.names():
        return
    # An old generation must have lost its name for good before it loses its files.
    target.sync_directory()
    folder = target.directory(_INCOMPLETE)
    for name in folder.names():
        folder.remove(name)
    target.remove(_INCOMPLETE)


def copy_runs(source: File, target: File, runs: Iterable[Run]) -> Iterator[int]:
    for run, data in source.scan(runs):
        if damage := run_damage(run, data):
            raise damage
        target.write(run.offset, data)
        yield run.size
