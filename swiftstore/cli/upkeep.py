"""`backup`, `restore` and `shrink`."""

import os
from argparse import ArgumentParser, Namespace

import swiftstore
from swiftstore.cli import options
from swiftstore.cli.output import DONE, counted, progress_bar, report_change
from swiftstore.errors import ArgumentError, StoreExistsError
from swiftstore.tools.backup import back_up_unopened
from swiftstore.tools.generations import DEFAULT_GENERATIONS


def backup(parser: ArgumentParser) -> options.Run:
    options.add_store(parser)
    parser.add_argument("backups", metavar="BACKUPS", help="the directory of the generations")
    parser.add_argument(
        "--keep",
        type=options.positive,
        default=DEFAULT_GENERATIONS,
        metavar="N",
        help="generations to keep (default: %(default)s)",
    )
    options.add_config(parser)
    return _backup


def _backup(args: Namespace) -> int:
    options.refuse_generation(args.directory)
    with progress_bar("Copying") as progress:
        if made := back_up_unopened(args.directory, args.backups, args.keep, progress):
            name, last_commit = made
        else:
            with options.open_store(args) as store:
                name = store.backup(args.backups, args.keep, progress=progress)
                last_commit = store.last_commit
    kept = swiftstore.generations(args.backups)
    report_change(
        args.json,
        {"generation": name, "last_commit": last_commit, "generations": kept},
        [f"Made {name}, up to commit {last_commit:,}. {args.backups} holds {', '.join(kept)}."],
    )
    return DONE


def restore(parser: ArgumentParser) -> options.Run:
    options.add_store(parser, "where the store is to be")
    parser.add_argument("backups", metavar="BACKUPS", help="the generations, or one of them")
    parser.add_argument("--generation", metavar="NAME", help="default: the newest")
    parser.add_argument("--overwrite", action="store_true", help="replace a store that is in DIR")
    return _restore


def _holds_backups(path: str) -> bool:
    return os.path.isdir(path) and bool(swiftstore.generations(path))


def _restore(args: Namespace) -> int:
    if _holds_backups(args.directory) and not _holds_backups(args.backups):
        raise ArgumentError(
            f"{args.directory} holds backups. Name the store's directory first, then them."
        )
    try:
        with progress_bar("Restoring") as progress:
            last_commit = swiftstore.restore(
                args.backups,
                args.directory,
                generation=args.generation,
                overwrite=args.overwrite,
                progress=progress,
            )
    except StoreExistsError:
        raise StoreExistsError(
            f"{args.directory} holds a store. Choose another directory, or add --overwrite."
        ) from None
    line = f"Restored {args.directory} up to commit {last_commit:,}."
    report_change(args.json, {"last_commit": last_commit}, [line])
    return DONE


def shrink(parser: ArgumentParser) -> options.Run:
    options.add_store(parser)
    options.add_config(parser)
    return _shrink


def _shrink(args: Namespace) -> int:
    with options.open_store(args) as store, progress_bar("Moving pages") as progress:
        freed_bytes = store.shrink(progress=progress)
        pages = store.statistics().pages
    line = f"Gave back {freed_bytes:,} bytes. page.db has {counted(pages, 'page')}."
    report_change(args.json, {"freed_bytes": freed_bytes, "pages": pages}, [line])
    return DONE
