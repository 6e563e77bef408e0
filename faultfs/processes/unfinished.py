"""What is still running when a user's function returns."""

import atexit
import contextlib
import gc
import io
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from types import CodeType, FrameType

from faultfs.processes import uncaught

_NUMBER = re.compile(r"-\d+")
_STANDARD = ("<frozen ", os.path.dirname(threading.__file__) + os.sep)
_WAITING = ("threading", "selectors")
"""The modules in which a thread is blocked until there is work for it."""


def finalize() -> None:
    """Do what Python does as it exits, which a forked process must not leave to Python."""
    threading._shutdown()  # type: ignore[attr-defined]
    if multiprocessing := sys.modules.get("multiprocessing"):
        for child in multiprocessing.active_children():
            if not child.daemon:
                child.join()
    atexit._run_exitfuncs()
    gc.collect()


def flush_files() -> None:
    """Flush the files that were left open, as Python does when it exits."""
    for item in gc.get_objects():  # the caller's are frozen, and so not among them
        if type(item) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                item.flush()


def wait_for_daemons(work: object, seconds: float) -> str:
    """Wait for the forks and daemon threads that run the user's code. Name one that goes on.

    Libraries' threads do not count. Nor does one that waits for work, unless it runs code from the
    file of the function `work`.
    """
    deadline = time.monotonic() + seconds
    while threading.active_count() > 1 and (busy := _busy_threads(work)):
        if time.monotonic() > deadline:
            return f"the daemon thread {_NUMBER.sub('', busy[0].name)}"
        time.sleep(0.002)
    catcher = uncaught.current()
    if catcher is None or catcher.forks.wait(0) or _only_idle_pools():
        return ""
    return "" if catcher.forks.wait(deadline - time.monotonic()) else "a process that it forked"


def _only_idle_pools() -> bool:
    """Whether the forks may be the workers of a pool that was left open, with no work left."""
    catcher, pools = uncaught.current(), sys.modules.get("multiprocessing.pool")
    if catcher is None or pools is None:
        return False
    children = sys.modules["multiprocessing"].active_children()
    workers = bool(children) and all("PoolWorker" in child.name for child in children)
    return workers and all(result.ready() for result in catcher.unread.pool_results)


def _busy_threads(work: object) -> list[threading.Thread]:
    own_file = getattr(getattr(work, "__code__", None), "co_filename", None)
    frames, busy = sys._current_frames(), []
    for thread in threading.enumerate():
        frame = frames.get(thread.ident or 0)
        if not thread.daemon or frame is None or thread is threading.current_thread():
            continue
        files = {code.co_filename for code in _codes(thread, frame)}
        waits = frame.f_globals.get("__name__") in _WAITING and frame.f_code.co_name != "run"
        if own_file in files or not (waits or all(map(is_library_file, files))):
            busy.append(thread)
    return busy


def _codes(thread: threading.Thread, innermost: FrameType) -> Iterator[CodeType]:
    """The code that a thread is in, and that it has yet to call."""
    frame: FrameType | None = innermost
    while frame is not None:
        yield frame.f_code
        frame = frame.f_back
    for attribute in ("_target", "function"):  # of a Thread and of a Timer
        if code := getattr(getattr(thread, attribute, None), "__code__", None):
            yield code


def is_library_file(path: str) -> bool:
    """Whether `path` belongs to the standard library or an installed package."""
    return path.startswith(_STANDARD) or "/site-packages/" in path or "/dist-packages/" in path
