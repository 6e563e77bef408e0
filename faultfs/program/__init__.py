"""Crash-tests a program that knows nothing of the harness: the work behind `faultfs run`."""

from faultfs.program.checker import Checked, Checker
from faultfs.program.definition import Program
from faultfs.program.examination import examine
from faultfs.program.options import Options

__all__ = ["Checked", "Checker", "Options", "Program", "examine"]
