"""Judges the crash states of one trace, asking the check each question only once."""

import json
import math
import time
from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from xxhash import xxh3_64_intdigest

from faultfs.explore import GARBAGE, Crash, Space, State
from faultfs.program.checker import classify
from faultfs.program.lab import Lab
from faultfs.trace.operations import Ack, Map, Trace
from faultfs.trace.tree import BLOCK, File, Tree, blocks_in

Result = Literal["pass", "lost", "corrupt", "inconclusive"]
"""`inconclusive` fails only with garbage in a file that is mapped."""
Question = tuple[int, tuple[str, ...]]
"""About one image: a hash of the acknowledged values, and the paths that hold garbage."""
Answers = dict[Question, bool]


class OutOfTime(Exception):
    """The deadline has passed, and the question is still open."""


class Trial(NamedTuple):
    """A state, without its files."""

    crash: Crash
    digest: int
    cuts: range
    mapped: tuple[str, ...]


class Judge:
    def __init__(self, lab: Lab, trace: Trace, answers: dict[int, Answers] | None = None) -> None:
        """`answers`, by image digest, may be shared with the judges of other traces."""
        self.lab, self.trace = lab, trace
        self.answers = {} if answers is None else answers
        self.checks = 0
        self.deadline = math.inf
        """By `time.time`, which means the same on every machine of a cluster."""
        acks = [(cut, op.value) for cut, op in enumerate(trace.ops, 1) if isinstance(op, Ack)]
        self._values = [value for _, value in acks]
        self._first_cuts = [0, *(cut for cut, _ in acks)]
        self._counts = list(accumulate((isinstance(op, Ack) for op in trace.ops), initial=0))
        self._prefixes = list(accumulate(self._values, _extend_hash, initial=0))
        self._mapped_from: dict[int, int] = {}
        for cut, op in enumerate(trace.ops, 1):
            if isinstance(op, Map):
                self._mapped_from.setdefault(op.inode, cut)

    @cached_property
    def fingerprint(self) -> str:
        return self.trace.fingerprint()

    def trials(self, state: State) -> Iterator[Trial]:
        """`state`, split at each cut where one more file is mapped."""
        if not self._mapped_from:
            yield Trial(state.crash, state.digest, state.cuts, ())
            return
        files = [(path, self._mapped_from.get(inode)) for path, inode, _ in state.image.walk()]
        starts = [(path, cut) for path, cut in files if cut is not None]
        inside = {cut for _, cut in starts if cut in state.cuts}
        for first, stop in pairwise(sorted({state.cuts.start, *inside, state.cuts.stop})):
            mapped = tuple(path for path, cut in starts if cut <= first)
            yield Trial(state.crash, state.digest, range(first, stop), mapped)

    def recall(self, trial: Trial) -> tuple[Result, int] | None:
        """`decide`, from the answers so far alone."""
        answers, prefixes = self.answers.get(trial.digest, {}), self._prefixes
        try:
            return self._decide(
                trial, lambda count, mapped: answers[prefixes[count], mapped], False
            )
        except KeyError:
            return None

    def decide(self, trial: Trial, space: Space, thorough: bool = False) -> tuple[Result, int]:
        """The worst result at any of the trial's cuts, and the first cut that has it."""
        answers = self.answers.setdefault(trial.digest, {})
        image = cache(lambda: space.image(trial.crash))

        def passes(count: int, mapped: tuple[str, ...]) -> bool:
            question = self._prefixes[count], mapped
            if question not in answers:
                if time.time() > self.deadline:
                    raise OutOfTime
                self.checks += 1
                failure = self.lab.check(_scrambled(image(), mapped), self._values[:count])
                answers[question] = failure is None
            return answers[question]

        return self._decide(trial, passes, thorough)

    def result(self, space: Space, crash: Crash, thorough: bool = False) -> Result:
        """The result of one crash, at its own cut."""
        image = space.image(crash)
        state = State(crash, image, image.digest(), range(crash.cut, crash.cut + 1))
        return self.decide(next(self.trials(state)), space, thorough)[0]

    def _decide(
        self, trial: Trial, passes: Callable[[int, tuple[str, ...]], bool], thorough: bool
    ) -> tuple[Result, int]:
        result: Result = "pass"
        cut = trial.cuts.start
        for count in range(self._counts[trial.cuts[0]], self._counts[trial.cuts[-1]] + 1):
            if passes(count, trial.mapped):
                continue
            cut = max(trial.cuts.start, self._first_cuts[count])
            if not passes(count, ()):
                # No later count can be worse: it has the same shorter prefixes, and more.
                return classify(count, lambda fewer: passes(fewer, ()), thorough), cut
            result = "inconclusive"
        return result, cut


def _extend_hash(prefix: int, value: object) -> int:
    return xxh3_64_intdigest(json.dumps(value).encode(), prefix)


def _scrambled(image: Tree, paths: tuple[str, ...]) -> Tree:
    for inode in filter(None, map(image.lookup, paths)):
        file = image.file(inode)
        image = image.replacing(inode, _garbage_file(file.size, file.mode))
    return image


@lru_cache(maxsize=16)
def _garbage_file(size: int, mode: int) -> File:
    file = File(mode)
    for index in range(blocks_in(size)):
        file.store(index, GARBAGE)
    file.truncate(size, extent=size + BLOCK)
    return file.copy()
