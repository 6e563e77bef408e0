"""What describes a fault, for subjects, recorders and reports alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec import Struct

from faultfs.trace.tree import blocks_in

CallKind = Literal[
    "open", "read", "write", "allocate", "truncate", "create", "rename", "remove", "sync"
]
"""`create` is any call that adds a name: a creating open, mkdir, symlink or link."""


class Call(NamedTuple):
    """A successful call, as far as it matters for the errors that it could have met."""

    kind: CallKind
    offset: int = 0
    """Where a write begins, or the size that a file had before `allocate`."""
    length: int = 0
    """The bytes that a write stores, or by which `allocate` or `truncate` grows the file."""
    size: int = 0
    """The size that the file had before a call that has a `length`."""

    @property
    def new_blocks(self) -> int:
        """By how many blocks the call grows its file."""
        end = self.offset + self.length if self.length else 0
        return max(0, blocks_in(end) - blocks_in(self.size))

    @classmethod
    def resizing(cls, kind: CallKind, old_size: int, new_size: int) -> "Call":
        return cls(kind, old_size, max(0, new_size - old_size), old_size)


class Variant(Struct, frozen=True, omit_defaults=True):
    """One way in which an error can hit a call."""

    stored_bytes: int = 0
    """How much of the call's `length` takes effect all the same."""
    persistent: bool = False
    """Later calls fail too. Otherwise the disk works again after this one."""
    evicts: bool = False
    """The cache at once drops the data that a failed sync has stranded."""


def _no_variants(call: Call) -> Iterator[Variant]:
    return iter(())


@dataclass(frozen=True, kw_only=True)
class Fault:
    name: str
    title: str
    """Its name in a report."""
    article: str = ""
    """What goes before `title` in a sentence."""
    meaning: str
    """One plain sentence, for a reader who has not seen the manual."""
    family: str = ""
    """Code that mishandles one fault of a family mostly mishandles the others in the same line."""
    advice: str = ""
    """For a finding that this fault causes, where there is no sync to add."""
    in_all: bool = True
    """Whether `faultfs run --fault all` has it. The rest ask more than most programs promise."""
    variants: Callable[[Call], Iterator[Variant]] = _no_variants
    """For an error: the ways in which it can hit a call, the most telling first."""
    happens: Callable[[Variant], str] | None = None
    """For an error: what the call does, to follow `If write 3 of queue.db`."""

    @property
    def is_error(self) -> bool:
        """An error is injected into a call, and so needs a recording of its own."""
        return self.happens is not None
