"""The environment variables that a subject depends on, kept in a case without their values.

A subject depends on a variable if its code, its commands or a file that they name mentions it.
"""

import mmap
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from itertools import islice
from pathlib import Path

_AMBIENT = re.compile(
    r"_|PATH|HOME|(OLD)?PWD|TMP(DIR)?|TE?MP|TERM|LANG|USER|LOGNAME|SHELL|SHLVL|HOSTNAME|COLUMNS"
    r"|LINES|CI|VIRTUAL_ENV|PYTHONPATH|(LC|XDG|SSH|FAULTFS|PYTEST|GITHUB|RUNNER)_.*"
)
"""These differ between any two shells or CI jobs, and say where code runs, not what it does."""
_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*|.*)", re.MULTILINE)
_NAME = re.compile(r"[\w./-]+")
_MAX_SCRIPTS, _MAX_SCRIPT_BYTES = 200, 1 << 20
_DIGEST_BYTES = 2
"""Enough to notice a change, and too few to tell a guessed secret from other guesses."""


def digests(texts: Iterable[str], files: Iterable[Path]) -> dict[str, str]:
    """By name, for each variable that is set now, and that a text or a file mentions."""
    names = [name for name in os.environ if name and not _AMBIENT.fullmatch(name)]
    words = {word for text in texts for word in re.findall(r"\w+", text)}
    for path in set(files):
        words.update(_mentioned(path, names))
    return {name: _digest(name) for name in sorted(words.intersection(names))}


def differences(saved: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The variables of either `digests` that were changed, set or unset in between."""
    current = {name: _digest(name) for name in {*saved, *now} if name in os.environ}
    return sorted(name for name in {*saved, *now} if saved.get(name) != current.get(name))


def _digest(name: str) -> str:
    return blake2b(os.fsencode(f"{name}={os.environ[name]}"), digest_size=_DIGEST_BYTES).hexdigest()


def _mentioned(path: Path, names: list[str]) -> list[str]:
    with (
        suppress(OSError, ValueError),  # it cannot be read, or is empty
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        present = [name for name in names if data.find(os.fsencode(name)) >= 0]
        whole_word = rb"(?<!\w)%s(?!\w)"
        return [n for n in present if re.search(whole_word % re.escape(os.fsencode(n)), data)]
    return []


def with_imports(files: Iterable[Path]) -> list[Path]:
    """These Python files, and those of the user's own that they import, however indirectly."""
    found = list(dict.fromkeys(files))
    for path in found:
        with suppress(OSError):
            for module, names in _IMPORT.findall(path.read_text(errors="replace")):
                words = re.findall(r"[\w.]+", names)
                stem = module if module.endswith(".") else f"{module}." * bool(module)
                for name in (module, *(stem + word for word in words)):
                    found += (file for file in _own_files(name, path) if file not in found)
    return found


@cache
def _foreign_folders() -> tuple[str, ...]:
    installed = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")]
    return tuple(f"{folder}{os.sep}" for folder in (*installed, Path(__file__).parents[1]))


def _own_files(name: str, importer: Path) -> Iterator[Path]:
    """Where a module lies, unless it is an installed library or the harness."""
    theirs = _foreign_folders()
    dots = len(name) - len(name.lstrip("."))
    folders = importer.absolute().parents[dots - 1 : dots] if dots else map(Path, sys.path)
    for base in (folder.absolute().joinpath(*name[dots:].split(".")) for folder in folders):
        for path in (Path(f"{base}.py"), base / "__init__.py") if name else ():
            if (
                not str(path).startswith(theirs)
                and "-packages/" not in str(path)
                and path.is_file()
            ):
                yield path


def with_scripts(texts: Iterable[str], files: Iterable[Path]) -> list[Path]:
    """These files, and those of the project that they or the texts name, however indirectly.

    A variable reaches every program that the subject starts, and a script can start any other.
    """
    found = list(dict.fromkeys([*files, *(path for t in texts for path in _named(t, Path.cwd()))]))
    for path in islice(found, _MAX_SCRIPTS):
        with suppress(OSError), path.open("rb") as file:
            text = file.read(_MAX_SCRIPT_BYTES).decode(errors="replace")
            named = () if "\0" in text else _named(text, path.absolute().parent)
            found += (each for each in named if each not in found)
    return found


def _named(text: str, beside: Path) -> Iterator[Path]:
    """A name may follow a variable, as in `$HERE/save.sh`, or be a module's, as after `-m`."""
    words = set(_NAME.findall(re.sub(r"\$\w+", " ", text)))
    modules = re.findall(r"-m\W+([\w.]+)", text)
    stems = (module.replace(".", os.sep) for module in modules)
    words.update(f"{stem}{end}" for stem in stems for end in (".py", "/__main__.py"))
    for folder in dict.fromkeys((beside, Path.cwd())):
        for word in sorted(words):
            for path in (folder / word, folder / word.lstrip(os.sep)):
                if path.is_relative_to(Path.cwd()) and os.path.isfile(path):
                    yield Path(os.path.normpath(path))


def files_named(command: str) -> Iterator[Path]:
    """The scripts and programs that a shell command names."""
    command = re.sub(r"\$\{?FAULTFS_PROJECT\}?", lambda _: os.getcwd(), command)
    with suppress(ValueError):  # an open quote, of which the shell will complain
        for word in shlex.shlex(command, posix=True, punctuation_chars=True):
            found = word if os.sep in word else shutil.which(word)
            if found and os.path.isfile(found):
                yield Path(found)
