"""An example of a timed run. It puts its faults where the run has tried the fewest.

A call's place is its stack in the code under test. The run counts each fault with each trait of
the call that it hit, and the lower those counts are, the higher is a call's novelty.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import NamedTuple, cast
from zlib import crc32

from faultfs.faults import ERRORS
from faultfs.machine.completing import Completing
from faultfs.machine.examples import PLAIN_TURNS, Example, variations
from faultfs.machine.gather import Gatherer, Result
from faultfs.machine.guide import Guide, count_in, slot
from faultfs.machine.history import History
from faultfs.machine.job import Job
from faultfs.machine.runner import Runner
from faultfs.machine.source import code_under_test
from faultfs.recorders.simdisk.faults import CALLS, FaultKind
from faultfs.trace.operations import Ack
from faultfs.trace.tree import BLOCK

_LENGTHS = (0.1, 0.2, 0.3, 0.5, 0.75, 1)
"""As parts of the machine's `max_steps`."""
_MORE_RULES = 5
"""The most that follow a kept history."""
_UNTRIED_WEIGHT = 2
"""What a rule that has never run gains, after the plain turns."""
_BRANCHES, _MAX_BRANCHES, _VERY_NOVEL = 2, 4, 2.5
_BASE_STATES, _BRANCH_STATES = 20, 4
_DAMAGE_STATES = 16
_DAMAGE_SHARE, _SWALLOWED_SHARE, _FORGOTTEN_SHARE = 0.2, 0.2, 0.15
_LEAST_NOVELTY = 0.1
_DRAWS_BETWEEN_UPDATES = 4
_SHARES = {"kill": 0.35, "fsync": 4, "short": 0.6, "recovery": 0.4, "read": 0.4, "open": 0.4}
"""Of faults and of calls. What a kill leaves, a power loss leaves too, and a failed sync has many
sequels."""
_SYNCED = 0.4
"""The share of a cut just after a sync, where little is at risk."""
_INNER = 3
_UNCHANGING = ("read", "open")


def can_guide(job: Job) -> bool:
    """A real process shows no stack, and a race needs many schedules more than a rare place."""
    return job.machine.recorder != "strace" and not job.machine.threaded


def run_guided(job: Job, number: int, guide: Guide, stop_at_call: int | None = None) -> Result:
    def work(runner: Runner) -> Result:
        return example_for(guide, Gatherer(job, runner, number)).run()

    return job.run(number, work, stop_at_call)


def example_for(guide: Guide, gatherer: Gatherer) -> Example:
    return Completing(gatherer, guide.lacking) if guide.lacking else GuidedExample(gatherer, guide)


class _Traits(NamedTuple):
    """Of a call. The first three, and the last but one, have only the innermost of its place."""

    after: object
    """With that of the change before it."""
    promised: object
    """With the mode, and whether an acknowledgement follows."""
    shaped: object
    """With the mode, and its size and alignment."""
    nearby: object
    place: object
    in_rule: object
    in_phase: tuple[tuple[str, str], ...]
    """With the mode. Only the one that has had the fault least counts."""


_WEIGHTS = (1, 1, 1, 0.3, 0.08, 0.15, 0.5)
"""By trait. A run meets few of the finer ones twice, so they only break ties."""


class _Call(NamedTuple):
    step: int
    number: int
    """Among the calls of its step."""
    kind: str
    cycle: int
    cut: int
    """The one just after it."""
    traits: _Traits


class GuidedExample(Example):
    def __init__(self, gatherer: Gatherer, guide: Guide) -> None:
        super().__init__(gatherer)
        self._guide, self._counts = guide, bytearray(guide.counts)
        modules = code_under_test(self._job.machine)
        files = {str(each.__file__): crc32(each.__name__.encode()) for each in modules}
        self._runner.stack = partial(_stack, files)

    def _take_turn(self) -> None:
        self._run_checks()
        job, random, start = self._job, self._random, self._guide.start
        has_error = any(step.fault for step in start)
        is_damaged = "damage" in job.faults and not has_error and random.random() < _DAMAGE_SHARE
        is_early = self._number < PLAIN_TURNS * len(job.modes)
        length = random.choice(_LENGTHS[:3] if is_early else _LENGTHS)
        rules = random.randint(1, _MORE_RULES) if start else job.max_steps * length
        crash_rate = random.choice((0, 0, 0.1))
        working = self._runner.rules.rules.keys() - set(job.machine.only_checking)
        rule_slots = {name: slot(name) for name in working}
        if not is_early:
            self._generator.favour(
                {name: _UNTRIED_WEIGHT / (1 + self._counts[at]) for name, at in rule_slots.items()}
            )
        base = self._base(max(1, round(rules)), crash_rate, not is_damaged, start)
        self._count([rule_slots[step.rule] for step in base.steps if step.rule in rule_slots])
        error = next((step.fault.kind for step in base.steps if step.fault), "")
        if not base.failure and (error or {"kill", "power"} & set(job.faults)):
            since = min(len(start), len(base.steps)) - 1 if start else 0
            self._sweep_novel(base, since, error, _BASE_STATES)
        if is_damaged and not base.failure:
            spec = replace(self._damage_spec(), states=_DAMAGE_STATES)
            self._gatherer.sweep(base, [(spec, 0)], "")
        self._branch_out(base, () if error else [f for f in job.faults if f in ERRORS])

    # Errors and crashes inside the history

    def _branch_out(self, base: History, errors: Sequence[str]) -> None:
        calls, names = self._calls(base, 0), variations(self._job)
        crashes = [name for name in ("again", "recovery") if name in names]
        targets = [
            (fault, call)
            for call in calls
            for fault in (*errors, *crashes)
            if (call.kind in CALLS[cast("FaultKind", fault)] if fault in ERRORS else call.cut)
        ]
        targets = list({(f, call.traits): (f, call) for f, call in reversed(targets)}.values())
        slots = [self._slots(fault, call) for fault, call in targets]
        # Each branch runs its whole prefix again.
        shares = [_share(f, call.kind) / (4 + call.step) for f, call in targets]
        for count, (index, novelty) in enumerate(self._choices(slots, shares, power=2)):
            if self._gatherer.has_failed or count >= (
                _MAX_BRANCHES if novelty > _VERY_NOVEL else _BRANCHES
            ):
                return
            self._branch_at(base, *targets[index])
            if not count:
                self._errors_of_recovery(base, errors)

    def _branch_at(self, base: History, fault: str, call: _Call) -> None:
        generator = self._generator
        if fault in ERRORS:
            kind = cast("FaultKind", fault)
            self._branch(
                generator.with_fault_at(base, kind, call.step, call.number), self._after(kind), kind
            )
        else:
            prefix, is_again = generator.with_crash_at(base, call.step, call.cut), fault == "again"
            go_on = self._after_crash if is_again else self._during_recoveries
            self._branch(prefix, go_on, "" if is_again else fault)

    def _errors_of_recovery(self, base: History, errors: Sequence[str]) -> None:
        generator, random = self._generator, self._random
        kinds = [cast("FaultKind", name) for name in errors if name != "capacity"]
        if kinds and random.random() < _SWALLOWED_SHARE:
            kind = random.choice(kinds)
            if prefix := generator.with_swallowed_fault(base, kind):
                self._branch(prefix, self._after(kind), kind)
        if "fsync" in errors and random.random() < _FORGOTTEN_SHARE:
            for prefix in generator.with_forgotten_syncs(base, 1):
                self._branch(prefix, lambda history: None, "fsync", _BASE_STATES)

    # Sweeps

    def _sweep_branch(
        self, history: History, since: int, fault: str, states: int, sampled: bool
    ) -> None:
        done = history.done[min(since, len(history.done) - 1)]
        if done.hit and not done.restart and fault in ("fsync", "eio"):
            # An error that a step has passed over is the likeliest to do harm.
            spans = history.journal.cycles[done.cycle].spans
            end = max(span.last for span in spans if span.step <= since)
            spec = replace(self._crash_specs(0)[-1], at=((done.cycle, end),) * _BRANCH_STATES)
            self._gatherer.sweep(history, [(spec, since)], fault)
        self._sweep_novel(history, since, fault, max(_BRANCH_STATES, states // 3))

    def _sweep_novel(self, history: History, since: int, fault: str, most_states: int) -> None:
        """Cut at the rare places, at the end, and where the most is acknowledged but at risk."""
        calls = [call for call in self._calls(history, since) if call.cut]
        # A commit has few calls and a checkpoint many, but each step should have its turns.
        sizes = Counter(call.step for call in calls)
        shares = [(_SYNCED if c.kind == "sync" else 1) / sizes[c.step] ** 0.5 for c in calls]
        hit = next((done.hit[1].stack[:_INNER] for done in history.done if done.hit), ())
        specs, wanted = self._crash_specs(max(2, most_states // 5)), []
        for spec in specs:
            label = f"{spec.fault} {fault}" if fault else spec.fault
            share = _share(spec.fault, "") if len(specs) > 1 else 1
            slots = [self._slots(label, call, hit) for call in calls]
            count = min(sum(map(self._novelty, slots)), most_states) * share
            chosen = self._choices(slots, shares, power=1)
            turns = range(int(count + self._random.random()))
            at = tuple(calls[index][3:5] for _, (index, _) in zip(turns, chosen, strict=False))
            wanted += [replace(spec, at=at)] * bool(at)
        wanted.append(replace(specs[-1], at_risk=True))
        if self._random.random() < _share("kill", ""):
            wanted.append(replace(specs[0], states=1, sampled=True))
        self._gatherer.sweep(history, [(spec, since) for spec in wanted], fault)

    # Novelty

    def _calls(self, history: History, since: int) -> list[_Call]:
        calls = []
        for index, done in enumerate(history.done[since:], since):
            cycle, before = history.journal.cycles[done.cycle], 0
            ops, rule, mode = cycle.trace.ops, history.steps[index].rule, self._runner.mode
            for number, (call, place) in enumerate(zip(done.log, done.places, strict=True)):
                stack, cut = place.stack, place.cut + 1
                inner, changes = hash(stack[:_INNER]), call.kind not in _UNCHANGING
                is_acknowledged = changes and cut < len(ops) and isinstance(ops[cut], Ack)
                end, phases = call.offset + call.length, sorted(cycle.phases_at(cut))
                shape = call.offset % BLOCK > 0, end % BLOCK > 0, call.length.bit_length() // 3
                traits = _Traits(
                    after=(inner, before),
                    promised=(inner, is_acknowledged, mode),
                    shaped=(inner, shape, mode),
                    nearby=stack[: _INNER + 1],
                    place=stack,
                    in_rule=(inner, rule),
                    in_phase=tuple((phase, mode) for phase in phases),
                )
                cut *= changes and cut <= len(ops)
                calls.append(_Call(index, number, call.kind, done.cycle, cut, traits))
                before = inner if changes else before
        return calls

    def _slots(self, fault: str, call: _Call, hit: tuple[int, ...] = ()) -> list[int]:
        """`hit` is the place of an error that came before."""
        traits = call.traits._replace(place=(call.traits.place, hit))[:-1]
        phases = (slot(fault, each) for each in call.traits.in_phase)
        own = [slot(fault, call.kind, number, trait) for number, trait in enumerate(traits)]
        return [*own, min(phases, key=self._counts.__getitem__, default=slot(fault))]

    def _count(self, slots: list[int]) -> None:
        count_in(self._counts, slots)
        self._gatherer.result.slots += slots

    def _novelty(self, slots: list[int]) -> float:
        counts = self._counts
        return _LEAST_NOVELTY + sum(
            [w / (1 + counts[s]) for w, s in zip(_WEIGHTS, slots, strict=True)]
        )

    def _choices(
        self, slots: list[list[int]], shares: Sequence[float], power: int
    ) -> Iterator[tuple[int, float]]:
        """Endless indexes with their novelty, the novel ones likelier. Each counts as tried."""
        indexes = range(len(slots))
        while slots:
            novelties = list(map(self._novelty, slots))
            odds = [share * each**power for share, each in zip(shares, novelties, strict=True)]
            for _ in range(_DRAWS_BETWEEN_UPDATES):
                (index,) = self._random.choices(indexes, odds)
                yield index, novelties[index]
                self._count(slots[index])
                odds[index] = shares[index] * self._novelty(slots[index]) ** power


def _share(fault: str, call: str) -> float:
    return _SHARES.get(fault, 1) * _SHARES.get(call, 1)


def _stack(files: dict[str, int]) -> tuple[int, ...]:
    """The running lines of the code under test: first where each file is left, then the others.

    Both parts begin with the innermost. So the start tells places apart through thin wrappers.
    """
    frame: FrameType | None = sys._getframe(1)
    leaving: list[int] = []
    inside: list[int] = []
    before, end = 0, History.perform.__code__
    while frame and frame.f_code is not end:
        if file := files.get(frame.f_code.co_filename):
            (inside if file == before else leaving).append(file + frame.f_lineno)
            before = file
        frame = frame.f_back
    return *leaving, *inside
