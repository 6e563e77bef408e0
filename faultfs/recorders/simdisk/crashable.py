"""A recording whose process can die just before any operation."""

from collections.abc import Iterable

from faultfs.trace.operations import Op
from faultfs.trace.recording import Recording
from faultfs.trace.tree import Tree


class Crashed(BaseException):
    """The simulated process is dead. It is no `Exception`, so that error handling lets it pass."""


class CrashableRecording(Recording):
    def __init__(self, base: Tree | None = None, ops: Iterable[Op] = ()) -> None:
        self.life = 0
        """Rises at each crash. What was opened in an earlier life is dead."""
        self.down = False
        self.countdown: int | None = None
        """How many more events may happen before the crash."""
        self.interrupted: Op | None = None
        """The operation that the crash came just before."""
        super().__init__(base, ops)

    def emit(self, op: Op) -> None:
        self.event(op)
        super().emit(op)

    def event(self, op: Op | None = None) -> None:
        """Pass one point at which the process can die."""
        if self.down:
            raise Crashed
        if self.countdown is not None:
            if self.countdown == 0:
                self.crash()
                self.interrupted = op
                raise Crashed
            self.countdown -= 1

    def crash(self) -> None:
        if not self.down:
            self.life += 1
            self.down, self.countdown, self.interrupted = True, None, None
