"""Replays a case of `crashtest` by running its test again, up to the call that made the case.

The test makes the workload and the check afresh from today's code. The call then replays the case
on them, and leaves its answer in a file.
"""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import msgspec

from faultfs import documents
from faultfs.engine import project
from faultfs.engine.case import Case, Replayed
from faultfs.engine.replay import Request
from faultfs.engine.run import RunOptions
from faultfs.processes.calls import clipped
from faultfs.processes.scratch import scratch
from faultfs.program import Program
from faultfs.program.replay import replay_program
from faultfs.testing.caller import Caller

_VARIABLE = "FAULTFS_REPLAY"
_NOT_DRAWN = (
    "No input that Hypothesis drew this time fails, but it may not have drawn the case's. "
    "Put that input in an @example, and rely on the test."
)


class _Request(msgspec.Struct):
    case: str
    answer: str
    call: int
    debug: bool
    wants_files: bool
    seconds: float | None
    at_failure: bool
    wants_recovered: bool


def replay(case: Case, path: Path, wanted: Request) -> Replayed:
    debug = wanted.debug
    caller = documents.typed(case.target, Caller, f"The case {path}")
    if not caller.node:
        detail = "The case was made outside a test, so there is none to run. Use --keep to see it."
        return Replayed("inconclusive", detail)
    file = caller.node.partition("::")[0]
    folder = str(project.folder_of(caller.folder, path)) if os.path.isfile(file) else caller.folder
    if not os.path.isfile(os.path.join(folder, file)):
        return Replayed("inconclusive", f"There is no {file}. Replay from the project's folder.")
    command = [sys.executable, "-m", "pytest", "-q", os.path.join(folder, caller.node)]
    if debug:
        command += ["--capture=no", *["--numprocesses=0"] * bool(find_spec("xdist"))]
    with scratch() as home:
        answer = home / "answer.json"
        request = _Request(
            os.path.abspath(path),
            str(answer),
            caller.call,
            debug,
            wanted.wants_files,
            wanted.run.seconds,
            wanted.at_failure,
            wanted.wants_recovered,
        )
        environment = os.environ | {_VARIABLE: msgspec.json.encode(request).decode()}
        ran = subprocess.run(
            command, cwd=folder, env=environment, capture_output=not debug, check=False
        )
        if answer.exists():
            return msgspec.json.decode(answer.read_bytes(), type=Replayed)
    output = b"" if debug else ran.stdout + ran.stderr
    detail = f"{caller.node} did not reach the call that made the case.\n"
    return Replayed("inconclusive", detail + clipped(output.decode(errors="replace")))


def answer_if_asked(caller: Caller, program: Program) -> None:
    """In a test that `replay` started, answer it, and end the run once the answer is final."""
    if _VARIABLE not in os.environ:
        return
    request = msgspec.json.decode(os.environ[_VARIABLE], type=_Request)
    if request.call != caller.call:
        return
    answer = Path(request.answer)
    wanted = Request(
        RunOptions(seconds=request.seconds),
        request.debug,
        request.wants_files,
        request.at_failure,
        request.wants_recovered,
    )
    replayed = replay_program(program, Case.load(Path(request.case)), Path(request.case), wanted)
    final = not caller.generated or replayed.status == "still failing"
    if final:
        answer.write_bytes(msgspec.json.encode(replayed))
        raise KeyboardInterrupt("The case has been replayed.")  # which Hypothesis does not shrink
    if not answer.exists():
        answer.write_bytes(msgspec.json.encode(Replayed("inconclusive", _NOT_DRAWN)))
