"""Saved cases: finds and replays them, and makes a test of each."""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from faultfs.engine.case import Case, Replayed
from faultfs.engine.replay import Request
from faultfs.errors import InconclusiveError, UsageError
from faultfs.report.folder import CASES, PREVIOUS, REPORT


def case_paths(given: Path) -> list[Path]:
    if not given.is_dir():
        return [given]
    folder = given / CASES if (given / REPORT).exists() else given
    if paths := sorted(
        path for path in folder.rglob("*.json") if path.name not in (REPORT, PREVIOUS)
    ):
        return paths
    raise UsageError(f"There is no case in {given}.")


def replay_case(case: Case, path: Path, request: Request) -> Replayed:
    """Replay a case of any subject. Only the part of faultfs that it needs is loaded."""
    if "kernel" in case.settings:
        home = "faultfs.kernel"
    elif "pytest" in case.target:
        home = "faultfs.testing.rerun"
    else:
        home = f"faultfs.{case.kind}.replay"
    try:
        replayed: Replayed = import_module(home).replay(case, path, request)
    except InconclusiveError as error:
        return Replayed("inconclusive", str(error))
    return replayed


def case_as_test(case: Case, path: Path) -> str:
    """The text of a test that shows the failure with no search."""
    if "pytest" in case.target or not case.target:
        raise UsageError(f"{path} was made by a test. Keep it with faultfs.regression_tests().")
    text: str = import_module(f"faultfs.{case.kind}.replay").as_test(case, path)
    return text


def regression_tests(folder: str | os.PathLike[str]) -> Callable[[Path], None]:
    """A pytest test that replays each case below `folder`, and passes only for those fixed.

        test_saved_cases = faultfs.regression_tests(Path(__file__).parent / "cases")

    A case runs the module, test or command that it names.
    """
    import pytest

    from faultfs.report.terminal import finding_text

    top = Path(folder).resolve()
    if not top.is_dir():
        raise UsageError(f"There is no folder {folder}. Make it, and copy a report's cases there.")
    paths = case_paths(top)
    ids = [str(path.relative_to(top).with_suffix("")) for path in paths]

    @pytest.mark.parametrize("case", paths, ids=ids)
    def test_saved_case(case: Path) -> None:
        try:
            replayed = replay_case(Case.load(case), case, Request())
        except UsageError as error:
            pytest.fail(str(error), pytrace=False)
        if replayed.status != "fixed":
            shown = finding_text(replayed.finding, case) if replayed.finding else ""
            pytest.fail(f"{replayed.status}: {replayed.detail}\n\n{shown}".strip(), pytrace=False)

    return test_saved_case
