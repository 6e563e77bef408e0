"""Finds the project that a case belongs to, and whether the code there is still its subject."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from xxhash import xxh32_hexdigest

_MAX_LINES, _MAX_BYTES = 256, 1 << 20
_FEWEST_LINES = 4
_COMMON = (b"import ", b"from ", b"def ", b"async def ", b"#")


def folder_of(saved: str, case: Path) -> Path:
    """Where to replay: here, so that a copy of a project replays its own code, or else in `saved`.

    `saved`, where the case was made, wins if the case still lies in it, and no deeper down here.
    """
    here, there, case = Path.cwd(), Path(saved or os.curdir).resolve(), case.resolve()
    is_there = there.is_dir() and case.is_relative_to(there)
    return (
        there
        if is_there and not (case.is_relative_to(here) and here.is_relative_to(there))
        else here
    )


def outline(files: Iterable[Path]) -> list[str]:
    """Short hashes of the lines that set this code apart from other code."""
    return _hashes(files)[:_MAX_LINES]


def is_same_subject(saved: Sequence[str], files: Iterable[Path], has_moved: bool) -> bool:
    """A fix changes some lines. In another folder, the same name may well be other code."""
    if len(saved) < _FEWEST_LINES and not has_moved:
        return True
    kept = len(set(saved).intersection(_hashes(files)))
    return kept >= len(saved) * (0.5 if has_moved else 0.25)


def _hashes(files: Iterable[Path]) -> list[str]:
    lines: list[bytes] = []
    for path in files:
        with suppress(OSError), path.open("rb") as file:
            text = file.read(_MAX_BYTES)
            lines += () if b"\0" in text else map(bytes.strip, text.splitlines())
    return sorted(
        {xxh32_hexdigest(line)[:6] for line in lines if line and not line.startswith(_COMMON)}
    )
