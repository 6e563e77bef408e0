"""Judges real crash states, and turns those that fail into findings.

Where the model has a crash that leaves the same files, `run`'s own search names the cause, so that
a real finding has the identity, the source lines and the advice of the simulated one. The case
always holds files that the kernel really left.
"""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from faultfs import documents
from faultfs.engine.case import Case, pack
from faultfs.engine.words import describe
from faultfs.explore import Crash, PowerLoss
from faultfs.kernel.explain import explain
from faultfs.kernel.real_recording import RealRecording, RealState
from faultfs.models import MODELS
from faultfs.program import findings
from faultfs.program.causes import Causes, harmed
from faultfs.program.harvest import Harvest
from faultfs.program.judge import Answers, Judge, Trial
from faultfs.program.lab import Lab
from faultfs.program.sweep import Lane
from faultfs.report.schema import Finding, Kind
from faultfs.report.verdict import identity
from faultfs.snapshot import differences
from faultfs.trace.operations import Ack
from faultfs.trace.tree import Tree

_EXPLAIN_SECONDS = 5.0
_MAX_DIFFERENCES = 5


class _Seen(PowerLoss):
    """Shows a `Judge` one real tree in place of the model's."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def image(self, crash: Crash) -> Tree:
        return self._tree


class Verdicts:
    def __init__(self, lab: Lab, fs: str) -> None:
        self.harvest = Harvest()
        self._lab, self._fs = lab, fs
        self._answers: dict[int, Answers] = {}
        self._ids: dict[tuple[Kind, object], str] = {}
        self._known: dict[tuple[int, int], str] = {}
        """The finding of each failing tree, by its digest and its count of acknowledgements."""

    def begin(self, take: RealRecording) -> None:
        """The states that follow are this take's."""
        self._take = take
        self._judge = Judge(self._lab, take.trace, self._answers)
        self._space = PowerLoss(take.trace, MODELS[self._fs])
        self.harvest.recordings += 1

    def judge(self, state: RealState) -> bool:
        """Check `state` at every count of acknowledgements. Say whether any question was new."""
        judge, digest = self._judge, state.tree.digest()
        cuts, before = range(state.first[-1], state.last[-1] + 1), judge.checks
        trial = Trial(Crash("power", cuts.start), digest, cuts, ())
        result, cut = judge.decide(trial, _Seen(state.tree), thorough=True)
        is_new = judge.checks > before
        self.harvest.checks += 1
        self.harvest.count("power", self._fs, "pass", 1)
        if result == "lost" or result == "corrupt":
            self.harvest.count("power", self._fs, "inconclusive")  # until it has failed again
            key = digest, len(judge.trace.acked(cut))
            if key not in self._known:
                self._known[key] = self._look_into(state, result, cut)
            if case := self.harvest.cases.get(self._known[key]):
                case.finding.states += 1
                self.harvest.count("power", self._fs, result)
        return is_new

    def _look_into(self, state: RealState, kind: Kind, cut: int) -> str:
        """Return the id of the state's finding, which keeps the simplest state that it has."""
        trace, cases = self._take.trace, self.harvest.cases
        crash = next(self._explanations(state, kind, cut), None)
        name = (crash and self._cause(kind, crash)) or self._unexplained(kind)
        steps = len(harmed(self._space, crash)) if crash else 0
        case = cases[name]
        if case.finding.states and case.finding.steps <= steps:
            return name
        while cut > state.first.start and not isinstance(trace.ops[cut - 1], Ack):
            cut -= 1  # this call had only begun
        acked = trace.acked(crash.cut if crash else cut)
        if (failure := self._lab.check(state.tree, acked, explain=True)) is None:
            self.harvest.doubts.append(findings.UNSTEADY)
            if not case.finding.states:
                del cases[name]
            return ""
        operations = describe(trace, crash or Crash("power", cut, self._fs))
        recovered = failure.recovered
        if not crash:  # what became of each call is not known
            operations = [replace(op, fate="") if op.fate == "kept" else op for op in operations]
            unlike = differences(self._take.final, state.tree)[:_MAX_DIFFERENCES]
            recovered = recovered or f"Against the run with no crash: {'; '.join(unlike)}."
        case.steps, case.files = acked, pack(state.tree)
        case.trace, case.crashes = (self._judge.fingerprint, [crash]) if crash else ("", [])
        finding = case.finding
        finding.steps, finding.operations, finding.error = steps, operations, failure.error
        finding.expected, finding.recovered = failure.expected, recovered
        return name

    def _explanations(self, state: RealState, kind: Kind, cut: int) -> Iterator[Crash]:
        space, deadline = self._space, time.time() + _EXPLAIN_SECONDS
        for candidate in dict.fromkeys((cut, *reversed(state.last), *state.first)):
            crash = explain(space, candidate, state.tree, deadline)
            if crash and self._judge.result(space, crash, thorough=True) == kind:
                yield _fewest_losses(space, crash)

    def _cause(self, kind: Kind, crash: Crash) -> str:
        causes, known = Causes(self._judge), self._ids
        # Shrinking is dear, so states that lose the same things are taken to share a cause.
        lost = frozenset(causes.changes[op] for op in harmed(self._space, crash))
        likeness = kind, lost or causes.key(kind, crash, [])[0]
        if known.get(likeness) not in self.harvest.cases:
            lanes = [Lane("power", self._fs, self._space, failing=[(kind, crash)])]
            cause = kind, causes.find(lanes)[0].key.change
            if known.get(cause) not in self.harvest.cases:
                known[cause] = self._new_finding(lanes)
            known[likeness] = known[cause]
        return known[likeness]

    def _new_finding(self, lanes: list[Lane]) -> str:
        found = Harvest()
        findings.explain(self._judge, lanes, found)
        for name, case in found.cases.items():
            case.files, case.finding.states = [], 0  # until a real state fills them in
            self.harvest.cases.setdefault(name, case)
        return next(iter(found.cases), "")

    def _unexplained(self, kind: Kind) -> str:
        harm = "an acknowledged change is gone" if kind == "lost" else "the check fails"
        finding = Finding(
            id=identity("kernel", kind),
            kind=kind,
            fault="power",
            models=[self._fs],
            summary=f"After a power cut, {harm}. No simulated crash was found to match. Stores "
            "through a shared map, for one, are in no trace.",
            steps=0,
            states=0,
        )
        settings = {"options": documents.plain(self._lab.options.portable())}
        target = self._lab.program.target
        case = Case(kind="program", target=target, settings=settings, finding=finding, files=[])
        self.harvest.cases.setdefault(finding.id, case)
        return finding.id


def _fewest_losses(space: PowerLoss, crash: Crash) -> Crash:
    """The crash that leaves the same files and loses the least."""
    digest = space.image(crash).digest()
    return space.shrink(crash, lambda other: space.image(other).digest() == digest)
