"""Notices native code that uses the real directory, which Python code never reaches.

Every real path gets old times, so that reading or writing it shows. The root itself becomes a
symbolic link, whose time shows even a search for a file that exists only in memory.
"""

import os
from pathlib import Path
from typing import Self

_LONG_AGO = (1, 1)


class NativeUse:
    def __init__(self, root: str) -> None:
        self._root, self._moved = root, f"{root}.real"
        self._marks: dict[str, object] = {}

    def __enter__(self) -> Self:
        os.rename(self._root, self._moved)
        os.symlink(self._moved, self._root)
        paths = [self._root, self._moved]
        for folder, folders, files in os.walk(self._moved):
            paths += (os.path.join(folder, name) for name in folders + files)
        for path in paths:
            os.utime(path, _LONG_AGO, follow_symlinks=False)
        self._marks = {path: _marks(path) for path in paths}
        return self

    def __exit__(self, *_: object) -> None:
        if os.path.islink(self._root):
            os.unlink(self._root)
            os.rename(self._moved, self._root)

    @property
    def start(self) -> Path:
        """A way into the directory that leaves no mark."""
        return Path(self._moved)

    def touched(self) -> str:
        """Something that was used, or nothing."""
        for path, marks in reversed(self._marks.items()):
            if _marks(path) != marks:
                whole = path in (self._root, self._moved)
                return "the root" if whole else os.path.relpath(path, self._moved)
        return ""


def _marks(path: str) -> object:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_atime, status.st_mtime
