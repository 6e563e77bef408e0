"""Putting a new pair of files in place as one step, for creation and for restore.

Both files are built under other names. One rename, to `READY_PAGES`, decides that they are the
store; whoever comes next finishes the other renames.
"""

from collections.abc import Callable
from contextlib import suppress

from swiftstore.disk.files import File
from swiftstore.disk.protocols import Disk
from swiftstore.errors import DamageError, NoStoreError
from swiftstore.formats.header import Header, encode_label
from swiftstore.formats.layout import (
    BLOCK_BYTES,
    LOG_FILE,
    NEW_LOG,
    NEW_PAGES,
    PAGE_FILE,
    READY_PAGES,
)
from swiftstore.recovery.headers import write_log_header, write_page_header


def holds_store(names: list[str]) -> bool:
    """Tell whether a directory holds a store, or what is left of one."""
    return PAGE_FILE in names or LOG_FILE in names or READY_PAGES in names


def current_names(names: list[str]) -> tuple[str, str]:
    """The names that the page file and the log have, also in the midst of an installation."""
    if READY_PAGES not in names:
        return PAGE_FILE, LOG_FILE
    return READY_PAGES, NEW_LOG if NEW_LOG in names else LOG_FILE


def no_store(disk: Disk) -> NoStoreError:
    return NoStoreError(f"{disk} holds no store. Check the path, or create one by opening it.")


def missing_file(name: str) -> DamageError:
    return DamageError(name, 0, "the file is missing")


def install(disk: Disk, header: Header, fill: Callable[[File], None] | None = None) -> None:
    """Make a store of `header`, with the pages that `fill` writes, replacing any that is there."""
    remove_leftovers(disk)
    try:
        with File(disk, NEW_PAGES, create=True) as pages:
            pages.device.allocate(header.block_count * BLOCK_BYTES)
            if fill:
                fill(pages)
            complete_page_file(pages, header)
        make_log(disk, NEW_LOG, header)
    except Exception:
        # A disk that has just filled up gets its space back.
        with suppress(OSError):
            remove_leftovers(disk)
        raise
    adopt_new_files(disk)


def complete_page_file(pages: File, header: Header) -> None:
    write_page_header(pages, header)
    # `opens`: the file must be whole before it gets a name that counts.
    pages.device.sync()


def make_log(disk: Disk, name: str, header: Header) -> None:
    with File(disk, name, create=True) as log:
        log.device.allocate(header.log_bytes)
        log.write(0, encode_label(header.store_id))
        write_log_header(log, header)
        # `opens`: the file must be whole before it gets a name that counts.
        log.device.sync()


def remove_leftovers(disk: Disk) -> None:
    for name in disk.names():
        if name in (NEW_PAGES, NEW_LOG):
            disk.remove(name)


def adopt_new_files(disk: Disk) -> None:
    """Make `NEW_PAGES` and `NEW_LOG`, which must be whole and synced, the store."""
    # `opens`: the new log must have its name before the decision can reach the disk.
    disk.sync_directory()
    disk.rename(NEW_PAGES, READY_PAGES)
    settle_names(disk)


def settle_names(disk: Disk) -> None:
    """Finish an installation that was decided, and make the names durable."""
    names = disk.names()
    if READY_PAGES in names:
        # `opens`: the old log must not be replaced unless the decision is on disk.
        disk.sync_directory()
        if NEW_LOG in names:
            disk.rename(NEW_LOG, LOG_FILE)
        # `opens`: the mark of the decision must not go while the log's rename can still be lost.
        disk.sync_directory()
        disk.rename(READY_PAGES, PAGE_FILE)
    # `durable`: whoever put these files here may have left their names only in the system's cache.
    disk.sync_directory()
