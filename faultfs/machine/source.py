"""What a machine's code shows without being run: its files, its store, the guarantees it names."""

import dis
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from inspect import unwrap
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from faultfs.machine.base import Machine
from faultfs.processes.unfinished import is_library_file

_TESTS = re.compile(r"(^|\.)(tests?|test_\w+|\w+_test|conftest)(\.|$)")
"""In a module's name. Under pytest, the whole suite has been imported beside the store."""


def own_classes(machine: type[Machine]) -> list[type]:
    harness = ("faultfs", "hypothesis", "typing", "builtins")
    return [each for each in machine.__mro__ if each.__module__.partition(".")[0] not in harness]


def defining_files(machine: type[Machine]) -> list[Path]:
    modules = dict.fromkeys(sys.modules.get(each.__module__) for each in own_classes(machine))
    return [Path(file) for module in modules if (file := getattr(module, "__file__", None))]


def code_under_test(machine: type[Machine]) -> list[ModuleType]:
    """The modules of `under_test` that have been imported so far."""
    loaded = {n: each for n, each in list(sys.modules.items()) if getattr(each, "__file__", None)}
    if machine.under_test is None:
        named = _named_by_open(machine)
        packages = {name.partition(".")[0] for name in named}
        return [
            module
            for name, module in loaded.items()
            if name in named or (name.partition(".")[0] in packages and not _TESTS.search(name))
        ]
    wanted = tuple(f"{name}." for name in machine.under_test if not name.startswith("-"))
    left_out = tuple(f"{name[1:]}." for name in machine.under_test if name.startswith("-"))
    return [
        module
        for name, module in loaded.items()
        if f"{name}.".startswith(wanted) and not f"{name}.".startswith(left_out)
    ]


@cache
def _named_by_open(machine: type[Machine]) -> frozenset[str]:
    functions = filter(None, (_function(vars(each).get("open")) for each in own_classes(machine)))
    values = (v for f in functions for code in _codes(f) for v in _mentioned(f, code, whole=True))
    modules = {
        v.__name__ if type(v) is ModuleType else getattr(v, "__module__", "") for v in values
    }
    others = sys.stdlib_module_names | {"faultfs", "hypothesis"}
    return frozenset(str(n) for n in modules if n and str(n).partition(".")[0] not in others)


def _is_own(machine: type[Machine], module: str) -> bool:
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
    if any(each.__module__.partition(".")[0] == package for each in own_classes(machine)):
        return True
    return package != "faultfs" and isinstance(file, str) and not is_library_file(file)


@cache
def named_guarantees(machine: type[Machine]) -> frozenset[str]:
    """Those that code which the machine can reach names, and so may find broken in any check.

    One that it passes to `checked` is left out: the machine says itself where that one counts.
    """
    named, declared = set[str](), set[str]()
    for code, texts in _reachable(machine):
        named.update(texts)
        if "checked" in code.co_names:
            pairs = pairwise(dis.get_instructions(code))
            declared.update(then.argval for first, then in pairs if first.argval == "checked")
    return frozenset(named.difference(declared).intersection(machine.guarantees))


def _reachable(machine: type[Machine]) -> Iterator[tuple[CodeType, list[str]]]:
    """The code of the machine's methods and of what they mention, each with the text in it."""
    methods = {
        name: value for c in reversed(own_classes(machine)) for name, value in vars(c).items()
    }
    inherited = [value for each in own_classes(machine) for value in vars(each).values()]
    uses_super = any("super" in code.co_names for v in methods.values() for code in _codes(v))
    waiting, seen = inherited if uses_super else list(methods.values()), set[int]()
    while waiting:
        value = waiting.pop()
        if id(value) in seen or value is machine.guarantees:
            continue
        seen.add(id(value))
        if isinstance(value, type) and _is_own(machine, value.__module__):
            waiting += [*vars(value).values(), *value.__bases__]
        elif (function := _function(value)) and _is_own(machine, function.__module__):
            for code in _codes(function):
                values = [*code.co_consts, *_mentioned(function, code)]
                tables = (v for v in values if isinstance(v, tuple | list | dict | frozenset))
                values += [item for v in tables if v is not machine.guarantees for item in v]
                waiting += values
                yield code, [each for each in values if isinstance(each, str)]


def _mentioned(function: FunctionType, code: CodeType, whole: bool = False) -> Iterator[object]:
    """With `whole`, a module stands for itself, and not for the names in it that the code has."""
    for name in code.co_names:
        value = function.__globals__.get(name)
        if type(value) is ModuleType and not whole:
            yield from map(vars(value).get, code.co_names)
        else:
            yield value
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is still empty
            yield cell.cell_contents


def _function(value: object) -> FunctionType | None:
    if isinstance(value, property):
        value = value.fget
    if isinstance(value, classmethod | staticmethod):
        value = value.__func__
    function = unwrap(value) if isinstance(value, FunctionType) else None
    return function if isinstance(function, FunctionType) else None


def _codes(value: object) -> list[CodeType]:
    codes = [function.__code__] if (function := _function(value)) else []
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    return codes
