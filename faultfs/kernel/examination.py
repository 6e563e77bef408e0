"""`faultfs run --kernel`: power cuts of a real file system, in place of a model's."""

import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from random import Random

from msgspec.structs import replace

from faultfs.engine.case import Case, pack
from faultfs.engine.causes import Cause
from faultfs.engine.findings import Explainer, Origin
from faultfs.engine.judge import Judge
from faultfs.engine.run import Run, RunOptions, run
from faultfs.engine.tally import Tally
from faultfs.engine.words import operations
from faultfs.errors import UsageError
from faultfs.kernel.filesystems import require
from faultfs.kernel.power_cuts import Effort, PowerCuts
from faultfs.kernel.real_program import RealProgram
from faultfs.kernel.real_recording import RealRecording
from faultfs.kernel.source import RealSpace
from faultfs.kernel.subject import on_one_worker
from faultfs.kernel.writeback import WritebackPlan
from faultfs.models import DEFAULT_DEVICE, MODELS
from faultfs.program import Options, Program
from faultfs.program.subject import ProgramSubject
from faultfs.program.workspace import Workspace, open_workspace
from faultfs.report.progress import Advance, silent
from faultfs.report.schema import Finding, Mode, Report
from faultfs.report.verdict import identity, run_key
from faultfs.snapshot import differences
from faultfs.trace.tree import Tree

_MAX_DIFFERENCES = 5
_NOT_SHRUNK = "Only a simulated crash can be shrunk, so no file has been shown to be at fault."


def examine(
    program: Program,
    options: Options,
    fs: str,
    where: RunOptions | None = None,
    advance: Advance = silent,
    toward: Finding | None = None,
) -> tuple[Report, dict[str, Case]]:
    """Like `faultfs.program.examine`. With `toward`, aim at that finding, and stop at it."""
    fs, where = require(fs).name, where or RunOptions()
    _refuse_what_needs_a_model(program, options, fs, where)
    with open_subject(program, options, fs, toward) as subject:
        return run(subject, on_one_worker(where), advance)


def _refuse_what_needs_a_model(
    program: Program, options: Options, fs: str, where: RunOptions
) -> None:
    refused = {
        "a --fault other than power": options.faults != ("power",),
        f"a --model other than {fs}": options.models not in (tuple(MODELS), (fs,)),
        "--sector or --no-powersafe": options.device != DEFAULT_DEVICE,
        "--recorder python": options.recorder == "python",
        "--depth 2": options.depth > 1,
        "--resume": isinstance(program.resume, str),
        "--focus": options.focus,
        "--unneeded-syncs": options.unneeded_syncs,
        "--scheduler": where.scheduler,
    }
    for option in (option for option, given in refused.items() if given):
        raise UsageError(
            f"--kernel cuts the power of one real disk on this machine, and cannot take {option}. "
            "Leave out one of the two."
        )


@contextmanager
def open_subject(
    program: Program, options: Options, fs: str, toward: Finding | None
) -> Iterator["ProgramPowerCuts"]:
    options = replace(options, models=(fs,), recorder="strace")
    with open_workspace(program, options) as workspace, ExitStack() as cleanup:
        yield ProgramPowerCuts(workspace, fs, cleanup, toward)


class ProgramPowerCuts(PowerCuts):
    def __init__(
        self, workspace: Workspace, fs: str, cleanup: ExitStack, toward: Finding | None
    ) -> None:
        effort = Effort(workspace.options.states, workspace.options.seed, toward)
        super().__init__(fs, cleanup, workspace.program.mode, effort)
        self.explainer = Explainer(self._case)
        self.simulated = ProgramSubject(workspace, keeps_all_files=True)
        self._workspace = workspace
        self._cut_count = 0

    def heading(self) -> Report:
        heading = self.simulated.heading()
        scope = replace(heading.scope, faults=["power"], cut_points=self._cut_count)
        return replace(heading, run_key=run_key(heading.run_key, "kernel"), scope=scope)

    def prepare(self, run: Run) -> int:
        tally, program = run.tally, self._workspace.program
        if program.mode:
            tally.modes[program.mode] = Mode(setting=f"--param {program.mode}")
        tally.models, tally.devices, tally.exhaustive = [self.fs], [str(DEFAULT_DEVICE)], False
        resumes = ", and resume()" * (program.resume is not None)
        tally.untested.append(f"other faults and file systems{resumes} (leave out --kernel)")
        tally.notes.append(
            f"These were power cuts of real {self.fs} on Linux {platform.release()}, not of its "
            "model. They are a sample, so a pass is evidence and not proof."
        )
        self._program = RealProgram(self._workspace, self.fs, self.cleanup)
        self.disk = self._program.disk
        self._cut_count = len(self.begin(run).trace.ops) + 1
        self._program.require_sound(run, self._ended)
        self._first_judge = self._program.judge(self._ended.recorded.trace, tally, run.search_by)
        self._workspace.close()  # the worker starts a checker of its own
        return 1

    def record(self, plan: WritebackPlan, random: Random) -> RealRecording:
        recording, self._ended = self._program.recorder.record(plan, random)
        return recording

    def judge_of(self, recording: RealRecording, tally: Tally, deadline: float) -> Judge:
        return self._program.judge(recording.trace, tally, deadline)

    def attempt(self, number: int, tally: Tally, deadline: float) -> None:
        try:
            with self._workspace.task():
                super().attempt(number, tally, deadline)
                self._workspace.verify()
        finally:
            tally.doubts += self._workspace.doubts

    def conclude(self, run: Run) -> None:
        self.simulated.require_able_check(run, self._first_judge)

    def _case(self, finding: Finding, cause: Cause, origin: Origin, image: Tree) -> Case:
        """A finding names the shrunk cause. Its case holds the state that the kernel left."""
        space = cause.lane.space
        assert isinstance(space, RealSpace)
        crash, tree = space.origin(cause.unshrunk)
        case = self.simulated.case_maker(finding, cause, origin, image)
        case.settings["kernel"], case.files = self.fs, pack(tree)
        case.steps, case.crashes = space.trace.acked(crash.cut), [crash]
        finding.operations, finding.confirmations = operations(space, crash), [self.confirmation]
        if crash.real is not None:
            case.trace, case.crashes = "", []
            finding.cut_short = [_NOT_SHRUNK]
            finding.aliases = [identity("kernel", finding.kind)]  # its id in format 1
            finding.operations = [  # what became of each call is not known
                replace(op, fate="") if op.fate == "kept" else op for op in finding.operations
            ]
            unlike = "; ".join(differences(self._ended.final, tree)[:_MAX_DIFFERENCES])
            finding.recovered = finding.recovered or f"Against the run with no crash: {unlike}."
        return case
