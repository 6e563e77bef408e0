"""`faultfs run`: crash-test a scenario file, or three commands."""

import argparse
from pathlib import Path

from faultfs.cli import options as shared_options
from faultfs.engine.publish import conclude
from faultfs.errors import UsageError
from faultfs.models import MODELS, Device
from faultfs.program import Options, Program, examine
from faultfs.program.options import (
    CRASH_FAULTS,
    DEFAULT_TIMEOUT_SECONDS,
    FAULTS,
    RECORDERS,
)
from faultfs.report.progress import progress


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the program: a scenario, or commands").add_argument
    summary = "a module with workload(root, ack), check(root, acked) and perhaps setup(root)"
    add("scenario", nargs="?", type=Path, metavar="SCENARIO.py", help=summary)
    add("--setup", metavar="CMD", help="makes the files that count as durable at the start")
    add("--workload", metavar="CMD", help="the code under test; each line printed is an ack")
    add("--check", metavar="CMD", help="recovers, reads the acks on stdin, exits non-zero to fail")
    shared_options.add_shared(parser, FAULTS, "stop searching after this long (default: no cap)")
    add = parser.add_argument
    add("--depth", type=int, choices=(1, 2), default=1, help="2 also crashes the check's recovery")
    summary = "about the most states for each fault and model (default: %(default)s)"
    count = shared_options.whole_number
    add("--states", type=count, default=Options().states, metavar="N", help=summary)
    summary = "the limit for each setup, workload or check (default: %(default)g)"
    seconds, default = shared_options.seconds, DEFAULT_TIMEOUT_SECONDS
    add("--timeout", type=seconds, default=default, metavar="SECONDS", help=summary)
    summary = "the bytes that reach the disk whole (default: %(default)s)"
    add("--sector", type=int, choices=(512, 4096), default=512, help=summary)
    add("--no-powersafe", action="store_true", help="a torn write can destroy its whole sector")
    add("--unneeded-syncs", action="store_true", help="list the syncs that no checked state needs")
    add("--recorder", choices=RECORDERS, default="", help="default: strace, if it is installed")
    add("--kernel", metavar="FS", help="cut the power of this real file system (needs root)")


def main(args: argparse.Namespace) -> int:
    shared = shared_options.read_shared(args, FAULTS)
    options = Options(
        faults=shared.faults or (("power",) if args.kernel else CRASH_FAULTS),
        models=shared.models or tuple(MODELS),
        device=Device(args.sector, powersafe=not args.no_powersafe),
        recorder=args.recorder,
        depth=args.depth,
        states=args.states,
        seed=shared.seed,
        timeout_seconds=args.timeout,
        seconds=shared.seconds,
        unneeded_syncs=args.unneeded_syncs,
        workers=shared.workers,
        scheduler=shared.scheduler,
        shard=shared.shard,
    )
    program = _program(args)
    with progress("run") as advance:
        if args.kernel is None:
            report, cases = examine(program, options, advance)
        else:
            from faultfs import kernel

            report, cases = kernel.examine(program, options, args.kernel, advance)
    return conclude(report, cases, shared.out, shared.baseline, shared.verbose)


def _program(args: argparse.Namespace) -> Program:
    if args.scenario is not None:
        if (args.setup, args.workload, args.check) != (None, None, None):
            raise UsageError("Give a scenario file or commands, not both.")
        return Program.of_scenario(args.scenario, args.timeout)
    if args.workload is None or args.check is None:
        raise UsageError("Give a scenario file, or both --workload and --check.")
    return Program.of_commands(args.workload, args.check, args.setup)
