"""Turns a witness into a shrunk and confirmed case, with its file, its models and its advice."""

import time
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile

from msgspec.structs import replace

from faultfs import documents
from faultfs.engine.case import Case, pack
from faultfs.engine.findings import add_advice, confirm, event_words, finding_id
from faultfs.engine.judge import Failure
from faultfs.engine.tally import Tally
from faultfs.engine.words import operations
from faultfs.explore import space_of
from faultfs.faults import FAULTS, NO_FAULT
from faultfs.machine.blame import IN_A_RULE, Blame, blame_of, culprit_in, phases_of
from faultfs.machine.history import History
from faultfs.machine.hypothesis_api import current_draws, with_notes
from faultfs.machine.isolation import dies
from faultfs.machine.job import Job
from faultfs.machine.outcomes import Witness
from faultfs.machine.runner import Runner
from faultfs.machine.search import Search, blame_for, reproduce, traced, witness_of
from faultfs.machine.shrink import Shrunk, shrink, with_rule_for_fault
from faultfs.machine.steps import Step, Steps, fault_of, final_cut, saved
from faultfs.machine.words import operations_of, step_lines
from faultfs.report.schema import Finding, Kind
from faultfs.report.verdict import identity
from faultfs.report.words import fault_in_sentence

SHRINK_CUT_SHORT = "The shrink was cut short, so the case may hold more than it needs."
_HANG_SHARE, _SHORTEST_HANG_SECONDS = 0.1, 0.5
"""While shrinking, this part of the time limit counts as a hang."""
_MODEL_EFFORT = 4


def cause_id(job: Job, mode: str, witness: Witness, blame: Blame | None) -> str:
    """What a program's id holds, and also the guarantee or the assertion that was broken."""
    guarantee, kind, fatal, origin = witness.symptom
    if kind == "allowed":
        return identity(job.machine.__qualname__, "allowed", mode)
    change, call = (blame.change, blame.call) if blame else (IN_A_RULE, "")
    fault = _family(job, witness) if change.aspect == "error" or not blame else ""
    harm: Kind = "lost" if kind == "lost" else "corrupt"
    return finding_id(mode, harm, change, fault, call, guarantee, fatal, origin)


def shown_as(witness: Witness, blame: Blame) -> str:
    """Equal for the failures that one mistake causes, in whichever mode and guarantee."""
    guarantee, kind, fatal, origin = witness.symptom
    return identity(kind, tuple(blame.change) if blame.change.file else guarantee, fatal, origin)


def _format_1_id(job: Job, witness: Witness) -> str:
    """Its plain assertions were all `corrupt`."""
    guarantee, kind, fatal, origin = witness.symptom
    symptom = guarantee, "corrupt" if origin else kind, fatal, origin
    return identity(job.machine.__qualname__, symptom, _family(job, witness))


def _family(job: Job, witness: Witness) -> str:
    fault = fault_of(witness.steps, job.faults)
    return fault if fault == NO_FAULT else FAULTS[fault].family or fault


@dataclass(frozen=True)
class CaseBuilder:
    job: Job
    deadline: float
    """For the shrink and the advice, by `time.time`."""
    flips: int = 0
    """How many the run has seen."""
    shrinks: bool = True
    """False for steps that were shrunk before."""

    def build(self, name: str, example: int, witness: Witness) -> tuple[Case | None, int]:
        """Return the case, or None if it does not fail again, and how many flips were seen."""
        tally = Tally(flips=self.flips)
        case = self.job.run(example, partial(self._build, witness, tally))
        if case:
            case.finding.id, case.finding.example = name, example
            case.finding.causes = case.finding.causes or [[name]]
        return case, tally.flips - self.flips

    def _build(self, found: Witness, tally: Tally, runner: Runner) -> Case | None:
        job = self.job
        same, shown, is_finished = found, found, not self.shrinks
        if self.shrinks and "shrink" in job.settings.phases:
            same, is_finished = self._shrink(runner, found)
            shown = same
            if is_finished and not (job.keeps_symptoms or runner.is_slow):
                shown, is_finished = self._shrink_to_any_symptom(runner, same)
        confirmed = confirm(partial(self._attempt, runner, shown), tally)
        if confirmed is None and shown is not found:  # chance may have led the shrink astray
            same, shown, is_finished = found, found, False
            confirmed = confirm(partial(self._attempt, runner, shown), tally)
        if confirmed is None or not (
            built := case_of(job, runner, Witness(confirmed[0], shown.steps))
        ):
            return None
        case, history, blame = built
        finding = case.finding
        finding.repeats, finding.cut_short = confirmed[1], [SHRINK_CUT_SHORT] * (not is_finished)
        if found.outcome.kind != "allowed":
            causes = (cause_id(job, runner.mode, w, blame_for(runner, w)) for w in (found, same))
            finding.causes, finding.same_as = [sorted(set(causes))], shown_as(shown, blame)
            finding.aliases = sorted({_format_1_id(job, each) for each in (found, same, shown)})
            self._advise(runner, shown, blame, finding)
        finding.models = self._models(runner, shown, history)
        return case

    def _attempt(self, runner: Runner, witness: Witness) -> Failure | None:
        runner.about_to_confirm()
        if witness.symptom.fatal:
            again = dies(self.job, runner, self.job.limit_seconds, witness.steps)
        else:
            again = reproduce(runner, witness.steps, witness.outcome.kind == "allowed")
        return again.outcome if again and again.symptom == witness.symptom else None

    def _shrink(self, runner: Runner, witness: Witness) -> Shrunk:
        """Keep the symptom and the file, or a new bug could shrink to one that a baseline knows."""
        job, is_allowed = self.job, witness.outcome.kind == "allowed"
        covers = None if is_allowed else blame_for(runner, witness).covers
        if not witness.symptom.fatal:
            search = Search(job, runner, witness.symptom, covers)
            return shrink(job, runner, witness, search.exactly, search.nearby, self.deadline)
        seconds = max(job.limit_seconds * _HANG_SHARE, _SHORTEST_HANG_SECONDS)

        def quickly(steps: Steps) -> Witness | None:
            found = dies(job, runner, seconds, steps)
            is_same = found and found.symptom == witness.symptom
            return (
                found if found and is_same and covers and covers(blame_for(runner, found)) else None
            )

        return shrink(job, runner, witness, quickly, quickly, self.deadline)

    def _shrink_to_any_symptom(self, runner: Runner, witness: Witness) -> Shrunk:
        """One mistake breaks several guarantees. The smallest case of any explains it best."""
        if witness.symptom.fatal or witness.outcome.kind == "allowed":
            return Shrunk(witness, True)
        accepts = partial(_is_no_other_loss, blame_for(runner, witness))
        search = Search(self.job, runner, None, accepts)
        shrunk = shrink(self.job, runner, witness, search.exactly, search.nearby, self.deadline)
        if not shrunk.is_finished:
            return shrunk
        # A new rule could meet a bug of its own, so the symptom must stay from here on.
        exactly = Search(self.job, runner, shrunk.witness.symptom, accepts).exactly
        plainer = with_rule_for_fault(self.job, runner, shrunk.witness, exactly, self.deadline)
        if plainer is None and shrunk.witness.symptom == witness.symptom:
            return shrunk
        return self._shrink(runner, plainer or shrunk.witness)

    def _advise(self, runner: Runner, witness: Witness, blame: Blame, finding: Finding) -> None:
        crashes = sum(bool(step.cut) for step in witness.steps)
        if finding.fault == "short" and _loses_after_error(witness.steps):
            return  # code that ignored the count would hardly need lost writes as well to fail
        # An earlier crash could come just before an added sync, so that would prove nothing.
        if blame.change.aspect in ("error", "damage") or crashes > 1:
            finding.advice = [advice] if (advice := FAULTS[finding.fault].advice) else []
        elif not (witness.symptom.fatal or finding.cut_short):
            view = traced(runner, witness, sites=True)
            # That an acknowledgement came too early explains only a loss.
            if view and (view.cause.change.file or finding.kind == "lost"):
                view.causes.judge.deadline = self.deadline
                add_advice(view.causes, view.cause, finding)

    def _models(self, runner: Runner, witness: Witness, history: History) -> list[str]:
        """Those that allow the very same files, and those in which the same steps fail anyhow."""
        endings = [each for cycle in history.journal.cycles for each in cycle.endings]
        if not (losses := [(trace, crash) for trace, crash in endings if crash.fault == "power"]):
            return []
        search = Search(self.job, runner, witness.symptom, blame_for(runner, witness).covers)

        def allows(model: str) -> bool:
            return all(
                space_of(trace, replace(crash, model=model)).translated(
                    space_of(trace, crash), crash
                )
                for trace, crash in losses
            )

        def fails_in(model: str) -> bool:
            if witness.symptom.fatal or time.time() > self.deadline:
                return False
            steps = tuple(_in_model(step, model) for step in witness.steps)
            return search.nearby(steps, _MODEL_EFFORT) is not None

        return [model for model in self.job.models if allows(model) or fails_in(model)]


def _is_no_other_loss(blame: Blame, other: Blame) -> bool:
    return blame.covers(other) or not (other.harmed or other.change != other.by_crash)


def _in_model(step: Step, model: str) -> Step:
    if not (step.cut and step.cut.crash.model):
        return step
    return replace(step, cut=replace(step.cut, crash=replace(step.cut.crash, model=model)))


def case_of(job: Job, runner: Runner, witness: Witness) -> tuple[Case, History, Blame] | None:
    """Run the steps once more, with source lines. A step that is fatal is left out of that run."""
    outcome, steps, allowed = witness.outcome, witness.steps, witness.outcome.kind == "allowed"
    is_fatal = witness.symptom.fatal
    history = with_notes(partial(_run_with_notes, runner, steps[:-1] if is_fatal else steps))
    if not is_fatal:
        if not (again := witness_of(history, allowed)):
            return None
        outcome, steps = again.outcome, again.steps
    lines = dict(step_lines(steps, history, len(runner.rules.initializers)))
    crashes, ends_in_crash = sum(bool(step.cut) for step in steps), final_cut(steps) is not None
    blame = blame_of(history, steps)
    only_checked = steps[-1].rule in job.machine.only_checking and not crashes
    finding = Finding(
        id="",
        kind="corrupt" if outcome.kind == "corrupt" else "lost",
        fault=fault_of(steps, job.faults),
        models=[],
        mode=runner.mode,
        guarantee=outcome.guarantee,
        file="" if allowed else _file_at_fault(steps, blame),
        summary=outcome.summary if allowed else _summary(outcome.summary, history, steps, blame),
        steps=sum(step.rule in runner.rules.rules for step in steps) + crashes - ends_in_crash,
        history=list(lines.values()),
        operations=[] if only_checked else operations_of(history, list(lines), ends_in_crash),
        expected=outcome.expected,
        recovered=outcome.recovered,
        error=outcome.error,
    )
    ending, files = history.last_crash, history.crashed
    case = Case(
        kind="machine",
        target=dict(job.target),
        settings={
            "mode": runner.mode,
            "plant": job.plant,
            "configured": runner.configured,
            "faults": list(job.faults),
            "allowed": allowed,
            "phases": sorted(phases_of(history)),
        },
        steps=documents.plain(saved(steps)),
        trace=ending[0].fingerprint() if ending else "",
        crashes=[ending[1]] if ending else [],
        finding=finding,
        files=pack(history.files() if files is None else files, job.most_packed_bytes),
    )
    return case, history, blame


def _summary(said: str, history: History, steps: Steps, blame: Blame) -> str:
    """What the machine said, and which file is at fault."""
    aspect, file = blame.change
    if not file:
        return said
    if aspect == "damage":
        event = f"with {next(s.cut.damage for s in steps if s.cut and s.cut.damage)}"
    elif aspect == "error":
        fault = next(step.fault for step in steps if step.fault)
        place = "the root directory" if file == "." else file
        event = f"when a call to {blame.call} ({place}) meets {fault_in_sentence(fault.kind)}"
        event += " that lasts" * fault.persistent
        if _loses_after_error(steps):
            event += f", and then {_crash_words(history, steps, blame)}"
    else:
        event = _crash_words(history, steps, blame)
    return f"{said}{'' if said.endswith('.') else '.'} It happens {event}."


def _loses_after_error(steps: Steps) -> bool:
    """Whether a power loss takes something in the step of a disk error, or later."""
    since = dropwhile(lambda step: not step.fault, steps)
    return any(step.cut and step.cut.crash.fates for step in since)


def _crash_words(history: History, steps: Steps, blame: Blame) -> str:
    culprit = culprit_in(history, steps)
    assert culprit is not None
    space, crash, op = culprit
    file, lost_count = blame.by_crash.file, len(space.harmed(crash))
    return event_words(file, crash, op, operations(space, crash), lost_count)


def _file_at_fault(steps: Steps, blame: Blame) -> str:
    """A lasting error hits many files, so the first says less than what a power loss then takes."""
    is_lasting = any(step.fault and step.fault.persistent for step in steps)
    by_crash = is_lasting and _loses_after_error(steps) and blame.change.aspect == "error"
    return (blame.by_crash if by_crash else blame.change).file


def _run_with_notes(runner: Runner, steps: Steps) -> History:
    def attach_notes() -> None:
        if history.done:
            history.done[-1].notes += current_draws().take_notes()

    with History(runner, sites=True) as history:
        for step in runner.planned(steps):
            history.perform(step)
            attach_notes()
    attach_notes()
    return history
