"""What `crashtest` makes of its arguments."""

import pytest

from faultfs import crashtest
from faultfs.errors import UsageError
from tests.faultfs.program.helpers import old_file, old_or_new, replace_safely


@pytest.mark.parametrize("given", [{"seconds": 0}, {"workers": 0}, {"check": ""}, {"read": " "}])
def test_argument_that_means_nothing_is_refused(given):
    with pytest.raises(UsageError, match=r"above 0|is empty"):
        crashtest(replace_safely, **{"check": old_or_new, **given})


@pytest.mark.slow
def test_all_means_what_it_does_on_the_command_line():
    options = {"setup": old_file, "models": "ext4", "recorder": "python"}
    faults = crashtest(replace_safely, old_or_new, faults="all", **options).scope.faults
    assert {"kill", "enospc"} <= set(faults)
    assert "damage" not in faults
