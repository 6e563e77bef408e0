"""The `crashtest` fixture. Every pytest run loads this, so it has no hooks and imports nothing."""

from collections.abc import Callable
from typing import Any

import pytest


@pytest.fixture(scope="session")  # it holds no state, and so may be used under Hypothesis's @given
def crashtest() -> Callable[..., Any]:
    """`crashtest(workload, check, setup=...)` crashes the workload and checks each state.

    A finding or an inconclusive run fails the test. See `help(faultfs.crashtest)` for the options.
    """
    from faultfs import crashtest

    return crashtest
