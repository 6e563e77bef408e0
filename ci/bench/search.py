"""Checks until the first failure, on real bugs in real programs, beside uniformly random states.

`BUGS` in the environment can name some of the corpus's tables, with commas between them.
"""

import os
import statistics
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from ci.bench._stores import scratch
from ci.bench.harness import Row

CORPUS = Path(__file__).with_name("corpus")
MOST_CHECKS = 120
"""A run that finds nothing in so many counts as this many."""
_NEEDS = Path(sys.prefix, "corpus-needs")
_SEARCH, _UNIFORM = "faultfs", "ci.bench._uniform"


def _environment(bug: dict[str, Any]) -> dict[str, str]:
    """Installs the bug's requirements in a directory of their own, since some versions clash."""
    paths = [CORPUS.parents[2]]
    if needs := bug.get("needs"):
        paths.append(target := _NEEDS / "+".join(needs))
        if not target.exists():
            install = [sys.executable, "-m", "pip", "install", "--quiet", f"--target={target}"]
            subprocess.run([*install, *needs], check=True, capture_output=True)
    search_path = os.pathsep.join(map(str, paths))
    return {**os.environ, **bug.get("environment", {}), "PYTHONPATH": search_path}


def _checks_to_failure(module: str, scenario: Path, seed: int, environment: dict[str, str]) -> int:
    with scratch() as out:
        argv = [sys.executable, "-m", module, "run", str(scenario), f"--seed={seed}"]
        argv += ["--fail-fast", "--workers=1", f"--states={MOST_CHECKS}", f"--out={out}"]
        with subprocess.Popen(
            argv, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as run:
            said = ""
            for line in run.stderr or ():
                said += line
                if "has failed" in line:  # the shrink and the advice would take most of the time
                    run.terminate()
        if not (report := out / "report.json").exists():
            raise RuntimeError(f"{argv} exited with {run.returncode}: {said}")
        found = msgspec.json.decode(report.read_bytes())
    if found["first_failure"]:
        return int(found["first_failure"][1])
    if not found["states_checked"]:
        raise RuntimeError(f"{argv} checked nothing: {found['inconclusive']}")
    return MOST_CHECKS


def rows(quick: bool) -> Iterator[Row]:
    bugs = tomllib.loads((CORPUS / "corpus.toml").read_text())
    names = os.environ["BUGS"].split(",") if "BUGS" in os.environ else list(bugs)
    counts: dict[str, list[int]] = {_SEARCH: [], _UNIFORM: []}
    for name in names:
        scenario = CORPUS / f"{bugs[name].get('scenario', name)}.py"
        environment, seeds = _environment(bugs[name]), range(1 if quick else 5)
        ours, uniform = (
            [_checks_to_failure(module, scenario, seed, environment) for seed in seeds]
            for module in counts
        )
        counts[_SEARCH] += ours
        counts[_UNIFORM] += uniform
        work, beside = f"{name} {ours}", f"uniform {uniform}, median"
        yield Row(work, statistics.median(ours), "checks", beside, statistics.median(uniform))
    ours, uniform = counts.values()
    for label, figure, target in (("median", statistics.median, 10), ("worst", max, 100)):
        work = f"{label} of {len(ours)} runs on {len(names)} bugs"
        yield Row(work, figure(ours), "checks", "uniform", figure(uniform))
        yield Row(work, figure(ours), "checks", "the target", target, at_most=1)
