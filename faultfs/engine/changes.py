"""Names what each operation changes, in a way that outlives moved lines and random file names."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from faultfs.trace.operations import Ack, Map, NameOp, Op, Remove, Rename, Sync, Trace
from faultfs.trace.paths import Paths
from faultfs.trace.recording import Recording
from faultfs.trace.tree import ROOT

_FEWEST_COUNTED_FILES = 4
_WORD = re.compile(r"[^\W_]+")
_DIGITS = re.compile(r"\d+")
_TEMPORARY = re.compile(r"(te?mp[_-]?)(?!late|orar)\w{6,}", re.IGNORECASE)
_HASH_FOLDER = re.compile(r"(?<=/)[a-f\d]{2}(?=/\*|/[a-f\d]{6})")
_HASH = re.compile(r"(?=.*\d)[a-f\d]{6,}|[a-f]{8,}", re.IGNORECASE)
_READABLE = re.compile(r"(?:[a-z]+|[A-Z]+|[A-Z]?[a-z]{2,}(?:[A-Z][a-z]{2,})+|[A-Z][a-z]+)?\d{0,5}")
_UUID = re.compile(r"[a-f\d]{8}(?:-[a-f\d]{4}){3}-[a-f\d]{12}", re.IGNORECASE)


class Change(NamedTuple):
    """What an operation changes. With `error` and `damage`, the fault itself is the cause."""

    aspect: Literal["data", "name", "ack", "start", "error", "damage", "real", "rule", "unknown"]
    file: str = ""

    @property
    def file_at_fault(self) -> str:
        """That of an acknowledgement only tells causes apart. It has not been shown to matter."""
        return "" if self.aspect == "ack" else self.file


def without_random_parts(path: str) -> str:
    """`path`, with a star for each part that another run would likely name differently."""

    def starred(word: re.Match[str]) -> str:
        is_long = len(word[0]) >= 6 and word[0].isascii()
        is_random = _HASH.fullmatch(word[0]) or not _READABLE.fullmatch(word[0])
        return "*" if is_long and is_random else word[0]

    plain = _UUID.sub("*", _TEMPORARY.sub(r"\1*", path))
    return _WORD.sub(starred, _HASH_FOLDER.sub("*", plain))


def in_series(name: str, other: str) -> bool:
    """Whether two names are equal, or one is the pattern of the numbered files of the other."""
    return name == other or _DIGITS.sub("*", name) == other or _DIGITS.sub("*", other) == name


def patterns(paths: Iterable[str], given: Collection[str] = ()) -> dict[str, str]:
    """The name under which each path appears in a cause.

    Files that a program numbers as it makes them share one, such as `log.*`. Those that are `given`
    by the setup, and a few that merely end in a digit, keep their own.
    """
    plain = {path: without_random_parts(path) for path in paths}
    series = {path: _DIGITS.sub("*", name) for path, name in plain.items() if path not in given}
    sizes = Counter(series.values())
    return plain | {p: name for p, name in series.items() if sizes[name] >= _FEWEST_COUNTED_FILES}


def changes_of(trace: Trace) -> list[Change]:
    """By operation. A file goes by its first name that the setup made, or else by its last."""
    paths, recording = Paths(trace), Recording(trace.base)
    initial = {path: inode for path, inode, _ in trace.base.walk()}
    names = {inode: path for path, inode in initial.items()}
    subjects = []
    for op in trace.ops:
        subjects.append(inode := _subject(op, recording))
        if isinstance(op, NameOp):
            recording.emit(op)
            paths.follow(op)
            if inode not in names and paths.of(inode) in initial:
                names[inode] = paths.of(inode)
    files = {inode: names.get(inode) or paths.of(inode) for inode in set(subjects)}
    shown = patterns(files.values(), initial)
    data = {inode: Change("data", shown[path]) for inode, path in files.items()}
    named = {inode: Change("name", shown[path]) for inode, path in files.items()}
    ack = Change("ack")
    return [
        ack if isinstance(op, Ack) else (named if isinstance(op, NameOp) else data)[inode]
        for op, inode in zip(trace.ops, subjects, strict=True)
    ]


def with_acks_told_apart(trace: Trace, changes: list[Change]) -> list[Change]:
    """An acknowledgement goes by the file that changes next: that which it may be too early for."""
    told, following = [], ""
    for op, change in zip(reversed(trace.ops), reversed(changes), strict=True):
        if not isinstance(op, Ack | Sync | Map):
            following = change.file
        told.append(Change("ack", following) if isinstance(op, Ack) else change)
    return told[::-1]


def _subject(op: Op, recording: Recording) -> int:
    if isinstance(op, Remove):
        return recording.live.directory(op.directory).entries[op.name]
    if isinstance(op, Rename):
        return recording.live.directory(op.old_directory).entries[op.old_name]
    return ROOT if isinstance(op, Ack) else op.inode
