"""What can come of a crash other than a pass."""

import linecache
import os
import traceback
from typing import Literal

from msgspec import Struct

from faultfs.machine.steps import OPEN, Steps
from faultfs.machine.terms import Loss, Violation
from faultfs.processes.pool import Died
from faultfs.protocol import Mismatch
from faultfs.text import counted, shortened

WORKS = "works"
WORKS_STATEMENT = "No rule or check fails an assertion, raises an unexpected error or hangs."

_MAX_TEXT_CHARACTERS = 4000
_NOT_THE_USERS = ("faultfs.", "_pytest.")

Symptom = tuple[str, str, bool, str]


class Outcome(Struct, frozen=True):
    """A failure, or a loss that the mode allows."""

    guarantee: str
    kind: Literal["lost", "corrupt", "allowed"]
    summary: str
    expected: str = ""
    recovered: str = ""
    error: str = ""
    fatal: bool = False
    """The process hung or died."""
    origin: str = ""
    """Tells apart the failures that name no guarantee."""

    @property
    def symptom(self) -> Symptom:
        """What shrinking must preserve."""
        return self.guarantee, self.kind, self.fatal, self.origin


class Witness(Struct, frozen=True):
    """Steps whose last one has this outcome."""

    outcome: Outcome
    steps: Steps


def outcome_of(verdict: Exception | Loss) -> Outcome:
    if isinstance(verdict, Loss):
        summary = f"{counted(verdict.commits, 'acknowledged commit')} lost, as this mode allows."
        texts = _text(verdict.expected), _text(verdict.recovered)
        return Outcome(verdict.guarantee, "allowed", summary, *texts)
    texts = "", ""
    if isinstance(verdict, Violation | Mismatch):
        texts = _text(verdict.expected), _text(verdict.recovered)
    if isinstance(verdict, Violation):
        stack = _stack(verdict.__cause__) if verdict.__cause__ else ""
        return Outcome(verdict.guarantee, verdict.kind, _text(str(verdict)), *texts, stack)
    summary = f"{type(verdict).__name__}: {verdict}".partition("\n")[0].removesuffix(": ")
    if frames := traceback.extract_tb(verdict.__traceback__):
        summary += f" (at {os.path.basename(frames[-1].filename)}:{frames[-1].lineno})"
    return Outcome(
        WORKS, "corrupt", _text(summary), *texts, _stack(verdict), origin=_origin(verdict)
    )


def symptom_of(verdict: Exception | Loss) -> Symptom:
    """That of `outcome_of(verdict)`, without the cost of its texts."""
    if isinstance(verdict, Loss):
        return verdict.guarantee, "allowed", False, ""
    if isinstance(verdict, Violation):
        return verdict.guarantee, verdict.kind, False, ""
    return WORKS, "corrupt", False, _origin(verdict)


def _origin(error: Exception) -> str:
    """The statement's text, and not its line number, so that a baseline outlives an edit."""
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS)
    ]
    return f"{type(error).__name__} {linecache.getline(*frames[-1]).strip() if frames else ''}"


def fatal_outcome(died: Died, steps: Steps) -> Outcome:
    opening = steps[-1].rule == OPEN
    what = "Recovery" if opening else f"{steps[-1].rule}()"
    guarantee = "opens" if opening else WORKS
    return Outcome(guarantee, "corrupt", f"{what} {died.reason}.", error=died.stack, fatal=True)


def _stack(error: BaseException) -> str:
    from faultfs.processes import user_traceback

    return user_traceback(error)


def _text(value: object) -> str:
    return shortened(value if isinstance(value, str) else repr(value), _MAX_TEXT_CHARACTERS)
