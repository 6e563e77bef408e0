"""`faultfs score`: measure how many planted bugs the harness finds."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from faultfs import cli, documents
from faultfs.cli import options
from faultfs.errors import UsageError
from faultfs.report.folder import check_folder
from faultfs.text import counted, printable

if TYPE_CHECKING:
    from faultfs.cli.score_runs import Run, Score

SCORE = "score.json"


def configure(parser: argparse.ArgumentParser) -> None:
    add, number = parser.add_argument, options.whole_number
    summary = "a CrashMachine that defines plants() (default: SwiftStore's)"
    add("target", nargs="?", metavar="MODULE:CLASS", help=summary)
    add("--list", action="store_true", help="only name and describe the bugs")
    add(
        "--plant", action="append", default=[], metavar="BUG", help="only this bug; may be repeated"
    )
    add("--seed", type=lambda text: number(text, 0), default=0, metavar="N", help="the first seed")
    add("--seeds", type=number, default=1, metavar="N", help="run each bug on N seeds (default: 1)")
    add("--time", type=options.seconds, metavar="SECONDS", help="each run's budget (default: 20)")
    add("--examples", type=number, metavar="N", help="give each run N examples, and no time limit")
    add("--workers", type=number, metavar="N", help="local processes (default: one per core)")
    summary = f"where {SCORE} and each run's report go (default: {options.DEFAULT_OUT})"
    add("--out", type=Path, default=options.DEFAULT_OUT, metavar="DIR", help=summary)


def main(args: argparse.Namespace) -> int:
    from faultfs.cli.score_runs import FORMAT, Score, run_once, score_of
    from faultfs.machine.job import plant_named
    from faultfs.machine.target import DEFAULT_TARGET, load_machine

    target = DEFAULT_TARGET if args.target is None else args.target
    machine = load_machine(target)
    if not (plants := machine.plants()):
        raise UsageError(f"{machine.__name__} has no planted bugs. Define plants() to give some.")
    bugs = list(dict.fromkeys(plant_named(machine, name) for name in args.plant or plants))
    width = max(map(len, [*bugs, "(unchanged)"]))
    if args.list:
        print(printable("\n".join(f"{bug:{width}}  {plants[bug].description}" for bug in bugs)))
        return cli.PASS
    check_folder(args.out / "runs")
    if (args.out / SCORE).exists():  # so that only an earlier score is ever replaced
        documents.load(args.out / SCORE, Score, FORMAT)
    given = {name: vars(args)[name] for name in ("time", "examples", "workers")}
    extra = [f"--{name}={value}" for name, value in given.items() if value is not None]
    seeds = range(args.seed, args.seed + args.seeds)
    print(f"{'bug':{width}}  seed  result        seconds   states  steps  guarantees broken")
    runs = []
    for bug in (*bugs, None):
        for seed in seeds if bug else seeds[:1]:
            runs.append(run_once(target, bug, seed, extra, args.out))
            print(printable(_row(runs[-1], width)), flush=True)
    score = score_of(target, runs)
    documents.save(score, args.out / SCORE)
    print(printable(f"\n{_summary(score)}\nScore: {args.out / SCORE}"))
    if score.found < score.planted or score.false_alarms:
        return cli.FINDING
    return cli.INCONCLUSIVE if runs[-1].verdict == "inconclusive" else cli.PASS


def _row(run: "Run", width: int) -> str:
    result = "found" if run.findings else "MISSED"
    if run.bug is None:
        result = "FALSE ALARM" if run.findings else run.verdict
    steps = "" if run.steps is None else run.steps
    return (
        f"{run.bug or '(unchanged)':{width}}  {run.seed:4}  {result:12}  {run.seconds:7.2f}  "
        f"{run.states:7,}  {steps:>5}  {', '.join(run.guarantees)}"
    ).rstrip()


def _summary(score: "Score") -> str:
    alarms = counted(score.false_alarms, "false alarm")
    text = f"Found {score.found} of {counted(score.planted, 'planted bug')}, with {alarms}."
    if score.median_seconds is None:
        return text
    medians = f"{score.median_seconds} s to the first failure, {score.median_steps:g} steps a case"
    return f"{text} Medians: {medians}."
