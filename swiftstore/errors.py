"""Every error that the store raises on purpose."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeGuard


class StoreError(Exception):
    """The base of all the store's errors."""


class SettingsError(StoreError, ValueError):
    """A setting or a configuration file is wrong."""


class ArgumentError(StoreError, ValueError):
    """A queue name, priority, time or count is not allowed."""


class BodyTypeError(StoreError, TypeError):
    """A message body is not bytes."""


class TooLargeError(StoreError, ValueError):
    """A message or a transaction is over its limit."""


class ClosedError(StoreError):
    """The store was used after `close`."""


class ForkedError(StoreError):
    """The store was used in a child of the process that opened it."""


class TransactionError(StoreError):
    """The transaction has already ended."""


class BusyError(StoreError):
    """An open transaction or a running backup stands in the way."""


class LockedError(StoreError):
    """Someone else has the directory open."""


class NoStoreError(StoreError):
    """The directory holds no store, or no backup."""


class StoreExistsError(StoreError):
    """The directory holds a store that would be overwritten."""


class StorageError(StoreError):
    """The operating system refused a read, write, sync or directory operation."""


class DiskFullError(StorageError):
    """There is no room for more. Nothing was lost, and an open store goes on working."""


class FailedError(StoreError):
    """An earlier error stopped the store. It refuses all work until it is reopened."""


class DamageError(StoreError):
    """A file does not hold what it must, at `offset` bytes into `file`."""

    remedy = "Restore a backup, or copy out what is readable with `swiftstore salvage`."

    def __init__(self, file: str, offset: int, problem: str) -> None:
        super().__init__(file, offset, problem)
        self.file = file
        self.offset = offset
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.file} at byte {self.offset}: {self.problem}. {self.remedy}"


class ForeignFileError(DamageError):
    """A file is not SwiftStore's, belongs to another store, or has lost what would say so."""

    remedy = (
        "It was left untouched. Put the store's own file back or choose another directory; "
        "if it is the store's own, restore a backup or run `swiftstore salvage`."
    )


class VersionError(ForeignFileError):
    """A file has a format version that this release cannot read."""

    remedy = "It was left untouched. Open it with the release of SwiftStore that wrote it."


def is_disk_error(error: BaseException | None) -> TypeGuard[OSError]:
    """A signal handler's `OSError`, such as a `TimeoutError`, says nothing about the disk."""
    if not isinstance(error, OSError):
        return False
    if error.errno is None and isinstance(error, TimeoutError | InterruptedError):
        return False
    return not _has_left_a_signal_handler(error)


def _has_left_a_signal_handler(error: BaseException) -> bool:
    """Python passes a handler the frame that it interrupts, which becomes the handler's caller."""
    entry = error.__traceback__
    while entry:
        frame, entry = entry.tb_frame, entry.tb_next
        for value in frame.f_locals.values() if frame.f_back else ():
            arguments = value if type(value) is tuple else (value,)
            if any(argument is frame.f_back for argument in arguments):
                return True
    return False


def name_file(error: OSError, path: str) -> None:
    """A call on a descriptor does not say which file failed."""
    if is_disk_error(error):
        error.filename = path


def is_disk_full(error: BaseException) -> bool:
    return is_disk_error(error) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def storage_errors(action: str) -> Iterator[None]:
    """Translate the failure of an action that leaves no open store in doubt."""
    try:
        yield
    except OSError as error:
        if not is_disk_error(error):
            raise
        problem = f"Cannot {action}: {error}."
        if isinstance(error, BlockingIOError):
            raise LockedError(f"{problem} Close the store where it is open.") from error
        if is_disk_full(error):
            raise DiskFullError(f"{problem} Free some space and try again.") from error
        raise StorageError(f"{problem} Check the path, its permissions and the disk.") from error
