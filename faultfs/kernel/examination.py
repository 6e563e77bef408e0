"""`faultfs run --kernel`: power cuts of a real file system, in place of a model's."""

import math
import platform
import time
from contextlib import closing
from itertools import count
from random import Random

from msgspec.structs import replace

from faultfs.engine.case import Case
from faultfs.errors import InconclusiveError, UsageError
from faultfs.kernel.filesystems import require
from faultfs.kernel.real_disk import RealDisk, open_real_disk
from faultfs.kernel.real_recording import RealRecorder, RealRecording, real_states
from faultfs.kernel.verdicts import Verdicts
from faultfs.kernel.writeback import WritebackPlan
from faultfs.kernel.writeback_plan import plan_toward
from faultfs.models import DEFAULT_DEVICE, MODELS
from faultfs.program import Options, Program, uncrashed
from faultfs.program.examination import open_lab
from faultfs.program.lab import Lab
from faultfs.program.sweep import MAX_HANGS
from faultfs.report.progress import Advance, silent
from faultfs.report.schema import Confirmation, Finding, Report, Scope
from faultfs.report.verdict import run_key, settle
from faultfs.text import counted

QUIET_RECORDINGS = 40
"""A run ends after this many recordings in a row that brought no new state."""
_MIN_RECORDINGS = 8
"""No recording may use more than this share of the states, since each is steered another way."""


def examine(
    program: Program,
    options: Options,
    fs: str,
    advance: Advance = silent,
    toward: Finding | None = None,
) -> tuple[Report, dict[str, Case]]:
    """Like `faultfs.program.examine`. With `toward`, steer for that finding, and stop at it."""
    fs = require(fs).name
    options = _for_kernel(options, fs)
    with open_lab(program, options) as lab:
        examination = _Examination(lab, fs, advance, toward)
        try:
            # The lab's processes inherit the disk's descriptors, so they must end before it can.
            with open_real_disk(fs) as disk, closing(lab):
                examination.run(disk)
        except InconclusiveError as error:
            examination.harvest.doubts.append(str(error))
        except KeyboardInterrupt:
            examination.interrupted = True
    return examination.report(), examination.harvest.cases


def _for_kernel(options: Options, fs: str) -> Options:
    refused = {
        "a --fault other than power": options.faults != ("power",),
        f"a --model other than {fs}": options.models not in (tuple(MODELS), (fs,)),
        "--sector or --no-powersafe": options.device != DEFAULT_DEVICE,
        "--recorder python": options.recorder == "python",
        "--depth 2": options.depth > 1,
        "--unneeded-syncs": options.unneeded_syncs,
        "--scheduler": options.scheduler,
    }
    for option in (option for option, given in refused.items() if given):
        raise UsageError(
            f"--kernel cuts the power of one real disk on this machine, and cannot take {option}. "
            "Leave out one of the two."
        )
    return replace(options, models=(fs,), recorder="strace")


class _Examination:
    def __init__(self, lab: Lab, fs: str, advance: Advance, toward: Finding | None) -> None:
        self._verdicts = Verdicts(lab, fs)
        self.harvest = self._verdicts.harvest
        self.interrupted = False
        self._lab, self._options, self._fs = lab, lab.options, fs
        self._advance, self._toward = advance, toward
        self._start = time.time()
        self._deadline = self._start + (lab.options.seconds or math.inf)
        shards = lab.options.shard.count if lab.options.shard else 1
        self._limit = -(-lab.options.states // shards)
        self._mounts = self._cut_points = 0
        self._digests: set[int] = set()

    def run(self, disk: RealDisk) -> None:
        options = self._options
        self._advance(None, "recording")
        recorder = RealRecorder(disk, self._lab.program, options.timeout_seconds)
        seeds = (Random(f"{options.seed} {options.shard} {number}") for number in count())
        take = recorder.record(WritebackPlan(), next(seeds))
        uncrashed.vouch(self._lab, take.trace, take.final)
        self._cut_points, quiet = len(take.trace.ops) + 1, 0
        for random in seeds:
            quiet = 0 if self._judge(disk, take, random) else quiet + 1
            if self._is_done() or (quiet >= QUIET_RECORDINGS and not self._toward):
                break
            if self._toward and random.random() < 2 / 3:
                take = recorder.record(
                    plan_toward(self._toward.operations, random, take.inside), random
                )
            else:
                take = recorder.record(WritebackPlan.draw(random, len(take.trace.ops)), random)
        if len(self._digests) < 2 and quiet < QUIET_RECORDINGS and not self.harvest.cases:
            self.harvest.count("power", self._fs, "inconclusive")
            self.harvest.doubts.append(
                "No two power cuts left different files. Raise --states or --time."
            )

    def _judge(self, disk: RealDisk, take: RealRecording, random: Random) -> bool:
        """Say whether the take had a state that no earlier one had."""
        self._verdicts.begin(take)
        most, news = min(self._limit - self._mounts, -(-self._limit // _MIN_RECORDINGS)), False
        with closing(real_states(disk, take.played, random, most)) as states:
            for state in states:
                self._mounts += 1
                if isinstance(state, str):
                    self.harvest.count("power", self._fs, "inconclusive")
                    self.harvest.doubts.append(state)
                else:
                    self._digests.add(state.tree.digest())
                    news |= self._verdicts.judge(state)
                self._advance(self._mounts / self._limit, counted(self._mounts, "state"))
                if self._is_done():
                    break
        return news

    def _is_done(self) -> bool:
        return (
            self._mounts >= self._limit
            or time.time() > self._deadline
            or self._lab.hangs >= MAX_HANGS
            or (self._toward is not None and self._toward.id in self.harvest.cases)
        )

    def report(self) -> Report:
        options, harvest, fs, program = self._options, self.harvest, self._fs, self._lab.program
        # Ctrl-C may have come between naming a cause and filling in its real state.
        for name in [name for name, case in harvest.cases.items() if not case.finding.states]:
            del harvest.cases[name]
        for case in harvest.cases.values():
            case.settings["kernel"] = fs
            case.settings["others"] = sorted(harvest.cases.keys() - {case.finding.id})
            case.finding.confirmations = [Confirmation(fs, platform.release(), reproduced=True)]
        findings = [case.finding for case in harvest.cases.values()]
        report = Report(
            command="run",
            target=program.name,
            seed=options.seed,
            run_key=run_key(program.source or program.target, options.portable(), "kernel"),
            shard=options.shard,
            states_checked=harvest.checks,
            seconds=round(time.time() - self._start, 3),
            grid=list(harvest.cells.values()),
            findings=sorted(findings, key=lambda f: (f.kind, f.steps, f.id)),
            inconclusive=list(dict.fromkeys(harvest.doubts)),
            interrupted=self.interrupted,
            scope=Scope(
                histories=harvest.recordings,
                cut_points=self._cut_points,
                distinct_states=len(self._digests),
                faults=["power"],
                models=[fs],
                devices=[str(DEFAULT_DEVICE)],
                not_tested=["other faults and file systems (leave out --kernel)"],
            ),
            notes=[
                f"These were power cuts of real {fs} on Linux {platform.release()}, not of its "
                "model. They are a sample, so a pass is evidence and not proof."
            ],
        )
        settle(report)
        return report
