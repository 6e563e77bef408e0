"""Spends examples on the mutants that are still alive, and remembers the results."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import filterfalse
from pathlib import Path
from random import Random

import msgspec

from ci.mutation.judge import Judge, Kill
from ci.mutation.mutants import STORE, Mutant
from ci.mutation.plan import UnsoundError, plan
from faultfs.processes.pool import Died, Executor

_ROUND_EXAMPLES = 25
"""Then the survivors are grouped anew, since one may mask another."""
_STUCK_SECONDS = 120

Task = tuple[Sequence[Mutant], Sequence[int]]


class Results(msgspec.Struct):
    format: int = 2
    fingerprint: str = ""
    """Of the seed and of the code of store, harness and machine, for which the rest holds."""
    kills: dict[str, Kill] = {}
    passed: dict[str, set[int]] = {}
    """The examples that each mutant has been through."""


class Campaign:
    def __init__(self, path: Path, seed: int, examples: int, executor: Executor) -> None:
        self._path, self._seed, self._examples, self._executor = path, seed, examples, executor
        self.results = Results(fingerprint=_fingerprint(seed))
        kept = msgspec.json.decode(path.read_bytes()) if path.exists() else {}
        if kept.get("fingerprint") == self.results.fingerprint:
            self.results = msgspec.convert(kept, Results)

    @cached_property
    def _judge(self) -> Judge:
        ((_, planned),) = self._executor.map(partial(plan, self._seed), [self._examples])
        if isinstance(planned, Died):
            raise UnsoundError(f"A run of the unchanged store {planned.reason}.")
        return Judge(self._seed, planned)

    def run(
        self, mutants: Sequence[Mutant], is_harmless: Callable[[Mutant], bool], *, grouped: bool
    ) -> None:
        """Each meets one example alone, and then all that reach it.

        Those that are thought harmless are grouped apart, so that they cannot mask the others.
        """
        new = [m for m in self._alive(mutants) if m.name not in self.results.passed]
        self._try([([mutant], self._first_for(mutant)) for mutant in new], mutants)
        for start in range(0, self._examples, _ROUND_EXAMPLES):
            span = range(start, min(start + _ROUND_EXAMPLES, self._examples))
            passed = self.results.passed
            due = [m for m in self._alive(mutants) if not passed[m.name].issuperset(span)]
            parts = filter(is_harmless, due), filterfalse(is_harmless, due)
            groups = [g for part in parts for g in _groups([*part], Random(start), grouped)]
            self._try([(group, span) for group in groups], mutants)

    def _first_for(self, mutant: Mutant) -> list[int]:
        return [n for n, each in enumerate(self._judge.planned) if each.reaches(mutant)][:1]

    def _alive(self, mutants: Sequence[Mutant]) -> list[Mutant]:
        return [mutant for mutant in mutants if mutant.name not in self.results.kills]

    def _try(self, tasks: list[Task], mutants: Sequence[Mutant]) -> None:
        if not tasks:
            return
        judge, results = self._judge, self.results
        done = self._executor.map(
            lambda task: judge.kills(*task), tasks, limit_seconds=_STUCK_SECONDS, ordered=False
        )
        try:
            for (group, span), result in done:
                if isinstance(result, Died):
                    print(f"Inconclusive: {group[0].name} {result.reason}.", file=sys.stderr)
                else:
                    results.kills |= result
                for mutant in group:
                    results.passed.setdefault(mutant.name, set()).update(span)
        finally:
            self._path.write_bytes(msgspec.json.encode(results))
        print(f"{len(self._alive(mutants))} of {len(mutants)} alive", file=sys.stderr, flush=True)


def _groups(mutants: list[Mutant], random: Random, grouped: bool) -> list[list[Mutant]]:
    """Few groups, in none of which two mutants change one line. Or else one for each."""
    if not grouped:
        return [[mutant] for mutant in mutants]
    groups: list[tuple[list[Mutant], set[tuple[str, int]]]] = []
    for mutant in random.sample(mutants, len(mutants)):
        lines = {(mutant.function, line) for line in mutant.lines}
        fitting = [group for group in groups if group[1].isdisjoint(lines)]
        if not fitting:
            groups.append(([], set()))
        members, taken = min(fitting or groups[-1:], key=lambda group: len(group[0]))
        members.append(mutant)
        taken |= lines
    return [members for members, _ in groups]


def _fingerprint(seed: int) -> str:
    digest = hashlib.sha256(f"{Results().format}/{seed}".encode())
    for package in ("swiftstore", "faultfs", "stateful"):
        for path in sorted((STORE.parent / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
