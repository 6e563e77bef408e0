"""Each `swiftstore` command as a user runs it, start-up included, on a small and a large store."""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import swiftstore
from ci.bench._stores import copy_and_sync, make_store, read_and_checksum, scratch
from ci.bench.harness import Row, command_seconds, interleaved, seconds

COMMAND = Path(sys.executable).with_name("swiftstore")
CONFIG = '<swiftlet name="sys$store"><cache min-size="512"/></swiftlet>'
START, READ, COPY = "python -c pass", "read and checksum page.db", "copy and sync page.db"


def _seconds(path: Path, line: str) -> float:
    """Output is dropped, so that this process's reading of it is not timed."""
    shutil.rmtree(path / "new", ignore_errors=True)
    argv = [str(COMMAND), *line.split()]
    return seconds(lambda: subprocess.run(argv, cwd=path, stdout=subprocess.DEVNULL, check=True))


def _limits(path: Path) -> dict[str, Callable[[], float]]:
    pages = path / "data" / swiftstore.PAGE_FILE

    def copy() -> float:
        (path / "copy").unlink(missing_ok=True)
        return seconds(partial(copy_and_sync, pages, path / "copy"))

    return {
        START: partial(command_seconds, [sys.executable, "-c", "pass"]),
        READ: partial(seconds, partial(read_and_checksum, pages)),
        COPY: copy,
    }


def _row(path: Path, label: str, line: str, limit: str, rounds: int) -> Row:
    times = interleaved({line: partial(_seconds, path, line), limit: _limits(path)[limit]}, rounds)
    work = f"`swiftstore {line}`, {label}"
    return Row(work, times[line] * 1000, "ms", limit, times[limit] * 1000)


LIMIT_WHEN_LARGE = {
    "stats data": READ,
    "check data": READ,
    "inspect data --map --log": READ,
    "put data q message": READ,
    "get data q": READ,
    "queue browse data q --json": READ,
    "backup data backups --keep 1": COPY,
    "restore new backups": COPY,
    "salvage data new": COPY,
}


def _emptying_rows(path: Path, message_count: int) -> Iterator[Row]:
    """Each of these can run only once."""
    half = message_count // 2
    for line, label in (
        (f"get data q --count {half}", f"{message_count:,} messages"),
        ("shrink data", "the first half taken"),
        ("queue purge data q", f"{half:,} messages"),
    ):
        yield _row(path, label, line, COPY, 1)


def rows(quick: bool) -> Iterator[Row]:
    with scratch() as path:
        make_store(path / "data", 100)
        (path / "routerconfig.xml").write_text(CONFIG)
        for line in ("--help", "config routerconfig.xml", *LIMIT_WHEN_LARGE):
            yield _row(path, "100 messages", line, START, 3 if quick else 11)
    message_count = 200_000 if quick else 1_000_000
    with scratch() as path:
        make_store(path / "data", message_count)
        for line, limit in LIMIT_WHEN_LARGE.items():
            yield _row(path, f"{message_count:,} messages", line, limit, 1 if quick else 3)
        yield from _emptying_rows(path, message_count)
