"""A folder of saved cases, as one test for each."""

import os
from collections.abc import Callable
from pathlib import Path

from faultfs.engine.case import Case
from faultfs.errors import UsageError
from faultfs.report.terminal import finding_text


def regression_tests(folder: str | os.PathLike[str]) -> Callable[[Path], None]:
    """A pytest test that replays each case below `folder`, and passes only for those fixed.

        test_saved_cases = faultfs.regression_tests(Path(__file__).parent / "cases")

    A case runs the module, test or command that it names.
    """
    import pytest

    from faultfs.cli.replay import case_paths, replay_case

    top = Path(folder).resolve()
    if not top.is_dir():
        raise UsageError(f"There is no folder {folder}. Make it, and copy a report's cases there.")
    paths = case_paths(top)
    ids = [str(path.relative_to(top).with_suffix("")) for path in paths]

    @pytest.mark.parametrize("case", paths, ids=ids)
    def test_saved_case(case: Path) -> None:
        try:
            replayed = replay_case(Case.load(case), case, False)
        except UsageError as error:
            pytest.fail(str(error), pytrace=False)
        if replayed.status != "fixed":
            shown = finding_text(replayed.finding, case) if replayed.finding else ""
            pytest.fail(f"{replayed.status}: {replayed.detail}\n\n{shown}".strip(), pytrace=False)

    return test_saved_case
