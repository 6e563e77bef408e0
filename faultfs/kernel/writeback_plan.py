"""Plans the writeback of one recording, so that it may leave the state of a finding."""

from collections.abc import Sequence
from itertools import takewhile
from random import Random

from faultfs.kernel.writeback import Writeback, WritebackPlan
from faultfs.report.schema import Operation
from faultfs.trace.operations import Write
from faultfs.trace.recording import Recording

_HARMED = ("lost", "torn", "garbled")
_MAX_STALLS = 10


def plan_toward(
    operations: Sequence[Operation], random: Random, inside: Sequence[bool] = ()
) -> WritebackPlan:
    """What was kept is sent to the disk, and what was lost is held back.

    Which of a file system's own moves gives a lost or torn write is not known beforehand, so each
    plan tries one at random. `operations` are matched with the new recording's by position,
    passing over those that are false in `inside`.
    """
    fates = _fates(operations, inside)
    method = random.choice(("hold", "hold", "race", "tear"))
    return WritebackPlan(at_pause=_Follower(fates, method, random).at_pause)


def _fates(operations: Sequence[Operation], inside: Sequence[bool]) -> list[str]:
    """One for each operation before the cut."""
    fates: list[str] = []
    for op in takewhile(lambda op: op.kind != "cut", operations):
        while len(fates) < len(inside) and not inside[len(fates)]:
            fates.append("")
        fates.append(op.fate)
    return fates


class _Follower:
    def __init__(self, fates: list[str], method: str, random: Random) -> None:
        self._fates, self._cut, self._method = fates, len(fates), method
        harmed = [at for at, fate in enumerate(self._fates) if fate in _HARMED]
        kept = [at + 1 for at, fate in enumerate(self._fates) if fate == "kept"]
        # A commit before the first loss keeps all that came earlier. One after the last survivor
        # keeps it too, and on most file systems the names and sizes in between.
        places = {*harmed[:1], *kept[-1:], self._cut}
        self._commits = {cut for cut in sorted(places) if random.random() < 0.7}
        self._seen = 0
        self._held: list[Write] = []

    def at_pause(self, writeback: Writeback, recording: Recording) -> None:
        passed, self._seen = range(self._seen, len(recording.ops)), len(recording.ops)
        if passed.start >= self._cut:
            return
        paths = {inode: path for path, inode, _ in recording.live.walk()}
        for index in range(passed.start, min(passed.stop, self._cut)):
            op = recording.ops[index]
            if isinstance(op, Write) and self._fates[index] in _HARMED:
                self._held.append(op)
            elif isinstance(op, Write) and self._fates[index] == "kept" and op.inode in paths:
                writeback.write_back(paths[op.inode], op.offset, op.offset + len(op.data))
        if passed.stop >= self._cut:
            self._release(writeback, paths)
        if any(index + 1 in self._commits for index in passed):
            writeback.commit()
        # ext4 sends the data of a file by itself when that replaces another.
        if self._method == "race" and self._held and 0 < self._cut - passed.stop <= _MAX_STALLS:
            writeback.stall()

    def _release(self, writeback: Writeback, paths: dict[int, str]) -> None:
        for op in (op for op in self._held if op.inode in paths):
            extent = paths[op.inode], op.offset, op.offset + len(op.data)
            if self._method == "race":  # the size is set as the data leaves, and committed first
                writeback.stall()
                writeback.write_back(*extent, wait=False)
            elif self._method == "tear":
                writeback.write_back_some(*extent)
