"""Makes the mutants. Each is another text for one function, which takes its place in memory."""

import ast
import inspect
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from difflib import SequenceMatcher, ndiff
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import swiftstore

STORE = Path(swiftstore.__file__).parent
MUTATED = (
    *("engine.log", "recovery.logscan", "recovery.tail", "recovery.headers", "engine.storage"),
    *("engine.cache", "engine.pages", "engine.pipeline"),
)
# The pipeline's other part is admission: tickets, room and the wording of failures.
_LOG_MANAGER = re.compile(r"log|sync|interval|acknowledge|checkpoint")
_SYNC = re.compile(r"(^|_)(f|fdata)?sync(_|$)")
_SWAPPED = ("__code__", "__defaults__", "__kwdefaults__")


@dataclass(frozen=True)
class Mutant:
    function: str
    """Below the `swiftstore` package, such as `engine.log:Log.sync`."""
    change: str
    original: str
    """That function's source."""
    lines: range
    """Which of its lines are replaced."""
    replacement: tuple[str, ...]

    @classmethod
    def between(cls, function: str, change: str, original: str, mutated: str) -> Self:
        old, new = original.splitlines(), mutated.splitlines()
        edits = [e for e in SequenceMatcher(None, old, new).get_opcodes() if e[0] != "equal"]
        first, last = edits[0], edits[-1]
        return cls(
            function, change, original, range(first[1], last[2]), tuple(new[first[3] : last[4]])
        )

    @property
    def name(self) -> str:
        """It has no line number, so it outlasts edits elsewhere."""
        return f"{self.function}: {self.change}"


@contextmanager
def applied(mutants: Iterable[Mutant]) -> Iterator[None]:
    """No two of them may replace the same line."""
    sources: dict[str, list[str]] = {}
    for mutant in sorted(mutants, key=lambda mutant: -mutant.lines.start):
        lines = sources.setdefault(mutant.function, mutant.original.splitlines())
        lines[mutant.lines.start : mutant.lines.stop] = mutant.replacement
    with ExitStack() as stack:
        for name, lines in sources.items():
            found = resolve_name(f"swiftstore.{name}")
            function = inspect.unwrap(getattr(found, "__func__", found))
            defined: dict[str, Any] = {}
            exec(_text(_parsed("\n".join(lines))), function.__globals__, defined)
            # Swapping the code, not the function, also reaches those who have imported it.
            for part in _SWAPPED:
                stack.callback(setattr, function, part, getattr(function, part))
                setattr(function, part, getattr(defined[function.__name__], part))
        yield


def sync_removals() -> list[Mutant]:
    """Every call with `sync` as a word of its name, but for the real disk's system calls."""
    found: list[Mutant] = []
    for path in sorted(STORE.rglob("*.py")):
        module = ".".join(path.relative_to(STORE).with_suffix("").parts)
        if module != "disk.real":
            for name, function in _functions(ast.parse(path.read_text())):
                found += _without_each_sync(f"{module}:{name}", function)
    return _numbered(found)


def _without_each_sync(name: str, function: ast.FunctionDef) -> Iterator[Mutant]:
    original = _text(function)
    calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: call.lineno):
        if _SYNC.search(ast.unparse(call.func).rpartition(".")[2]):
            change, callee = f"no {ast.unparse(call)}", call.func
            call.func = ast.parse("lambda *_, **__: None", mode="eval").body
            yield Mutant.between(name, change, original, _text(function))
            call.func = callee


def mutmut_mutants() -> list[Mutant]:
    """What `mutmut run` would make. Its own runner is for test suites, and is not used."""
    return _numbered(mutant for module in MUTATED for mutant in _mutants_of(module))


def _mutants_of(module: str) -> Iterator[Mutant]:
    from mutmut.mutation.file_mutation import create_mutations

    path = STORE / f"{module.replace('.', '/')}.py"
    code = path.read_text()
    functions = list(_functions(ast.parse(code)))
    tree, mutations, _, _ = create_mutations(str(path), code)
    for mutation in mutations:
        owner, span = mutation.contained_by_top_level_function, mutation.source_span
        inside = [
            (name, node)
            for name, node in functions
            if span and node.lineno <= span.start_line <= (node.end_lineno or 0)
        ]
        if not (owner and inside):
            continue
        ((name, original),) = inside
        if module == "engine.pipeline" and not _LOG_MANAGER.search(name):
            continue
        mutated: Any = owner.deep_replace(mutation.original_node, mutation.mutated_node)
        before, after = tree.code_for_node(owner), tree.code_for_node(mutated)
        change = _difference(_text(original), _text(_parsed(after)))
        yield Mutant.between(f"{module}:{name}", change, before, after)


def _parsed(source: str) -> ast.FunctionDef:
    ((_, function),) = _functions(ast.parse(source))
    return function


def _functions(parent: ast.Module | ast.ClassDef) -> Iterator[tuple[str, ast.FunctionDef]]:
    for node in parent.body:
        if isinstance(node, ast.FunctionDef):
            yield node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from ((f"{node.name}.{name}", inner) for name, inner in _functions(node))


def _text(function: ast.FunctionDef) -> str:
    """Without decorators, which stay around the function whose code is swapped."""
    function.decorator_list = []
    return ast.unparse(function)


def _difference(before: str, after: str) -> str:
    """The lines that the mutant has instead, or else those that it lacks."""
    lines = list(ndiff(before.splitlines(), after.splitlines()))
    added, removed = ([line[1:].strip() for line in lines if line[0] == sign] for sign in "+-")
    return " ".join(added) or f"no {' '.join(removed)}"


def _numbered(mutants: Iterable[Mutant]) -> list[Mutant]:
    seen: Counter[str] = Counter()
    found = []
    for mutant in mutants:
        seen[mutant.name] += 1
        count = seen[mutant.name]
        found.append(replace(mutant, change=f"{mutant.change} #{count}") if count > 1 else mutant)
    return found
