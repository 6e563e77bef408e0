"""Runs steps on a machine and a simulated disk, through errors, crashes and recoveries."""

import traceback
from bdb import BdbQuit
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any, Self

from msgspec.structs import replace

from faultfs.engine.judge import Failure
from faultfs.errors import FaultfsError, InconclusiveError, UsageError
from faultfs.explore import Crash, Kill, evict, space_of
from faultfs.faults import Call, CallKind
from faultfs.faults.damage import damaged
from faultfs.machine import background, cuts, probes
from faultfs.machine.arguments import Arguments, can_run
from faultfs.machine.base import Restart
from faultfs.machine.hypothesis_api import REJECTIONS, Draws, Unfit, add_to_bundles, current_draws
from faultfs.machine.judge import with_kind
from faultfs.machine.mistakes import asserted, blamed, called, users_error
from faultfs.machine.outcomes import failure_of
from faultfs.machine.runner import Raised, Runner, read
from faultfs.machine.steps import EVICT, IDLE, OPEN, Cut, Step, Steps
from faultfs.machine.terms import Aftermath, Loss
from faultfs.recorders.simdisk import Crashed, SimDisk
from faultfs.recorders.simdisk.faults import Place
from faultfs.trace.operations import Ack, Sync, Trace
from faultfs.trace.tree import Tree


@dataclass
class Done:
    """What happened in a step."""

    log: list[Call] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    """For each call in `log`."""
    hit: tuple[CallKind, Place] | None = None
    """The first call that an error hit."""
    cycle: int = 0
    recovers: bool = False
    """It opened the store after a crash."""
    events: int = 0
    acknowledged: bool = False
    wrote: bool = False
    rejected: bool = False
    """The rule began, but an `assume` or a draw turned it down."""
    restart: str = ""
    """Why the process ended, if no crash ended it."""
    notes: list[str] = field(default_factory=list)
    """What Hypothesis's `note` was given. Only the run that makes a case hears that."""
    threads: list[tuple[str, str]] = field(default_factory=list)
    """What each thread did, in order. The same holds for this."""

    @property
    def calls(self) -> list[CallKind]:
        return [call.kind for call in self.log]


class History:
    """Use it as a context manager. `steps` logs what really ran, so it replays exactly."""

    def __init__(self, runner: Runner, *, sites: bool = False) -> None:
        self.runner, self.machine = runner, runner.instance()
        self.journal = self.machine._journal
        self.steps: list[Step] = []
        self.done: list[Done] = []
        self.unfit: list[Step] = []
        """The rules that could not run."""
        self.failure: Exception | None = None
        self._judged: tuple[Any, Aftermath] | None = None
        """What the last recovery showed, and what was then known, if it has failed."""
        self.loss: Loss | None = None
        """What the last step, a recovery, was allowed to lose."""
        self.commits_lost_max = 0
        self.crashed: Tree | None = None
        """What the last crash left."""
        self.is_open = self.ended = False
        self.debugging = False
        """Stop in the debugger before each recovery."""
        self._sites = sites
        self._first_read: list[Any] = []
        self._disk = SimDisk(sites=sites)
        self._process: ExitStack | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._disk.recording.crash()
        # Where the history stopped short, the machine may be in no state to tidy up.
        excused = () if self.is_open and not self.ended else (Exception,)
        try:
            with blamed("teardown()"), suppress(Crashed, *excused):
                self.machine.teardown()
        finally:
            self._end_process()

    @property
    def setup(self) -> Steps:
        return tuple(self.steps[: len(self.runner.rules.initializers)])

    @property
    def last_crash(self) -> tuple[Trace, Crash] | None:
        return next(
            (cycle.endings[-1] for cycle in reversed(self.journal.cycles) if cycle.endings), None
        )

    def outcome(self, allowed: bool = False, explain: bool = True) -> Failure | None:
        """How the last step failed. With `allowed`, what it lost with its mode's leave instead."""
        verdict = (None if self.failure else self.loss) if allowed else self.failure
        if verdict is None:
            return None
        failure = failure_of(verdict, explain)
        if failure.kind or not self._judged:
            return replace(failure, kind=failure.kind or "corrupt")
        self.runner.use_setup(self.setup)
        return with_kind(failure, self.runner, *self._judged, self.journal.promises())

    def require_all_ran(self) -> None:
        """Steps that pass prove nothing if one of them was skipped."""
        ran = zip(self.steps, self.done, strict=True)
        if unfit := self.unfit + [step for step, done in ran if done.rejected]:
            raise InconclusiveError(
                f"The step {unfit[0].rule}() cannot run: its rule, its arguments or its "
                "precondition has changed."
            )

    def files(self) -> Tree:
        return self._disk.snapshot()

    def refuse_stateful_check(self) -> None:
        """Pretend that a crash took everything, which a check must judge from its arguments."""
        crash = replace(self.journal.known, crashes=("kill",), files=Tree(), damage=None)
        for recovered in self._first_read:
            self.runner.refuse_stateful_check(self.machine, recovered, crash)

    def run(self, steps: Iterable[Step]) -> Self:
        for step in steps:
            self.perform(step)
        return self

    def perform(self, step: Step, random: Random | None = None, redraw: bool = False) -> bool:
        """Return whether the step ran. `random` chooses what its crash loses.

        With `random` or `redraw`, Hypothesis draws the arguments that the step does not give.
        """
        draws = current_draws() if random or redraw else None
        if self.ended or (step.rule == OPEN and self.is_open):
            return False
        try:
            if len(self.steps) < len(self.runner.rules.initializers):
                self._initialize(step, draws)
                return True
            while step.is_rule and not self.is_open:
                self.perform(Step(OPEN))
                if self.ended:
                    return False
            self._perform(step, random, draws)
        except REJECTIONS:
            self.unfit.append(step)
            return False
        return True

    def _initialize(self, step: Step, draws: Draws | None) -> None:
        rule = self.runner.rules.initializers.get(step.rule)
        if rule is None or any(step.rule == earlier.rule for earlier in self.steps):
            raise Unfit
        arguments = Arguments(self.machine, step, draws)
        with blamed(f"Before the store is opened, {step.rule}()"):
            result = arguments.call(rule, arguments.for_rule(rule))
        add_to_bundles(self.machine, rule, step.number, result)
        self.steps.append(Step(step.rule, arguments.logged, step.number, choices=arguments.choices))
        self.done.append(Done())

    def _perform(self, step: Step, random: Random | None, draws: Draws | None) -> None:
        arguments = Arguments(self.machine, step, draws)
        action = self._action(step, arguments)
        step = replace(step, args=arguments.logged, choices=arguments.choices)
        self.runner.about_to(lambda: (*self.steps, step))
        self._begin_process()
        recording, injector, before = self._disk.recording, self._disk.injector, self.journal.known
        changes: dict[str, Any] = {"fault": step.fault} if step.fault else {}
        if step.is_rule and before.shown:
            changes["shown"] = ()
        self.journal.begin_step(len(self.steps), **changes)
        if step.fault:
            injector.inject(step.fault)
        recording.countdown = step.cut.after_events if step.cut else None
        hits, done, self.loss, injector.log = injector.hits, Done(), None, []
        injector.places, injector.hit, injector.stack = done.places, None, self.runner.stack
        done.log, start = injector.log, len(recording.ops)
        done.cycle, done.recovers = len(self.journal.cycles) - 1, bool(before.crashes)

        self._attempt(action, done)

        done.events, recording.countdown = self.journal.end_step(), None
        done.hit = injector.hit
        done.threads = self.machine.threads.take_log() if self.machine.threaded else []
        done.wrote = any(not isinstance(op, Ack | Sync) for op in recording.ops[start:])
        done.acknowledged = len(self.journal.known.acked) > len(before.acked)
        if step.fault and step.fault.kind != "capacity" and injector.hits == hits:
            injector.heal()
            self.journal.learn(fault=before.fault)
            step = replace(step, fault=None)
        if self.ended:
            step = replace(step, cut=None)
        elif step.cut:
            step = replace(step, cut=self._crash(step.cut, random))
        elif done.restart:
            self._crash(Cut(Crash("kill", 0)), None)
        self.steps.append(self.runner.logged(step))
        self.done.append(done)
        self.runner.note_new_code(lambda: tuple(self.steps))

    def _action(self, step: Step, arguments: Arguments) -> Callable[[], object]:
        if step.rule == OPEN:
            return self._open
        if step.rule == EVICT:
            return lambda: evict(self._disk.recording)
        if step.rule == IDLE:
            return lambda: None
        rule = self.runner.rules.rules.get(step.rule)
        if rule is None or not can_run(self.machine, rule):
            raise Unfit
        given = arguments.for_rule(rule)

        def call() -> None:
            result = arguments.call(rule, given)
            if result is False and not rule.targets:
                raise UsageError(f"{step.rule}() returned False. It must raise to fail.")
            add_to_bundles(self.machine, rule, step.number, result)
            self._check_invariants()

        return call

    def _attempt(self, action: Callable[[], object], done: Done) -> None:
        try:
            action()
            background.raise_caught()
        except Crashed:
            with suppress(Exception):  # nobody sees what the threads of a dead process raise
                background.raise_caught()
        except REJECTIONS:
            done.rejected = True
        except Restart:
            done.restart = "restarted"
        except FaultfsError:
            raise
        except Exception as error:
            if self._disk.recording.down:
                return  # whatever a dead process raises, nobody sees it
            if self._excuses(error):
                done.restart = f"raised {type(error).__name__}, and restarted"
            else:
                self._fail(error)

    def _excuses(self, error: Exception) -> bool:
        expected = isinstance(error, self.machine.errors) and not isinstance(error, AssertionError)
        return expected and self.journal.failing()

    def _fail(self, error: Exception) -> None:
        known, line = self.journal.known, traceback.extract_tb(error.__traceback__)[-1]
        untouched = known.fault is None and self.crashed is None and not self.runner.planted
        own = line.filename in self.runner.rules.files
        if untouched and own and not isinstance(error, AssertionError):
            raise users_error("A rule fails with no crash or fault at all", error)
        self.failure, self.ended = error, True

    def _check_invariants(self) -> None:
        for invariant in self.runner.rules.invariants:
            if all(holds(self.machine) for holds in invariant.preconditions):
                asserted(invariant.function, self.machine)

    # Opening

    def _open(self) -> None:
        machine, crash = self.machine, self.journal.known
        recovered = self._recover()
        verdict = self.runner.judge(recovered, crash)
        if isinstance(verdict, Exception) and self.crashed is None and not crash.fault:
            self._refuse_first_open(verdict)
        if isinstance(verdict, Exception):
            self.failure, self._judged = verdict, (recovered, crash)
        elif verdict:
            self.loss = verdict
            if not crash.damage:
                self.commits_lost_max = max(self.commits_lost_max, verdict.commits)
        if self.failure or crash.damage or isinstance(recovered, Raised):
            self.ended = True
            return
        self._first_read = self._first_read or [recovered]
        with self.journal.at_once():
            called(machine.resume, recovered, crash)
            shown = (*crash.shown, recovered) if crash.crashes else ()
            self.journal.learn(crashes=(), files=None, shown=shown)
        self.is_open = True
        self._check_invariants()

    def _recover(self) -> Any:
        machine, injector = self.machine, self._disk.injector
        if self.crashed is not None:
            self.runner.digests.add(self.crashed.digest())
        try:
            if self.debugging:
                breakpoint()  # the next line recovers the crashed files: step into it
            with probes.in_recovery():
                machine.store = called(machine.open)
                with injector.paused():
                    return read(machine)
        except FaultfsError:
            raise
        except BdbQuit:
            raise KeyboardInterrupt from None
        except Exception as error:
            if self._disk.recording.down:
                raise Crashed from None
            if self._excuses(error):
                injector.capacity_bytes = None  # or it might never open
                raise
            return Raised(error)

    def _refuse_first_open(self, error: Exception) -> None:
        if not self.runner.planted:
            raise users_error("The machine fails on an empty directory, with no crash", error)

    # Processes and crashes

    def _begin_process(self) -> None:
        if self._process is None:
            if not self.journal.cycles:
                self.runner.use_setup(self.setup)
                self.machine._note_empty_model()
                if not self.machine.crashes_creation:
                    self._disk = SimDisk(self.runner.created(), sites=self._sites)
            self._process = ExitStack()
            self._process.enter_context(self.runner.process(self.machine, self._disk, self._sites))
            self.journal.begin_process(self._disk)

    def _end_process(self) -> None:
        if self._process is not None:
            self.journal.end_process()
            process, self._process = self._process, None
            process.close()
        self.is_open = False

    def _crash(self, cut: Cut, random: Random | None) -> Cut:
        """End the process, and return the crash as it really came."""
        recording = self._disk.recording
        inside = recording.down
        recording.crash()
        self._end_process()
        trace, position = self.journal.cycles[-1].trace, len(recording.ops)
        if cut.crash.fault == "kill" and recording.interrupted:
            trace = Trace(trace.base, (*trace.ops, recording.interrupted))
        space = space_of(trace, cut.crash)
        crash = (
            space.sample(position, random) if random else cuts.attach(space, cut.crash, position)
        )
        self.journal.cycles[-1].endings.append((trace, crash))
        if isinstance(space, Kill):
            self._disk = self._disk.restart()
            for op in space.survivors(crash)[position:]:
                recording.emit(op)
            files = self._disk.snapshot()
        else:
            files = space.image(crash)
        harmed = cut.damage and damaged(files, cut.damage)
        self.crashed = harmed or files
        if harmed or crash.fault == "power":
            capacity_bytes = None if harmed else self._disk.injector.capacity_bytes
            self._disk = SimDisk(self.crashed, capacity_bytes=capacity_bytes, sites=self._sites)
        damage, crashes = cut.damage if harmed else None, self.journal.known.crashes
        self.journal.learn(crashes=(*crashes, crash.fault), files=files, damage=damage)
        return Cut(cuts.detach(space, crash), cut.after_events if inside else None, damage)
