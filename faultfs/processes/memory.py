"""Tells a lack of memory, which says nothing about the code under test, from a failure."""

import errno
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from faultfs.errors import InconclusiveError

REMEDY = "Give the run more memory, lower --workers, or test with less data."

_LAST_WORDS = re.compile(
    r"\b_?\w*MemoryError\b|Cannot allocate memory|std::bad_alloc|memory exhausted"
    r"|memory allocation of \d+ bytes failed"
)
_KILLS = re.compile(r"^oom_kill (\d+)$", re.MULTILINE)


class OutOfMemory(InconclusiveError):
    """Something ran out of memory. The message gives the remedy."""


def ran_out(who: str) -> OutOfMemory:
    return OutOfMemory(f"{who} ran out of memory. {REMEDY}")


def is_exhausted(error: BaseException) -> bool:
    """Whether `error`, or an exception that led to it, is a lack of memory."""
    chain = [error]
    for link in chain:
        if isinstance(link, MemoryError | OutOfMemory):
            return True
        if isinstance(link, OSError) and link.errno == errno.ENOMEM:
            return True
        if isinstance(link, RuntimeError) and link.args == ("can't start new thread",):
            return True
        earlier = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        causes = (link.__cause__, link.__context__, *earlier)
        chain += (c for c in causes if c is not None and not any(c is seen for seen in chain))
    return False


def ends_exhausted(output: str) -> bool:
    """Whether the last line of a program that failed says that it had no memory."""
    return bool(_LAST_WORDS.search(output.rstrip().rpartition("\n")[2]))


def kill_count() -> int:
    """How many processes Linux has killed for lack of memory, in our cgroup if that is known."""
    for path in _counters():
        with suppress(OSError):
            if found := _KILLS.search(path.read_text()):
                return int(found[1])
    return 0


@cache
def _counters() -> list[Path]:
    paths = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers == "memory":
                paths.append(Path(f"/sys/fs/cgroup/memory{group}/memory.oom_control"))
            elif not controllers:
                paths.append(Path(f"/sys/fs/cgroup{group}/memory.events"))
    return [*paths, Path("/proc/vmstat")]
