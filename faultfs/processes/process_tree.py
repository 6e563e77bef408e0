"""Forks processes, and finds, measures and ends those that they start."""

import contextlib
import fcntl
import os
import shlex
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterable

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 1, 4, 36
_PR_SET_PTRACER = 0x59616D61
_HELPERS = ("from multiprocessing.resource_tracker", "from multiprocessing.forkserver")
"""Python's own, which exit when the process that started them does."""

_forking_threads: set[int] = set()


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105  (every check runs this, and `suppress` would copy several pages)
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass


def fork() -> int:
    """`os.fork`, marked as the harness's own."""
    _forking_threads.add(thread := threading.get_ident())
    try:
        return os.fork()
    finally:
        _forking_threads.discard(thread)


def is_forking() -> bool:
    """Whether the fork that is under way is the harness's, and not that of users' code."""
    return threading.get_ident() in _forking_threads


def allow_fork_with_threads() -> None:
    """Hide Python's warning about that. A test runner resets the filters for each test."""
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning, __name__)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, as a daemon does."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def allow_tracing_by_siblings() -> None:
    _prctl(_PR_SET_DUMPABLE, 1)
    _prctl(_PR_SET_PTRACER, os.getppid())  # Yama then admits that process's descendants


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def end_group_with(pipe: int) -> None:
    """Have SIGIO end this process's group when the other end of `pipe` closes."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def descendants(pid: int) -> list[int]:
    import psutil

    try:
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def in_session(leader: int) -> list[int]:
    """The processes of a session whose leader has died, with their descendants."""
    import psutil

    found: list[int] = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if pid and os.getsid(pid) == leader:
                found += (pid, *descendants(pid))
    return found


def command_lines(pids: Iterable[int]) -> tuple[str, ...]:
    import psutil

    lines = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            words = [word.strip() for word in psutil.Process(pid).cmdline() if word.strip()]
            if words and not any(word.startswith(_HELPERS) for word in words):
                lines.append(shlex.join(words) if words[1:] else words[0])
    return tuple(dict.fromkeys(lines))


def private_bytes(pids: Iterable[int]) -> int:
    """The memory that would be freed if these processes ended."""
    import psutil

    total = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            total += psutil.Process(pid).memory_full_info().uss
    return total


def kill(pids: Iterable[int]) -> None:
    """A negative id stands for a process group."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def reap() -> tuple[dict[int, int], bool]:
    """Collect the children that have ended. Return their exit codes, and whether any is left."""
    codes: dict[int, int] = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return codes, False
    return codes, True


def end_descendants(patience_seconds: float = 10) -> None:
    """End every descendant of this process, which has called `adopt_orphans`."""
    deadline = time.monotonic() + patience_seconds
    while reap()[1] and time.monotonic() < deadline:
        kill(descendants(os.getpid()))
        time.sleep(0.001)
