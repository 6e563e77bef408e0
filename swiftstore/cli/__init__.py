"""The `swiftstore` command.

A command is a function in a module of this package, which adds its arguments to a parser and
returns what runs it. Only the module of the command that is called is imported.
"""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from swiftstore.cli.output import INTERRUPTED, REFUSED, drop_unwritable, warn
from swiftstore.errors import StoreError

COMMANDS = {
    "put": ("messages", "add messages to a queue, creating the store if there is none"),
    "get": ("messages", "write messages out, and only then remove them from their queue"),
    "queue": ("queues", "list, browse, purge or delete queues"),
    "stats": ("reports", "show a store's size and what it has done"),
    "config": ("reports", "show the settings that a SwiftMQ routerconfig.xml gives"),
    "check": ("repair", "verify both files without changing them"),
    "inspect": ("inspection", "show the headers, the page map, one page or the log's records"),
    "salvage": ("repair", "copy every readable message to a new store, and list what is lost"),
    "backup": ("upkeep", "copy the store into a new generation of backups"),
    "restore": ("upkeep", "verify a backup, and make a store of it"),
    "shrink": ("upkeep", "give free pages back to the file system"),
    "bench": ("reports", "compare the modes and group-commit delays on a disk"),
}

_EXIT_CODES = (
    "exit status: 0 done; 1 no message to get, or check or salvage found damage or loss; "
    "2 could not be done; 130 interrupted"
)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="swiftstore", description="Work with a SwiftStore directory.", epilog=_EXIT_CODES
    )
    if not (argv and argv[0] in COMMANDS):
        parser.add_argument("--version", action="store_true", help="show the version")
        listing = parser.add_subparsers(metavar="COMMAND")
        for name, (_, summary) in COMMANDS.items():
            listing.add_parser(name, help=summary)
        if parser.parse_args(argv).version:
            return argparse.Namespace(run=_version)
        parser.error(f"give a command: {', '.join(COMMANDS)}")
    module, parser.description = COMMANDS[argv[0]]
    parser.prog += f" {argv[0]}"
    parser.set_defaults(run=getattr(import_module(f"swiftstore.cli.{module}"), argv[0])(parser))
    # Plain parsing refuses `put DIR QUEUE --priority 9 MESSAGE`; this kind refuses subcommands.
    parse = parser.parse_intermixed_args if argv[0] == "put" else parser.parse_args
    return parse(argv[1:])


def _version(args: argparse.Namespace) -> int:
    from importlib.metadata import version

    print(f"swiftstore {version('swiftstore')}")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(sys.argv[1:] if argv is None else argv)
    # A service manager's request to stop gets the same tidy end as Ctrl-C.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = int(args.run(args))
        if sys.stdout:
            sys.stdout.flush()
    except StoreError as error:
        warn(str(error))
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            warn(f"{error.filename or 'Standard input or output'}: {error.strerror or error}.")
    except MemoryError:
        warn("Out of memory. Allow it more, and look whether the change was made before you retry.")
    except KeyboardInterrupt:
        return INTERRUPTED
    else:
        return status
    finally:
        signal.signal(signal.SIGTERM, previous)
    drop_unwritable(sys.stdout)
    return REFUSED
