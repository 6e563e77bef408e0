"""Kills one call of a tool, so that the next can meet what it left before any recovery does."""

from swiftstore import BlockDevice, Disk


class Stopped(BaseException):
    """Like a kill, it runs no handler of errors."""


class StoppingDisk:
    """It raises `Stopped` in place of the rename or directory sync that follows `count` others."""

    def __init__(self, disk: Disk, count: int | None) -> None:
        self._disk, self._count = disk, count

    def _count_down(self) -> None:
        if self._count == 0:
            raise Stopped
        if self._count:
            self._count -= 1

    def rename(self, old: str, new: str, /) -> None:
        self._count_down()
        self._disk.rename(old, new)

    def sync_directory(self) -> None:
        self._count_down()
        self._disk.sync_directory()

    def open(self, name: str, /, *, create: bool = False, read_only: bool = False) -> BlockDevice:
        return self._disk.open(name, create=create, read_only=read_only)

    def directory(self, name: str, /, *, create: bool = False) -> Disk:
        return self._disk.directory(name, create=create)

    def names(self) -> list[str]:
        return self._disk.names()

    def remove(self, name: str, /) -> None:
        self._disk.remove(name)

    def lock(self) -> None:
        self._disk.lock()

    def unlock(self) -> None:
        self._disk.unlock()
