"""The arguments that several commands share."""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable

import swiftstore
from swiftstore.errors import ArgumentError

Run = Callable[[Namespace], int]


def add_store(parser: ArgumentParser, meaning: str = "the store's directory") -> None:
    parser.add_argument("directory", metavar="DIR", help=meaning)
    add_json(parser)


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_config(parser: ArgumentParser) -> None:
    parser.add_argument("--config", metavar="XML", help="take the settings from a routerconfig.xml")


def settings_of(args: Namespace) -> "swiftstore.Settings":
    return swiftstore.read_config(args.config).settings if args.config else swiftstore.Settings()


def open_store(args: Namespace, *, create: bool = False) -> "swiftstore.Store":
    refuse_generation(args.directory)
    return swiftstore.open(args.directory, create=create, config=args.config)


def refuse_generation(path: str) -> None:
    """A generation that is opened as a store is a backup no more."""
    from swiftstore.tools.generations import is_generation_name

    names = map(os.path.basename, (os.path.abspath(path), os.path.realpath(path)))
    if any(map(is_generation_name, names)) and os.path.isdir(path) and os.listdir(path):
        with swiftstore.StoreReader(swiftstore.RealDisk(path)) as reader:
            if reader.header and reader.header.is_unopened:
                raise ArgumentError(
                    f"{path} is a backup, and would be none once it had been opened as a store. "
                    "Restore it with `swiftstore restore`, or copy it as any directory."
                )


def positive(text: str) -> int:
    if not (text.strip().isdecimal() and int(text) > 0):
        raise ArgumentTypeError(f"give a whole number from 1 up, not {text!r}")
    return min(int(text), sys.maxsize)
