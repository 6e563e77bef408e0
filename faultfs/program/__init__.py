"""Crash-tests a program that knows nothing of the harness: the work behind `faultfs run`."""

from faultfs.program.definition import Program
from faultfs.program.options import Options
from faultfs.program.subject import examine

__all__ = ["Options", "Program", "examine"]
