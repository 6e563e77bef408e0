"""The trace as it grows, with the call behind each operation and all that is in doubt."""

from faultfs.errors import InconclusiveError
from faultfs.recorders.strace.parser import Call
from faultfs.recorders.strace.tasks import Program
from faultfs.trace.operations import Allocate, Create, Link, Op, Remove, Rename, Truncate, Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import Tree

MAX_OPERATIONS = 1_000_000
MAX_WRITTEN_BYTES = 1 << 30
MAX_WRITE_BYTES = 256 << 20
_OPERATIONS_WITH_WHOLE_CALLS = 1000
"""By then the native stack has arrived. The arguments of older calls would fill the memory."""

REPORT_IT = (
    "If it happens again, report it with the output of `strace -V`. "
    "A pure-Python workload can use --recorder python."
)


class Unfollowable(Exception):
    """A call that succeeded makes no sense in the tree that the trace has built."""

    def __init__(self, reason: str, remedy: str = REPORT_IT) -> None:
        super().__init__(reason)
        self.remedy = remedy


def too_large(what: str) -> InconclusiveError:
    return InconclusiveError(
        f"The workload {what}, which is more than a trace may hold. "
        "Test a smaller workload, and let setup build what it starts from."
    )


class Journal:
    def __init__(self, base: Tree) -> None:
        self.recording = Recording(base)
        self.origins: dict[int, tuple[Call, Program]] = {}
        self.gaps: dict[str, None] = {}
        self.ack_gaps: dict[str, None] = {}
        self.spoiled: dict[int, str] = {}
        """Gaps that matter only if the file is ever under the root."""
        self.mapped: set[int] = set()
        self.watched: set[int] = set()
        """The mapped files whose stores are found by looking at them."""
        self.notes: dict[str, None] = {}
        self.raced = False
        """Whether the trace depends on an order of events that strace does not show."""
        self.order_may_matter = False
        """Whether a gap could come from calls that overlapped, or from reading a file too late."""
        self.read_late: dict[int, str] = {}
        """Gaps, by file, that there are unless calls took turns."""
        self.origin = Call(0, 0, ""), Program()
        self.began = 0
        """The cut at which the present call began."""
        self._written_bytes = 0

    @property
    def unknown(self) -> set[int]:
        """The files whose content the live tree may not hold."""
        return self.mapped - self.watched

    def gap(self, sentence: str) -> None:
        self.gaps[sentence] = None

    def lose_track(self, sentence: str, remedy: str = REPORT_IT) -> None:
        """Note a gap in which anything may have happened, an acknowledgement too."""
        sentence = f"{sentence} {remedy}"
        self.gaps[sentence] = self.ack_gaps[sentence] = None

    def emit(self, op: Op) -> None:
        if isinstance(op, Write):
            self._written_bytes += len(op.data)
            if self._written_bytes > MAX_WRITTEN_BYTES:
                raise too_large(f"writes over {MAX_WRITTEN_BYTES >> 20:,} MiB")
        self.recording.emit(op)
        self.note_last()

    def note_last(self) -> None:
        """Account for the operation that the recording has just taken."""
        ops = self.recording.ops
        if len(ops) > MAX_OPERATIONS:
            raise too_large(f"makes over {MAX_OPERATIONS:,} changes and syncs")
        self.origins[len(ops) - 1] = self.origin
        old = self.origins.get(len(ops) - _OPERATIONS_WITH_WHOLE_CALLS)
        if old is not None and old is not self.origin:
            self.origins[len(ops) - _OPERATIONS_WITH_WHOLE_CALLS] = old[0].bare(), old[1]
        if self.began < len(ops) - 1 and any(_clash(ops[-1], op) for op in self.meanwhile()):
            self.raced = True

    def meanwhile(self) -> list[Op]:
        """What other tasks' calls did while the present one ran."""
        return [
            op
            for index, op in enumerate(self.recording.ops[self.began :], self.began)
            if self.origins.get(index) is not self.origin
        ]


def _clash(one: Op, other: Op) -> bool:
    """Whether the order of two operations matters."""
    if isinstance(one, Write) and isinstance(other, Write):
        end = min(one.offset + len(one.data), other.offset + len(other.data))
        return one.inode == other.inode and max(one.offset, other.offset) < end
    changes = Write, Truncate, Allocate
    if isinstance(one, changes) and isinstance(other, changes):
        return one.inode == other.inode
    return not _entries(one).isdisjoint(_entries(other))


def _entries(op: Op) -> set[tuple[int, str]]:
    if isinstance(op, Rename):
        return {(op.old_directory, op.old_name), (op.new_directory, op.new_name)}
    if isinstance(op, Create | Link | Remove) and op.name is not None:
        return {(op.directory, op.name)}
    return set()
