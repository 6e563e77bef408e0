"""A directory of backups: adding a generation, and removing the oldest.

A generation is a subdirectory that holds a whole store, with an empty log. It is built under
another name, so one that was cut short never counts.
"""

import errno
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from swiftstore.disk.files import File, lock, run_damage
from swiftstore.disk.protocols import Disk
from swiftstore.disk.real import Place, disk_at
from swiftstore.errors import ArgumentError, StoreExistsError
from swiftstore.formats.header import Header
from swiftstore.formats.layout import BLOCK_BYTES, LOG_FILE, PAGE_FILE, Run
from swiftstore.recovery.install import complete_page_file, holds_store, make_log

DEFAULT_GENERATIONS = 3
_GENERATION = re.compile(r"backup-([0-9]{6,})")
_INCOMPLETE = "backup-incomplete"


class Source(NamedTuple):
    """A checkpoint to copy."""

    header: Header
    pages: File
    runs: list[Run]
    """What is to be read from `pages`."""
    nodes: dict[Run, bytes]
    """What has been read already."""


def is_generation_name(name: str) -> bool:
    return bool(_GENERATION.fullmatch(name))


def generations(place: Place) -> list[str]:
    """The names of the complete backups in a directory, oldest first."""
    return sorted(filter(is_generation_name, disk_at(place).names()), key=_number)


def _number(name: str) -> int:
    return int(name.removeprefix("backup-"))


def check_keep(keep: int) -> None:
    if type(keep) is not int or keep < 1:
        raise ArgumentError(f"The generations to keep must be 1 or more, not {keep!r:.60}.")


def add_generation(source: Source, target: Disk, keep: int) -> Generator[int, None, str]:
    """Yield the size of each run once it is copied, and return the generation's name."""
    if holds_store(target.names()):
        raise StoreExistsError(f"{target} holds a store. Back up to another directory.")
    lock(target)
    try:
        _remove_incomplete(target)
        yield from _build(source, target)
        name = _publish(target)
        _prune(target, keep)
        return name
    except OSError:
        # A disk that has just filled up gets its space back.
        with suppress(OSError):
            _remove_incomplete(target)
        raise
    finally:
        target.unlock()


def _build(source: Source, target: Disk) -> Iterator[int]:
    folder = target.directory(_INCOMPLETE, create=True)
    with File(folder, PAGE_FILE, create=True) as copy:
        copy.device.truncate(source.header.block_count * BLOCK_BYTES)
        for run, data in source.nodes.items():
            copy.write(run.offset, data)
        yield from copy_runs(source.pages, copy, source.runs)
        complete_page_file(copy, source.header)
    make_log(folder, LOG_FILE, source.header)
    # The files must have their names before the directory gets one that counts.
    folder.sync_directory()


def _publish(target: Disk) -> str:
    name = f"backup-{max(map(_number, generations(target)), default=0) + 1:06}"
    target.rename(_INCOMPLETE, name)
    # The new generation must be on disk before it is reported, or an old one is given up.
    target.sync_directory()
    return name


def _prune(target: Disk, keep: int) -> None:
    for name in generations(target)[:-keep]:
        target.rename(name, _INCOMPLETE)
        _remove_incomplete(target)


def _remove_incomplete(target: Disk) -> None:
    """Remove the store's two files and nothing else, and never follow a symbolic link."""
    if _INCOMPLETE not in target.names():
        return
    # An old generation must have lost its name for good before it loses its files.
    target.sync_directory()
    if _remove_unless_it_has_entries(target, _INCOMPLETE):
        return
    folder = target.directory(_INCOMPLETE)
    for name in folder.names():
        if name in (PAGE_FILE, LOG_FILE):
            _remove_unless_it_has_entries(folder, name)
    if not _remove_unless_it_has_entries(target, _INCOMPLETE):
        taken = target.names()
        names = (f"not-a-backup-{number}" for number in count(1))
        target.rename(_INCOMPLETE, next(name for name in names if name not in taken))


def _remove_unless_it_has_entries(disk: Disk, name: str) -> bool:
    try:
        disk.remove(name)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def copy_runs(source: File, target: File, runs: Iterable[Run]) -> Iterator[int]:
    for run, data in source.scan(runs):
        if damage := run_damage(run, data):
            raise damage
        target.write(run.offset, data)
        yield run.size
