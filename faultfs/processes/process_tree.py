"""Forks processes, and finds and ends those that they start."""

import contextlib
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable

_PR_SET_CHILD_SUBREAPER = 36


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def fork(life: Callable[[], object]) -> int:
    """Start a process that runs `life` and never returns into the caller's code."""
    flush_streams()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about the caller's threads
        pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        life()
        status = 0
    except Exception:
        sys.__excepthook__(*sys.exc_info())
    finally:
        os._exit(status)


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, as a daemon does."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(pid: int) -> list[int]:
    import psutil

    try:
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def reap() -> tuple[dict[int, int], bool]:
    """Collect the children that have ended. Return their exit codes, and whether any is left."""
    codes: dict[int, int] = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return codes, False
    return codes, True


def end_children(group: int, patience_seconds: float = 10) -> None:
    """End the process group `group` and every descendant of this process."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    deadline = time.monotonic() + patience_seconds
    while reap()[1] and time.monotonic() < deadline:
        for pid in descendants(os.getpid()):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.001)
