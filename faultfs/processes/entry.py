"""What every way into faultfs does first: the command, `crashtest` and a machine's test."""

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from faultfs.errors import UsageError
from faultfs.processes import memory
from faultfs.processes.child import STOP_SIGNALS

_FLAGS = re.compile("-[bBdEiIOPqRsSuvx]+[mc]?")
_CLEANUP_SECONDS = {signal.SIGINT: 0.5, signal.SIGTERM: 10.0, signal.SIGHUP: 10.0}
"""One request to stop often arrives twice, and the second must not cut the cleaning short."""


def require_assertions() -> None:
    """Refuse to run under `-O`. Child processes never inherit PYTHONOPTIMIZE."""
    if sys.flags.optimize:
        raise UsageError(
            "Python is running with -O or PYTHONOPTIMIZE, which removes the `assert` statements "
            "that checks are made of. Run without it, as with `env -u PYTHONOPTIMIZE`."
        )


def restart_with_assertions() -> None:
    """Under `-O`, start this program again without it. Only for a process of faultfs's own."""
    if not sys.flags.optimize:
        return
    count = len(sys.orig_argv) - len(sys.argv)
    options, rest = sys.orig_argv[1:count], sys.orig_argv[max(count, 1) :]
    kept = [word.replace("O", "") if _FLAGS.fullmatch(word) else word for word in options]
    if os.environ.pop("PYTHONOPTIMIZE", None) or kept != options:
        os.execv(sys.executable, [sys.executable, *(word for word in kept if word != "-"), *rest])


@contextmanager
def guarded() -> Iterator[None]:
    """Wraps a whole run, so that it can only end with a verdict or one of faultfs's exceptions.

    SIGTERM and SIGHUP raise `KeyboardInterrupt` as Ctrl-C does, and a lack of memory raises
    `OutOfMemory`.
    """
    __tracebackhide__ = True
    require_assertions()
    try:
        with _interruptible():
            yield
        return
    except Exception as error:
        if isinstance(error, memory.OutOfMemory) or not memory.is_exhausted(error):
            raise
    raise memory.ran_out("faultfs")  # only here, where the frames that held the memory are gone


@contextmanager
def _interruptible() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    stopped_at: float | None = None
    terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]

    def stop(number: int, _: object) -> None:
        nonlocal stopped_at
        for descriptor in terminals:
            if not os.isatty(descriptor):  # it has hung up, and every write to it would fail
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        now = time.monotonic()
        if stopped_at is None or now > stopped_at + _CLEANUP_SECONDS[signal.Signals(number)]:
            stopped_at = now
            raise KeyboardInterrupt

    usual: dict[int, Any] = {}
    try:
        for number in STOP_SIGNALS:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):  # as under nohup
                usual[number] = signal.signal(number, stop)
        yield
    except Exception:
        if stopped_at is None:
            raise
    finally:
        for number_used, handler in usual.items():
            signal.signal(number_used, handler)
    if stopped_at is not None:  # the exception was caught on its way, or replaced
        raise KeyboardInterrupt
