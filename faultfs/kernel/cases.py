"""Chooses the subject on which the engine replays the case of a real power cut."""

from pathlib import Path

from faultfs import documents
from faultfs.engine import replay as engine
from faultfs.engine.case import Case, Replayed
from faultfs.kernel.examination import open_subject
from faultfs.kernel.subject import on_one_worker
from faultfs.program import Program
from faultfs.program import replay as simulated


def replay(case: Case, path: Path, request: engine.Request) -> Replayed:
    """The model needs no root and covers more, but can clear only a state that it allows."""
    answer = simulated.replay(case, path, request)
    if answer.status == "still failing" or (answer.status == "fixed" and case.crashes):
        return answer
    name = f"The case {path}"
    fs = documents.typed(case.settings["kernel"], str, name)
    options = simulated.saved_of(case, path).options

    def on_kernel(program: Program) -> Replayed:
        with open_subject(program, options, fs, case.finding) as subject:
            variables = subject.simulated.case_maker.variables
            return engine.replay(case, [subject], on_one_worker(request.run), variables, name)

    return simulated.with_program(case, path, on_kernel)
