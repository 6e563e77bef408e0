"""`CrashMachine`, the class that users derive from, and how to run one as an ordinary test."""

import os
import secrets
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from faultfs.engine.publish import publish
from faultfs.errors import UsageError
from faultfs.machine.base import BaseMachine, Machine, Observation, Store
from faultfs.machine.database import EarlierFailures
from faultfs.machine.hypothesis_api import settings_of
from faultfs.machine.target import validate
from faultfs.machine.verify import Options, examine, examples_for, job_of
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
    def _run_as_test(cls, chosen: Any) -> None:
        __tracebackhide__ = True
        _assert_survives(cls, Options(), chosen, None)


def assert_survives(
    machine: type[Machine],
    *,
    examples: int | None = None,
    seed: int | None = None,
    modes: Sequence[str] = (),
    faults: Sequence[str] = (),
    models: Sequence[str] = (),
    plant: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Report:
    """Verify `machine`, and fail on a finding or an inconclusive run.

    Hypothesis's settings apply, where `examples` and `seed` are not given.
    The report and cases of a run that fails go to `out`, or else to a new temporary folder.
    """
    __tracebackhide__ = True
    modes, faults, models = ([x] if isinstance(x, str) else x for x in (modes, faults, models))
    if examples is not None and examples < 1:
        raise UsageError(f"examples is {examples}, so nothing would be tested. Give at least 1.")
    options = Options(
        examples=examples, seed=seed, modes=modes, faults=faults, models=models, plant=plant
    )
    return _assert_survives(machine, options, None, out)


def _assert_survives(
    machine: type[Machine], options: Options, chosen: Any, out: str | os.PathLike[str] | None
) -> Report:
    __tracebackhide__ = True
    validate(machine)
    settings, database = settings_of(machine, chosen)
    options = replace(options, settings=settings)
    job = job_of(machine, options)
    earlier = EarlierFailures(job, database if options.seed is None else None)
    options = replace(
        options,
        examples=options.examples or examples_for(job, settings.examples or EXAMPLES_PER_MODE),
        seed=secrets.randbits(32) if (options.seed, settings.seed) == (None, None) else job.seed,
        earlier=earlier.load(),
    )
    with entry.guarded():
        report, cases = examine(machine, options)
    if report.interrupted:
        raise KeyboardInterrupt
    earlier.replace_with(cases[finding.id] for finding in report.findings)
    if report.verdict == "pass":
        return report
    seed = f"@seed({report.seed}) repeats this run."
    if not report.findings:
        raise AssertionError("\n".join(["The run is inconclusive.", *doubts(report), seed]))
    out = Path(out or tempfile.mkdtemp(prefix="faultfs-"))
    publish(report, cases, out)
    texts = [finding_text(finding, out / finding.case) for finding in report.findings]
    found_earlier = any((finding.example or 0) < 0 for finding in report.findings)
    texts.append("These steps are from Hypothesis's example database." if found_earlier else seed)
    raise AssertionError("\n\n".join(texts))
