"""What a call is, how it ended, and how that is put to the user."""

import os
import re
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

Work = Callable[..., object] | str
"""A function, or a command for `/bin/sh`."""

SHELL = "/bin/sh"
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
MAX_TEXT = 8000

_CARETS = re.compile(r"^ +[~^]+\n", re.MULTILINE)
_HARNESS = f"{Path(__file__).parents[1]}{os.sep}"


class Request(NamedTuple):
    args: tuple[object, ...]
    timeout_seconds: float
    stdin: bytes
    announce: bool


class Ended(NamedTuple):
    failure: str = ""
    """Empty after a success. Otherwise the user's traceback, or the status and the output."""
    timed_out: bool = False
    value: Any = None
    """What a function returned."""
    output: str = ""
    """The end of standard error, and of standard output unless that is in `printed`."""
    printed: bytes = b""
    """All of standard output, if that was a terminal or was captured."""
    cpu_seconds: float = 0.0
    """Of all the call's processes."""


def exec_shell(command: str) -> NoReturn:
    """Become `command`, for a function that has something to do first."""
    for number in IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    os.execv(SHELL, ["sh", "-c", command])


def completed(result: object) -> object:
    """What a function returned, or, if it is `async`, what it returns once it is run."""
    if not isinstance(result, Awaitable):
        return result
    import asyncio

    async def finish() -> object:
        return await result

    return asyncio.run(finish())


def plain_function(function: Callable[..., object]) -> Callable[..., None]:
    """`function` run to its end, with its result dropped."""

    def plain(*args: object) -> None:
        completed(function(*args))

    return plain


def user_traceback(error: BaseException) -> str:
    """Format `error` without the frames of the harness, or of what it used to call the user."""
    import traceback

    summary = traceback.TracebackException.from_exception(error)
    chain = [summary]
    for link in chain:
        frames = [f for f in link.stack if not f.filename.startswith((_HARNESS, "<frozen import"))]
        while frames and f"{os.sep}asyncio{os.sep}" in frames[0].filename:
            del frames[0]
        link.stack[:] = frames
        chain += filter(None, (link.__cause__, link.__context__))
    return clipped(_CARETS.sub("", "".join(summary.format())).rstrip())


def clipped(text: str) -> str:
    half = MAX_TEXT // 2
    return text if len(text) <= MAX_TEXT else f"{text[:half]}\n[...]\n{text[-half:]}"


def exit_text(code: int) -> str:
    if code >= 0:
        return f"exit status {code}"
    return f"ended by signal {-code} ({signal.strsignal(-code)})"
