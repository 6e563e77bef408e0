"""Making a store of a backup."""

from contextlib import ExitStack

from swiftstore.disk.files import File, Progress, lock
from swiftstore.disk.protocols import Disk
from swiftstore.disk.real import Place, disk_at
from swiftstore.engine.opening import check_store_id
from swiftstore.errors import (
    NoStoreError,
    StoreExistsError,
    storage_errors,
)
from swiftstore.formats.header import Header
from swiftstore.formats.layout import PAGE_FILE, Run
from swiftstore.reader.raw import StoreReader
from swiftstore.recovery.install import holds_store, install, settle_names
from swiftstore.tools.family import header_in, new_store_id
from swiftstore.tools.generations import copy_runs, generations


def restore(
    source: Place,
    target: Place,
    *,
    generation: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> int:
    """Verify a backup, the newest by default, and make it the store in `target`.

    Returns the number of its last commit.
    """
    backups = disk_at(source)
    with storage_errors(f"read the backups in {backups}"):
        # A wrong source should not leave a new, empty target behind.
        ancestor = header_in(choose_generation(backups, generation))
    return restore_disk(
        backups,
        disk_at(target, create=True),
        store_id=new_store_id(ancestor),
        generation=generation,
        overwrite=overwrite,
        progress=progress,
    )


def restore_disk(
    source: Disk,
    target: Disk,
    *,
    store_id: bytes,
    generation: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> int:
    """Verify a backup, then make it the store in `target`. Return its last commit number.

    `source` is a directory of generations, of which the newest is the default, or one of them.
    A crash leaves `target` with the store that it had or with the restored one.
    """
    check_store_id(store_id)
    with storage_errors(f"restore {source} to {target}"), ExitStack() as resources:
        lock(target)
        resources.callback(target.unlock)
        if holds_store(target.names()) and not overwrite:
            raise StoreExistsError(
                f"{target} holds a store. Restore into an empty directory, or ask to overwrite it."
            )
        folder = choose_generation(source, generation)
        header, runs = _verified(folder)
        pages = resources.enter_context(File(folder, PAGE_FILE, read_only=True))
        # An earlier restore that was decided must not lose its new log to this one's.
        settle_names(target)
        # The new id keeps the old store's log from ever passing for this one's.
        restored = header._replace(store_id=store_id)
        install(target, restored, lambda copy: _fill(pages, copy, runs, progress))
        return header.last_commit


def choose_generation(source: Disk, generation: str | None) -> Disk:
    names = generations(source)
    if generation in names or (generation is None and names):
        return source.directory(generation or names[-1])
    if generation is None and holds_store(source.names()):
        return source
    wanted = f"no backup named {generation!r}" if generation else "no complete backup"
    remedy = f"Choose one of {', '.join(names)}." if names else "Check the path."
    raise NoStoreError(f"{source} holds {wanted}. {remedy}")


def _verified(folder: Disk) -> tuple[Header, list[Run]]:
    with StoreReader(folder) as reader:
        for damage in reader.verify():
            damage.remedy = f"The backup in {folder} is damaged. Restore an older generation."
            raise damage
        assert reader.header
        if not reader.header.is_unopened:
            raise NoStoreError(f"{folder} is a store that has been opened. Back it up first.")
        return reader.header, reader.runs()


def _fill(source: File, target: File, runs: list[Run], progress: Progress | None) -> None:
    done, total = 0, sum(run.size for run in runs)
    for size in copy_runs(source, target, runs):
        done += size
        if progress:
            progress(done, total)
