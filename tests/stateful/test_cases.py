from pathlib import Path

import pytest

import faultfs

pytestmark = pytest.mark.slow  # CI replays the same cases in its quick profile

test_a_bug_that_was_found_stays_fixed = faultfs.regression_tests(Path(__file__).parent / "cases")
