"""Rule arguments as JSON, and back. Nothing is ever evaluated.

JSON's own scalars and lists stand for themselves. Any other value is an object with one key that
names its type. Two more forms are resolved by `faultfs.machine.arguments`: `{"ref": name}` for a
member of a bundle, and `{"drawn": choices, "shown": text}` for what only a strategy can rebuild.
"""

import math
from typing import Any

from faultfs.errors import UsageError

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_CHOICE_TYPES = (int, float, str, bytes)
_SHOWN_CHARACTERS = 60


def encode(value: Any) -> Any:
    """Raise `TypeError` for a value that has no such form."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind is list:
        return [encode(item) for item in value]
    if kind is dict:
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if kind in _COLLECTIONS.values():
        items = [encode(item) for item in value]
        return {kind.__name__: items if kind is tuple else sorted(items, key=repr)}
    raise TypeError(f"{kind.__name__} is not plain data")


def is_drawn(data: Any) -> bool:
    return isinstance(data, dict) and "drawn" in data


def decode(data: Any) -> Any:
    try:
        return _decode(data)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"The case is damaged: an argument cannot be read ({error}).") from None


def choices_of(data: Any) -> tuple[Any, ...]:
    """Those of a value that `is_drawn`."""
    choices = decode(data["drawn"])
    if not (isinstance(choices, list) and all(isinstance(c, _CHOICE_TYPES) for c in choices)):
        raise UsageError("The case is damaged: the choices of an argument cannot be read.")
    return tuple(choices)


def require_readable(data: Any) -> None:
    if is_drawn(data):
        choices_of(data)
    elif not (isinstance(data, dict) and "ref" in data):
        decode(data)


def _decode(data: Any) -> Any:
    match data:
        case list():
            return [_decode(item) for item in data]
        case {"float": str(text)}:
            return float(text)
        case {"bytes": str(text)}:
            return bytes.fromhex(text)
        case {"dict": list(pairs)}:
            return {_decode(key): _decode(item) for key, item in pairs}
        case dict():
            ((name, items),) = data.items()
            if name not in _COLLECTIONS:
                raise ValueError(f"there is no type {name!r}")
            return _COLLECTIONS[name](map(_decode, items))
    return data


def call_text(rule: str, args: dict[str, Any]) -> str:
    return f"{rule}({', '.join(f'{name}={shown(value)}' for name, value in args.items())})"


def shown(data: Any) -> str:
    match data:
        case {"ref": text} | {"shown": text}:
            text = str(text)
        case _:
            text = repr(decode(data))
    if len(text) <= _SHOWN_CHARACTERS:
        return text
    return f"{text[:_SHOWN_CHARACTERS]}… ({len(text):,} characters)"
