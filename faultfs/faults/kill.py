"""The process dies. The operating system keeps all that it was given."""

from faultfs.faults.fault import Fault

FAULT = Fault(
    name="kill",
    title="process kill",
    article="a",
    meaning="The process dies at any point, with no cleanup. What it had written stays.",
)
