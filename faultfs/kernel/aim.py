"""Steers one recording toward the state that a finding shows."""

from collections.abc import Sequence
from itertools import takewhile
from random import Random

from faultfs.kernel.steering import Steering, Temper
from faultfs.report.schema import Operation
from faultfs.trace.operations import Write
from faultfs.trace.recording import Recording

_HARMED = ("lost", "torn", "garbled")
_MAX_STALLS = 10


def aimed(operations: Sequence[Operation], random: Random, inside: Sequence[bool] = ()) -> Temper:
    """What was kept is sent to the disk, and what was lost is held back.

    Which of a file system's own moves gives a lost or torn write is not known beforehand, so each
    temper tries one at random. `operations` are matched with the new recording's by position,
    passing over those that are false in `inside`.
    """
    fates = _fates(operations, inside)
    tactic = random.choice(("hold", "hold", "race", "tear"))
    return Temper(aim=_Aim(fates, tactic, random).steer)


def _fates(operations: Sequence[Operation], inside: Sequence[bool]) -> list[str]:
    """One for each operation before the cut."""
    fates: list[str] = []
    for op in takewhile(lambda op: op.kind != "cut", operations):
        while len(fates) < len(inside) and not inside[len(fates)]:
            fates.append("")
        fates.append(op.fate)
    return fates


class _Aim:
    def __init__(self, fates: list[str], tactic: str, random: Random) -> None:
        self._fates, self._cut, self._tactic = fates, len(fates), tactic
        harmed = [at for at, fate in enumerate(self._fates) if fate in _HARMED]
        kept = [at + 1 for at, fate in enumerate(self._fates) if fate == "kept"]
        # A commit before the first loss keeps all that came earlier. One after the last survivor
        # keeps it too, and on most file systems the names and sizes in between.
        places = {*harmed[:1], *kept[-1:], self._cut}
        self._commits = {cut for cut in sorted(places) if random.random() < 0.7}
        self._seen = 0
        self._held: list[Write] = []

    def steer(self, steering: Steering, recording: Recording) -> None:
        passed, self._seen = range(self._seen, len(recording.ops)), len(recording.ops)
        if passed.start >= self._cut:
            return
        paths = {inode: path for path, inode, _ in recording.live.walk()}
        for index in range(passed.start, min(passed.stop, self._cut)):
            op = recording.ops[index]
            if isinstance(op, Write) and self._fates[index] in _HARMED:
                self._held.append(op)
            elif isinstance(op, Write) and self._fates[index] == "kept" and op.inode in paths:
                steering.write_back(paths[op.inode], op.offset, op.offset + len(op.data))
        if passed.stop >= self._cut:
            self._release(steering, paths)
        if any(index + 1 in self._commits for index in passed):
            steering.commit()
        # ext4 sends the data of a file by itself when that replaces another.
        if self._tactic == "race" and self._held and 0 < self._cut - passed.stop <= _MAX_STALLS:
            steering.stall()

    def _release(self, steering: Steering, paths: dict[int, str]) -> None:
        for op in (op for op in self._held if op.inode in paths):
            extent = paths[op.inode], op.offset, op.offset + len(op.data)
            if self._tactic == "race":  # the size is set as the data leaves, and committed first
                steering.stall()
                steering.write_back(*extent, wait=False)
            elif self._tactic == "tear":
                steering.write_back_some(*extent)
