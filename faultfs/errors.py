"""What the harness raises. Each message names the cause and, where there is one, the remedy."""

NO_WINDOWS = "faultfs does not support Windows. Run it in WSL 2, or in a Linux container."


class FaultfsError(Exception):
    """The base of the harness's errors."""


class UsageError(FaultfsError):
    """The call, or the user's code with no fault injected, is wrong. The command exits 2."""


class InconclusiveError(FaultfsError):
    """The harness cannot reach a verdict that it could stand behind. The command exits 4."""
