"""Telling a store's own backups from whatever else has their names.

A store, and those that are restored or salvaged from it, are a family: their ids begin alike.
"""

import os

from swiftstore.disk.protocols import Disk
from swiftstore.errors import StoreExistsError, VersionError, storage_errors
from swiftstore.formats.header import STORE_ID_BYTES, Header
from swiftstore.formats.layout import LOG_FILE, PAGE_FILE
from swiftstore.reader.raw import StoreReader
from swiftstore.recovery.install import holds_store
from swiftstore.tools.generations import generations

_FAMILY_BYTES = STORE_ID_BYTES // 2


def new_store_id(ancestor: Header | None = None) -> bytes:
    family = ancestor.store_id[:_FAMILY_BYTES] if ancestor else b""
    return family + os.urandom(STORE_ID_BYTES - len(family))


def header_in(folder: Disk) -> Header | None:
    if not holds_store(folder.names()):
        return None
    with StoreReader(folder) as reader:
        return reader.header


def _why_foreign(backups: Disk, name: str, store_id: bytes) -> str | None:
    """Say what a generation is instead, unless it is a backup of this family or the ruin of one."""
    try:
        folder = backups.directory(name)
        header = header_in(folder)
    except NotADirectoryError:
        return "is not a backup"
    except FileNotFoundError:
        return None  # A link that leads nowhere. Removing it in its turn loses nothing.
    except VersionError:
        return "has another format"
    if header is None:
        return None if set(folder.names()) <= {PAGE_FILE, LOG_FILE} else "is not a backup"
    if header.store_id[:_FAMILY_BYTES] != store_id[:_FAMILY_BYTES]:
        return "belongs to another store"
    return None if header.is_unopened else "has been opened as a store"


def require_own_generations(target: Disk, store_id: bytes) -> None:
    """Whatever has a generation's name would be removed in its turn."""
    with storage_errors(f"back up to {target}"):
        for name in generations(target):
            if reason := _why_foreign(target, name, store_id):
                raise StoreExistsError(
                    f"{name} in {target} {reason}, and new backups would replace it. "
                    "Back up to another directory, or move it away."
                )
