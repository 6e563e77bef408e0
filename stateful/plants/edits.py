"""Changes a few words in a function of the store, in memory, and changes them back."""

import builtins
import dis
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pkgutil import resolve_name
from types import CodeType, FunctionType
from typing import NamedTuple

from faultfs import Plant


class Edit(NamedTuple):
    function: str
    """Below the `swiftstore` package, such as `engine.log:Log.sync`."""
    old: str
    """It must stand in that function exactly once. Any white space matches any other."""
    new: str
    """Further lines are indented from the line on which `old` begins."""


def bug(description: str, *edits: Edit) -> Plant:
    return Plant(description, partial(_applied, edits))


@contextmanager
def _applied(edits: tuple[Edit, ...]) -> Iterator[None]:
    # Swapping the code, not the function, also reaches those who have imported it by name.
    edited = _edited(edits)
    originals = {function: function.__code__ for function in edited}
    try:
        for function, code in edited.items():
            function.__code__ = code
        yield
    finally:
        for function, code in originals.items():
            function.__code__ = code


@cache
def _edited(edits: tuple[Edit, ...]) -> dict[FunctionType, CodeType]:
    by_function: defaultdict[FunctionType, list[Edit]] = defaultdict(list)
    for edit in edits:
        by_function[inspect.unwrap(resolve_name(f"swiftstore.{edit.function}"))].append(edit)
    return {function: _compile(function, own) for function, own in by_function.items()}


def _compile(function: FunctionType, edits: list[Edit]) -> CodeType:
    lines, first_line = inspect.getsourcelines(function)
    source = "".join(lines)
    for edit in edits:
        source = _replace(source, edit)
    # A method is compiled inside a class of the same name, and every line keeps its number.
    owner = function.__qualname__.rpartition(".")[0]
    preamble = (f"class {owner}:" if owner else "") + "\n" * (first_line - 1)
    code = compile(preamble + source, function.__code__.co_filename, "exec")
    for name in function.__qualname__.split("."):
        code = next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)
    # A `NameError` would be found at once, and pass for the planted bug.
    used = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    if unknown := used - function.__globals__.keys() - vars(builtins).keys():
        raise LookupError(f"{edits[0].function} does not know {', '.join(sorted(unknown))}.")
    return code


def _replace(source: str, edit: Edit) -> str:
    matches = list(re.finditer(r"\s+".join(map(re.escape, edit.old.split())), source))
    if len(matches) != 1:
        raise LookupError(f"{edit.function} has {edit.old!r} {len(matches)} times, not once.")
    before, after = source[: matches[0].start()], source[matches[0].end() :]
    line = before.rpartition("\n")[2]
    indent = line[: len(line) - len(line.lstrip())]
    return before + edit.new.replace("\n", "\n" + indent) + after
