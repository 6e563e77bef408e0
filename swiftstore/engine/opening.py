"""From a directory to a store's two open files: the lock, and creation."""

from contextlib import ExitStack

from swiftstore.disk.files import File, lock
from swiftstore.disk.protocols import Disk
from swiftstore.engine.statistics import Counters
from swiftstore.engine.storage import first_header
from swiftstore.errors import ArgumentError, storage_errors
from swiftstore.formats.header import STORE_ID_BYTES
from swiftstore.formats.layout import BLOCK_BYTES, LOG_FILE, PAGE_FILE
from swiftstore.recovery.install import holds_store, install, missing_file, no_store, settle_names
from swiftstore.settings import Settings


def check_store_id(store_id: bytes) -> None:
    if not isinstance(store_id, bytes) or len(store_id) != STORE_ID_BYTES:
        raise ArgumentError(f"A store id is {STORE_ID_BYTES} bytes, such as from os.urandom.")


def open_files(
    disk: Disk, settings: Settings, store_id: bytes | None, counters: Counters, resources: ExitStack
) -> tuple[File, File]:
    """Return the page file and the log. Leave in `resources` what releases them and the lock."""
    lock(disk)
    resources.callback(disk.unlock)
    if holds_store(disk.names()):
        settle_names(disk)
    elif store_id is None:
        raise no_store(disk)
    else:
        counters.creations += 1
        _create(disk, settings, store_id)
    files = []
    for name in (PAGE_FILE, LOG_FILE):
        try:
            files.append(File(disk, name))
        except FileNotFoundError:
            raise missing_file(name) from None
        resources.callback(files[-1].close)
    return files[0], files[1]


def _create(disk: Disk, settings: Settings, store_id: bytes) -> None:
    check_store_id(store_id)
    header = first_header(store_id, settings)
    size = header.log_bytes + header.block_count * BLOCK_BYTES
    needs = f"{size:,} bytes, as checkpoint_size and initial_page_size ask"
    with storage_errors(f"create a store in {disk} ({needs})"):
        install(disk, header)
