"""Decides whether a check function may run again in the process of its last run.

A fork for each state costs many times what a small check does. It is spared only for a check whose
every reachable name is plain data, a plain function, or a part of the standard library that keeps
no state about files; and only while all that data stays exactly as it was. Anything else, such as
a class of the user's or an installed library, gets a new process each time.
"""

import builtins
import dis
import gc
import operator
import os
import re
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

from faultfs.processes.calls import Guard

_STATELESS_MODULES = re.compile(
    "_hashlib|_io|_sqlite3|_struct|base64|binascii|bisect|builtins|bz2|collections|contextlib|csv"
    "|errno|genericpath|gzip|hashlib|io|itertools|json|lzma|math|operator|os|pathlib|posix"
    "|posixpath|re|sqlite3|stat|struct|tomllib|zlib"
)
_WAYS_OUT = re.compile(
    r"__(?!name__|main__)\w+__|_\w*cache|sys|globals|vars|eval|exec([lv]\w*)?|breakpoint"
    r"|system|popen|fork\w*|\w*spawn\w*|register\w*|umask|putenv|unsetenv|dup2|chroot"
    r"|set\w*id|setgroups|setattr|field_size_limit"
)
_CONSTANTS = (type(None), int, float, str, bytes, range, PurePath, re.Pattern, struct.Struct)
_MAX_OBJECTS = 20_000
_COROUTINE_FLAGS = 0x80 | 0x200


class _Opaque(Exception):
    """The check can reach something whose changes could go unseen."""


def guard(check: Callable[..., object]) -> Guard | None:
    try:
        holders = _Reach(check).holders
    except _Opaque:
        return None

    def watch() -> Callable[[], bool]:
        contents, surroundings = _contents(holders), _surroundings()

        def unchanged() -> bool:
            gc.collect()  # closes what the check has dropped without closing
            now = _contents(holders)
            same = len(now) == len(contents) and all(map(operator.is_, now, contents))
            return same and _surroundings() == surroundings

        return unchanged

    return watch


def _contents(holders: list[Any]) -> list[object]:
    found: list[object] = []
    for holder in holders:
        found.append(holder)
        found += gc.get_referents(holder)
        if type(holder) is dict:
            found += holder
    return found


def _surroundings() -> object:
    return os.listdir("/dev/fd"), len(sys.modules), os.environ._data.copy()  # type: ignore[attr-defined]


class _Reach:
    """Finds everything that can hold state for a function."""

    def __init__(self, function: object) -> None:
        self.holders: list[Any] = []
        self._held: set[int] = set()
        seen: set[int] = set()
        objects = [function]
        for item in objects:
            if len(objects) > _MAX_OBJECTS:
                raise _Opaque
            if id(item) not in seen:
                seen.add(id(item))
                objects += self._follow(item)

    def _hold(self, holder: object) -> None:
        if id(holder) not in self._held:
            self._held.add(id(holder))
            self.holders.append(holder)

    def _follow(self, item: Any) -> Iterator[object]:
        kind = type(item)
        if isinstance(item, _CONSTANTS) and _is_stateless(kind.__module__):
            return
        if kind in (tuple, frozenset, list, set, dict, CellType):
            self._hold(item)
            yield from gc.get_referents(item)
        elif kind is ModuleType and _is_stateless(item.__name__):
            self._hold(vars(item))
        elif kind is FunctionType:
            yield from self._follow_function(item)
        elif kind is BuiltinFunctionType:
            if _WAYS_OUT.fullmatch(item.__name__):
                raise _Opaque
            yield item.__self__
        elif not (isinstance(item, type) and _is_stateless(item.__module__)):
            raise _Opaque

    def _follow_function(self, function: FunctionType) -> Iterator[object]:
        yield from function.__closure__ or ()
        if _is_stateless(function.__globals__.get("__name__", "")):
            if _WAYS_OUT.fullmatch(function.__name__):
                raise _Opaque
            return
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))
        for names in (function.__globals__, vars(builtins)):
            self._hold(names)
        for step in _instructions(function.__code__):
            if step.opcode not in dis.hasname:
                continue
            # An attribute set on one of the standard library's classes or functions is not watched.
            if _WAYS_OUT.fullmatch(step.argval) or step.opname in ("STORE_ATTR", "DELETE_ATTR"):
                raise _Opaque
            if step.opname == "IMPORT_NAME" and not _is_stateless(step.argval):
                raise _Opaque
            if step.opname == "LOAD_GLOBAL":
                yield function.__globals__.get(step.argval, vars(builtins).get(step.argval))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    if code.co_flags & _COROUTINE_FLAGS:
        raise _Opaque
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_stateless(module: str) -> bool:
    return bool(_STATELESS_MODULES.fullmatch(module.partition(".")[0]))
