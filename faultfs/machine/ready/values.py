"""The bytes that the rules store, and the short form in which the model holds them."""

from hashlib import shake_128
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from faultfs.machine.terms import Violation

_HEAD_BYTES = 8
_MAX_LISTED = 6


class Value(NamedTuple):
    size: int
    head: bytes
    checksum: str

    @classmethod
    def of(cls, data: bytes) -> "Value":
        return cls(len(data), data[:_HEAD_BYTES], xxh3_64_hexdigest(data))

    def __str__(self) -> str:
        if self.size <= _HEAD_BYTES:
            return repr(self.head)
        return f"{self.head!r}… ({self.size:,} B, checksum {self.checksum[:4]})"


def payload(seed: str, size: int) -> bytes:
    """Hex digits, which any store can hold, and which no zeroed or stale sector resembles."""
    return shake_128(seed.encode()).hexdigest(size // 2 + 1)[:size].encode()


def as_bytes(found: Any, method: str) -> bytes:
    """A copy, since a store may reuse its buffer. Damaged files can also give the wrong type."""
    try:
        return memoryview(found).tobytes()
    except TypeError:
        message = f"{method}() gave {type(found).__name__} in place of bytes."
        raise Violation("intact", message, expected="bytes", recovered=repr(found)) from None


def listed(texts: list[str]) -> str:
    more = [f"and {len(texts) - _MAX_LISTED:,} more"] * (len(texts) > _MAX_LISTED)
    return " · ".join(texts[:_MAX_LISTED] + more)
