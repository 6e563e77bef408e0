"""Turns thousands of failing states into a few causes.

A cause is the first operation that a shrunk crash must lose or, if it need lose nothing, the one
after which the files are wrong. It is named by what that operation changes, never by a line number.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from faultfs.explore import Crash, Kill, PowerLoss, Space
from faultfs.program.judge import Judge, OutOfTime
from faultfs.program.sweep import Lane
from faultfs.report.schema import Kind
from faultfs.trace.operations import Ack, Map, NameOp, Op, Remove, Rename, Sync, Trace
from faultfs.trace.paths import Paths
from faultfs.trace.recording import Recording
from faultfs.trace.tree import ROOT

MAX_CAUSES = 16
_MAX_CHECKS = 3000
"""After either limit, a state is looked into only if it would make its cell worse."""
_MAX_STEPS_BACK = 200

_WORD = re.compile(r"[^\W_]+")
_TEMPORARY = re.compile(r"(te?mp[_-]?)\w{6,}", re.IGNORECASE)
_HASH_FOLDER = re.compile(r"(?<=/)[a-f]{2}(?=/|$)")
_GENERATED = re.compile(r".*\d.*|[a-f]{6,}|.*[a-z][A-Z].*|.+[A-Z].*[a-z].*")


class Change(NamedTuple):
    """What an operation changes."""

    aspect: Literal["data", "name", "ack", "start"]
    file: str = ""


class Key(NamedTuple):
    kind: Kind
    lost: bool
    """Whether the change must be lost, or only be the last to happen."""
    change: Change


@dataclass
class Cause:
    key: Key
    lane: Lane
    crash: Crash
    """Shrunk."""
    culprit: int | None
    """The operation that `key.change` describes."""
    failures: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By fault and model. These share most of their states, so the counts must not be added."""
    seen_in: list[tuple[Lane, Crash]] = field(default_factory=list)


def pattern(path: str) -> str:
    """`path` with a star for each part that looks counted or random."""
    plain = _HASH_FOLDER.sub("*", _TEMPORARY.sub(r"\1*", path))
    return _WORD.sub(lambda word: "*" if _GENERATED.fullmatch(word[0]) else word[0], plain)


def changes_of(trace: Trace) -> list[Change]:
    """By operation. A file goes by its first name that the setup made, or else by its last."""
    paths, recording = Paths(trace), Recording(trace.base)
    initial = {path: inode for path, inode, _ in trace.base.walk()}
    names = {inode: path for path, inode in initial.items()}
    subjects = []
    for op in trace.ops:
        subjects.append(inode := _subject(op, recording))
        recording.emit(op)
        paths.follow(op)
        if inode not in names and isinstance(op, NameOp) and paths.of(inode) in initial:
            names[inode] = paths.of(inode)
    files = {inode: pattern(names.get(inode) or paths.of(inode)) for inode in set(subjects)}
    return [_change(op, files[inode]) for op, inode in zip(trace.ops, subjects, strict=True)]


def _change(op: Op, file: str) -> Change:
    if isinstance(op, Ack):
        return Change("ack")
    return Change("name" if isinstance(op, NameOp) else "data", file)


def _subject(op: Op, recording: Recording) -> int:
    if isinstance(op, Remove):
        return recording.live.directory(op.directory).entries[op.name]
    if isinstance(op, Rename):
        return recording.live.directory(op.old_directory).entries[op.old_name]
    return ROOT if isinstance(op, Ack) else op.inode


def harmed(space: Space, crash: Crash) -> list[int]:
    """The operations that `crash` does not keep whole."""
    if isinstance(space, PowerLoss):  # `fates` would cost every pending operation, kept or not
        return sorted({space.effects[number].op for number in crash.fates})
    return sorted(space.fates(crash))


class Causes:
    def __init__(self, judge: Judge, shared: Change | None = None) -> None:
        """With `shared`, every failure has that one cause, such as an injected error."""
        self.judge, self._shared = judge, shared
        self.changes = changes_of(judge.trace)
        self._kill = Kill(judge.trace)
        self._found: dict[tuple[Kind, Change], Cause] = {}
        self._last_check = judge.checks + _MAX_CHECKS

    def find(self, lanes: list[Lane]) -> list[Cause]:
        for lane in lanes:
            for guess, crashes in self._groups(lane):
                self._explain(lane, guess.kind, crashes)
        return list(self._found.values())

    def _groups(self, lane: Lane) -> Iterator[tuple[Key, list[Crash]]]:
        """The lane's failures by their likely cause: `corrupt` first, then the simplest first."""
        ranked = []
        for result, crash in lane.failing:
            if result == "lost" or result == "corrupt":
                ops = harmed(lane.space, crash)
                rank = result, len(ops), len(crash.reused), crash.cut, crash.partial, repr(crash)
                ranked.append((rank, self.key(result, crash, ops)[0], crash))
        groups: dict[Key, list[Crash]] = {}
        for _, guess, crash in sorted(ranked, key=lambda item: item[0]):
            groups.setdefault(guess, []).append(crash)
        yield from groups.items()

    def _explain(self, lane: Lane, guess: Kind, crashes: list[Crash]) -> None:
        """Shrink the first crash that truly is of the kind guessed, and count the rest with it."""
        for position, crash in enumerate(crashes):
            if (cause := self._stand_in(lane, guess)) is None:
                kind = guess
                with suppress(OutOfTime):
                    if self.judge.result(lane.space, crash, thorough=True) == "lost":
                        kind = "lost"
                cause = self._stand_in(lane, kind) or self._cause(lane, kind, crash)
            if cause.key.kind == guess:
                cause.failures[lane.fault, lane.model] += len(crashes) - position
                return
            cause.failures[lane.fault, lane.model] += 1

    def _stand_in(self, lane: Lane, kind: Kind) -> Cause | None:
        """Once the budget is spent, any cause that this lane already has of this kind."""
        spent = len(self._found) >= MAX_CAUSES or self.judge.checks >= self._last_check
        for cause in self._found.values() if spent or self._shared else ():
            if cause.key.kind == kind and any(seen is lane for seen, _ in cause.seen_in):
                return cause
        return None

    def _cause(self, lane: Lane, kind: Kind, crash: Crash) -> Cause:
        crash = self.shrink(lane, kind, crash)
        key, culprit = self.key(kind, crash, harmed(lane.space, crash))
        # An update that a kill can break, a lost write can break too. That is still one cause.
        cause = self._found.setdefault((kind, key.change), Cause(key, lane, crash, culprit))
        cause.seen_in.append((lane, crash))
        return cause

    def key(self, kind: Kind, crash: Crash, harmed_ops: list[int]) -> tuple[Key, int | None]:
        ops = self.judge.trace.ops
        earlier = (i for i in reversed(range(crash.cut)) if not isinstance(ops[i], Sync | Map))
        culprit = harmed_ops[0] if harmed_ops else next(earlier, None)
        if self._shared:
            return Key(kind, False, self._shared), culprit
        change = Change("start") if culprit is None else self.changes[culprit]
        return Key(kind, bool(harmed_ops) and crash.fault == "power", change), culprit

    def shrink(self, lane: Lane, kind: Kind, crash: Crash) -> Crash:
        """The fewest losses that fail in the same way; with none, also the earliest cut."""
        judge, space = self.judge, lane.space

        def fails(candidate: Crash, within: Space = space) -> bool:
            with suppress(OutOfTime):
                return judge.result(within, candidate) == kind
            return False

        shrunk = space.shrink(crash, fails)
        lost = harmed(space, shrunk)
        # If the files were wrong before the first lost operation, its loss is not the cause.
        cut = max(lost[0], lane.start) if lost else shrunk.cut
        if not lost or fails(Crash("kill", cut), self._kill):
            earliest = max(lane.start, cut - _MAX_STEPS_BACK)
            while cut > earliest and fails(Crash("kill", cut - 1), self._kill):
                cut -= 1
            shrunk = Crash(crash.fault, cut, crash.model, crash.device)
        with suppress(OutOfTime):
            if judge.result(space, shrunk, thorough=True) == kind:
                return shrunk
        return crash
