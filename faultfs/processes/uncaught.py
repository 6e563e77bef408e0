"""Catches the failures in a process that Python would only print, or drop without a word.

    with uncaught.raised():
        users_code()

It sees an exception that ends a thread, a fork or a callback, or that cannot be raised, as in
`__del__`. When the block ends it also sees what `unread` lists: a failed task, future or
`multiprocessing` child whose result nobody asked for. So wrap all the code that could still ask.
"""

import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from faultfs.processes import unread
from faultfs.processes.calls import user_traceback
from faultfs.processes.forks import Forks

_NEVER_AWAITED = "coroutine .* was never awaited"

_catchers: list["Catcher"] = []
"""The last is the current one."""


class Catcher:
    """Catches from `start` until `stop`."""

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        """What has been caught so far. A caller may take errors out as it goes."""
        self.forks = Forks()
        self.unread = unread.Results(self.note)

    def start(self) -> None:
        self._usual = threading.excepthook, sys.unraisablehook, unread.follow(self.unread)
        threading.excepthook, sys.unraisablehook = self._in_thread, self._unraisable
        self._filters = warnings.catch_warnings()
        self._filters.__enter__()
        warnings.filterwarnings("error", _NEVER_AWAITED, RuntimeWarning)
        _catchers.append(self)

    def stop(self) -> None:
        _catchers[:] = [catcher for catcher in _catchers if catcher is not self]
        self._filters.__exit__(None, None, None)
        threading.excepthook, sys.unraisablehook, results = self._usual
        unread.follow(results)

    def note(self, error: BaseException, where: str) -> None:
        if isinstance(error, SystemExit) and not error.code:
            return
        error.add_note(f"This happened in {where}, and nothing there handled it.")
        if self.forks.inside:
            self.forks.report(user_traceback(error))
        self.errors.append(error)

    def finish(self, error: BaseException | None = None) -> None:
        """Add the failures that nobody has asked for. `error` is what ended the user's code."""
        if self.forks.inside:  # a fork has left the user's code, and must not go on into ours
            self.forks.leave(error)
        self.unread.report()
        self.errors += self.forks.failures()

    def _in_thread(self, args: threading.ExceptHookArgs) -> None:
        name = args.thread.name if args.thread else "that has ended"
        self.note(args.exc_value or args.exc_type(), f"the thread {name}")

    def _unraisable(self, args: Any) -> None:
        # Such as a ResourceWarning, which a test runner's `-W error` turns into an exception.
        if not issubclass(args.exc_type, ResourceWarning | DeprecationWarning):
            self.note(args.exc_value or args.exc_type(), "a finalizer or callback")


@contextmanager
def raised(*expected: type[BaseException]) -> Iterator[Catcher]:
    """When the block ends, raise the first failure that is not of an `expected` type.

    An exception that the block itself raises comes first.
    """
    catcher = Catcher()
    catcher.start()
    try:
        yield catcher
    except BaseException as error:
        catcher.finish(error)
        raise
    else:
        catcher.finish()
    finally:
        catcher.stop()
    for caught in catcher.errors:
        if not isinstance(caught, expected):
            raise caught


def current() -> Catcher | None:
    return _catchers[-1] if _catchers else None


def _before_fork() -> None:
    if _catchers:
        _catchers[-1].forks.prepare()


def _in_fork() -> None:
    if _catchers:
        _catchers[-1].forks.enter()


os.register_at_fork(before=_before_fork, after_in_child=_in_fork)
