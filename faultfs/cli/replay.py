"""`faultfs replay`: run saved cases again."""

import argparse
from collections import Counter
from importlib import import_module
from pathlib import Path

from faultfs import cli
from faultfs.engine.case import Case, Replayed
from faultfs.errors import InconclusiveError, UsageError
from faultfs.program.relocation import placed
from faultfs.report.folder import CASES, REPORT
from faultfs.report.terminal import finding_text
from faultfs.snapshot import write_tree
from faultfs.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    summary = "a case, a folder of cases, or a report's folder. A case runs the code that it names"
    add("cases", nargs="+", type=Path, metavar="CASE.json", help=summary)
    summary = "leave the crashed files here; with several cases, in a folder for each"
    add("--keep", type=Path, metavar="DIR", help=summary)
    add("--debug", action="store_true", help="stop in the debugger just before recovery")


def main(args: argparse.Namespace) -> int:
    paths = list(dict.fromkeys(path for given in args.cases for path in case_paths(given)))
    # Reading all first means that a damaged one is refused before any code runs.
    for path in paths[1:]:
        Case.load(path)
    statuses: Counter[str] = Counter()
    for path in paths:
        case = Case.load(path)
        if args.keep is not None:
            _keep(case, args.keep / path.stem if len(paths) > 1 else args.keep)
        replayed = replay_case(case, path, args.debug)
        statuses[replayed.status] += 1
        if replayed.finding is not None:
            print(finding_text(replayed.finding), end="\n\n")
        print(printable(f"{path}: {replayed.status}. {replayed.detail}".strip()), flush=True)
    if len(paths) > 1:
        print(", ".join(f"{count} {status}" for status, count in sorted(statuses.items())))
    if statuses["still failing"]:
        return cli.FINDING
    return cli.INCONCLUSIVE if statuses["inconclusive"] else cli.PASS


def case_paths(given: Path) -> list[Path]:
    if not given.is_dir():
        return [given]
    folder = given / CASES if (given / REPORT).exists() else given
    if paths := sorted(path for path in folder.rglob("*.json") if path.name != REPORT):
        return paths
    raise UsageError(f"There is no case in {given}.")


def _keep(case: Case, folder: Path) -> None:
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty. Give --keep a new or empty directory.")
        write_tree(placed(case.image(), folder), folder)
    except OSError as error:
        raise UsageError(f"Cannot keep the crashed files in {folder}: {error.strerror}.") from None
    print(printable(f"The crashed files are in {folder}."))


def replay_case(case: Case, path: Path, debug: bool) -> Replayed:
    if "kernel" in case.settings:
        home = "faultfs.kernel"
    elif "pytest" in case.target:
        home = "faultfs.testing"
    else:
        home = f"faultfs.{case.kind}.replay"
    try:
        replayed: Replayed = import_module(home).replay(case, path, debug)
    except InconclusiveError as error:
        return Replayed("inconclusive", str(error))
    return replayed
