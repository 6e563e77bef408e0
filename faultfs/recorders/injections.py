"""Lists the errors that a run could have met, from the table of faults."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import overload

from msgspec import Struct

from faultfs.faults import ERRORS, FAULTS, Call, Variant
from faultfs.trace.tree import BLOCK

Selector = tuple[int | str, ...]

_NUMBER = re.compile(r"[0-9a-f]*[0-9][0-9a-f]*")
_CALLS_BEFORE = 2


class Injection(Struct, frozen=True, gc=False):
    """One error to inject into one more run of the workload."""

    fault: str
    call: str
    """For people: `write 3 of queue.db`."""
    selector: Selector
    """How the recorder that proposed this injection finds the call again."""
    variant: Variant = Variant()
    place: str = ""
    """Equal for calls that the program makes alike."""
    file: str = ""
    """The path below the root."""


class Target(Struct, gc=False):
    """A call under the root that an error could have hit."""

    call: Call
    name: str
    file: str
    nth: int
    """Its count among the calls of this name on this file."""
    selector: Selector
    thread: int
    site: str = ""
    direct: bool = False
    """The kernel would refuse this write if it stopped inside a block."""


@lru_cache(maxsize=4096)
def _ways(faults: tuple[str, ...], call: Call, direct: bool) -> list[tuple[str, Variant]]:
    return [
        (fault, variant)
        for fault in faults
        for variant in FAULTS[fault].variants(call)
        if not (direct and variant.stored_bytes % BLOCK)
    ]


class Injections(Sequence[Injection]):
    """Every variant of every fault, call by call.

    A write has over a dozen, so only the calls are kept, and each injection is made on demand.
    """

    def __init__(self, targets: Iterable[Target] = (), faults: Iterable[str] = ()) -> None:
        self._targets = list(targets)
        self._faults = tuple(sorted(faults, key=ERRORS.index))

    @cached_property
    def _places(self) -> list[str]:
        known: dict[tuple[str, ...], str] = {}
        recent: dict[int, tuple[str, ...]] = {}
        places = []
        for target in self._targets:
            where = target.site or _NUMBER.sub("*", target.file)
            before = recent.get(target.thread, ())[:_CALLS_BEFORE]
            calls = recent[target.thread] = (f"{target.call.kind} {where}", *before)
            places.append(known.get(calls) or known.setdefault(calls, " after ".join(calls)))
        return places

    @cached_property
    def _starts(self) -> list[int]:
        counts = (len(_ways(self._faults, each.call, each.direct)) for each in self._targets)
        return list(accumulate(counts, initial=0))

    def _at_call(self, index: int) -> list[Injection]:
        target, place = self._targets[index], self._places[index]
        words = f"{target.name} {target.nth} of {target.file}"
        return [
            Injection(fault, words, target.selector, variant, place, target.file)
            for fault, variant in _ways(self._faults, target.call, target.direct)
        ]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Injection]:
        for index in range(len(self._targets)):
            yield from self._at_call(index)

    @overload
    def __getitem__(self, index: int) -> Injection: ...
    @overload
    def __getitem__(self, index: slice) -> list[Injection]: ...
    def __getitem__(self, index: int | slice) -> Injection | list[Injection]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        index = range(len(self))[index]
        call = bisect_right(self._starts, index) - 1
        return self._at_call(call)[index - self._starts[call]]
