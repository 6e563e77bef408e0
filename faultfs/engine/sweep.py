"""Takes the states of several sources in turn, and has each held to every promise that it faces."""

from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from faultfs.engine.counting import Covered, mask_of
from faultfs.engine.judge import Failure, Judge
from faultfs.engine.tally import Place, Tally
from faultfs.explore import Crash, Kill, PowerLoss, Search, Space, State, StateSource
from faultfs.explore.sampling import in_turns
from faultfs.models import MODELS, Device
from faultfs.report.schema import Shard
from faultfs.trace.operations import Trace
from faultfs.trace.tree import Tree

_MAX_MIDDLE_PROMISES = 60


@dataclass(eq=False)
class Lane:
    """The states of one source, which count toward one cell of the grid."""

    place: Place
    space: Space
    source: StateSource


class Listed:
    """The `StateSource` of a few crashes that are known beforehand."""

    kind_count, exhaustive = 0, False

    def __init__(self, space: Space, crashes: Sequence[Crash], start: int = 0) -> None:
        self.cuts = range(start, len(space.trace.ops) + 1)
        self._space, self._crashes = space, crashes

    def states(self) -> Iterator[State]:
        for crash in self._crashes:
            image = self._space.image(crash)
            yield State(crash, image, image.digest(), range(crash.cut, crash.cut + 1))


class Question(NamedTuple):
    """What a worker needs to know to judge a trial."""

    crash: Crash
    digest: int
    promise: int
    first_promise: int

    def put(self, judge: Judge, space: Space, image: Tree | None = None) -> Failure | None:
        return judge.classified(
            cache(lambda: image or space.image(self.crash)),
            self.digest,
            self.promise,
            damaged=self.crash.damage is not None,
            likeliest=self.first_promise,
        )


@dataclass(slots=True)
class _Progress:
    is_ours: bool
    kinds: tuple[int, ...]
    ends_left: int
    """The state's kinds count as tried once it has been judged at both ends of its cuts."""
    implied_cuts: range
    """Those before its first promise, which a judge leaves out if that one is stricter."""
    failed: bool = False


@dataclass(slots=True)
class Trial:
    """One state, held to one promise."""

    lane: Lane
    question: Question
    cuts: range
    """Those at which the state can be left while the promise holds."""
    image: Tree | None
    progress: _Progress
    is_end: bool

    def crash(self) -> Crash:
        return self.lane.space.at(self.question.crash, self.cuts.start)


def crash_lanes(
    trace: Trace,
    faults: Collection[str],
    models: Collection[str],
    device: Device,
    place: Place | None = None,
    **search: Any,
) -> list[Lane]:
    """The lanes of `kill` and `power`, the mildest first. `search` is passed on to `Search`.

    `place` gives their mode, and the fault to count them under if that is not their own.
    """
    mode, label = place[:2] if place else ("", "")
    spaces: dict[Place, Space] = {}
    if "kill" in faults:
        spaces[Place(mode, label or "kill")] = Kill(trace)
    for name, model in MODELS.items():
        if "power" in faults and name in models:
            spaces[Place(mode, label or "power", name)] = PowerLoss(trace, model, device)
    return [Lane(place, space, Search(space, **search)) for place, space in spaces.items()]


class Sweep:
    """The questions and their order depend on the lanes alone, and not on who answers, or when."""

    def __init__(
        self,
        judge: Judge,
        lanes: Sequence[Lane],
        tally: Tally,
        failed: Callable[[Trial, Failure], object],
        shard: Shard | None = None,
    ) -> None:
        self.judge, self.lanes = judge, lanes
        self.coverage = {
            lane.place: Covered(lane.source.kind_count, cuts=len(lane.source.cuts))
            for lane in lanes
        }
        self._tally, self._failed, self._shard = tally, failed, shard
        self._dealt = dict.fromkeys(lanes, 0)
        self._ours: dict[int, bool] = {}
        self._asked: set[Hashable] = set()
        self._counted: dict[Lane, set[Hashable]] = {lane: set() for lane in lanes}
        self._results: dict[Hashable, Failure | None] = {}
        self._waiting: dict[Hashable, list[Trial]] = {}
        self._put_off: deque[Iterator[Trial]] = deque()
        self._reached_end = self._sampled_promises = False

    @property
    def question_count(self) -> int:
        """How many checks have come up, for this shard or another."""
        return len(self._asked)

    @property
    def dealt_every_kind(self) -> bool:
        """Whether each kind has come up, for this shard or another."""
        return all(mask.bit_count() >= lane.source.kind_count for lane, mask in self._dealt.items())

    @property
    def exhaustive(self) -> bool:
        is_open = self._waiting or self._put_off or self._sampled_promises
        return self._reached_end and not is_open and all(x.source.exhaustive for x in self.lanes)

    def trials(self) -> Iterator[Trial | None]:
        """The trials that need a check. Give each one's result to `settle`.

        None stands for a turn that needs no check here, so that the caller can look at the clock.
        """
        for lane, state in in_turns([_states(lane) for lane in self.lanes]):
            yield from map(self._if_new, self._ends(lane, state))
            self._dealt[lane] |= mask_of(state.kinds)
            if self._put_off:
                middle = self._put_off.popleft()
                for trial in islice(middle, 1):
                    self._put_off.append(middle)
                    yield self._if_new(trial)
        self._reached_end = True

    def last_trials(self) -> Iterator[Trial | None]:
        """Those that were put off. Call this once all of `trials` are settled."""
        while self._put_off:
            for trial in self._put_off[0]:
                if trial.progress.failed:
                    break
                yield self._if_new(trial)
            self._put_off.popleft()

    def settle(self, trial: Trial, failure: Failure | None) -> None:
        digest, promise = trial.question.digest, trial.question.promise
        self._tally.checks[trial.lane.place.mode].update([self.judge.recovery(digest, promise)])
        self._tally.images.update([digest])
        self._results[key := self._key(trial)] = failure
        for each in self._waiting.pop(key):
            self._count(each, failure)

    def run(self, most_checks: int | None = None) -> None:
        """Judge in this process, until the states or the checks are used up, or `OutOfTime`."""
        needed = (t for trials in (self.trials, self.last_trials) for t in trials() if t)
        for trial in islice(needed, most_checks):
            self.settle(trial, trial.question.put(self.judge, trial.lane.space, trial.image))

    def _is_ours(self, state: State) -> bool:
        if self._shard is None:
            return True
        if state.digest not in self._ours:
            # Every shard walks all states in the same order, so all agree on the crash that first
            # leaves an image. Its digest may differ, as each shard makes a recording of its own.
            # Which sectors a tear keeps depends on their contents too, so that is left out.
            crash = state.crash
            shape = crash.fault, crash.model, crash.cut, crash.partial, sorted(crash.fates)
            number = xxh3_64_intdigest(repr((shape, crash.damage and crash.damage.kind)).encode())
            self._ours[state.digest] = self._shard.takes(number)
        return self._ours[state.digest]

    def _ends(self, lane: Lane, state: State) -> Iterator[Trial]:
        """Test both ends of the window in which this image can occur, and put off the middle.

        The last cut catches synced data that was lost, and the first catches data that appeared
        before it was written.
        """
        promises, crash, digest, cuts = (
            self.judge.promises(state),
            state.crash,
            state.digest,
            state.cuts,
        )
        if not promises:
            return
        ends = promises if self.judge.recovers_once else dict.fromkeys((promises[-1], promises[0]))
        implied = range(cuts.start, self.judge.cuts(promises[0]).start)
        progress = _Progress(self._is_ours(state), state.kinds, len(ends), implied)

        def trial(promise: int, image: Tree | None = None) -> Trial:
            held = self.judge.cuts(promise)
            both = range(max(cuts.start, held.start), min(cuts.stop, held.stop))
            question = Question(crash, digest, promise, promises[0])
            return Trial(lane, question, both, image, progress, is_end=image is not None)

        if len(promises) > len(ends):
            step = -(-(len(promises) - 2) // _MAX_MIDDLE_PROMISES)
            self._sampled_promises |= step > 1
            self._put_off.append(map(trial, promises[-2:0:-step]))
        for promise in ends:
            yield trial(promise, state.image)

    def _key(self, trial: Trial) -> Hashable:
        crash, digest, promise, _ = trial.question
        return self.judge.question(digest, promise), crash.damage is not None

    def _if_new(self, trial: Trial) -> Trial | None:
        self._asked.add(key := self._key(trial))
        if not trial.progress.is_ours:
            return None
        if key in self._results:
            self._count(trial, self._results[key])
            return None
        self._waiting.setdefault(key, []).append(trial)
        return trial if len(self._waiting[key]) == 1 else None

    def _count(self, trial: Trial, failure: Failure | None) -> None:
        place, progress = trial.lane.place, trial.progress
        covered = self.coverage[place]
        cuts = mask_of(trial.cuts) | mask_of(progress.implied_cuts)
        covered.cut_mask = (covered.cut_mask or 0) | cuts
        progress.ends_left -= trial.is_end
        if trial.is_end and not progress.ends_left:
            covered.kind_mask |= mask_of(progress.kinds)
        progress.failed |= failure is not None
        # One state may come again, to stand for other kinds. It counts once in its cell.
        key = self._key(trial), trial.lane.space.is_certain(trial.question.crash)
        if key not in self._counted[trial.lane]:
            self._counted[trial.lane].add(key)
            self._tally.count(place, states=1)
            if failure is not None:
                self._failed(trial, failure)


def _states(lane: Lane) -> Iterator[tuple[Lane, State]]:
    return ((lane, state) for state in lane.source.states())
