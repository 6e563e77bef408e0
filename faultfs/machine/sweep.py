"""Has the engine sweep each power cycle of a finished history, and trace its failures to causes."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from random import Random
from typing import Literal, NamedTuple

from msgspec.structs import replace

from faultfs.engine.causes import Cause, Causes
from faultfs.engine.judge import Failure
from faultfs.engine.sweep import Lane, Sweep, Trial
from faultfs.engine.tally import Place, Tally
from faultfs.explore import Crash, Space, State, space_of
from faultfs.faults.damage import AtRest, choose_damage, damaged
from faultfs.machine.few_crashes import crash_at, few_crashes
from faultfs.machine.history import History
from faultfs.machine.journal import PowerCycle
from faultfs.machine.judge import CycleJudge, SymptomJudge
from faultfs.machine.outcomes import Symptom, symptom_of
from faultfs.machine.steps import Cut, Steps
from faultfs.models import DEFAULT_DEVICE, Device


@dataclass(frozen=True)
class SweepSpec:
    """Which crashes a sweep tries."""

    fault: Literal["kill", "power", "damage"]
    model: str = ""
    device: Device = DEFAULT_DEVICE
    states: int = 30
    """About how many for each process, besides the one or two at each write and sync."""
    sampled: bool = False
    """Try only `states` states, at random cuts."""
    at_risk: bool = False
    """The same, but half of them where the most is acknowledged and not yet synced."""
    at: tuple[tuple[int, int], ...] = ()
    """Try only one state at each of these power cycles and cuts."""

    @staticmethod
    def of(cut: Cut, states: int) -> "SweepSpec":
        crash = cut.crash
        return SweepSpec("damage" if cut.damage else crash.fault, crash.model, crash.device, states)

    def crash(self) -> Crash:
        if self.fault == "power":
            return Crash("power", 0, self.model, self.device)
        return Crash("kill", 0)


@dataclass
class _Source:
    """A `StateSource`. A machine's kinds are counted over all its histories, so it has none."""

    cuts: range
    states: Callable[[], Iterator[State]]
    kind_count = 0
    exhaustive = False


class Traced(NamedTuple):
    """A cause, and the history that ends with its shrunk crash."""

    symptom: Symptom
    steps: Steps
    causes: Causes
    cause: Cause


class CycleSweep:
    """The crashes of one power cycle, in the steps from `since_step` on."""

    def __init__(
        self, history: History, cycle: PowerCycle, spec: SweepSpec, random: Random, since_step: int
    ) -> None:
        history.runner.use_setup(history.setup)
        trace, runner = cycle.trace, history.runner
        space = AtRest(trace) if spec.fault == "damage" else space_of(trace, spec.crash())
        start = next(span.first for span in cycle.spans if span.step >= since_step)
        self.cycle, self.cuts = cycle, range(start, len(trace.ops) + 1)
        self.judge = CycleJudge(runner, history.steps, history.journal, cycle, space, since_step)
        self.tally = Tally()
        """Of this sweep alone, with one place."""
        self.tried_mask = 0
        """A bit for each cut at which a state was judged."""
        self.failing: Counter[Symptom] = Counter()
        self.commits_lost_max = 0
        self.lossy_digests: set[int] = set()
        """Of the states with a loss that the mode allows."""
        self.allowed: dict[str, Callable[[], Steps]] = {}
        """By guarantee, the first loss that the mode allowed."""
        self._spec, self._random = spec, random
        cycles = history.journal.cycles
        own = (cut for index, cut in spec.at if cycles[index] is cycle)
        self._chosen = sorted(cut for cut in own if cut in self.cuts)
        self._lane = Lane(Place("", spec.fault), space, _Source(self.cuts, self._states))
        self._causes: dict[Symptom, Causes] = {}

    def run(self) -> "CycleSweep":
        sweep = Sweep(self.judge, [self._lane], self.tally, self._failed)
        sweep.run()
        self.tried_mask = sweep.coverage[self._lane.place].cut_mask or 0
        return self

    def add(self, crash: Crash, failure: Failure) -> None:
        symptom = symptom_of(failure)
        if symptom not in self._causes:
            self._causes[symptom] = Causes(SymptomJudge(self.judge, symptom), self.tally)
        self.failing[symptom] += 1
        self._causes[symptom].add_crash(self._lane, crash, failure)

    def traced(self, only: Symptom | None = None) -> Iterator[Traced]:
        for symptom, causes in self._causes.items():
            for cause in causes.find() if only in (None, symptom) else ():
                promise = causes.judge.at_cut(self._lane.space, cause.crash)[1]
                yield Traced(symptom, self.judge.steps(cause.crash, promise), causes, cause)

    def _failed(self, trial: Trial, failure: Failure) -> None:
        self.commits_lost_max = max(self.commits_lost_max, failure.commits)
        if failure.kind != "allowed":
            self.add(self._crash_of(trial), failure)
            return
        self.lossy_digests.add(trial.question.digest)
        if failure.guarantee not in self.allowed:
            steps = partial(self.judge.steps, self._crash_of(trial), trial.question.promise)
            self.allowed[failure.guarantee] = steps

    def _crash_of(self, trial: Trial) -> Crash:
        return self._lane.space.at(trial.question.crash, max(trial.cuts.start, self.cuts.start))

    def _states(self) -> Iterator[State]:
        spec, space, start = self._spec, self._lane.space, self.cuts.start
        if spec.fault == "damage":
            return self._damaged_states(space)
        if spec.at:
            found = (space.state(crash_at(space, cut, self._random)) for cut in self._chosen)
            return (replace(s, cuts=range(max(s.cuts.start, start), s.cuts.stop)) for s in found)
        if spec.at_risk or (spec.sampled and self.judge.runner.machine.threaded):
            crashes = few_crashes(space, self.cuts, spec.states, self._random)
            return (_state(space, crash) for crash in crashes)
        if spec.sampled:
            cuts = sorted(self._random.choices(self.cuts, k=spec.states - 1))
            return (
                _state(space, space.sample(cut, self._random)) for cut in [*cuts, self.cuts[-1]]
            )
        processes = 1 + sum(start <= crash.cut < self.cuts[-1] for _, crash in self.cycle.endings)
        states = space.explore(spec.states * processes, self._random.getrandbits(32), start)
        return islice(states, spec.states) if self.judge.runner.is_slow else states

    def _damaged_states(self, space: Space) -> Iterator[State]:
        spec, random, end = self._spec, self._random, self.cuts[-1]
        if spec.at:
            cuts = self._chosen
        else:  # the end of a history has the most to lose, so half of the damage goes there
            half = spec.states // 2
            cuts = sorted(random.choices(self.cuts, k=spec.states - half)) + [end] * half
        for cut in cuts:
            files = space.image(Crash("kill", cut))
            damage = choose_damage(files, spec.device.sector, random)
            if damage and (image := damaged(files, damage)):
                crash, digest = Crash("kill", cut, damage=damage), image.digest()
                if self.judge.damaged.setdefault(digest, (damage, files))[0] == damage:
                    yield State(crash, image, digest, range(cut, cut + 1))


def _state(space: Space, crash: Crash) -> State:
    image = space.image(crash)
    return State(crash, image, image.digest(), range(crash.cut, crash.cut + 1))


def sweep(
    history: History, spec: SweepSpec, random: Random, since_step: int = 0
) -> Iterator[CycleSweep]:
    """Judge the crashes in the steps from `since_step` on. `history` must have been closed."""
    for index, cycle in enumerate(history.journal.cycles):
        if spec.at and all(index != each for each, _ in spec.at):
            continue
        if cycle.spans[-1].step >= since_step and not cycle.spans[0].known.damage:
            yield CycleSweep(history, cycle, spec, random, since_step).run()


def trace_last_crash(failed: History, whole: History, failure: Failure) -> Traced | None:
    """The cause of a failed last recovery. `whole` is the same history without its last crash."""
    cut, ending = failed.steps[-2].cut, failed.last_crash
    if cut is None or ending is None or len(whole.steps) != len(failed.steps) - 1:
        return None
    swept = CycleSweep(whole, whole.journal.cycles[-1], SweepSpec.of(cut, 0), Random(0), 0)
    crash = replace(ending[1], damage=cut.damage)
    if not swept.judge.space.allows(crash):
        return None
    swept.add(crash, failure)
    return next(swept.traced(), None)
