"""`faultfs run --kernel`: power cuts of a real file system, in place of a model's."""

import platform
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import count
from random import Random

from msgspec.structs import replace

from faultfs.engine.case import Case, pack
from faultfs.engine.causes import MAX_HANGS, Cause, Causes
from faultfs.engine.changes import Change
from faultfs.engine.counting import Distinct
from faultfs.engine.findings import Explainer, Origin
from faultfs.engine.judge import Failure, OutOfTime
from faultfs.engine.run import Run, RunOptions, run
from faultfs.engine.sweep import Lane, Listed, Sweep, Trial
from faultfs.engine.tally import Place
from faultfs.engine.wrecks import challenge
from faultfs.errors import UsageError
from faultfs.explore import DEFAULT_LIMIT, Crash, PowerLoss, Space
from faultfs.kernel.explain import explain
from faultfs.kernel.filesystems import require
from faultfs.kernel.real_disk import open_real_disk
from faultfs.kernel.real_recording import RealRecorder, RealRecording, RealState, real_states
from faultfs.kernel.source import RealPowerCuts, RealSource
from faultfs.kernel.writeback import WritebackPlan
from faultfs.kernel.writeback_plan import plan_toward
from faultfs.models import DEFAULT_DEVICE, MODELS
from faultfs.program import Options, Program, uncrashed
from faultfs.program.judge import CheckJudge
from faultfs.program.subject import CHECK_REPAIRS, ProgramSubject
from faultfs.program.workspace import Workspace, open_workspace
from faultfs.report.progress import Advance, silent
from faultfs.report.schema import Confirmation, Finding, Report
from faultfs.text import counted
from faultfs.trace.tree import Tree

QUIET_RECORDINGS = 40
"""A run ends after this many recordings in a row that brought no new state."""
_MIN_RECORDINGS = 8
"""No recording may use more than this share of the states, since each is steered another way."""
_EXPLAIN_SECONDS = 5.0


def examine(
    program: Program,
    options: Options,
    fs: str,
    where: RunOptions = RunOptions(),  # noqa: B008 (it is frozen)
    advance: Advance = silent,
    toward: Finding | None = None,
) -> tuple[Report, dict[str, Case]]:
    """Like `faultfs.program.examine`. With `toward`, steer for that finding, and stop at it."""
    fs = require(fs).name
    options = _for_kernel(options, fs, program, where)
    with open_workspace(program, options) as workspace, ExitStack() as stack:
        return run(KernelSubject(workspace, fs, stack, toward), where, advance)


def _for_kernel(options: Options, fs: str, program: Program, where: RunOptions) -> Options:
    refused = {
        "a --fault other than power": options.faults != ("power",),
        f"a --model other than {fs}": options.models not in (tuple(MODELS), (fs,)),
        "--sector or --no-powersafe": options.device != DEFAULT_DEVICE,
        "--recorder python": options.recorder == "python",
        "--depth 2": options.depth > 1,
        "--unneeded-syncs": options.unneeded_syncs,
        "--scheduler": where.scheduler,
        "a read or a resume": program.reads or program.resume,
        "--ack or --focus": options.ack_pattern or options.focus,
    }
    for option in (option for option, given in refused.items() if given):
        raise UsageError(
            f"--kernel cuts the power of one real disk on this machine, and cannot take {option}. "
            "Leave out one of the two."
        )
    return replace(options, models=(fs,), recorder="strace")


class KernelSubject(ProgramSubject):
    """There is one disk, so the whole search runs in this process, and leaves the workers idle."""

    def __init__(
        self, workspace: Workspace, fs: str, stack: ExitStack, toward: Finding | None
    ) -> None:
        super().__init__(workspace, keeps_all_files=True)
        self._fs, self._stack, self._toward = fs, stack, toward
        self._place = Place(self.program.mode, "power", fs)
        self._explainer = Explainer(self._case)
        self._real_tree: Tree | None = None
        self._mounts = 0

    def prepare(self, run: Run) -> int:
        options, tally, shard = self.options, run.tally, run.options.shard
        self.describe(tally)
        tally.exhaustive = False
        tally.untested = ["other faults and file systems (leave out --kernel)"]
        tally.notes.append(
            f"These were power cuts of real {self._fs} on Linux {platform.release()}, not of its "
            "model. They are a sample, so a pass is evidence and not proof."
        )
        self._limit = -(-(options.states or DEFAULT_LIMIT) // (shard.count if shard else 1))
        self._disk = self._stack.enter_context(open_real_disk(self._fs))
        # The workspace's processes inherit the disk's descriptors, so they must end before it can.
        self._stack.enter_context(closing(self.workspace))
        self._recorder = RealRecorder(self._disk, self.program, options.timeout_seconds)
        self._seeds = (Random(f"{options.seed} {shard} {number}") for number in count())
        self._first = self._recorder.record(WritebackPlan(), next(self._seeds))
        uncrashed.require_sound(self.workspace, self._first.trace, self._first.final)
        self._cut_count = len(self._first.trace.ops) + 1
        return 1

    def worker(self) -> Callable[[None, float], None]:  # type: ignore[override]
        return lambda task, deadline: None

    def rounds(self, run: Run) -> Iterator[Iterable[None]]:
        yield self._search(run)

    def _search(self, run: Run) -> Iterator[None]:
        recording, quiet, tally = self._first, 0, run.tally
        for random in self._seeds:
            known = len(self.workspace.answers)
            self._sweep_recording(run, recording, random)
            quiet = quiet + 1 if len(self.workspace.answers) == known else 0
            if self._is_done(run) or (quiet >= QUIET_RECORDINGS and not self._toward):
                break
            yield None
            if self._toward and random.random() < 2 / 3:
                plan = plan_toward(self._toward.operations, random, recording.inside)
            else:
                plan = WritebackPlan.draw(random, len(recording.trace.ops))
            recording = self._recorder.record(plan, random)
        if len(tally.images) < 2 and quiet < QUIET_RECORDINGS and not tally.findings:
            tally.doubts.append("No two power cuts left different files. Raise --states or --time.")

    def _is_done(self, run: Run) -> bool:
        found = [id for f in run.tally.findings.values() for id in (f.id, *f.aliases)]
        is_found = self._toward is not None and self._toward.id in found
        return is_found or self._mounts >= self._limit or time.time() > run.search_by

    def _states(self, run: Run, recording: RealRecording, random: Random) -> Iterator[RealState]:
        most = min(self._limit - self._mounts, -(-self._limit // _MIN_RECORDINGS))
        with closing(real_states(self._disk, recording.played, random, most)) as states:
            for state in states:
                self._mounts += 1
                run.advance(self._mounts / self._limit, counted(self._mounts, "state"))
                if isinstance(state, str):
                    run.tally.doubts.append(state)
                else:
                    yield state
                if time.time() > run.search_by:
                    return

    def _sweep_recording(self, run: Run, recording: RealRecording, random: Random) -> None:
        tally, trace = run.tally, recording.trace
        tally.recordings += 1
        judge, failed = CheckJudge(self.workspace, trace), dict[object, tuple[Trial, Failure]]()
        real = RealPowerCuts(trace, self._fs, self._states(run, recording, random))

        def note(trial: Trial, failure: Failure) -> None:
            failed.setdefault((trial.question.digest, failure.kind), (trial, failure))
            if sum(each.hung for _, each in failed.values()) >= MAX_HANGS:
                raise OutOfTime

        with suppress(OutOfTime):
            Sweep(judge, [Lane(self._place, real, RealSource(real))], tally, note).run()
        tally.checks[self._place.mode] = Distinct(
            self._mounts
        )  # each mount recovers the file system
        for trial, failure in failed.values():
            self._explain_state(run, judge, real, trial, failure)

    def _explain_state(
        self, run: Run, judge: CheckJudge, real: RealPowerCuts, trial: Trial, failure: Failure
    ) -> None:
        """Where the model has a crash that leaves the same files, that crash names the cause."""
        state, crash = real.seen[trial.question.crash.partial], trial.crash()
        model, deadline = PowerLoss(judge.trace, MODELS[self._fs]), time.time() + _EXPLAIN_SECONDS
        cuts = dict.fromkeys((crash.cut, *reversed(state.last), *state.first))
        alike = filter(None, (explain(model, cut, state.tree, deadline) for cut in cuts))
        found = next(
            (c for c in alike if (f := judge.result(model, c)) and f.kind == failure.kind), None
        )

        def unknown(space: Space, crash: Crash) -> Change | None:
            return None if found else Change("unknown")

        space = model if found else real
        self._real_tree, causes = state.tree, Causes(judge, run.tally, unknown)
        lanes = [
            Lane(self._place, space, Listed(space, [found or crash], 0 if found else crash.cut))
        ]
        causes.add_crash(lanes[0], found or crash, failure)
        self._explainer.explain(causes, lanes)

    def _case(self, finding: Finding, cause: Cause, origin: Origin, image: Tree) -> Case:
        """The case always holds files that the kernel really left."""
        case = self.case_maker(finding, cause, origin, image)
        case.files, case.settings["kernel"] = pack(self._real_tree or image), self._fs
        finding.confirmations = [Confirmation(self._fs, platform.release(), reproduced=True)]
        if isinstance(cause.lane.space, RealPowerCuts):
            case.trace, case.crashes = "", []
            harm = "an acknowledged change is gone" if cause.kind == "lost" else "the check fails"
            finding.summary = f"After a power cut, {harm}. No simulated crash was found to match."
        return case

    def explain(self, run: Run) -> None:
        """Each recording's failures were explained while it was at hand."""
        run.tally.doubts += self.workspace.doubts

    def conclude(self, run: Run) -> None:
        if not run.tally.findings or run.options.baseline:
            judge = CheckJudge(self.workspace, self._first.trace)
            challenge(judge, run.tally, CHECK_REPAIRS, self.program.check_is_exempt)
        self.workspace.verify()
