"""A machine for any first-in, first-out queue of bytes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import reduce
from operator import or_
from typing import Any

from faultfs.errors import UsageError
from faultfs.machine.base import Store
from faultfs.machine.hypothesis_api import list_of, one_of
from faultfs.machine.ready.base import LOST, Driver, Mismatch, ReadyMachine, ReadyRule
from faultfs.machine.ready.values import Value, as_bytes, listed
from faultfs.machine.terms import Violation

Contents = tuple[Value, ...]

_MAX_BATCH_ITEMS = 4


class _QueueDriver(Driver):
    empty = ()
    required = ("put", "get", "items", "close")

    @classmethod
    def rules(cls, sizes: Sequence[int]) -> Iterator[ReadyRule]:
        size = one_of(sizes)
        batch = {"sizes": list_of(size, _MAX_BATCH_ITEMS)}
        yield ReadyRule("put", 8, {"size": size})
        yield ReadyRule("get", 5)
        yield ReadyRule("get_many", 0.5, {"count": cls.run_lengths()})
        yield ReadyRule("put_batch", 3, batch, optional=True)
        yield from super().rules(sizes)

    @staticmethod
    def simpler_calls(rule: str, arguments: Mapping[str, Any], least: int) -> list[tuple[str, Any]]:
        if rule not in ("put_many", "put_batch"):
            return [("get", {})] * (rule == "get_many")
        sizes = arguments["sizes"] if rule == "put_batch" else [arguments["size"]]
        return [("put", {"size": size}) for size in dict.fromkeys([least, *sizes])]

    def read(self, store: object) -> Contents:
        if (found := self.machine.items(store)) is None:
            raise UsageError("items() returned None. Return the items, the oldest first.")
        return tuple(Value.of(as_bytes(item, "items")) for item in found)

    def put(self, size: int) -> None:
        self.put_many(1, size)

    def put_many(self, count: int, size: int) -> None:
        for _ in range(count):
            item = self.payload(size)
            if not self._append([item], "put", item):
                return

    def put_batch(self, sizes: list[int]) -> None:
        items = [self.payload(size, place) for place, size in enumerate(sizes)]
        self._append(items, "put_batch", items)

    def _append(self, items: list[bytes], method: str, argument: object) -> bool:
        added = tuple(map(Value.of, items))
        return self.change(lambda state: [state + added], method, argument, empty=b"" in items)

    def get(self) -> None:
        self.get_many(1)

    def get_many(self, count: int) -> None:
        for _ in range(count):
            # A get from an empty queue may block.
            if not (all(self.versions.current) and self._get_one()):
                return

    def _get_one(self) -> bool:
        heads = {state[0] for state in self.versions.current}
        before = self.begin(lambda state: [_without(state, head) for head in heads])
        results: list[object] = []
        if not self.attempt(lambda: results.append(self.call("get"))):
            return False
        if (item := Value.of(as_bytes(results[0], "get"))) not in heads:
            expected = " or ".join(sorted(map(str, heads)))
            message = "get() did not return the oldest item."
            raise Violation("intact", message, expected=expected, recovered=str(item))
        self.acknowledge(before.acknowledging(lambda state: [_without(state, item)]))
        return True

    def mismatch(self, found: Contents, ever: list[Contents], allowed: list[Contents]) -> Mismatch:
        if Counter(found) - reduce(or_, map(Counter, ever)):
            message = "The queue holds an item twice, or one that no call put or that was dropped."
            return Mismatch("intact", message)
        sets = list(map(set, allowed))
        if set(found) - set.union(*sets) or set.intersection(*sets) - set(found):
            return LOST
        return Mismatch("atomic", "The queue holds a part of a batch, or items out of order.")

    def distance(self, expected: Contents, found: Contents) -> int:
        return len(set(expected) ^ set(found)) + abs(len(expected) - len(found))

    def differences(self, expected: Contents, found: Contents) -> tuple[str, str]:
        places = SequenceMatcher(None, expected, found, autojunk=False).get_opcodes()
        ours = [i for tag, start, end, _, _ in places if tag != "equal" for i in range(start, end)]
        theirs = [i for tag, *_, start, end in places if tag != "equal" for i in range(start, end)]
        return _shown(expected, ours), _shown(found, theirs)


def _without(state: Contents, item: Value) -> Contents:
    index = state.index(item) if item in state else len(state)
    return state[:index] + state[index + 1 :]


def _shown(state: Contents, indexes: list[int]) -> str:
    items = listed([f"item {index + 1}: {state[index]}" for index in indexes])
    return " · ".join(filter(None, [f"{len(state):,} in all", items]))


class QueueMachine(ReadyMachine[Store]):
    """Define `open()`, `put(queue, item)`, `get(queue)`, `items(queue)` and `close(queue)`.

    `put_batch(queue, items)`, `sync(queue)` and `maintain(queue)` are optional. See docs/stores.md.
    """

    _driver_class = _QueueDriver
