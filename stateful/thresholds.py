"""The numbers at which the store's behaviour may change, read from its code.

A constant, literal or field that someone adds is so drawn with no change here.
"""

import pkgutil
import re
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import SourceFileLoader
from struct import Struct, calcsize
from types import CodeType, ModuleType

from swiftstore import BLOCK_BYTES

_PACKAGES = ("disk", "engine", "formats", "reader", "recovery", "tools")
_WIDEST_BITS = 32
"""No store lives long enough to fill a wider counter."""


def _store_modules() -> Iterator[ModuleType]:
    for name in _PACKAGES:
        package = import_module(f"swiftstore.{name}")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            yield import_module(module.name)


def _literals(code: CodeType) -> Iterator[int]:
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from _literals(value)
        elif type(value) is int:
            yield value


def numbers_in(module: ModuleType) -> Iterator[int]:
    for name, value in vars(module).items():
        if type(value) is int:
            yield from (value, value * BLOCK_BYTES) if name.endswith("_BLOCKS") else (value,)
        elif isinstance(value, bytes):
            yield len(value)
    yield from (2**bits for bits in field_bits_in(module))
    if code := SourceFileLoader(module.__name__, str(module.__file__)).get_code(module.__name__):
        yield from _literals(code)


def field_bits_in(module: ModuleType) -> Iterator[int]:
    """The widths of its whole-number fields, with and without a bit for the sign."""
    for value in vars(module).values():
        for letter in re.findall("[bhilq]", value.format.lower()) if type(value) is Struct else ():
            yield from (8 * calcsize(f"<{letter}") - sign for sign in (0, 1))


THRESHOLDS = sorted({number for module in _store_modules() for number in numbers_in(module)})
FIELD_BITS = sorted(
    {bits for module in _store_modules() for bits in field_bits_in(module) if bits <= _WIDEST_BITS}
)


def around(lowest: int, highest: int) -> list[int]:
    """Each threshold in this range, and its two neighbours."""
    return sorted({n + off for n in THRESHOLDS if lowest <= n <= highest for off in (-1, 0, 1)})
