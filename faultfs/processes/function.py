"""The life of the process that calls a user's function, and what it sends back."""

import os
import pickle
from collections.abc import Callable
from functools import cache
from socket import socket
from typing import Any

from faultfs.errors import UsageError
from faultfs.processes import memory, process_tree, uncaught, unfinished
from faultfs.processes.calls import user_traceback
from faultfs.processes.uncaught import Catcher

RETURNED, FAILED, OUT_OF_MEMORY = b"r", b"f", b"m"
"""The first byte of an answer. The pickled value, unless it is None, or the traceback follows."""
BECAME_COMMAND, STILL_A_FUNCTION = b"x", b"s"
"""These come before and after an `exec`."""

_calling: tuple[int, socket] | None = None


def call(
    work: Callable[..., object], args: bytes, answers: socket, catcher: Catcher, finalize: bool
) -> None:
    global _calling
    os.setpgid(0, 0)
    _calling = os.getpid(), answers
    error: BaseException | None = None
    try:
        value = work(*pickle.loads(args))
        answer = RETURNED if value is None else RETURNED + pickle.dumps(value)
    except BaseException as raised:
        error = raised
    leave_if_fork(error)
    if finalize:
        unfinished.finalize()
        unfinished.flush_files()
    catcher.finish()
    if error is None and catcher.errors:
        error = catcher.errors[0]
    if error is not None:
        exhausted = any(map(memory.is_exhausted, [error, *catcher.errors]))
        text = failure_text(error).encode(errors="backslashreplace")
        answer = (OUT_OF_MEMORY if exhausted else FAILED) + text
    process_tree.flush_streams()
    answers.sendall(answer)


def leave_if_fork(error: BaseException | None) -> None:
    """End a fork of the user's that has come out of the function, with or without an `error`."""
    if (catcher := uncaught.current()) and catcher.forks.inside:
        catcher.forks.leave(error)


def failure_text(error: BaseException) -> str:
    text = user_traceback(error)
    if isinstance(error, UsageError) and not error.__cause__:
        return str(error)
    if isinstance(error, SystemExit) and not error.code:
        return f"{text}\nThe function exited before it returned. Return, or catch SystemExit."
    return text


@cache
def announce_exec() -> None:
    """Tell the supervisor when a function becomes a command, whose exit is then no early one."""

    def announcing(execute: Callable[..., Any]) -> Callable[..., Any]:
        def announced(*args: Any, **keywords: Any) -> Any:
            if _calling is None or _calling[0] != os.getpid():
                return execute(*args, **keywords)
            _calling[1].sendall(BECAME_COMMAND)
            try:
                return execute(*args, **keywords)
            finally:
                _calling[1].sendall(STILL_A_FUNCTION)

        return announced

    # The other functions of this family call these two.
    vars(os).update(execv=announcing(os.execv), execve=announcing(os.execve))
