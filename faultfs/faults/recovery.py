"""A second crash, while the program recovers from the first or goes on after it."""

from faultfs.faults.fault import Fault

FAULT = Fault(
    name="recovery",
    title="crash in recovery",
    article="a",
    meaning="A second kill or power loss comes during the recovery from the first, or after it.",
    in_all=False,
)
