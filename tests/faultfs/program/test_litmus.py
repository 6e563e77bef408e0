import tomllib
from pathlib import Path

import pytest

from faultfs.program import Options, Program, examine

FOLDER = Path(__file__).parents[1] / "litmus"
ANSWERS = tomllib.loads((FOLDER / "expected.toml").read_text())


@pytest.mark.needs("strace")
@pytest.mark.parametrize("name", ANSWERS)
def test_run_gives_the_known_answers(name):
    expected = ANSWERS[name]["expect"]
    faults = tuple({key.partition(":")[0] for key in expected})
    options = Options(faults=faults, states=1200 if "enospc" in faults else 200, recorder="strace")
    report, _ = examine(Program.of_scenario(FOLDER / f"{name}.py"), options)
    found = {}
    for cell in report.grid:
        key = f"power:{cell.model}" if cell.fault == "power" else cell.fault
        found.setdefault(key, set()).add(
            "fail" if cell.outcome in ("lost", "corrupt") else cell.outcome
        )
    assert found == {key: {answer} for key, answer in expected.items()}
