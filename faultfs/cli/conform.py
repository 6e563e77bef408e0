"""`faultfs conform`: hold the models to this machine's kernel, and print Markdown."""

import argparse
import platform
from pathlib import Path

from faultfs import cli
from faultfs.choices import chosen
from faultfs.cli import options
from faultfs.errors import UsageError
from faultfs.kernel.conformance import litmus
from faultfs.kernel.conformance.comparison import Conformance, Tally
from faultfs.kernel.filesystems import FILE_SYSTEMS, require
from faultfs.kernel.real_disk import open_real_disk
from faultfs.models import MODELS
from faultfs.report.progress import progress
from faultfs.text import counted, printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    summary = f"one of {', '.join(FILE_SYSTEMS)}; may be repeated (default: all)"
    add("--fs", action="append", default=[], metavar="FS", help=summary)
    summary = "distinct real states for each file system (default: %(default)s)"
    add("--states", type=options.whole_number, default=2000, metavar="N", help=summary)
    add("--seed", type=_seed, default=0, metavar="N", help="a number, or `random` (default: 0)")
    add("--litmus", type=Path, metavar="DIR", help="also run the scenarios in this folder")


def _seed(text: str) -> int:
    return options.fresh_seed() if text == "random" else options.whole_number(text, 0)


def _sequences(fs: str, states: int, seed: int) -> bool:
    with open_real_disk(fs) as disk, progress(fs) as advance:

        def enough(tally: Tally) -> bool:
            advance(tally.states / states, counted(tally.states, "state"))
            return tally.states >= states

        tally = Conformance(disk, MODELS[fs]).run(seed, enough)
    print(
        f"- {counted(tally.sequences, 'random sequence')}, {counted(tally.images, 'crash image')}, "
        f"{counted(tally.states, 'distinct state')}: "
        f"{'some are' if tally.misses else 'none is'} outside the model"
        f"{', apart from known bugs of the file system' if tally.bugs else ''}.",
        flush=True,
    )
    for bug, seen in tally.bugs.items():
        print(f"- Known bug, in {counted(len(seen), 'state')}: {bug}.", flush=True)
    for miss in tally.misses:
        print(f"\n```\n{miss.text(MODELS[fs])}\n```\n")
    return not tally.misses


def _litmus(fs: str, scenarios: list[Path], seed: int) -> bool:
    found = litmus.outcomes(scenarios, fs, seed)
    allowed, forbidden = found.seen + found.unseen, found.forbidden + found.misses
    for label, seen, names, odd, remark in (
        ("allows", found.seen, allowed, found.unseen, "Not seen"),
        ("forbids", found.misses, forbidden, found.misses, "**Outside the model**"),
    ):
        listed = f" {remark}: {', '.join(odd)}." if odd else ""
        line = (
            f"- Litmus failures that the model {label}: {len(seen)} of {len(names)} seen.{listed}"
        )
        print(printable(line), flush=True)
    return not found.misses


def main(args: argparse.Namespace) -> int:
    names = chosen("file system", args.fs or ["all"], FILE_SYSTEMS)
    scenarios = sorted(args.litmus.glob("*.py")) if args.litmus else []
    if args.litmus and not scenarios:
        raise UsageError(f"There is no scenario in {args.litmus}.")
    conforms = True
    for fs in [require(name).name for name in names]:
        print(f"\n### {fs} on Linux {platform.release()}, seed {args.seed}\n", flush=True)
        conforms &= _sequences(fs, args.states, args.seed)
        if scenarios:
            conforms &= _litmus(fs, scenarios, args.seed)
    return cli.PASS if conforms else cli.FINDING
