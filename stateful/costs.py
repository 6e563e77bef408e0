"""Measures a mode on a real disk. Syncs are counted at the system call, not by the store."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import swiftstore
from faultfs import Cost
from swiftstore import Settings

_FULL_SYNC = getattr(fcntl, "F_FULLFSYNC", None)


def measured(folder: Path, settings: Settings, threads: int, seconds: float) -> Cost:
    """The syncs that create and close a store are left out. Those of checkpoints count."""
    with (
        TemporaryDirectory(dir=folder) as scratch,
        _syncs() as fixed,
        swiftstore.open(scratch, **vars(settings)) as store,
    ):
        before = len(fixed)
        store.queue("a").put(b"")  # so that the close has pages to write
        del fixed[before:]
    with _syncs() as syncs:
        found = swiftstore.measure(folder, settings, threads, seconds)
    per_commit = max(0, len(syncs) - len(fixed)) / found.commits
    return Cost(threads, found.commits_per_second, per_commit, found.p99_ms)


@contextmanager
def _syncs() -> Iterator[list[int]]:
    """The descriptor of each sync call that any thread makes."""
    made: list[int] = []

    def counting(call: Callable[..., Any], *command: int) -> Callable[..., Any]:
        def counted(fd: int, *arguments: Any) -> Any:
            if arguments[:1] == command:
                made.append(fd)
            return call(fd, *arguments)

        return counted

    with ExitStack() as stack:
        for name in filter(vars(os).__contains__, ("fsync", "fdatasync")):
            stack.enter_context(patch.object(os, name, counting(getattr(os, name))))
        if _FULL_SYNC is not None:
            stack.enter_context(patch.object(fcntl, "fcntl", counting(fcntl.fcntl, _FULL_SYNC)))
        yield made
