"""Names the line of Python that a reader would hold responsible for a call.

Other interpreters load this file by its path, so it imports nothing of ours.
"""

from __future__ import annotations

import os
import sysconfig
from dis import findlinestarts
from functools import cache
from types import CodeType, FrameType

_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
_STANDARD = (sysconfig.get_path("stdlib") + "/", "<frozen ")
_HARNESS = os.path.dirname(os.path.dirname(__file__)) + "/"
_SYNCS = {"fsync", "fdatasync", "F_FULLFSYNC"}
_CHANGES = (
    "write",
    "pwrite",
    "dump",
    "print",
    "rename",
    "replace",
    "link",
    "unlink",
    "remove",
    "mkdir",
    "makedirs",
    "truncate",
    "ftruncate",
    "O_CREAT",
)
_MAX_HELPER_NAMES, _MAX_HELPER_LINES = 10, 8


def is_source_line(site: str) -> bool:
    """False for a site that names a program, with or without the line that started it."""
    return site.rpartition(":")[2].isdigit()


def site_of(frame: FrameType | None) -> str:
    """The innermost line, such as `store.py:41`, outside the standard library and the harness.

    A thread of a pool may have no such line, and gets its innermost one in the standard library.
    A helper that only syncs is passed over, since its caller says what is synced and why.
    """
    fallback = helper = ""
    while frame is not None:
        name, standard = _classify(frame.f_code.co_filename)
        if name and not standard:
            if helper or not _only_syncs(frame.f_code):
                return f"{name}:{frame.f_lineno}"
            helper = f"{name}:{frame.f_lineno}"
        elif helper:  # its caller is none of the user's code
            break
        if name and not fallback:
            fallback = f"{name}:{frame.f_lineno}"
        frame = frame.f_back
    return helper or fallback


def _only_syncs(code: CodeType) -> bool:
    names = code.co_names
    if _SYNCS.isdisjoint(names) or len(names) > _MAX_HELPER_NAMES:
        return False
    short = len({line for _, line in findlinestarts(code)}) <= _MAX_HELPER_LINES
    return short and not any(name.startswith(_CHANGES) for name in names)


@cache
def _classify(path: str) -> tuple[str, bool]:
    """A short name, empty for the harness's files, and whether it is the standard library's."""
    if path.startswith(_HARNESS) or "/pyfakefs/" in path:
        return "", False
    for folder in _PACKAGE_FOLDERS:
        if folder in path:
            return path.rpartition(folder)[2], False
    return os.path.basename(path), path.startswith(_STANDARD)
