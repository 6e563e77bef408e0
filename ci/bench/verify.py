"""`faultfs verify`: its rate beside a bare loop, and the time that its cases take."""

import copy
import math
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ci.bench.harness import Row, command_seconds, interleaved, seconds
from faultfs import SimDisk, cli
from faultfs.machine.examples import run_example
from faultfs.machine.findings import CaseBuilder
from faultfs.machine.verify import Options, examine, job_of
from faultfs.trace.tree import Tree
from stateful.machines import SwiftStoreMachine
from stateful.public import OpenStore
from swiftstore import Engine

_FAULTFS = (sys.executable, "-m", "faultfs")
_BUG = "header-before-pages"

_State = tuple[SwiftStoreMachine, Tree]


def _states(examples: int) -> list[_State]:
    """The distinct images that these examples recover, each with a machine that has its sizes."""
    found: dict[int, _State] = {}

    class Collector(SwiftStoreMachine):
        def open(self) -> Engine | OpenStore:
            image, twin = self.disk.snapshot(), SwiftStoreMachine()
            vars(twin).update(vars(self), _journal=copy.copy(blank._journal))
            found.setdefault(image.digest(), (twin, image))
            return super().open()

    job = job_of(Collector, Options())
    blank = job.run(0, lambda runner: runner.instance())
    for number in range(examples):
        run_example(job, number)
    return list(found.values())


def _bare_rate(states: list[_State]) -> float:
    def loop() -> None:
        for machine, image in states:
            machine.disk = SimDisk(image)
            with suppress(*machine.errors):  # a damaged store refuses to open
                machine.read(machine.open())

    return len(states) / seconds(loop)


def _rate(examples: int) -> float:
    report, _ = examine(SwiftStoreMachine, Options(examples=examples, workers=1))
    if report.findings:
        raise RuntimeError(f"The unchanged store fails: {report.findings[0].summary}")
    return report.scope.distinct_states / report.seconds


def _case_rows(out: Path) -> Iterator[Row]:
    job = job_of(SwiftStoreMachine, Options(plant=_BUG))
    results = (run_example(job, number) for number in range(1000))
    suspect = next(each for result in results for each in result.suspects if each.blame)
    builder, witness = CaseBuilder(job, math.inf), suspect.witness
    cases: list[Any] = []
    shrinking = seconds(
        lambda: cases.append(builder.build(suspect.id, suspect.example, witness)[0])
    )
    yield Row(f"shrink a case from {len(witness.steps)} steps", shrinking, "s")
    cases[0].save(out / "failing.json")
    cases[0].settings["plant"] = None
    cases[0].save(out / "fixed.json")
    for name, status in (("failing", cli.FINDING), ("fixed", cli.PASS)):
        argv = [*_FAULTFS, "replay", out / f"{name}.json"]
        yield Row(f"replay a machine's case, {name}", command_seconds(argv, status), "s")


def rows(quick: bool) -> Iterator[Row]:
    examples, rounds = (12, 1) if quick else (108, 3)
    contenders = {
        "bare": partial(_bare_rate, _states(examples)),
        "one": partial(_rate, examples),
    }
    rate = interleaved(contenders, rounds)
    beside = "a bare loop that recovers and reads them"
    yield Row("verify on one core", rate["one"], "states/s", beside, rate["bare"], at_least=0.5)
    with tempfile.TemporaryDirectory() as folder:
        yield from _case_rows(Path(folder))
