"""What a call is, how it ended, and how that is put to the user."""

import os
import re
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from types import AsyncGeneratorType, GeneratorType
from typing import Any, NamedTuple, NoReturn

from faultfs.errors import UsageError

Work = Callable[..., object] | str
"""A function, or a command for `/bin/sh`."""

SHELL = "/bin/sh"
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
MAX_TEXT = 8000

_TASK_GRACE_SECONDS = 2.0
_CALLS_USERS = re.compile(r"/(asyncio/\w+|concurrent/futures/\w+|threading)\.py$")
_CARETS = re.compile(r"^ +[~^]+\n", re.MULTILINE)
_HARNESS = f"{Path(__file__).parents[1]}{os.sep}"
_CALLER = str(Path(__file__).with_name("function.py"))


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
    left_running: tuple[str, ...] = ()
    """The command lines of the processes that were still alive when the call returned."""
    killed: bool = False
    """Something other than faultfs ended the call with SIGKILL."""
    cpu_seconds: float = 0.0
    peak_bytes: int = 0
    """Like `cpu_seconds`, of all the call's processes together, if it was measured."""


def exec_shell(command: str) -> NoReturn:
    """Become `command`, for a function that has something to do first."""
    for number in IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    os.execv(SHELL, ["sh", "-c", command])


def completed(result: object, strict: bool = True) -> object:
    """What a function returned, or, if it is `async`, what it returns once it is run.

    With `strict`, it is an error if tasks of its own go on for long after it has returned.
    """
    if not isinstance(result, Awaitable):
        return result
    import asyncio

    async def finish() -> object:
        value = await result
        # `asyncio.run` would cancel these, and with them whatever they were about to check.
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            own = [task for task in others if _file_of(task.get_coro()) == _file_of(result)]
            if own and (await asyncio.wait(own, timeout=_TASK_GRACE_SECONDS))[1] and strict:
                raise UsageError(
                    "The function returned while a task that it started was still running. "
                    "Await the task, or cancel it."
                )
        return value

    return asyncio.run(finish())


def _file_of(coroutine: object) -> str:
    return getattr(getattr(coroutine, "cr_code", None), "co_filename", "")


def refuse_generator(result: object) -> None:
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        raise UsageError(
            f"`{result.__name__}` is a generator, so calling it runs none of its code. "
            "Remove `yield`, or loop over the generator."
        )


def plain_function(function: Callable[..., object]) -> Callable[..., None]:
    """`function` run to its end, with its result dropped."""

    def plain(*args: object) -> None:
        refuse_generator(completed(function(*args), strict=False))

    return plain


def user_traceback(error: BaseException) -> str:
    """Format `error` without the frames of the harness, or of what it used to call the user."""
    import traceback

    summary = traceback.TracebackException.from_exception(error)
    chain = [summary]
    for link in chain:
        frames = [f for f in link.stack if not f.filename.startswith((_HARNESS, "<frozen import"))]
        while frames and _CALLS_USERS.search(frames[0].filename):
            del frames[0]
        link.stack[:] = frames
        chain += filter(None, (link.__cause__, link.__context__))
    return clipped(_CARETS.sub("", "".join(summary.format())).rstrip())


def user_stacks(dump: str) -> str:
    """The stacks that `faulthandler` wrote, without the harness and what called it."""
    lines, outside = [], False
    for line in dump.splitlines():
        is_frame = line.startswith("  ")
        outside = is_frame and (outside or _CALLER in line)
        if not (outside or _HARNESS in line or line.startswith("Extension modules:")):
            lines.append(line)
    return clipped("\n".join(lines).strip())


def clipped(text: str) -> str:
    half = MAX_TEXT // 2
    return text if len(text) <= MAX_TEXT else f"{text[:half]}\n[...]\n{text[-half:]}"


def exit_text(code: int) -> str:
    if code >= 0:
        return f"exit status {code}"
    return f"ended by signal {-code} ({signal.strsignal(-code)})"
