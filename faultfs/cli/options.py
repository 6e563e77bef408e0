"""The options that `verify` and `run` share."""

import argparse
import math
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from faultfs.choices import chosen
from faultfs.engine.publish import withdraw_pass
from faultfs.engine.run import RunOptions
from faultfs.errors import UsageError
from faultfs.models import MODELS
from faultfs.report.folder import check_folder, load_report
from faultfs.report.schema import Shard

DEFAULT_OUT = Path("faultfs-report")
MAX_WORKERS = 256
MAX_SHARDS = 10_000
MAX_SEED = (1 << 63) - 1


@dataclass(frozen=True)
class Shared:
    faults: tuple[str, ...]
    """Empty if the user named none. Like `models`, in a fixed order and without repeats."""
    models: tuple[str, ...]
    seed: int
    run: RunOptions
    out: Path
    verbose: bool


def add_shared(parser: argparse.ArgumentParser, faults: Collection[str], time_help: str) -> None:
    add = parser.add_argument
    for option, names in (("fault", faults), ("model", MODELS)):
        summary = f"one of {', '.join(names)}, or all; may be repeated"
        add(f"--{option}", action="append", default=[], metavar="NAME", help=summary)
    add("--time", type=seconds, metavar="SECONDS", help=time_help)
    add("--seed", type=_seed, default=0, metavar="N", help="a number, or `random` (default: 0)")
    add("--fail-fast", action="store_true", help="end the search at the first failure")
    add_workers(parser)
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, not on local workers")
    add("--shard", type=shard, metavar="I/N", help="do part I of N; `faultfs report` merges them")
    add_output(parser)


def add_workers(parser: argparse.ArgumentParser) -> None:
    summary = "local processes (default: as many as keep the cores busy)"
    parser.add_argument("--workers", type=_workers, metavar="N", help=summary)


def add_output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    summary = f"where the report and cases go (default: {DEFAULT_OUT})"
    add("--out", type=Path, default=DEFAULT_OUT, metavar="DIR", help=summary)
    summary = "fail only on findings that this earlier report does not have"
    add("--baseline", type=Path, metavar="REPORT.json", help=summary)
    add("--verbose", action="store_true", help="print the whole report, not only its answer")


def read_shared(
    args: argparse.Namespace, faults: Collection[str], in_all: Collection[str] = ()
) -> Shared:
    """Refuse now whatever would otherwise fail only after the work is done.

    `in_all` has the faults that `all` stands for, if that is not every one.
    """
    if args.shard and args.seed is None:
        raise UsageError("Shards must share a seed. Give each the same number, not `random`.")
    if args.scheduler is not None and not args.scheduler.strip():
        raise UsageError("--scheduler is empty. Give an address, such as tcp://127.0.0.1:8786.")
    check_folder(args.out)
    baseline = args.baseline and load_report(args.baseline)
    withdraw_pass(args.out)
    words = [word.strip().lower() for given in args.fault for word in given.split(",")]
    names = [name for word in words for name in ((in_all or faults) if word == "all" else [word])]
    return Shared(
        faults=chosen("fault", names, faults),
        models=chosen("model", args.model, MODELS),
        seed=fresh_seed() if args.seed is None else args.seed,
        run=RunOptions(
            seconds=args.time,
            fail_fast=args.fail_fast,
            workers=args.workers,
            scheduler=args.scheduler and args.scheduler.strip(),
            shard=args.shard,
            baseline=baseline,
        ),
        out=args.out,
        verbose=args.verbose,
    )


def fresh_seed() -> int:
    return int.from_bytes(os.urandom(4))


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return value


def whole_number(text: str, lowest: int = 1, highest: int = MAX_SEED) -> int:
    if not (re.fullmatch(r"\s*\d{1,20}\s*", text) and lowest <= int(text) <= highest):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from {lowest} to {highest}")
    return int(text)


def shard(text: str) -> Shard:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not (match and 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not I/N with I from 1 to N and N up to {MAX_SHARDS}, such as 1/4"
        )
    return Shard(int(match[1]), int(match[2]))


def _seed(text: str) -> int | None:
    return None if text.strip().lower() == "random" else whole_number(text, 0)


def _workers(text: str) -> int:
    return whole_number(text, 1, MAX_WORKERS)
