"""Reads a choice among names, as a user types it."""

from collections.abc import Collection, Iterable

from faultfs.errors import UsageError


def chosen(noun: str, given: Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    """The names of `known` that `given` selects. Commas, letter case and `all` are understood."""
    spelling = {name.lower(): name for name in known}
    names = {name.strip().lower() for value in given for name in value.split(",")}
    if unknown := sorted(names - {"all", *spelling}):
        raise UsageError(f"There is no {noun} {unknown[0]!r}. Choose from {', '.join(known)}.")
    return tuple(name for name in known if names & {"all", name.lower()})
