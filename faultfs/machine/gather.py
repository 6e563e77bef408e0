"""Gathers the evidence of one example: its tally, and a witness for each cause that it met."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from random import Random

from msgspec.structs import replace

from faultfs.engine.counting import Covered, Distinct, mask_of
from faultfs.engine.tally import Place, Tally
from faultfs.explore import Crash
from faultfs.machine.base import BaseMachine
from faultfs.machine.blame import Blame
from faultfs.machine.findings import cause_id
from faultfs.machine.history import History
from faultfs.machine.hypothesis_api import Statistics
from faultfs.machine.job import Job
from faultfs.machine.outcomes import WORKS, Symptom, Witness, symptom_of
from faultfs.machine.runner import Runner
from faultfs.machine.search import Search, blame_for, reproduce, traced
from faultfs.machine.shrink import without_needless_faults
from faultfs.machine.source import named_guarantees, own_classes
from faultfs.machine.steps import Step, Steps, fault_of
from faultfs.machine.sweep import CycleSweep, SweepSpec, sweep
from faultfs.report.schema import Evidence, Mode, Outcome

UNREPEATABLE = (
    "A state broke {guarantee!r} in mode {mode}, but not when its steps ran again. The store and "
    "the machine must be deterministic, and open, read and check must use only the disk, the "
    "settings and their arguments."
)
_WROTE_NOTHING = (
    "The rules wrote nothing, or those that write never ran. The store must use self.disk, or "
    "self.root with a recorder. See also to preconditions and bundles."
)
_NOT_ACKNOWLEDGED = (
    "No rule acknowledged a change, so none could be missed. Wrap each in "
    "`with self.committing(new_model):`, or define check()."
)


@dataclass
class Suspect:
    """Failures with one id, which are not yet shrunk or confirmed."""

    id: str
    example: int
    witness: Witness
    """Replayed, and with no fault or loss that it can plainly do without."""
    blame: Blame | None
    """None for a step that hangs or dies, and for a loss that the mode allows."""
    states: Counter[tuple[Place, Outcome]] = field(default_factory=Counter)
    others: list[str] = field(default_factory=list)
    """The ids of those that it stands for besides."""


@dataclass
class Result:
    tally: Tally = field(default_factory=Tally)
    suspects: list[Suspect] = field(default_factory=list)
    cut_points: int = 0
    statistics: Statistics = field(default_factory=Statistics)
    slots: list[int] = field(default_factory=list)
    """Those of the traits that a guided example has tried."""
    new_code: list[Steps] = field(default_factory=list)
    """Histories that have reached code that their worker had not."""


def phases_of_mode(job: Job, mode: str) -> list[str]:
    return [p for p in job.machine.phases if p not in job.machine.modes[mode].without_phases]


def guarantees_of(job: Job) -> list[str]:
    """The grid's columns. A check that names no guarantee has one for its plain assertions."""
    machine = job.machine
    is_own = any("check" in vars(each) for each in own_classes(machine))
    is_plain = is_own and not named_guarantees(machine) - {"opens"}
    return list(dict.fromkeys([*machine.guarantees, *[WORKS] * is_plain]))


def note_needs(job: Job, tally: Tally, rules: Iterable[str]) -> None:
    """What some example must see, or the run cannot pass, or has to say that it left it out."""
    tally.need("wrote", Evidence(False, _WROTE_NOTHING))
    if job.machine.check is BaseMachine.check:
        tally.need("acknowledged", Evidence(False, _NOT_ACKNOWLEDGED))
    for name in rules:
        tally.need(f"rule {name}", Evidence(False, f"rule {name}(), which never ran", False))
    for model in job.needed_models:
        missing = f"No power loss was tried under {model}. Run for longer."
        tally.need(f"model {model}", Evidence(False, missing))
    for mode in job.modes:
        for fault in job.faults:
            kinds = len(phases_of_mode(job, mode)) or 1
            tally.coverage[Place(mode, fault)] = Covered(kinds, cut_mask=None)


class Gatherer:
    """A machine's kinds of state are the pairs of phase and fault, or else just its faults."""

    def __init__(self, job: Job, runner: Runner, example: int) -> None:
        self.job, self.runner, self.example = job, runner, example
        self.random = Random(f"{job.seed}/{example}")
        self.phases = phases_of_mode(job, runner.mode)
        self.tried: defaultdict[str, set[str]] = defaultdict(set)
        self.absent: defaultdict[str, set[str]] = defaultdict(set)
        """Like `tried`, phases by fault. These have no call that the fault can hit."""
        self.result = Result()
        self._tally = self.result.tally
        self._mode = self._tally.modes[runner.mode] = Mode(phases=dict.fromkeys(self.phases, 0))
        self._states: Counter[str] = Counter()
        self._evaluated: defaultdict[str, set[str]] = defaultdict(set)
        self._cuts: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
        self._failing: dict[tuple[Symptom, str, object], Steps] = {}
        self._failing_states: Counter[tuple[Symptom, str, object]] = Counter()
        self.loss: Steps | None = None
        """The first that the mode allowed."""
        self._digests: set[int] = set()

    @property
    def has_failed(self) -> bool:
        return bool(self._failing)

    def count(self, history: History) -> None:
        """Take in a history that has been closed."""
        self._tally.recordings += 1
        self._tally.largest |= history.machine._largest
        for step, done in zip(history.steps, history.done, strict=True):
            if step.is_rule and not done.rejected:
                seen = [
                    f"rule {step.rule}",
                    "wrote" * done.wrote,
                    "acknowledged" * done.acknowledged,
                ]
                self._tally.evidence |= dict.fromkeys(filter(None, seen), _SEEN)
        self._lost(history.commits_lost_max)
        if failure := history.outcome(explain=False):
            steps = tuple(history.steps)
            self._lost(failure.commits)
            self.fail(symptom_of(failure), fault_of(steps, self.job.faults), None, steps, 1)
        self._take_digests()

    def sweep(self, history: History, specs: Sequence[tuple[SweepSpec, int]], fault: str) -> None:
        """Each spec has its first step. With no `fault`, its states count toward its own."""
        tried: dict[int, tuple[CycleSweep, int]] = {}
        for spec, since_step in specs:
            checks = self.runner.check_count
            self.runner.checked.clear()
            for swept in sweep(history, spec, self.random, since_step):
                self._take_digests()
                self._count_sweep(history, swept, spec, fault or spec.fault, checks)
                mask = tried.get(id(swept.cycle), (swept, 0))[1]
                tried[id(swept.cycle)] = swept, mask | swept.tried_mask
                self.runner.digests.clear()  # the states of a shrink are not the search's
        for swept, mask in tried.values():
            self.result.cut_points += mask.bit_count()
            for phase, cuts in _phase_masks(swept).items():
                if phase in self._mode.phases:
                    self._mode.phases[phase] += (cuts & mask).bit_count()

    def fail(self, symptom: Symptom, fault: str, cause: object, steps: Steps, states: int) -> None:
        self._failing.setdefault((symptom, fault, cause), steps)
        self._failing_states[symptom, fault, cause] += states

    def _count_sweep(
        self, history: History, swept: CycleSweep, spec: SweepSpec, fault: str, checks: int
    ) -> None:
        if not swept.tried_mask:
            return
        tally, runner = self._tally, self.runner
        self._states[fault] += len(swept.tally.images)
        self._evaluated[fault] |= {"opens", WORKS, *runner.checked, *history.machine._checked}
        if runner.check_count > checks:
            self._evaluated[fault] |= named_guarantees(self.job.machine)
        self._cuts[fault][0] += len(swept.cuts)
        self._cuts[fault][1] += (swept.tried_mask >> swept.cuts.start).bit_count()
        self.tried[fault] |= self._phases_tried(history, swept, fault)
        if spec.fault == "power":
            tally.models += [spec.model] * (spec.model not in tally.models)
            tally.devices += [str(spec.device)] * (str(spec.device) not in tally.devices)
            tally.evidence[f"model {spec.model}"] = _SEEN
        if spec.fault == "damage":
            self._count_damage_losses(swept)
        else:
            self._count_crash_losses(history, swept, fault)
        unexplained = swept.failing.copy()
        for each in swept.traced():
            unexplained[each.symptom] -= (states := each.cause.states.total())
            self.fail(each.symptom, fault, each.cause.change, each.steps, states)
        for symptom, states in (+unexplained).items():
            tally.fail(Place(runner.mode, fault, "", symptom.guarantee), states)
        tally.doubts += swept.tally.doubts
        tally.caps += swept.tally.caps
        if self.job.keeps_symptoms:  # a baseline may excuse the rest, but nothing excuses these
            tally.doubts += swept.tally.caps

    def _count_crash_losses(self, history: History, swept: CycleSweep, fault: str) -> None:
        self._lost(swept.commits_lost_max)
        for guarantee, steps in swept.allowed.items():
            # A kill in the recovery from a power loss finds gone what that loss has taken.
            crashes = (step.cut.crash.fault for step in steps() if step.cut)
            by_power = "power" in crashes and "power" in self.job.faults
            place = Place(self.runner.mode, "power" if by_power else fault, "", guarantee)
            self._tally.count(place, "allowed")
            is_plain = fault in ("kill", "power") and not any(s.fault for s in history.steps)
            if self.loss is None and is_plain:
                self.loss = steps()

    def _count_damage_losses(self, swept: CycleSweep) -> None:
        """These stay apart, since a mode's bound is on what a crash can take."""
        self._mode.damaged_states_lost += len(swept.lossy_digests)
        for guarantee in swept.allowed:
            self._tally.count(Place(self.runner.mode, "damage", "", guarantee), "allowed")

    def _phases_tried(self, history: History, swept: CycleSweep, fault: str) -> set[str]:
        cycles = history.journal.cycles
        if any(step.fault and step.fault.kind == fault for step in history.steps):
            hits = ((cycles[done.cycle], done.hit[1].cut) for done in history.done if done.hit)
            return {phase for cycle, cut in hits for phase in cycle.phases_at(cut + 1)}
        mask = swept.tried_mask
        if fault == "recovery":
            spans = (span for span in swept.cycle.spans if history.done[span.step].recovers)
            mask &= mask_of(cut for span in spans for cut in range(span.first + 1, span.last + 1))
        return {phase for phase, cuts in _phase_masks(swept).items() if cuts & mask}

    def _lost(self, commits: int) -> None:
        self._mode.acked_lost_max = max(self._mode.acked_lost_max, commits)

    def _take_digests(self) -> None:
        self._digests |= self.runner.digests

    def finish(self, simplify: bool = True) -> Result:
        tally, mode = self._tally, self.runner.mode
        tally.checks[mode] = Distinct(len(self._digests))
        tally.images.update(self._digests)
        self.result.new_code = [
            steps for steps in self.runner.new_code if fault_of(steps) != "damage"
        ]
        for fault, states in self._states.items():
            for guarantee in guarantees_of(self.job):
                outcome: Outcome = "pass" if guarantee in self._evaluated[fault] else "unchecked"
                tally.count(Place(mode, fault, "", guarantee), outcome, states)
        for fault in (self._states.keys() | self.absent.keys()).intersection(self.job.faults):
            tried = self._mask(self.tried[fault]) if self.phases else 1
            cuts, cuts_tried = self._cuts[fault]
            absent = self._mask(self.absent[fault])
            tally.coverage[Place(mode, fault)] = Covered(0, tried, cuts, None, cuts_tried, absent)
        for key, steps in self._failing.items():
            self._add_suspect(key[0], key[1], steps, self._failing_states[key], simplify)
        if self.loss and (loss := reproduce(self.runner, self.loss, allowed=True)):
            name = cause_id(self.job, mode, loss, None)
            self.result.suspects.append(Suspect(name, self.example, loss, None))
        return self.result

    def _mask(self, phases: set[str]) -> int:
        return mask_of(number for number, phase in enumerate(self.phases) if phase in phases)

    def _add_suspect(
        self, symptom: Symptom, fault: str, steps: Steps, states: int, simplify: bool
    ) -> None:
        job, runner, tally = self.job, self.runner, self._tally
        place = Place(runner.mode, fault, "", symptom.guarantee)
        quicker = (*job.without_checks(steps[:-1]), steps[-1])
        witness = Search(job, runner, symptom).exactly(quicker) if quicker != steps else None
        if not (witness := witness or reproduce(runner, steps)):
            tally.flips += 1
            tally.unexplained[place] += states
            tally.doubts.append(UNREPEATABLE.format(guarantee=symptom.guarantee, mode=runner.mode))
            return
        tally.fail(place, states)
        kind: Outcome = "lost" if witness.outcome.kind == "lost" else "corrupt"
        found = Counter({(place, kind): states})
        if simplify:
            witness = self._simplified(witness)
        if "power" in job.faults and fault_of(witness.steps, job.faults) == "kill":
            # What a kill leaves, a power loss leaves too, but the mode may allow more then.
            powered = tuple(_with_power_lost(step, job.models[0]) for step in witness.steps)
            if again := reproduce(runner, powered):
                kind = "lost" if again.outcome.kind == "lost" else "corrupt"
                found[Place(runner.mode, "power", "", again.outcome.guarantee), kind] += 0
        blame = blame_for(runner, witness)
        name = cause_id(job, runner.mode, witness, blame)
        self.result.suspects.append(Suspect(name, self.example, witness, blame, found))

    def _simplified(self, witness: Witness) -> Witness:
        """Enough of a shrink to say which file is at fault, and which fault is needed."""
        job, runner = self.job, self.runner
        exactly = Search(job, runner, witness.symptom).exactly
        witness = without_needless_faults(job, runner, witness, exactly)
        if cause := traced(runner, witness):
            witness = exactly(cause.steps) or witness
        return Search(job, runner, witness.symptom, blame_for(runner, witness).covers).attribute(
            witness
        )


_SEEN = Evidence(True, "")


def _phase_masks(swept: CycleSweep) -> dict[str, int]:
    masks: defaultdict[str, int] = defaultdict(int)
    for phase, cuts in swept.cycle.marks:
        masks[phase] |= mask_of(cuts)
    return masks


def _with_power_lost(step: Step, model: str) -> Step:
    if step.cut is None:
        return step
    return replace(step, cut=replace(step.cut, crash=Crash("power", 0, model)))
