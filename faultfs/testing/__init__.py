"""Crash tests inside a test suite: `crashtest`, and saved cases as regression tests."""

from faultfs.testing.call import CrashTestFailed, crashtest
from faultfs.testing.saved import regression_tests

__all__ = ["CrashTestFailed", "crashtest", "regression_tests"]
