"""What a recorded process tells its worker, besides the operations on its files."""

import pickle
from typing import Any, Literal, NamedTuple

from faultfs import faults
from faultfs.errors import UsageError
from faultfs.machine.outcomes import WORKS
from faultfs.machine.terms import Violation
from faultfs.trace.operations import Op


class DiskCall(NamedTuple):
    """A call under the root that is about to run, and may be made to fail."""

    call: faults.Call
    path: str


class Note(NamedTuple):
    value: Any


class Acknowledged(NamedTuple):
    value: Any


class Mark(NamedTuple):
    phase: str
    since: int
    until: int


class Attributes(NamedTuple):
    """The machine's own, which go on to the next process."""

    pickled: bytes


class Question(NamedTuple):
    """The process waits for the answer."""

    about: Literal["failing", "position"]


class Draw(NamedTuple):
    """The same, for `st.data()`."""

    argument: str
    strategy: bytes


class Said(NamedTuple):
    """What Hypothesis's `note`, `event` and `target` were given."""

    notes: list[str]
    events: tuple[str, ...]
    scores: dict[str, float]


class _Fatal(NamedTuple):
    guarantee: str
    message: str
    details: str


class Result(NamedTuple):
    """The end of a call."""

    pickled: bytes
    raised: bool = False

    @classmethod
    def returning(cls, value: object, what: str) -> "Result":
        return cls(pickled(value, f"What {what}() returns"))

    @classmethod
    def raising(cls, error: BaseException) -> "Result":
        """Call this only in a process that is thrown away, since it changes how errors pickle."""
        from tblib import pickling_support

        if isinstance(error, SystemExit | KeyboardInterrupt):
            error = RuntimeError(f"It exits: {error!r}").with_traceback(error.__traceback__)
        try:
            return cls._checked(error, pickling_support.install)
        except Exception:  # the errors of C extensions and local classes need not pickle
            plain = RuntimeError(f"{type(error).__name__}: {error}")
            return cls._checked(plain.with_traceback(error.__traceback__), pickling_support.install)

    @classmethod
    def _checked(cls, error: BaseException, install: Any) -> "Result":
        install(error)
        pickle.loads(data := pickle.dumps(error))
        return cls(data, raised=True)

    @classmethod
    def fatal(cls, what: str, reason: str, details: str, opening: bool) -> "Result":
        """The process has hung or died."""
        first, _, rest = details.partition("\n")
        message = f"{what} {reason}" + (f": {first}" if first else ".")
        return cls(pickle.dumps(_Fatal("opens" if opening else WORKS, message, rest)), raised=True)

    def deliver(self) -> Any:
        value = pickle.loads(self.pickled)
        if isinstance(value, _Fatal):
            cause = RuntimeError(value.details) if value.details else None
            raise Violation(value.guarantee, value.message) from cause
        if self.raised:
            raise value
        return value


Message = Note | Acknowledged | Mark | Attributes | Question | Draw | Said | Result
Event = Op | DiskCall | Message


def pickled(value: object, what: str) -> bytes:
    try:
        return pickle.dumps(value)
    except Exception as error:
        raise cannot_travel(what, error) from None


def cannot_travel(what: str, error: Exception) -> UsageError:
    return UsageError(
        f'{what} cannot be pickled ({error}). With recorder = "strace" it has to pass between '
        "processes, so use plain data, or a class that is defined at the top of a module."
    )
