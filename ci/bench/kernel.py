"""`faultfs verify` beside real power cuts of the same store. It needs root."""

import sys
from collections.abc import Iterator
from pathlib import Path

from ci.bench.harness import Row, command_seconds, interleaved
from faultfs.kernel.filesystems import missing
from faultfs.processes.scratch import scratch
from faultfs.report.folder import load_report
from faultfs.report.schema import Report

_SCENARIO = Path(__file__).parents[1] / "store_scenario.py"


def _report(*arguments: object) -> tuple[Report, float]:
    with scratch() as out:
        seconds = command_seconds([sys.executable, "-m", "faultfs", *arguments, "--out", out])
        return load_report(out), seconds


def rows(quick: bool) -> Iterator[Row]:
    if lacking := missing("ext4"):
        print(f"Skipped. Real power cuts need {'; '.join(lacking)}.", file=sys.stderr)
        return

    def simulated() -> float:
        report, seconds = _report("verify", *(["--time", 10] if quick else []))
        return report.scope.distinct_states / seconds

    def real() -> float:
        # Every mounted image counts, even one that leaves the same files as another.
        report, seconds = _report(
            "run", _SCENARIO, "--kernel", "ext4", "--time", 3 if quick else 20
        )
        return sum(cell.states for cell in report.grid) / seconds

    rates = interleaved({"simulated": simulated, "real": real}, 1 if quick else 2)
    yield Row(
        "`faultfs verify`, distinct states recovered",
        rates["simulated"],
        "a second",
        "power cuts of real ext4",
        rates["real"],
        at_least=50,
    )
