"""One call of a check or `read` function, inside the process that was forked for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from faultfs.errors import UsageError
from faultfs.processes import function, memory, unfinished
from faultfs.processes.calls import completed, refuse_generator
from faultfs.program.probe import Observer, Seen
from faultfs.program.shown import text_of
from faultfs.protocol import Mismatch, Refused
from faultfs.text import shortened

_SHOWN_CHARS = 60


class Answer(NamedTuple):
    error: str | None = None
    """None after a success. It is empty if the failure was not to be explained."""
    expected: str = ""
    recovered: str = ""
    shown: str | None = None
    """None unless a `read` returned its result."""
    mistake: str = ""
    """What is wrong with the function itself."""
    running: str = ""
    """What it left running, which might yet have failed."""
    seen: Seen = Seen()
    refused: bool = False


def attempt(
    work: Callable[..., object],
    root: Path,
    reads: bool,
    acked: list[Any],
    explain: bool,
    observe: bool,
    grace_seconds: float,
) -> Answer | None:
    """None is a plain pass, which costs the least to send."""
    observer = Observer(root) if observe else None
    answer = None
    try:
        result = work(root) if reads else work(root, acked)
        if result is not None:
            answer = _judge(completed(result), reads)
    except UsageError as error:
        answer = Answer(mistake=str(error))
    except BaseException as error:
        function.leave_if_fork(error)
        if memory.is_exhausted(error):
            raise
        answer = _explained(error) if explain else Answer("")
        answer = answer._replace(refused=isinstance(error, Refused))
    function.leave_if_fork(None)
    succeeded = answer is None or answer.shown is not None
    if succeeded and (running := unfinished.finalize(work, grace_seconds)):
        answer = (answer or Answer())._replace(running=running)
    return (answer or Answer())._replace(seen=observer.seen()) if observer else answer


def _judge(result: object, reads: bool) -> Answer | None:
    if result is None or (result is True and not reads):
        return None
    if reads:
        return Answer(shown=text_of(result))
    if result is False:
        return Answer("The check returned False.")
    refuse_generator(result)
    raise UsageError(
        f"The check returned {shortened(repr(result), _SHOWN_CHARS)}, which is neither a pass nor "
        "a failure. Raise an exception to fail, as `assert` does, and return nothing to pass."
    )


def _explained(error: BaseException) -> Answer:
    if isinstance(error, Mismatch):
        return Answer(function.failure_text(error), error.expected, error.recovered)
    return Answer(function.failure_text(error))
