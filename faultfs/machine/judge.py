"""A machine as the engine's judge: its promises are what it had noted and acknowledged."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from faultfs.engine.judge import Failure, Judge
from faultfs.explore import Crash, Damage, Kill, Space, State
from faultfs.machine.cuts import detach
from faultfs.machine.journal import Journal, PowerCycle
from faultfs.machine.outcomes import Symptom, failure_of, symptom_of
from faultfs.machine.runner import Runner
from faultfs.machine.steps import OPEN, Cut, Step, Steps
from faultfs.machine.terms import Aftermath
from faultfs.trace.operations import Trace
from faultfs.trace.tree import Tree


class CycleJudge(Judge):
    """Judges the crashes of one space, in one power cycle of a finished history."""

    recovers_once = True

    def __init__(
        self,
        runner: Runner,
        steps: Sequence[Step],
        journal: Journal,
        cycle: PowerCycle,
        space: Space,
        since_step: int = 0,
    ) -> None:
        super().__init__(cycle.trace)
        self.runner, self.cycle, self.space, self.since_step = runner, cycle, space, since_step
        self.damaged: dict[int, tuple[Damage, Tree]] = {}
        """By the digest of a damaged image: the damage, and the files before it."""
        self._steps, self._journal = steps, journal
        self._state: State | None = None
        """The latest that was asked about. A worker that dies has died of this one."""

    def promises(self, state: State) -> Sequence[int]:
        self._state, crash = state, state.crash
        if crash.damage and state.digest not in self.damaged:
            files = Kill(self.trace).image(Crash("kill", crash.cut))
            self.damaged[state.digest] = crash.damage, files
        return [
            number
            for number in self.cycle.promises_at(state.cuts)
            if (last := self.cycle.promises[number].spans[-1]).step >= self.since_step
            # A write that is half done has begun, after all that was noted before it.
            and not (crash.partial and last.last == crash.cut)
        ]

    def cuts(self, promise: int) -> range:
        return self.cycle.promises[promise].cuts

    def first_acknowledgement(self) -> int | None:
        by_rules = (p for p in self.cycle.promises if self._steps[p.spans[0].step].is_rule)
        return next((promise.cuts.start for promise in by_rules), None)

    def check(self, image: Tree, promise: int, explain: bool) -> Failure | None:
        state, known = self._state, self.cycle.promises[promise].known
        assert state is not None
        digest = state.digest if image is state.image else image.digest()
        recovered = self.runner.recover(image, digest, lambda: self._steps_to(state, promise))
        damage, files = self.damaged.get(digest, (None, image))
        crashes = (*known.crashes, self.space.fault)
        crash = replace(known, crashes=crashes, files=files, damage=damage)
        if (verdict := self.runner.judge(recovered, crash)) is None:
            return None
        if (failure := failure_of(verdict, explain)).kind:
            return failure
        promises = self._journal.promises()
        last = next(index for index, each in enumerate(promises) if each is known)
        return with_kind(failure, self.runner, recovered, crash, promises[:last])

    def steps(self, crash: Crash, promise: int) -> Steps:
        """The history that ends with this crash and its recovery."""
        spans = self.cycle.promises[promise].spans
        fitting = (s for s in spans if s.step >= self.since_step and s.last >= crash.cut)
        span = next((s for s in fitting if not (crash.partial and s.last == crash.cut)), spans[-1])
        bare = detach(self.space, replace(crash, damage=None))
        cut = Cut(bare, span.events + crash.cut - span.first, crash.damage)
        return *self._steps[: span.step], replace(self._steps[span.step], cut=cut), Step(OPEN)

    def _steps_to(self, state: State, promise: int) -> Steps:
        cut = max(state.cuts.start, self.cuts(promise).start)
        return self.steps(self.space.at(state.crash, cut), promise)


class SymptomJudge(Judge):
    """Passes every state that does not have one symptom, so that a shrink keeps to it."""

    recovers_once = True

    def __init__(self, judge: CycleJudge, symptom: Symptom) -> None:
        super().__init__(judge.trace)
        self._judge, self._symptom = judge, symptom

    def promises(self, state: State) -> Sequence[int]:
        return self._judge.promises(state)

    def cuts(self, promise: int) -> range:
        return self._judge.cuts(promise)

    def check(self, image: Tree, promise: int, explain: bool) -> Failure | None:
        failure = self._judge.check(image, promise, explain)
        return failure if failure and symptom_of(failure) == self._symptom else None


class _RecoveryJudge(Judge):
    """Holds one recovery, which has failed with the last of `promises`, to the earlier ones."""

    def __init__(self, runner: Runner, recovered: Any, promises: list[Aftermath]) -> None:
        super().__init__(Trace(Tree(), ()))
        self._runner, self._recovered, self._promises = runner, recovered, promises

    def promises(self, state: State) -> Sequence[int]:
        return [len(self._promises) - 1]

    def cuts(self, promise: int) -> range:
        return range(1)

    def check(self, image: Tree, promise: int, explain: bool) -> Failure | None:
        verdict = self._runner.judge(self._recovered, self._promises[promise])
        return Failure() if isinstance(verdict, Exception) else None


def with_kind(
    failure: Failure, runner: Runner, recovered: Any, crash: Aftermath, earlier: list[Aftermath]
) -> Failure:
    """A plain assertion does not say whether it found a loss, so the engine finds out."""
    promises = [replace(crash, noted=k.noted, acked=k.acked) for k in _distinct(earlier, crash)]
    judge = _RecoveryJudge(runner, recovered, [*promises, crash])
    judge.answers[judge.question(0, len(promises))] = failure
    classified = judge.classified(Tree, 0, len(promises), thorough=True)
    assert classified is not None
    return classified


def _distinct(promises: list[Aftermath], last: Aftermath) -> Iterator[Aftermath]:
    for promise, after in zip(promises, [*promises[1:], last], strict=False):
        if promise.noted is not after.noted or promise.acked is not after.acked:
            yield promise
