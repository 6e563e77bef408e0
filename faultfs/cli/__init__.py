"""The `faultfs` command.

Each subcommand is a module of this package with `configure(parser)` and `main(args) -> int`. Only
the one that is called is imported.
"""

import argparse
import os
import select
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

from faultfs import __version__
from faultfs.errors import InconclusiveError, UsageError
from faultfs.processes import entry, watchdog
from faultfs.status import FINDING as FINDING
from faultfs.status import INCONCLUSIVE as INCONCLUSIVE
from faultfs.status import INTERRUPTED as INTERRUPTED
from faultfs.status import OWN_ERROR as OWN_ERROR
from faultfs.status import PASS as PASS
from faultfs.status import WRONG_CALL as WRONG_CALL
from faultfs.text import printable

COMMANDS = {
    "verify": "crash a state machine's store in thousands of ways (default: SwiftStore)",
    "run": "crash-test any program, given as a scenario file or as commands",
    "serve": "run a command while a server is up, for a workload or a check",
    "replay": "run saved cases again, and say whether each is fixed",
    "report": "merge the reports of shards, and render them again",
    "score": "measure how many planted bugs the harness finds",
    "confirm": "try to reproduce a case on a real file system",
    "conform": "check that the models allow all that this machine's kernel does",
    "doctor": "say what works on this machine, and how to get the rest",
}

_EXIT_CODES = (
    "exit status: 0 pass, 1 finding, 2 wrong call or input, 3 error in faultfs, "
    "4 inconclusive, 130 interrupted"
)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="faultfs", description="Check that storage code survives crashes.", epilog=_EXIT_CODES
    )
    parser.add_argument("--version", action="version", version=f"faultfs {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, epilog=_EXIT_CODES)
        if argv and argv[0] == name:
            module = import_module(f"faultfs.cli.{name}")
            module.configure(command)
            command.set_defaults(main=module.main)
    return parser.parse_args(argv)


def _output_is_closed() -> bool:
    """Tell whether the reader of our output, such as `head`, has left. If so, write no more."""
    watch = select.poll()
    watch.register(sys.stdout, select.POLLERR)
    if closed := bool(watch.poll(0)):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return closed


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv` this is the real command, whose status no imported code may choose."""
    if argv is not None:
        return _leaving_no_pass(argv, partial(_run, argv))
    entry.restart_with_assertions()
    return _leaving_no_pass(sys.argv[1:], partial(watchdog.watched, partial(main, sys.argv[1:])))


def _leaving_no_pass(argv: Sequence[str], run: Callable[[], int]) -> int:
    """A run that has no verdict must not leave an earlier PASS in its folder."""
    try:
        status = _status(run)
    except SystemExit as refusal:  # of argparse
        if refusal.code:
            _withdraw_pass(argv)
        raise
    if status not in (PASS, FINDING):
        _withdraw_pass(argv)
    return status


def _withdraw_pass(argv: Sequence[str]) -> None:
    if argv and argv[0] in ("run", "verify", "report"):
        from faultfs.cli.options import DEFAULT_OUT
        from faultfs.engine.publish import withdraw_pass

        parser = argparse.ArgumentParser(add_help=False)
        parser.add_argument("--out", nargs="?", type=Path, default=DEFAULT_OUT)
        args, others = parser.parse_known_args(argv[1:])
        sources = {Path(word).resolve() for word in others if argv[0] == "report"}
        if args.out and sources.isdisjoint(
            (args.out.resolve(), args.out.resolve() / "report.json")
        ):
            withdraw_pass(args.out)


def _run(argv: Sequence[str]) -> int:
    with entry.guarded():
        args = _parse(argv)
        try:
            return int(args.main(args))
        except SystemExit as error:
            raise watchdog.unexpected_exit(
                error.code if isinstance(error.code, int) else 1
            ) from None


def _status(run: Callable[[], int]) -> int:
    try:
        return run()
    except UsageError as error:
        print(f"faultfs: {printable(str(error))}", file=sys.stderr)
        return WRONG_CALL
    except InconclusiveError as error:
        print(f"faultfs: inconclusive: {printable(str(error))}", file=sys.stderr)
        return INCONCLUSIVE
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if isinstance(error, BrokenPipeError) and _output_is_closed():
            return INTERRUPTED
        import traceback

        print(printable(traceback.format_exc()), file=sys.stderr)
        print("faultfs: this is an error in faultfs, not a verdict.", file=sys.stderr)
        return OWN_ERROR
