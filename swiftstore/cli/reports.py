"""`stats`, `config` and `bench`."""

from argparse import ArgumentParser, Namespace

import swiftstore
from swiftstore.cli import options
from swiftstore.cli.output import DONE, progress_bar, report, table, warn


def stats(parser: ArgumentParser) -> options.Run:
    options.add_store(parser)
    return _stats


def _stats(args: Namespace) -> int:
    figures = swiftstore.stats(args.directory)
    rows = [(name.replace("_", " "), value) for name, value in vars(figures).items()]
    report(args.json, figures, table(rows))
    return DONE


def config(parser: ArgumentParser) -> options.Run:
    parser.add_argument("path", metavar="XML", help="a routerconfig.xml")
    options.add_json(parser)
    return _config


def _config(args: Namespace) -> int:
    found = swiftstore.read_config(args.path)
    settings = found.settings
    rows = [
        (name, str(value).lower(), "" if name in found.given else "(default)")
        for name, value in vars(settings).items()
    ]
    notes = [f"Not used: {', '.join(found.unused)}."] if found.unused else []
    if "force_sync" not in found.given:
        notes.append("force-sync is not given: that means true here, and false to SwiftMQ.")
    if settings.group_commit_delay and not settings.force_sync:
        notes.append("group-commit-delay has no effect without force-sync.")
    report(args.json, settings, [*table(rows), "", f"Mode: {settings.mode}.", *notes])
    for note in notes if args.json else ():
        warn(note)
    return DONE


def bench(parser: ArgumentParser) -> options.Run:
    from swiftstore.tools.bench import DEFAULT_DELAYS_MS, DEFAULT_MESSAGE_BYTES, DEFAULT_THREADS

    options.add_store(parser, "a directory on the disk to measure; a store there is not touched")
    for flag, kind, metavar, default, meaning in (
        ("--threads", int, "N", DEFAULT_THREADS, "numbers of threads"),
        ("--delay", float, "MS", DEFAULT_DELAYS_MS, "group-commit delays"),
    ):
        meaning += f" (default: {' '.join(map(str, default))})"
        parser.add_argument(
            flag, type=kind, metavar=metavar, nargs="+", action="extend", help=meaning
        )
    parser.add_argument("--seconds", type=float, default=1.0, help="for each row (default: 1)")
    parser.add_argument(
        "--size",
        type=int,
        default=DEFAULT_MESSAGE_BYTES,
        metavar="BYTES",
        help="of each message (default: %(default)s)",
    )
    options.add_config(parser)

    def run(args: Namespace) -> int:
        with progress_bar("Measuring") as progress:
            found = swiftstore.bench(
                args.directory,
                options.settings_of(args),
                threads=args.threads or DEFAULT_THREADS,
                delays_ms=args.delay or DEFAULT_DELAYS_MS,
                seconds=args.seconds,
                message_bytes=args.size,
                progress=progress,
            )
        report(args.json, {"measurements": found}, _bench_lines(found))
        return DONE

    return run


def _bench_lines(measurements: "list[swiftstore.Measurement]") -> list[str]:
    heads = ("threads", "mode", "delay ms", "commits/s", "median ms", "p99 ms", "syncs/commit")
    rows = [
        (
            *(each.threads, each.mode, each.group_commit_delay or None),
            *(round(each.commits_per_second), each.median_ms, each.p99_ms, each.syncs_per_commit),
        )
        for each in measurements
    ]
    risk = "On power loss, no-sync may lose every commit since the last checkpoint or sync."
    return [*table(rows, heads), "", risk]
