"""A machine for any map from bytes to bytes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from faultfs.errors import UsageError
from faultfs.machine.base import Store
from faultfs.machine.hypothesis_api import mapping_of, one_of
from faultfs.machine.ready.base import LOST, Driver, Mismatch, ReadyMachine, ReadyRule
from faultfs.machine.ready.values import Value, as_bytes, listed
from faultfs.machine.terms import Violation

Pair = tuple[bytes, bytes | None]
Contents = frozenset[tuple[bytes, Value]]

_KEYS = (b"a", b"b", b"c", b"d")
_RUN_KEYS = (*_KEYS[:2], *(b"key%02d" % number for number in range(18)))
"""A long run overwrites these in turn, which leaves garbage to compact."""
_MAX_BATCH_KEYS = 4


class Changes(list[Pair]):
    """Pairs with distinct keys. `items` serves an adapter that takes them for a mapping."""

    def items(self) -> list[Pair]:
        return list(self)


class _MapDriver(Driver):
    empty: ClassVar[Contents] = frozenset()
    required = ("put", "delete", "items", "close")

    @classmethod
    def rules(cls, sizes: Sequence[int]) -> Iterator[ReadyRule]:
        key, size = one_of(_KEYS), one_of(sizes)
        size_or_delete = one_of([*sizes, None, None, None])
        batch = {"sizes": mapping_of(key, size_or_delete, _MAX_BATCH_KEYS)}
        yield ReadyRule("put", 8, {"key": key, "size": size})
        yield ReadyRule("delete", 3, {"key": key})
        yield ReadyRule("write_batch", 3, batch, optional=True)
        yield from super().rules(sizes)

    @staticmethod
    def simpler_calls(rule: str, arguments: Mapping[str, Any], least: int) -> list[tuple[str, Any]]:
        if rule == "put_many":
            pairs = [(_KEYS[0], arguments["size"])]
        else:
            pairs = list(arguments["sizes"].items()) if rule == "write_batch" else []
        deletes = [("delete", {"key": key}) for key, size in pairs if size is None]
        puts = [(key, each) for key, size in pairs if size is not None for each in (least, size)]
        return [("put", {"key": key, "size": size}) for key, size in dict.fromkeys(puts)] + deletes

    def read(self, store: object) -> Contents:
        contents: dict[bytes, Value] = {}
        for found, value in _pairs(self.machine.items(store)):
            if (key := as_bytes(found, "items")) in contents:
                raise Violation("intact", "items() gave one key twice.", recovered=key)
            contents[key] = Value.of(as_bytes(value, "items"))
        return frozenset(contents.items())

    def put(self, key: bytes, size: int) -> None:
        self._put_one(key, size)

    def put_many(self, count: int, size: int) -> None:
        for index in range(count):
            if not self._put_one(_RUN_KEYS[index % len(_RUN_KEYS)], size):
                return

    def _put_one(self, key: bytes, size: int) -> bool:
        value = self.payload(size)
        return self._write([(key, value)], "put", key, value)

    def delete(self, key: bytes) -> None:
        if self._holds(key):  # some stores raise for a key that is not there
            self._write([(key, None)], "delete", key)

    def write_batch(self, sizes: dict[bytes, int | None]) -> None:
        pairs = [
            (key, None if size is None else self.payload(size, place))
            for place, (key, size) in enumerate(sizes.items())
            if size is not None or self._holds(key)
        ]
        if pairs:
            self._write(pairs, "write_batch", Changes(pairs))

    def _holds(self, key: bytes) -> bool:
        return all(key in dict(state) for state in self.versions.current)

    def _write(self, pairs: list[Pair], method: str, *args: object) -> bool:
        keys = {key for key, _ in pairs}
        added = {(key, Value.of(value)) for key, value in pairs if value is not None}

        def change(state: Contents) -> list[Contents]:
            return [frozenset(item for item in state if item[0] not in keys) | added]

        return self.change(change, method, *args, empty=any(value == b"" for _, value in pairs))

    def mismatch(self, found: Contents, ever: list[Contents], allowed: list[Contents]) -> Mismatch:
        if found - frozenset().union(*ever):
            message = "A key holds a value that no call wrote, or that a recovery had dropped."
            return Mismatch("intact", message)
        kept_by_all = set.intersection(*(set(dict(state)) for state in allowed))
        if found - frozenset().union(*allowed) or kept_by_all - dict(found).keys():
            return LOST
        message = "The store holds a part of a batch, or a later call without an earlier one."
        return Mismatch("atomic", message)

    def distance(self, expected: Contents, found: Contents) -> int:
        return len({key for key, _ in expected ^ found})

    def differences(self, expected: Contents, found: Contents) -> tuple[str, str]:
        keys = sorted({key for key, _ in expected ^ found})
        one, other = (
            listed([f"{key!r}: {values.get(key, 'absent')}" for key in keys])
            for values in (dict(expected), dict(found))
        )
        return one, other


def _pairs(found: Any) -> Iterable[tuple[Any, Any]]:
    if hasattr(found, "items"):
        return found.items()  # type: ignore[no-any-return]
    if hasattr(found, "keys"):  # as with dbm
        return ((key, found[key]) for key in found.keys())  # noqa: SIM118
    if found is None:
        raise UsageError("items() returned None. Return a mapping, or pairs of key and value.")
    return map(_pair, found)


def _pair(item: Any) -> tuple[Any, Any]:
    if isinstance(item, bytes | str):
        raise UsageError("items() gave a key alone. Return a mapping, or pairs of key and value.")
    key, value = item
    return key, value


class KeyValueMachine(ReadyMachine[Store]):
    """Define `open()`, `put(db, key, value)`, `delete(db, key)`, `items(db)` and `close(db)`.

    `write_batch(db, changes)`, `sync(db)` and `maintain(db)` are optional. See docs/stores.md.
    """

    _driver_class = _MapDriver
