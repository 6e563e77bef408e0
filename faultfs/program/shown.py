"""What a `read` function returned, as text that is equal exactly when the values are.

Each item has a line of its own, so that two results can be shown as a diff.
"""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Set
from textwrap import indent

from faultfs.errors import UsageError

MAX_DEPTH = 100
_ADDRESS = re.compile(r"\bat 0x[0-9a-fA-F]+>")
_MAX_LINE_LENGTH = 80


def text_of(value: object) -> str:
    """Sets and mappings are sorted, and generators are consumed."""
    return value if isinstance(value, str) else _text(value, 0)


def _text(value: object, depth: int) -> str:
    if depth > MAX_DEPTH:
        raise UsageError(
            f"`read` returned data that contains itself, or is over {MAX_DEPTH} levels deep. "
            "Return something flatter."
        )
    if isinstance(value, str | bytes | int | float | None):
        return repr(value)
    if isinstance(value, bytearray | memoryview):
        return repr(bytes(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.compare]
        parts = [f"{name}={_text(getattr(value, name), depth + 1)}" for name in names]
        return _joined(f"{type(value).__name__}(", parts, ")", depth)
    if isinstance(value, Mapping):
        pairs = [f"{_text(k, depth + 1)}: {_text(v, depth + 1)}" for k, v in value.items()]
        return _joined("{", sorted(pairs), "}", depth)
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
