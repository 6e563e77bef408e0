"""What a check and the harness tell each other, besides passing and failing."""

from typing import Any

REFUSED_STATUS = 77
"""With which a check command says what a function says by raising `Refused`."""
EXEMPT = "faultfs_need_not_reject"
"""The attribute of a check that is known to be useful although it may accept wrecked states."""


class Mismatch(AssertionError):
    """Fails a check, and makes its finding show `expected` beside `recovered`."""

    def __init__(self, expected: str, recovered: str) -> None:
        super().__init__(expected, recovered)
        self.expected, self.recovered = expected, recovered

    def __str__(self) -> str:
        return f"expected {self.expected}, recovered {self.recovered}"


class Refused(Exception):
    """Raise this from a check whose recovery turns the files down.

    After damage at rest that is a right answer. After any other fault it fails the check.
    """


class Unreadable(Mismatch, Refused):
    """A ready-made check could not load the value."""


class Finished(list[Any]):
    """The acknowledgements of a workload that ran to its end, with no crash or fault.

    A check that finds none of its work even then is aimed amiss, and would pass every crash.
    """
