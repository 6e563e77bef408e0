"""Puts what a machine raised or returned into the engine's terms."""

import linecache
import os
import traceback
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from faultfs.engine.judge import Failure
from faultfs.machine.steps import OPEN, Steps
from faultfs.machine.terms import Loss, Violation
from faultfs.processes import user_traceback
from faultfs.processes.pool import Died
from faultfs.protocol import Mismatch
from faultfs.text import counted, shortened

WORKS = "works"
WORKS_STATEMENT = "No rule or check fails an assertion, raises an unexpected error or hangs."

_MAX_TEXT_CHARACTERS = 4000
_NOT_THE_USERS = ("faultfs.", "_pytest.")


class Symptom(NamedTuple):
    """What shrinking must preserve."""

    guarantee: str
    kind: str | None
    fatal: bool
    origin: str


def symptom_of(failure: Failure) -> Symptom:
    return Symptom(failure.guarantee, failure.kind, failure.hung or failure.died, failure.origin)


class Witness(Struct, frozen=True):
    """Steps whose last one has this outcome: a failure, or a loss that the mode allows."""

    outcome: Failure
    steps: Steps

    @property
    def symptom(self) -> Symptom:
        return symptom_of(self.outcome)


def failure_of(verdict: Exception | Loss, explain: bool = True) -> Failure:
    """Without `explain` it has no texts. A plain assertion has no kind."""
    if isinstance(verdict, Loss):
        failure = Failure(kind="allowed", guarantee=verdict.guarantee, commits=verdict.commits)
    elif isinstance(verdict, Violation):
        failure = Failure(kind=verdict.kind, guarantee=verdict.guarantee, commits=verdict.commits)
    else:
        failure = Failure(guarantee=WORKS, origin=_origin(verdict))
    return replace(failure, **_texts(verdict)) if explain else failure


def _texts(verdict: Exception | Loss) -> dict[str, str]:
    texts = {}
    if isinstance(verdict, Loss | Violation | Mismatch):
        texts = {"expected": _text(verdict.expected), "recovered": _text(verdict.recovered)}
    if isinstance(verdict, Loss):
        lost = counted(verdict.commits, "acknowledged commit")
        return texts | {"summary": f"{lost} lost, as this mode allows."}
    if isinstance(verdict, Violation):
        stack = user_traceback(verdict.__cause__) if verdict.__cause__ else ""
        return texts | {"summary": _text(str(verdict)), "error": stack}
    summary = f"{type(verdict).__name__}: {verdict}".partition("\n")[0].removesuffix(": ")
    if frames := traceback.extract_tb(verdict.__traceback__):
        summary += f" (at {os.path.basename(frames[-1].filename)}:{frames[-1].lineno})"
    return texts | {"summary": _text(summary), "error": user_traceback(verdict)}


def _origin(error: Exception) -> str:
    """The statement's text, and not its line number, so that a baseline outlives an edit."""
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS)
    ]
    return f"{type(error).__name__} {linecache.getline(*frames[-1]).strip() if frames else ''}"


def fatal_outcome(died: Died, steps: Steps) -> Failure:
    opening = steps[-1].rule == OPEN
    return Failure(
        kind="corrupt",
        guarantee="opens" if opening else WORKS,
        summary=f"{'Recovery' if opening else f'{steps[-1].rule}()'} {died.reason}.",
        error=died.stack,
        hung=died.hung,
        died=not died.hung,
    )


def _text(value: object) -> str:
    return shortened(value if isinstance(value, str) else repr(value), _MAX_TEXT_CHARACTERS)
