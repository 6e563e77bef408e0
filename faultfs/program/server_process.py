"""Notices the death of a server's process, and ends it with all that it started."""

import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from faultfs.processes import process_tree
from faultfs.processes.calls import SHELL

_on_death: list[Callable[[], None]] = []
"""One for each watched server. It raises if its own server is the one that has died."""
_usual_handler: Any = signal.SIG_DFL

_REPEAT_SECONDS = 0.05
_KILL_SECONDS = 5.0
"""On a busy host a killed process can take a while to end."""


@contextmanager
def watching(process: "subprocess.Popen[bytes]", on_death: Callable[[], None]) -> Iterator[None]:
    """Call `on_death` in the main thread, whatever it is waiting for, if `process` fails.

    The block must end the process. SIGCHLD would spare the thread, but it would also interrupt the
    system calls of native clients whenever any other child exits.
    """
    global _usual_handler
    main_thread, left = threading.get_ident(), threading.Event()

    def watch() -> None:
        # A signal that comes just before a call blocks does not interrupt it, so it is repeated.
        while process.wait() and not left.is_set():
            signal.pthread_kill(main_thread, signal.SIGUSR1)
            left.wait(_REPEAT_SECONDS)

    if signal.getsignal(signal.SIGUSR1) is not _handle:
        _usual_handler = signal.signal(signal.SIGUSR1, _handle)
    _on_death.append(on_death)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        left.set()
        _on_death.remove(on_death)
        watcher.join()
        if not _on_death and threading.get_ident() == main_thread:
            signal.signal(signal.SIGUSR1, _usual_handler)


def _handle(*_: object) -> None:
    for on_death in list(_on_death):
        on_death()


def end_tree(process: "subprocess.Popen[bytes]", number: int, patience_seconds: float) -> None:
    """Send the server the signal `number`, wait for it, and kill whatever is left."""
    tree: list[psutil.Process] = []
    try:
        with suppress(psutil.Error):
            tree.append(first := psutil.Process(process.pid))
            tree += first.children(recursive=True)
            # A shell that waits for the server would not pass the signal on.
            in_shell = first.cmdline()[:2] == [SHELL, "-c"] and number != signal.SIGKILL
            for target in (first.children() if in_shell else []) or [first]:
                target.send_signal(number)
        if number != signal.SIGKILL:
            _wait(lambda: process.poll() is not None, patience_seconds)
    finally:
        process_tree.kill(each.pid for each in tree if _is_alive(each))
        process.kill()
        process.wait()
    _wait(lambda: not any(map(_is_alive, tree)), max(patience_seconds, _KILL_SECONDS))


def _wait(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
