"""The machine stops. A model says what is left of the changes that were not synced."""

from faultfs.faults.fault import Fault

FAULT = Fault(
    name="power",
    title="power loss",
    article="a",
    meaning="The machine stops, and what was not synced may be lost, reordered or torn.",
)
