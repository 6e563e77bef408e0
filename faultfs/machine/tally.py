"""Adds up the results of examples, in memory that does not grow with their number."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from faultfs.machine.examples import Failure, Result
from faultfs.machine.findings import cause_of
from faultfs.machine.hypothesis_api import Statistics
from faultfs.machine.job import Job
from faultfs.machine.outcomes import WORKS, WORKS_STATEMENT, Witness
from faultfs.machine.steps import NO_FAULT, fault_of
from faultfs.machine.terms import ALL_FAULTS
from faultfs.report import schema

_MAX_DIGESTS = 1 << 17
_MAX_STATISTICS = 100_000


class Distinct:
    """Counts hashes: exactly at first, then from an even sample, to about one percent."""

    def __init__(self, most: int = _MAX_DIGESTS) -> None:
        self.one_in = 1
        self._most = most
        self._sample: set[int] = set()

    def update(self, digests: Iterable[int]) -> None:
        self._sample.update(digest for digest in digests if digest % self.one_in == 0)
        while len(self._sample) > self._most:
            self.one_in *= 2
            self._sample = {digest for digest in self._sample if digest % self.one_in == 0}

    def __len__(self) -> int:
        return len(self._sample) * self.one_in


@dataclass
class Cause:
    """The failures with one id. That of the lowest example stands for them all."""

    example: int
    witness: Witness
    states: int = 0


class Tally:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.modes = {name: self._mode(name) for name in job.modes}
        self.scope = schema.Scope()
        self.distinct = Distinct()
        self.examples = 0
        self.statistics = Statistics()
        self.rules: set[str] = set()
        self.wrote = self.acknowledged = False
        self.causes: dict[str, Cause] = {}
        self.losses: dict[str, Cause] = {}
        self.models: set[str] = set()
        self.devices: set[str] = set()
        self.doubts: set[str] = set()
        self._states: Counter[tuple[str, str]] = Counter()
        self._outcomes: defaultdict[tuple[str, str, str], set[schema.Outcome]] = defaultdict(set)

    @property
    def states_checked(self) -> int:
        return sum(mode.states_checked for mode in self.modes.values())

    def add(self, example: int, result: Result) -> None:
        name = self._job.mode_of(example)
        mode = self.modes[name]
        mode.states_checked += len(result.digests)
        mode.acked_lost_max = max(mode.acked_lost_max, result.commits_lost_max)
        for phase, cuts in result.cuts_by_phase.items():
            if phase in mode.phases:
                mode.phases[phase] += cuts
        self.examples += 1
        if self.examples <= _MAX_STATISTICS:
            self.statistics.add(result.statistics)
        self.rules |= result.rules
        self.wrote |= result.wrote
        self.acknowledged |= result.acknowledged
        self.scope.histories += result.histories
        self.scope.cut_points += result.cut_points
        self.distinct.update(result.digests)
        self.models |= result.models
        self.devices |= result.devices
        self._states.update({(name, fault): n for fault, n in result.states_by_fault.items()})
        for fault, guarantee in result.allowed:
            self._outcomes[name, fault, guarantee].add("allowed")
        for failure in result.failures:
            self.add_failure(example, failure)
        if result.loss:
            self._keep(self.losses, example, result.loss)
        for guarantee, *_ in result.unrepeatable:
            self.doubts.add(
                f"A state broke {guarantee!r} in mode {name}, but not when its steps ran again. "
                "The store and the machine must be deterministic, and open, read and check must "
                "use only the disk, the settings and their arguments."
            )

    def add_failure(self, example: int, failure: Failure) -> None:
        witness, mode = failure.witness, self._job.mode_of(example)
        self._keep(self.causes, example, witness).states += failure.states
        for fault in {failure.seen_under, fault_of(witness.steps, self._job.faults)}:
            kind: schema.Outcome = "lost" if witness.outcome.kind == "lost" else "corrupt"
            self._outcomes[mode, fault, witness.outcome.guarantee].add(kind)

    def is_complete(self) -> bool:
        """Whether each mode has met every fault, and been cut in every phase."""
        return all(
            all(mode.phases.values()) and all(self._states[name, f] for f in self._job.faults)
            for name, mode in self.modes.items()
        )

    def guarantees(self) -> dict[str, str]:
        """The declared ones, and any other that was broken."""
        broken = sorted({guarantee for _, _, guarantee in self._outcomes})
        statements = dict(self._job.machine.guarantees)
        extra = {name: WORKS_STATEMENT if name == WORKS else "" for name in broken}
        return statements | {name: text for name, text in extra.items() if name not in statements}

    def grid(self) -> Iterator[schema.Cell]:
        worst_first: tuple[schema.Outcome, ...] = ("corrupt", "lost", "allowed")
        guarantees = self.guarantees()
        for mode in self.modes:
            for fault in (NO_FAULT, *ALL_FAULTS):
                states = self._states[mode, fault]
                for guarantee in guarantees:
                    seen = self._outcomes.get((mode, fault, guarantee), set())
                    if states or seen:
                        yield schema.Cell(
                            mode=mode,
                            fault=fault,
                            guarantee=guarantee,
                            outcome=next((each for each in worst_first if each in seen), "pass"),
                            states=states or 1,
                        )

    def _mode(self, name: str) -> schema.Mode:
        machine, configuration = self._job.machine, self._job.configuration
        declared = machine.modes[name]
        return schema.Mode(
            promise=declared.promise,
            configured=configuration is not None and configuration.mode == name,
            phases={phase: 0 for phase in machine.phases if phase not in declared.without_phases},
        )

    def _keep(self, causes: dict[str, Cause], example: int, witness: Witness) -> Cause:
        mode = self._job.mode_of(example)
        cause = causes.setdefault(cause_of(self._job, witness, mode), Cause(example, witness))
        if example < cause.example:
            cause.example, cause.witness = example, witness
        return cause
