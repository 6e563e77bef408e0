"""Parameters: variables that reach the program. Several values of one make the report's modes."""

import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import product
from math import prod
from typing import TypeVar

from msgspec import structs

from faultfs.engine.case import Case
from faultfs.engine.merge import joined_heading
from faultfs.engine.run import RunOptions
from faultfs.engine.tally import Tally
from faultfs.errors import InconclusiveError, UsageError
from faultfs.processes.pool import Died, open_executor
from faultfs.program.definition import Program
from faultfs.report.schema import Report
from faultfs.report.verdict import run_key, settle

R = TypeVar("R")
Examined = tuple[Report, dict[str, Case]]

MAX_MODES = 64


def parse(given: Iterable[str]) -> dict[str, list[str]]:
    """`NAME=A,B` and a repeated name both give several values. `\\,` is a comma in a value."""
    params: dict[str, list[str]] = {}
    for text in given:
        name, equals, values = (part.strip() for part in text.partition("="))
        if not (equals and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)) or "\0" in values:
            raise UsageError(f"--param {text!r} is not NAME=VALUE, with the name of a variable.")
        more = [value.strip().replace(r"\,", ",") for value in re.split(r"(?<!\\),", values)]
        params[name] = list(dict.fromkeys(params.get(name, []) + more))
    if (count := prod(map(len, params.values()))) > MAX_MODES:
        raise UsageError(f"These parameters make {count:,} modes. The limit is {MAX_MODES}.")
    return params


def with_params(params: Mapping[str, str], work: Callable[[], R]) -> R:
    """Call `work` in a process that has these variables, since code may read them as it loads."""
    if not params:
        return work()

    def call(_: None) -> R:
        os.environ.update(params)
        return work()

    with open_executor(1) as executor:
        ((_, result),) = executor.map(call, [None])
    if isinstance(result, Died):
        raise InconclusiveError(f"The run {result.reason}.\n{result.stack}".strip())
    return result


def examine_modes(
    load: Callable[[], Program],
    params: Mapping[str, list[str]],
    examine: Callable[[Program, RunOptions], Examined],
    where: RunOptions,
) -> Examined:
    """Examine the program with each combination of values in turn. They share the time."""
    modes = [dict(zip(params, values, strict=True)) for values in product(*params.values())]
    start, parts = time.monotonic(), list[Examined]()
    for done, values in enumerate(modes):
        left = where.seconds and max(where.seconds - (time.monotonic() - start), 1e-3)
        share = replace(where, seconds=left and left / (len(modes) - done))

        def work(values: dict[str, str] = values, share: RunOptions = share) -> Examined:
            return examine(load().with_params(values, _varying(params)), share)

        try:
            parts.append(with_params(values, work))
        except KeyboardInterrupt:
            if not parts:
                raise
            parts[0][0].interrupted = True
        if any(report.interrupted for report, _ in parts) or (
            where.fail_fast and parts[-1][0].findings
        ):
            break
    return parts[0] if len(modes) == 1 else _joined(parts, where)


def _varying(params: Mapping[str, list[str]]) -> list[str]:
    return [name for name, values in params.items() if len(values) > 1]


def _joined(parts: list[Examined], where: RunOptions) -> Examined:
    reports, tally = [report for report, _ in parts], Tally()
    for report in reports:
        (mode,) = report.modes
        part = Tally.of(report)
        # What one mode has shown says nothing for another.
        part.evidence = {
            f"{name} in {mode}": structs.replace(evidence, missing=f"{evidence.missing} ({mode})")
            for name, evidence in part.evidence.items()
        }
        part.doubts = [f"With {mode}: {doubt}" for doubt in part.doubts]
        if not (report.states_checked or part.doubts or where.shard):
            part.doubts.append(f"With {mode}, no crash state was checked.")
        tally.add(part)
    heading = structs.replace(
        joined_heading(reports),
        shard=where.shard,
        workers=max(report.workers for report in reports),
        seconds=round(sum(report.seconds for report in reports), 3),
        run_key=run_key(*(report.run_key for report in reports)),
    )
    report = tally.report(heading)
    settle(report, where.baseline)
    return report, {name: case for _, cases in parts for name, case in cases.items()}
