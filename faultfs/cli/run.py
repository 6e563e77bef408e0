"""`faultfs run`: crash-test a scenario file, or commands."""

import argparse
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path

from faultfs.cli import options as shared_options
from faultfs.engine.publish import conclude
from faultfs.engine.run import RunOptions
from faultfs.errors import UsageError
from faultfs.faults import FAULTS
from faultfs.models import MODELS, Device
from faultfs.program import Options, Program, examine, modes
from faultfs.program.options import CRASH_FAULTS, DEFAULT_TIMEOUT_SECONDS
from faultfs.recorders import RECORDERS
from faultfs.report.progress import progress

_COMMANDS = {
    "setup": "makes the files that count as durable at the start",
    "workload": "the code under test; each line that it prints is an acknowledgement",
    "read": "prints what the program holds; faultfs works out what is right",
    "check": "in place of --read: recovers, reads the acks on stdin, exits non-zero to fail",
    "resume": "does more work after a crash, which is crashed in its turn",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the program: a scenario, or commands").add_argument
    summary = "a module with workload(root, ack), and read(root) or check(root, acked)"
    add("scenario", nargs="?", type=Path, metavar="SCENARIO.py", help=summary)
    for part, summary in _COMMANDS.items():
        add(f"--{part}", metavar="CMD", help=summary)
    summary = "only lines that match this are acknowledgements: their first group, if it has one"
    add("--ack", default="", metavar="REGEX", help=summary)
    summary = "a variable for the program; NAME=A,B compares the values as modes"
    add("--param", action="append", default=[], metavar="NAME=VALUE", help=summary)
    add("--check-repairs", action="store_true", help="the check rightly accepts any wrecked files")
    shared_options.add_shared(parser, FAULTS, "the budget (default: until each kind is tried)")
    add = parser.add_argument
    add("--depth", type=int, choices=(1, 2), default=1, help="2 also crashes the check's recovery")
    summary = "check at most this many states, over all faults and models"
    add("--states", type=shared_options.whole_number, metavar="N", help=summary)
    summary = "try only the states that concern these files; may be repeated"
    add("--focus", action="append", default=[], metavar="GLOB", help=summary)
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
    shared = shared_options.read_shared(args, FAULTS, [f for f in FAULTS if FAULTS[f].in_all])
    params = modes.parse(args.param)
    options = Options(
        faults=shared.faults or (("power",) if args.kernel else CRASH_FAULTS),
        models=shared.models or tuple(MODELS),
        device=Device(args.sector, powersafe=not args.no_powersafe),
        recorder=args.recorder,
        depth=args.depth,
        states=args.states and max(1, args.states // prod(map(len, params.values()))),
        focus=tuple(glob.strip().removeprefix("./") for glob in args.focus),
        ack_pattern=args.ack,
        seed=shared.seed,
        timeout_seconds=args.timeout,
        unneeded_syncs=args.unneeded_syncs,
    )
    with progress("run") as advance:

        def examine_one(program: Program, where: RunOptions) -> modes.Examined:
            if args.kernel is None:
                return examine(program, options, where, advance)
            from faultfs import kernel

            return kernel.examine(program, options, args.kernel, where, advance)

        report, cases = modes.examine_modes(
            partial(_program, args), params, examine_one, shared.run
        )
    return conclude(report, cases, shared.out, shared.run.baseline, shared.verbose)


def _program(args: argparse.Namespace) -> Program:
    commands = {part: text for part in _COMMANDS if (text := getattr(args, part)) is not None}
    if args.scenario is not None:
        if commands:
            raise UsageError("Give a scenario file or commands, not both.")
        program = Program.of_scenario(args.scenario, args.timeout)
    elif "workload" in commands and commands.keys() & {"check", "read"}:
        program = Program.of_commands(**commands)
    else:
        raise UsageError("Give a scenario file, or --workload with --read or --check.")
    return replace(program, repairs=args.check_repairs)
