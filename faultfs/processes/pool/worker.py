"""The inside of a worker process, and the memory through which its parent watches it."""

import mmap
import pickle
import time
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

from faultfs.processes import memory, process_tree
from faultfs.processes.channel import Channel
from faultfs.processes.pool.base import Raised

MAX_PROGRESS_BYTES = 16 << 20

Loader = Callable[[], Callable[[Any], Any]]
"""Gives a new worker the function that it applies to tasks."""


class Progress:
    """Shared memory, which still says what a worker was doing after it has died."""

    _HEADER_BYTES = 16

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, self._HEADER_BYTES + MAX_PROGRESS_BYTES)
        # Aligned words are stored whole, so the parent never reads half of one.
        self._words = memoryview(self._memory)[: self._HEADER_BYTES].cast("Q")

    def note(self, value: bytes = b"") -> None:
        self._words[0] = time.monotonic_ns()
        self._words[1] = 0
        if 0 < len(value) <= MAX_PROGRESS_BYTES:
            self._memory[self._HEADER_BYTES : self._HEADER_BYTES + len(value)] = value
            self._words[1] = len(value)

    def note_idle(self) -> None:
        self._words[0] = 0

    def silent_seconds(self) -> float:
        since_ns = self._words[0]
        return (time.monotonic_ns() - since_ns) / 1e9 if since_ns else 0.0

    def last(self) -> bytes:
        value = self._memory[self._HEADER_BYTES : self._HEADER_BYTES + self._words[1]]
        return value or pickle.dumps(None)


_progress: Progress | None = None


def note_progress(value: object) -> None:
    """Note what the running task is about to do, and restart its time limit.

    If the task hangs or dies, `Died.progress` is the last such value. Outside a worker this does
    nothing.
    """
    if _progress is not None:
        _progress.note(pickle.dumps(value))


def serve(load: Loader, progress: Progress, channel: Channel) -> None:
    """Answer tasks until the parent hangs up."""
    global _progress
    _progress = progress
    load = cache(load)
    try:
        while True:
            answer = _answer(load, channel.receive_bytes(), progress)
            progress.note_idle()
            channel.send_bytes(answer)
    except (EOFError, ConnectionError):
        pass
    finally:
        process_tree.flush_streams()


def _answer(load: Loader, task: bytes, progress: Progress) -> bytes:
    try:
        work = load()
        progress.note()
        return pickle.dumps(work(pickle.loads(task)), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        if memory.is_exhausted(error) and not isinstance(error, memory.OutOfMemory):
            traceback.clear_frames(error.__traceback__)  # they hold what took the memory
            return pickle.dumps(Raised(memory.ran_out("A worker"), ""))
        stack = traceback.format_exc()
        try:
            return pickle.dumps(Raised(pickle.loads(pickle.dumps(error)), stack))
        except Exception:
            return pickle.dumps(Raised(RuntimeError(f"{type(error).__name__}: {error}"), stack))
