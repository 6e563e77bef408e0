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
from typing import Any

from faultfs.processes import uncaught
from faultfs.processes.unread import Results

_NUMBER = re.compile(r"-\d+")
_STANDARD = ("<frozen ", os.path.dirname(threading.__file__) + os.sep)
_WAITING = ("threading", "selectors")
"""The modules in which a thread is blocked until there is work for it."""


def finalize(work: object = None, grace_seconds: float = 0) -> str:
    """Do what Python does as it exits, which a forked process must not leave to Python.

    Python abandons daemons and forks. With `grace_seconds`, wait that long for those that are at
    the work of the function `work`, and name one that goes on.
    """
    threading._shutdown()  # type: ignore[attr-defined]
    deadline, catcher = time.monotonic() + grace_seconds, uncaught.current()
    assert catcher is not None
    running = ""
    while grace_seconds and (running := _busy_daemon(work, catcher.unread)):
        if time.monotonic() > deadline:
            break
        time.sleep(0.002)
    if catcher.unread.started:
        # This ends the pools and managers that were left open. Those of our caller are not touched.
        sys.modules["multiprocessing.util"]._run_finalizers(0)
        for process in _alive(catcher.unread):
            if not process.daemon:
                process.join()
    atexit._run_exitfuncs()
    gc.collect()
    if grace_seconds and not running and not catcher.forks.wait(deadline - time.monotonic()):
        return "a process that it forked"
    return running


def flush_files() -> None:
    """Flush the files that were left open, as Python does when it exits."""
    for item in gc.get_objects():  # the caller's are frozen, and so not among them
        if type(item) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                item.flush()


def _alive(results: Results) -> list[Any]:
    children = sys.modules["multiprocessing"].active_children()
    return [process for process in children if process in results.started]


def _busy_daemon(work: object, results: Results) -> str:
    if results.pool_results and not all(result.ready() for result in list(results.pool_results)):
        return "a task that it gave to a pool"
    if results.started and any(p.daemon and "PoolWorker" not in p.name for p in _alive(results)):
        return "a daemon process"
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    if not frames:
        return ""
    threads = {thread.ident: thread for thread in threading.enumerate()}
    own_file = getattr(getattr(work, "__code__", None), "co_filename", None)
    for ident, frame in frames.items():
        # Libraries' threads do not count. Nor does one that waits for work, unless it is the
        # function's own.
        files = {code.co_filename for code in _codes(threads.get(ident), frame)}
        waits = frame.f_code.co_name != "run" and frame.f_globals.get("__name__") in _WAITING
        if own_file in files or not (waits or all(map(is_library_file, files))):
            name = _NUMBER.sub("", threads[ident].name) if ident in threads else "with no name"
            return f"the daemon thread {name}"
    return ""


def _codes(thread: threading.Thread | None, innermost: FrameType) -> Iterator[CodeType]:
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
