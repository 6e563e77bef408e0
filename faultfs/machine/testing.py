"""`CrashMachine`, the class that users derive from, and how to run one as an ordinary test."""

import os
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from faultfs.engine.publish import publish
from faultfs.errors import UsageError
from faultfs.machine.base import BaseMachine, Machine, Observation, Store
from faultfs.machine.target import validate
from faultfs.machine.verify import Options, examine
from faultfs.processes import entry
from faultfs.report.schema import Report
from faultfs.report.terminal import finding_text
from faultfs.report.verdict import doubts

EXAMPLES_PER_MODE = 36


class CrashMachine(BaseMachine[Store, Observation]):
    """A state machine whose histories are crashed at every write and sync.

    Define `open`, `read` and some rules. Then either wrap each change in `committing`, or `note`
    your own model and define `check` and `resume`.

    `open`, `read`, `refused` and `check` also run on an instance that has run only the
    `@initialize` rules. They must learn all else from the disk and from their arguments.
    """

    @classmethod
    def _to_test_case(cls) -> Any:
        """Hypothesis's `TestCase` attribute: the machine as an ordinary test."""

        def run(_: unittest.TestCase) -> None:
            assert_survives(cls)

        return type(f"{cls.__name__}.TestCase", (unittest.TestCase,), {"runTest": run})


def assert_survives(
    machine: type[Machine],
    *,
    examples: int | None = None,
    seed: int = 0,
    modes: Sequence[str] = (),
    faults: Sequence[str] = (),
    models: Sequence[str] = (),
    plant: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Report:
    """Verify `machine`, and fail on a finding or an inconclusive run.

    The report and cases of a run that fails go to `out`, or else to a new temporary folder.
    """
    __tracebackhide__ = True
    validate(machine)
    modes, faults, models = ([x] if isinstance(x, str) else x for x in (modes, faults, models))
    if examples is None:
        examples = EXAMPLES_PER_MODE * len(modes or machine.modes)
    if examples < 1:
        raise UsageError(f"examples is {examples}, so nothing would be tested. Give at least 1.")
    options = Options(
        examples=examples, seed=seed, modes=modes, faults=faults, models=models, plant=plant
    )
    with entry.guarded():
        report, cases = examine(machine, options)
    if report.interrupted:
        raise KeyboardInterrupt
    if report.verdict == "pass":
        return report
    if not report.findings:
        raise AssertionError("\n".join(["The run is inconclusive.", *doubts(report)]))
    out = Path(out or tempfile.mkdtemp(prefix="faultfs-"))
    publish(report, cases, out)
    raise AssertionError("\n\n".join(finding_text(f, out / f.case) for f in report.findings))
