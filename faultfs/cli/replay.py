"""`faultfs replay`: run saved cases again."""

import argparse
from collections import Counter
from pathlib import Path

from faultfs import cli
from faultfs.cli import options
from faultfs.engine.case import Case, Entry, unpack
from faultfs.engine.replay import Request
from faultfs.engine.run import RunOptions
from faultfs.errors import UsageError
from faultfs.processes.relocation import placed
from faultfs.report.terminal import finding_text
from faultfs.snapshot import write_tree
from faultfs.testing.saved import case_paths, replay_case
from faultfs.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    summary = "a case, a folder of cases, or a report's folder. A case runs the code that it names"
    add("cases", nargs="+", type=Path, metavar="CASE.json", help=summary)
    summary = "leave the crashed files here; with several cases, in a folder for each"
    add("--keep", type=Path, metavar="DIR", help=summary)
    add("--debug", action="store_true", help="stop in the debugger just before recovery")
    summary = "the budget for each case; if it does not cover the new trace, that is inconclusive"
    add("--time", type=options.seconds, metavar="SECONDS", help=summary)
    options.add_workers(parser)


def main(args: argparse.Namespace) -> int:
    paths = list(dict.fromkeys(path for given in args.cases for path in case_paths(given)))
    # Reading all first means that a damaged one is refused before any code runs.
    for path in paths[1:]:
        Case.load(path)
    statuses: Counter[str] = Counter()
    for path in paths:
        case = Case.load(path)
        keep = args.keep and (args.keep / path.stem if len(paths) > 1 else args.keep)
        if keep and case.files is not None:
            _keep(case.files, keep)
        wants_files = case.files is None and bool(keep or args.debug)
        request = Request(
            RunOptions(seconds=args.time, workers=args.workers), args.debug, wants_files
        )
        replayed = replay_case(case, path, request)
        if keep and case.files is None:
            _keep(replayed.files, keep)
        statuses[replayed.status] += 1
        if replayed.finding is not None:
            print(finding_text(replayed.finding), end="\n\n")
        print(printable(f"{path}: {replayed.status}. {replayed.detail}".strip()), flush=True)
    if len(paths) > 1:
        print(", ".join(f"{count} {status}" for status, count in sorted(statuses.items())))
    if statuses["still failing"]:
        return cli.FINDING
    return cli.INCONCLUSIVE if statuses["inconclusive"] else cli.PASS


def _keep(files: list[Entry] | None, folder: Path) -> None:
    if files is None:
        print("The crashed files were too large for the case, and no new ones fail.")
        return
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty. Give --keep a new or empty directory.")
        write_tree(placed(unpack(files), folder), folder)
    except OSError as error:
        raise UsageError(f"Cannot keep the crashed files in {folder}: {error.strerror}.") from None
    print(printable(f"The crashed files are in {folder}."))
