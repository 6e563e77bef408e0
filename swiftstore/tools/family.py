"""Telling a store's own backups from whatever else has their names.

A store, and those that are restored or salvaged from it, are a family: their ids begin alike.
"""

import os

from swiftstore.disk.protocols import Disk
from swiftstore.errors import VersionError
from swiftstore.formats.header import STORE_ID_BYTES, Header
from swiftstore.formats.layout import HEADER_BYTES, LOG_FILE, PAGE_FILE
from swiftstore.reader.raw import StoreReader
from swiftstore.recovery.install import holds_store

_FAMILY_BYTES = STORE_ID_BYTES // 2


def new_store_id(ancestor: Header | None = None) -> bytes:
    family = ancestor.store_id[:_FAMILY_BYTES] if ancestor else b""
    return family + os.urandom(STORE_ID_BYTES - len(family))


def header_in(folder: Disk) -> Header | None:
    if not holds_store(folder.names()):
        return None
    with StoreReader(folder) as reader:
        return reader.header


def why_foreign(backups: Disk, name: str, store_id: bytes) -> str | None:
    """Say what a generation is instead, unless it is a backup of this family or the ruin of one."""
    try:
        folder = backups.directory(name)
        header = header_in(folder)
    except NotADirectoryError:
        return "is not a backup"
    except VersionError:
        return "has another format"
    if header is None:
        return None if set(folder.names()) <= {PAGE_FILE, LOG_FILE} else "is not a backup"
    if header.store_id[:_FAMILY_BYTES] != store_id[:_FAMILY_BYTES]:
        return "belongs to another store"
    return None if header.log_bytes == HEADER_BYTES else "has been opened as a store"
