"""What a `read` function returned, as text that is equal exactly when the values are.

Each item has a line of its own, so that two results can be shown as a diff.
"""

import dataclasses
import re
from collections import OrderedDict
from collections.abc import AsyncIterable, Iterable, Set
from enum import Enum
from textwrap import indent

from faultfs.errors import UsageError
from faultfs.processes.calls import completed

MAX_DEPTH = 100
_ADDRESS = re.compile(r"\bat 0x[0-9a-fA-F]{6,}")
_MAX_LINE_LENGTH = 80


def text_of(value: object) -> str:
    """Sets and mappings are sorted, and generators are consumed."""
    if isinstance(value, AsyncIterable):
        value = completed(_listed(value))
    if isinstance(value, bytes) and value:
        return "\n".join(map(repr, value.splitlines(keepends=True)))
    # An empty string must differ from None, for which the text is what was printed.
    return value if isinstance(value, str) and value else _text(value, 0)


async def _listed(items: AsyncIterable[object]) -> list[object]:
    return [item async for item in items]


def _text(value: object, depth: int) -> str:
    if depth > MAX_DEPTH:
        raise UsageError(
            f"`read` returned data that contains itself, or is over {MAX_DEPTH} levels deep. "
            "Return something flatter."
        )
    if isinstance(value, str | bytes | int | float | Enum | None):
        return repr(value)
    if isinstance(value, bytearray | memoryview):
        return repr(bytes(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.compare]
        parts = [f"{name}={_text(getattr(value, name), depth + 1)}" for name in names]
        return _joined(f"{type(value).__name__}(", parts, ")", depth)
    if callable(items := getattr(value, "items", None)):  # to iterate would give only the keys
        pairs = [f"{_text(k, depth + 1)}: {_text(v, depth + 1)}" for k, v in items()]
        return _joined("{", pairs if isinstance(value, OrderedDict) else sorted(pairs), "}", depth)
    if isinstance(value, Iterable):
        parts = [_text(item, depth + 1) for item in value]
        if isinstance(value, Set):
            return _joined("{", sorted(parts), "}", depth)
        opening, closing = "()" if isinstance(value, tuple) else "[]"
        return _joined(opening, parts, closing, depth)
    text = repr(value)
    if _ADDRESS.search(text):
        raise UsageError(
            f"`read` returned a {type(value).__name__}, which prints as an address and not as "
            "what it holds. Return plain data, such as a list or a dict."
        )
    return text


def _joined(opening: str, parts: list[str], closing: str, depth: int) -> str:
    line = opening + ", ".join(parts) + closing
    if not parts or (depth and len(line) <= _MAX_LINE_LENGTH and "\n" not in line):
        return line
    return "\n".join([opening, *(indent(f"{part},", "  ") for part in parts), closing])
