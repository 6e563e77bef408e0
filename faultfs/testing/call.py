"""`crashtest`: what `faultfs run` does, as one call that fails a test."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from types import ModuleType

from faultfs.engine.case import Case
from faultfs.engine.run import RunOptions
from faultfs.errors import UsageError
from faultfs.faults import FAULTS
from faultfs.models import DEFAULT_DEVICE, MODELS, Device
from faultfs.processes import Work, entry
from faultfs.program import Options, Program, examine
from faultfs.program.options import CRASH_FAULTS, DEFAULT_TIMEOUT_SECONDS
from faultfs.report.folder import PAGE
from faultfs.report.schema import Report
from faultfs.report.verdict import doubts
from faultfs.testing import rerun
from faultfs.testing.caller import Caller, find_caller
from faultfs.text import counted, printable

_SHOWN_FINDINGS = 3


class CrashTestFailed(AssertionError):
    """A finding, or a run that reached no verdict. `report.verdict` says which."""

    __module__ = "faultfs"
    report: Report


def crashtest(
    workload: Work,
    check: Work | None = None,
    *,
    read: Work | None = None,
    setup: Work | None = None,
    resume: Work | None = None,
    faults: Iterable[str] = CRASH_FAULTS,
    models: Iterable[str] = tuple(MODELS),
    recorder: str | None = None,
    device: Device = DEFAULT_DEVICE,
    depth: int = 1,
    states: int | None = None,
    focus: Iterable[str] = (),
    seed: int = 0,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    seconds: float | None = None,
    workers: int = 1,
    out: str | os.PathLike[str] | None = None,
) -> Report:
    """Crash `workload(root, ack)` at every point, and run `check(root, acked)` on what is left.

    In place of a check, `read(root)` can just return what the program holds. What `setup(root)`
    leaves counts as durable, and `resume(root, ack)` does more work after a crash. Each may be a
    closure, an `async` function or a shell command. They run in child processes, so only the files
    carry over.

    Code that promises only to survive a kill passes `faults=["kill"]`. The other options are
    those of `faultfs run`. A pass returns its report. Anything else raises `CrashTestFailed`,
    after writing the report and its cases to `out`, or to a folder below `faultfs-report`.
    """
    __tracebackhide__ = True
    if not isinstance(os, ModuleType):
        raise UsageError(
            "crashtest needs real files, but pyfakefs has replaced them. Leave out the fs fixture, "
            "or call it inside `with pyfakefs.fake_filesystem_unittest.Pause(fs):`."
        )
    if workers < 1 or not (seconds is None or seconds > 0):
        raise UsageError("`workers` and `seconds` must be above 0. Leave them out for the default.")
    caller = find_caller()
    try:
        program = _program(
            caller, workload=workload, check=check, read=read, setup=setup, resume=resume
        )
        options = Options(
            faults=_names(faults, [name for name in FAULTS if FAULTS[name].in_all]),
            models=_names(models, MODELS),
            recorder=recorder or "",
            device=device,
            depth=depth,
            states=states,
            focus=(focus,) if isinstance(focus, str) else tuple(focus),
            seed=seed,
            timeout_seconds=timeout_seconds,
        )
        rerun.answer_if_asked(caller, program)
        with entry.guarded():
            report, cases = examine(program, options, RunOptions(seconds=seconds, workers=workers))
    except UsageError as error:
        raise error.with_traceback(None) from None
    if report.interrupted:
        raise KeyboardInterrupt
    if report.verdict == "pass":
        return report
    failure = CrashTestFailed(_explain(report, cases, Path(out or caller.report_folder())))
    failure.report = report
    raise failure


def _program(caller: Caller, **given: Work | None) -> Program:
    parts = {part: work for part, work in given.items() if work is not None}
    if "workload" not in parts or not parts.keys() & {"check", "read"}:
        raise UsageError(
            "crashtest needs a workload, and a check or a read. "
            "Pass each function without calling it."
        )
    for part, work in parts.items():
        if not (callable(work) or isinstance(work, str)):
            raise UsageError(
                f"The {part} is {work!r}, and must be a function or a shell command. "
                "Pass the function without calling it."
            )
        if isinstance(work, str) and part != "setup" and not work.strip():
            raise UsageError(f"The {part} command is empty.")
    name = caller.node or getattr(parts["workload"], "__qualname__", str(parts["workload"]))
    return Program.of_parts(parts, name=name, target=caller.target())


def _names(given: Iterable[str], in_all: Collection[str]) -> tuple[str, ...]:
    words = (str(word).strip().lower() for word in ([given] if isinstance(given, str) else given))
    names = (name for word in words for name in (in_all if word == "all" else [word]))
    return tuple(dict.fromkeys(names))


def _explain(report: Report, cases: Mapping[str, Case], out: Path) -> str:
    # A test that passes needs no renderer, so they load only now.
    from faultfs.engine.publish import publish
    from faultfs.report import words
    from faultfs.report.terminal import finding_text

    try:
        publish(report, cases, out)
        end = f"Report: {out / PAGE}"
    except UsageError as error:
        end = f"No report or case could be written. {error}"
        for finding in report.findings:
            finding.case = ""
    parts = [f"{report.verdict}: {words.headline(report)}", *map(printable, doubts(report))]
    for finding in report.findings[:_SHOWN_FINDINGS]:
        parts.append(finding_text(finding, words.case_path(report, finding)))
    if more := report.findings[_SHOWN_FINDINGS:]:
        parts.append(f"The report has {counted(len(more), 'more finding')}.")
    return "\n\n".join([*parts, end])
