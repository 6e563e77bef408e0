r"""Turns the output of `strace -f -y -xx -ttt -X raw` into calls, as it arrives.

With those options every string and path is all `\xNN` and every constant is a number, so no name or
data that the workload chooses can look like syntax.
"""

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache

_HEAD = r"(\d+) +(\d+)\.(\d{6}) "
_ENTRY = re.compile(_HEAD + r"([\w?]+)\((.*)")
_RESUMED = re.compile(_HEAD + r"<\.\.\. ([\w?]+) resumed>(.*)")
_NOTICE = re.compile(_HEAD + r"(\+\+\+|---) (?:superseded by execve in pid (\d+))?")
_SUSPENDED = re.compile(r" <(?:unfinished|detached|pid changed to \d+) \.\.\.>")
_RESULT = re.compile(r"(\?|-?\d\w*(?:<[^>]*>(?:\(deleted\))?)?)(?: (E[A-Z\d_]+))?")
_DESCRIPTOR = re.compile(r"(-?\w+)(?:<([^>]*)>(\(deleted\))?)?")
_NESTING = re.compile(r"[\[{(]|[\]})]|, ")
_STRING = re.compile(r'"(\d+)"')


class Stage(Enum):
    BEGAN = "other lines come before the call's result"
    RETURNED = "the call has returned, or its task died in it"
    EXITED = "the task is gone"
    UNREADABLE = "the line makes no sense, and is the call's name"


_NO_ARGS: list[str] = []
_NO_STRINGS: list[bytes] = []


@dataclass(slots=True, eq=False)
class Call:
    """One system call. In `args`, each string is replaced by its quoted index in `strings`."""

    tid: int
    time_us: int
    name: str
    args: list[str] = field(default_factory=list)
    strings: list[bytes] = field(default_factory=list)
    returned: str = "?"
    error: str = ""
    frames: tuple[str, ...] = ()
    """The native stack, innermost first. It arrives after the result."""

    def bare(self) -> "Call":
        """Only what it takes to find the call's site."""
        return Call(self.tid, self.time_us, "", _NO_ARGS, _NO_STRINGS, frames=self.frames)

    def number(self, index: int) -> int:
        return number(self.args[index])

    def member(self, name: str) -> int:
        """A number that is printed as `name=value`, in whichever argument."""
        found = re.search(rf"\b{name}=([\w|]+)", " ".join(self.args))
        if found is None:
            raise ValueError(f"no {name}")
        return number(found[1])

    def pointee(self, index: int) -> int | None:
        """The number that an argument pointed to on entry, if it was not NULL."""
        arg = self.args[index]
        return None if arg == "NULL" else number(arg.split(" ")[0].strip("[]"))

    def data(self, index: int) -> bytes:
        """The bytes of a string, or of all the strings of a vector."""
        escaped = b"".join([self.strings[int(i)] for i in _STRING.findall(self.args[index])])
        return _unescape(escaped)

    def path(self, index: int) -> str:
        return os.fsdecode(self.data(index))

    @property
    def result(self) -> int:
        return descriptor(self.returned)[0]

    @property
    def succeeded(self) -> bool:
        return not self.error and self.returned != "?"


Event = tuple[Stage, Call]


def number(text: str) -> int:
    if "|" in text:
        return sum(map(number, text.split("|")))
    if text == "NULL":
        return 0
    return int(text, 8) if text[:1] == "0" and text.isdigit() else int(text, 0)


@lru_cache(maxsize=4096)
def descriptor(text: str) -> tuple[int, str, bool]:
    """A descriptor's number, the path that the kernel gave for it, and whether that was deleted."""
    found = _DESCRIPTOR.match(text)
    if found is None:
        raise ValueError("not a descriptor")
    return number(found[1]), os.fsdecode(_unescape((found[2] or "").encode())), bool(found[3])


def _unescape(text: bytes) -> bytes:
    return codecs.escape_decode(text)[0]


def _lift_strings(line: bytes, strings: list[bytes]) -> str:
    """Move a line's strings, which may be huge, to `strings`, so that no pattern scans them."""
    parts = []
    position = 0
    while (start := line.find(b'"', position)) >= 0 and (end := line.find(b'"', start + 1)) >= 0:
        parts.append(b'%b"%d"' % (line[position:start], len(strings)))
        strings.append(line[start + 1 : end])
        position = end + 1
    parts.append(line[position:])
    return b"".join(parts).decode("latin-1")


def _split(text: str) -> list[str]:
    if "[" not in text and "{" not in text:
        return text.split(", ")
    args, depth, start = [], 0, 0
    for mark in _NESTING.finditer(text):
        if mark[0] != ", ":
            depth += 1 if mark[0] in "[{(" else -1
        elif depth == 0:
            args.append(text[start : mark.start()])
            start = mark.end()
    return [*args, text[start:]]


def _entered(entry: re.Match[str], strings: list[bytes]) -> Call:
    return Call(int(entry[1]), int(entry[2] + entry[3]), entry[4], strings=strings)


class Parser:
    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._unfinished: dict[int, tuple[Call, str]] = {}
        self._last_returned: Call | None = None

    def feed(self, chunk: bytes) -> Iterator[Event]:
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:
            line = chunk[start:end]
            if self._partial:
                line = b"".join([*self._partial, line])
                self._partial.clear()
            start = end + 1
            try:
                yield from self._read(line)
            except ValueError:
                yield Stage.UNREADABLE, Call(0, 0, line[:80].decode("latin-1"))
        if start < len(chunk):
            self._partial.append(chunk[start:])

    def close(self) -> Iterator[Event]:
        """End the calls that the output left open."""
        if self._partial:
            yield from self.feed(b" <unfinished ...>\n")
        for tid in list(self._unfinished):
            yield Stage.RETURNED, self._unfinished.pop(tid)[0]

    def current(self, tid: int) -> Call | None:
        """The call that a task is in. strace prints its arguments before the kernel sees it."""
        if tid in self._unfinished:
            return self._unfinished[tid][0]
        strings: list[bytes] = []
        entry = _ENTRY.match(_lift_strings(b"".join(self._partial), strings))
        if entry is None or int(entry[1]) != tid:
            return None
        call = _entered(entry, strings)
        call.args = _split(entry[5])
        return call

    def _read(self, line: bytes) -> Iterator[Event]:
        if line.startswith(b" > "):
            if self._last_returned:
                self._last_returned.frames += (os.fsdecode(line[3:]),)
            return
        strings: list[bytes] = []
        text = _lift_strings(line, strings)
        if entry := _ENTRY.match(text):
            yield self._advance(_entered(entry, strings), entry[5])
        elif resumed := _RESUMED.match(text):
            call, begun = self._unfinished.pop(int(resumed[1]), (None, ""))
            if call is None or call.name != resumed[4]:
                raise ValueError("nothing to resume")
            # Strings that follow a result are the kernel's, and nothing here needs them.
            yield self._advance(call, begun + _STRING.sub('""', resumed[5]))
        elif notice := _NOTICE.match(text):
            self._last_returned = None
            if notice[4] == "+++":
                yield from self._exit(int(notice[1]), int(notice[5]) if notice[5] else None)
        else:
            raise ValueError("neither a call nor a notice")

    def _advance(self, call: Call, text: str) -> Event:
        if " ...>" in text:
            text, suspended = _SUSPENDED.sub("", text), text.endswith(" ...>")
            if suspended:
                call.args = _split(text)
                self._unfinished[call.tid] = call, text
                return Stage.BEGAN, call
        args, _, outcome = text.rpartition(" = ")
        args = args.rstrip()
        result = _RESULT.match(outcome)
        if result is None or not args.endswith(")"):
            raise ValueError("no result")
        call.args, call.returned, call.error = _split(args[:-1]), result[1], result[2] or ""
        self._last_returned = call
        return Stage.RETURNED, call

    def _exit(self, tid: int, successor: int | None) -> Iterator[Event]:
        if tid in self._unfinished:
            yield Stage.RETURNED, self._unfinished.pop(tid)[0]
        if successor in self._unfinished:  # a thread that calls exec takes over its leader's id
            self._unfinished[tid] = self._unfinished.pop(successor)
            self._unfinished[tid][0].tid = tid
        yield Stage.EXITED, Call(successor or tid, 0, "")
