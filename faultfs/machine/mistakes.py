"""A user's slips, which must be told apart from findings and from errors of the harness."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, TypeVar

from faultfs.errors import FaultfsError, UsageError
from faultfs.machine.outcomes import failure_of
from faultfs.machine.terms import Violation
from faultfs.processes import memory

Result = TypeVar("Result")

_UNFINISHED = (CoroutineType, GeneratorType, AsyncGeneratorType)
_NOT_YET = "The @initialize rules run before there is a store or a disk."
_HINTS = {
    "root": 'self.root needs recorder = "python", and comes after the @initialize rules.',
    "threads": "self.threads needs threaded = True, and comes after the @initialize rules.",
    "store": _NOT_YET,
    "disk": _NOT_YET,
}


def users_error(what: str, error: Exception) -> UsageError:
    outcome = failure_of(error)
    lines = [
        f"{what}, so nothing can be tested. Mend that first.",
        outcome.error or outcome.summary,
    ]
    if isinstance(error, Violation) and outcome.expected:
        lines += [f"expected   {outcome.expected}", f"recovered  {outcome.recovered}"]
    cause = error.__cause__ or error
    if isinstance(cause, AttributeError) and cause.name in _HINTS:
        lines.append(_HINTS[cause.name])
    return UsageError("\n".join(lines))


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """Around a call of the user's code that has no business failing."""
    try:
        yield
    except FaultfsError:
        raise
    except Exception as error:
        raise users_error(f"{what} fails", error) from None


def called(function: Callable[..., Result], /, *args: Any, **keywords: Any) -> Result:
    """Call the user's code, and make sure that it has really run."""
    try:
        result = function(*args, **keywords)
    except BaseException as error:
        if memory.is_exhausted(error):
            raise memory.ran_out("The machine") from None
        # That of `pytest.fail` and `pytest.raises` is no `Exception`, and would end the worker.
        if (pytest := sys.modules.get("pytest")) and isinstance(error, pytest.fail.Exception):
            raise AssertionError(str(error)).with_traceback(error.__traceback__) from None
        if isinstance(error, SystemExit):
            exited = RuntimeError(f"sys.exit({error.code!r}) was called")
            raise exited.with_traceback(error.__traceback__) from None
        raise
    if isinstance(result, _UNFINISHED):
        getattr(result, "close", list)()
        raise UsageError(
            f"{function.__name__}() is async or a generator, so its body never ran. "
            "Make it a plain function, with asyncio.run() or list() inside."
        )
    return result


def asserted(function: Callable[..., object], /, *args: Any) -> None:
    """Call what must raise to fail. One that returns its verdict would otherwise always pass."""
    if (result := called(function, *args)) is not None:
        raise UsageError(f"{function.__name__}() returned {result!r}. It must raise to fail.")
