"""Measures which lines and branches of the code under test a worker reaches.

A tracer, as coverage.py uses before Python 3.14, would cost about half of a run's states. So each
function is compiled again, with a store into `_hits` before each statement and on each side of a
branch. Line numbers stay as they are. The probes last as long as the process.
"""

import ast
import gc
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

from faultfs.machine.base import BaseMachine
from faultfs.processes.pool import note_progress
from faultfs.report.code import NOT_TAKEN, STATEMENT, TAKEN, bit
from faultfs.report.schema import Code

_MAX_LINES = 100_000
"""Once the measured modules have so many, no more are added."""
_NAME = "__faultfs_hits__"
_MISSED, _HIT = b"01"
_MAX_WRAPPERS = 6
"""How many decorators, cells and tables may lie between a module and one of its functions."""

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass
class _Module:
    file: str
    probes: slice
    measured: int


_hits, _other_hits = bytearray(), bytearray()
"""A digit for each probe. Those of the work and those of the recovery take turns as `_hits`."""
_modules: dict[str, _Module | None] = {}
_hit_count = 0


def install(modules: Iterable[ModuleType]) -> None:
    namespaces = {id(vars(each)) for each in list(sys.modules.values()) if type(each) is ModuleType}
    for module in modules:
        if module.__name__ not in _modules and len(_hits) < bit(_MAX_LINES, STATEMENT):
            note_progress(None)  # a large library takes longer than one step may
            _modules[module.__name__] = _with_probes(module, namespaces)


@contextmanager
def in_recovery() -> Iterator[None]:
    _hits[:], _other_hits[:] = _other_hits[:], _hits[:]
    try:
        yield
    finally:
        _hits[:], _other_hits[:] = _other_hits[:], _hits[:]


def clear() -> None:
    global _hit_count
    _hit_count = 0
    _hits[:] = _other_hits[:] = bytes([_MISSED]) * len(_hits)


def have_grown() -> bool:
    """Whether anything new was reached since the last call."""
    global _hit_count
    before, _hit_count = _hit_count, _hits.count(_HIT) + _other_hits.count(_HIT)
    return _hit_count > before


def reached() -> dict[str, Code]:
    """By file."""

    def mask(hits: bytearray, module: _Module) -> str:
        return f"{int(hits[module.probes][::-1], 2):x}"

    return {
        each.file: Code(f"{each.measured:x}", mask(_hits, each), mask(_other_hits, each))
        for each in _modules.values()
        if each
    }


def _with_probes(module: ModuleType, namespaces: set[int]) -> _Module | None:
    """`namespaces` has the id of each module's globals, where a search for functions ends."""
    if not (path := getattr(module, "__file__", None)) or not path.endswith(".py"):
        return None
    try:
        loader = SourceFileLoader(module.__name__, path)
        source, plain = loader.get_source(module.__name__) or "", loader.get_code(module.__name__)
        tree = ast.parse(source)
    except (ImportError, SyntaxError):  # the file has gone or changed since its import
        return None
    assert plain
    probes = _Probes(len(_hits))
    probes.visit(tree)
    probed = {
        (code.co_qualname, code.co_firstlineno): code
        for code in _functions_in(compile(tree, path, "exec", dont_inherit=True))
    }
    span = slice(len(_hits), len(_hits) + bit(source.count("\n") + 2, STATEMENT))
    for hits in (_hits, _other_hits):
        hits += bytes([_MISSED]) * (span.stop - span.start)
    vars(module)[_NAME], measured, as_written = _hits, 0, set(_functions_in(plain))
    for function in _functions_of(module, namespaces):
        code = function.__code__
        # What an import hook or a decorator has rewritten is left alone, and does not count.
        if code in as_written and (mask := probes.masks.get((code.co_name, code.co_firstlineno))):
            function.__code__ = probed[code.co_qualname, code.co_firstlineno]
            measured |= mask
    name = module.__name__.replace(".", "/") + "/__init__" * hasattr(module, "__path__")
    return _Module(f"{name}.py", span, measured) if measured else None


def _functions_in(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _functions_in(inner)


def _functions_of(module: ModuleType, namespaces: set[int]) -> Iterator[FunctionType]:
    """Also those behind properties and decorators, but not the methods of a machine."""
    names = vars(module)
    waiting: list[object] = [value for name, value in names.items() if name != "__builtins__"]
    seen = set(namespaces)
    for _ in range(_MAX_WRAPPERS):
        found, waiting = waiting, []
        for value in found:
            if id(value) in seen or _is_foreign(value, module):
                continue
            seen.add(id(value))
            if type(value) is FunctionType and value.__globals__ is names:
                yield value
            waiting += gc.get_referents(value)


def _is_foreign(value: object, module: ModuleType) -> bool:
    if issubclass(type(value), type):
        return vars(value).get("__module__") != module.__name__ or BaseMachine in type.mro(value)  # type: ignore[arg-type]
    return type(value) is ModuleType


class _Probes(ast.NodeVisitor):
    def __init__(self, first: int) -> None:
        self.masks: dict[tuple[str, int], int] = {}
        """By a function's name and first line: its probes, with those of the functions in it."""
        self._first, self._mask = first, 0

    def visit_FunctionDef(self, node: _Function) -> None:
        outer, self._mask = self._mask, 0
        node.body = self._block(node.body)
        first_line = min(each.lineno for each in (node, *node.decorator_list))
        self.masks[node.name, first_line] = self._mask
        self._mask |= outer

    visit_AsyncFunctionDef = visit_FunctionDef

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        probed: list[ast.stmt] = []
        for statement in statements:
            is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
            if not (is_text or isinstance(statement, ast.Global | ast.Nonlocal)):
                probed.append(self._probe(statement, STATEMENT))
                self._descend(statement)
            probed.append(statement)
        return probed

    def _descend(self, node: ast.stmt) -> None:
        if isinstance(node, _Function | ast.ClassDef):
            self.visit(node)
            return
        for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for name in ("body", "orelse", "finalbody"):
                if block := getattr(part, name, None):
                    setattr(part, name, self._block(block))
            if isinstance(part, ast.match_case):
                part.body.insert(0, self._probe(part.pattern, TAKEN))
        if isinstance(node, ast.For | ast.AsyncFor) or (
            isinstance(node, ast.If | ast.While) and not isinstance(node.test, ast.Constant)
        ):
            node.body.insert(0, self._probe(node, TAKEN))
            node.orelse.insert(0, self._probe(node, NOT_TAKEN))

    def _probe(self, at: ast.stmt | ast.pattern, way: int) -> ast.stmt:
        self._mask |= 1 << bit(at.lineno, way)
        # `ast.fix_missing_locations` would take longer than compiling the module does.
        place: dict[str, Any] = {"lineno": at.lineno, "col_offset": 0}
        index = ast.Constant(self._first + bit(at.lineno, way), **place)
        target = ast.Subscript(ast.Name(_NAME, ast.Load(), **place), index, ast.Store(), **place)
        return ast.Assign([target], ast.Constant(_HIT, **place), **place)
