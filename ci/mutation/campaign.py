"""Spends examples on the mutants that are still alive, and remembers the results."""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

import msgspec

from ci.mutation.judge import Judge, Kill
from ci.mutation.mutants import STORE, Mutant
from faultfs.processes.pool import Died, Executor

_ALONE_EXAMPLES = 3
_ROUND_EXAMPLES = 36
"""Every theme in every mode. Then the survivors are grouped anew, since one may mask another."""
_STUCK_SECONDS = 120

Task = tuple[Sequence[Mutant], Sequence[int]]


class Results(msgspec.Struct):
    format: int = 1
    fingerprint: str = ""
    """Of the seed and of the code of store, harness and machine, for which the rest holds."""
    kills: dict[str, Kill] = {}
    passed: dict[str, int] = {}
    """How many examples each mutant has been through."""
    unmasked: dict[str, set[int]] = {}
    """The examples that each has been through alone."""
    hints: dict[str, int] = {}
    """The example that killed it under other code, which is tried first."""
    sound: set[int] = set()
    """The examples that the unchanged store is known to pass."""


class UnsoundError(Exception):
    """A kill would mean nothing."""


class Campaign:
    def __init__(self, path: Path, seed: int, executor: Executor) -> None:
        self._path, self._executor, self._judge = path, executor, Judge(seed)
        kept = msgspec.json.decode(path.read_bytes(), type=Results) if path.exists() else Results()
        if kept.fingerprint != (fingerprint := _fingerprint(seed)):
            hints = kept.hints | {name: kill.example for name, kill in kept.kills.items()}
            kept = Results(fingerprint=fingerprint, hints=hints)
        self.results = kept

    def run(self, mutants: Sequence[Mutant], examples: int, *, grouped: bool) -> None:
        results = self.results
        hinted = [m for m in self._alive(mutants) if results.hints.get(m.name, examples) < examples]
        self._try([([mutant], [results.hints.pop(mutant.name)]) for mutant in hinted])
        if hinted:
            self._save(mutants, "after the examples that killed them before")
        for span in _rounds(examples):
            due = [m for m in self._alive(mutants) if results.passed.get(m.name, 0) < span.stop]
            groups = _groups(due, Random(span.start)) if grouped and span.start else zip(due)
            self._try([(group, span) for group in groups])
            results.passed |= {mutant.name: span.stop for mutant in due}
            if due:
                self._save(mutants, f"at example {span.stop}")
        if grouped:
            self._unmask(mutants)

    def _unmask(self, mutants: Sequence[Mutant]) -> None:
        """Try each survivor alone on the examples that killed others in its function."""
        kills, tasks = self.results.kills, list[Task]()
        for mutant in self._alive(mutants):
            killers = {
                kills[other.name].example
                for other in mutants
                if other.function == mutant.function and other.name in kills
            }
            tried = self.results.unmasked.setdefault(mutant.name, set(range(_ALONE_EXAMPLES)))
            if untried := sorted(killers - tried):
                tasks.append(([mutant], untried))
                tried.update(untried)
        if tasks:
            self._try(tasks)
            self._save(mutants, "when tried alone")

    def _save(self, mutants: Sequence[Mutant], when: str) -> None:
        self._path.write_bytes(msgspec.json.encode(self.results))
        print(f"{len(self._alive(mutants))} of {len(mutants)} alive {when}", file=sys.stderr)

    def _alive(self, mutants: Sequence[Mutant]) -> list[Mutant]:
        return [mutant for mutant in mutants if mutant.name not in self.results.kills]

    def _try(self, tasks: list[Task]) -> None:
        kills: dict[str, Kill] = {}
        for (group, span), result in self._executor.map(
            lambda task: self._judge.kills(*task), tasks, limit_seconds=_STUCK_SECONDS
        ):
            if isinstance(result, Died):
                print(f"Inconclusive: {group[0].name} in {span} {result.reason}.", file=sys.stderr)
            else:
                kills |= result
        self._require_sound({kill.example for kill in kills.values()} - self.results.sound)
        self.results.kills |= kills

    def _require_sound(self, examples: set[int]) -> None:
        for example, cause in self._executor.map(
            lambda example: self._judge.failure([], example), sorted(examples)
        ):
            if cause:
                raise UnsoundError(f"The unchanged store fails example {example}: {cause}.")
            self.results.sound.add(example)


def _rounds(examples: int) -> Iterator[range]:
    starts = [0, _ALONE_EXAMPLES, *range(_ROUND_EXAMPLES, examples, _ROUND_EXAMPLES)]
    for start, stop in zip(starts, [*starts[1:], examples], strict=True):
        if span := range(start, min(stop, examples)):
            yield span


def _groups(mutants: list[Mutant], random: Random) -> list[list[Mutant]]:
    """Few groups, in none of which two mutants change one line."""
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
    digest = hashlib.sha256(str(seed).encode())
    for package in ("swiftstore", "faultfs", "stateful"):
        for path in sorted((STORE.parent / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
