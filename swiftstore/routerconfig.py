"""Takes the six settings from a SwiftMQ `routerconfig.xml`. No path in the file is opened."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from xml.parsers import expat

from swiftstore.errors import SettingsError, is_disk_error
from swiftstore.settings import Settings, fault_in

MAX_FILE_BYTES = 16 * 2**20
MAX_DEPTH = 100
MAX_STORE_ENTRIES = 10_000

_STORE = "sys$store"
_SETTING_OF = {
    ("database", "initial-page-size"): "initial_page_size",
    ("database", "initial-db-size-pages"): "initial_page_size",  # its name in newer releases
    ("cache", "min-size"): "cache_min_size",
    ("cache", "max-size"): "cache_max_size",
    ("transaction-log", "checkpoint-size"): "checkpoint_size",
    ("transaction-log", "force-sync"): "force_sync",
    ("transaction-log", "group-commit-delay"): "group_commit_delay",
}
_SECTION_OF = {name: section for section, name in _SETTING_OF}
_SECTIONS = {section: section for section, _ in _SETTING_OF}
_SPELLINGS = {name: name for name in _SECTION_OF} | {
    "cache_min_size": "min-size",
    "cache_max_size": "max-size",
}
_OTHER_SECTIONS = ("backup", "swap", "durable-subscriber", "usage")
# SwiftMQ's own attributes all score below this against ours, and slips of the hand above it.
_NEAR_MISS_SIMILARITY = 0.76


@dataclass(frozen=True)
class Config:
    settings: Settings
    given: frozenset[str]
    """The settings that the file states. The others have their defaults."""
    unused: tuple[str, ...]
    """The store's other attributes, such as `database/@path`."""


def read_config(path: str | os.PathLike[str]) -> Config:
    """Read a `routerconfig.xml`, or just its `sys$store` element. Raise `SettingsError` if bad."""
    if not isinstance(path, str | os.PathLike):
        # `open` would take a number for a descriptor, and close it under its owner.
        raise SettingsError(f"A configuration is named by a str or a Path, not {path!r:.60}.")
    try:
        return _Interpreter().config(_StoreFinder().find(_read_text(path)))
    except _Mistake as mistake:
        place = f"{os.fspath(path)}, line {mistake.line}" if mistake.line else os.fspath(path)
        raise SettingsError(f"{place}: {mistake}") from None


class _Mistake(Exception):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


def _read_text(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        if not is_disk_error(error):
            raise
        raise _Mistake(f"{error.strerror}. Give the path of a routerconfig.xml.") from None
    if len(data) > MAX_FILE_BYTES:
        raise _Mistake(
            f"the file is over {MAX_FILE_BYTES >> 20} MiB. "
            f"Copy its {_STORE} element to a file of its own."
        )
    # Editors change a file's encoding and leave its declaration. All that we take is ASCII, so
    # only the width of a character matters, which JSON and XML both show in their first bytes.
    return data.decode(json.detect_encoding(data), errors="replace")


@dataclass
class _Element:
    name: str
    attributes: list[tuple[str, str]]
    line: int
    text: list[str] = field(default_factory=list)
    children: list["_Element"] = field(default_factory=list)

    def attribute(self, wanted: str) -> str | None:
        return next((value for name, value in self.attributes if name == wanted), None)


class _StoreFinder:
    """Parses the whole file, and keeps only the store's element."""

    def __init__(self) -> None:
        self._parser = expat.ParserCreate()
        self._parser.buffer_text = True
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.CharacterDataHandler = self._text
        self._parser.EntityDeclHandler = self._entity
        self._parser.SkippedEntityHandler = self._entity
        self._store: _Element | None = None
        self._open: list[_Element] = []
        self._depth = self._entry_count = self._blank_lines = 0

    def find(self, text: str) -> _Element:
        document = text.lstrip()
        self._blank_lines = text.count("\n", 0, len(text) - len(document))
        try:
            self._parser.Parse(document, True)
        except expat.ExpatError as error:
            line = re.split(r"\r\n?|\n", document)[error.lineno - 1]
            around = line[max(0, error.offset - 20) : error.offset + 20].strip()
            raise _Mistake(
                f"this is not well-formed XML: {expat.ErrorString(error.code)} at column "
                f"{error.offset + 1}{f', in {around!r}' if around else ''}. "
                "Correct it, or give the path of a routerconfig.xml.",
                error.lineno + self._blank_lines,
            ) from None
        if self._store is None:
            raise _Mistake(
                f'there is no <swiftlet name="{_STORE}">. Add one, or give another file.'
            )
        return self._store

    @property
    def _line(self) -> int:
        return self._parser.CurrentLineNumber + self._blank_lines

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _Mistake(f"elements are nested over {MAX_DEPTH} deep. Close them.", self._line)
        if not self._open and _plain(tag) != "swiftlet":
            return
        pairs = [(_plain(n), v) for n, v in attributes.items() if n.split(":")[0] != "xmlns"]
        element = _Element(_plain(tag), pairs, self._line)
        if self._open:
            self._open[-1].children.append(element)
        elif (element.attribute("name") or "").strip().lower() != _STORE:
            return
        elif self._store:
            raise _Mistake(
                f"{_STORE} is already defined on line {self._store.line}. Keep one.", self._line
            )
        else:
            self._store = element
        self._open.append(element)
        self._entry_count += 1 + len(pairs)
        if self._entry_count > MAX_STORE_ENTRIES:
            raise _Mistake(
                f"{_STORE} has over {MAX_STORE_ENTRIES:,} elements and attributes. "
                "Remove those that are not settings.",
                self._line,
            )

    def _end(self, tag: str) -> None:
        self._depth -= 1
        if self._open:
            self._open.pop()

    def _text(self, text: str) -> None:
        if self._open:
            self._open[-1].text.append(text)

    def _entity(self, name: str, *details: object) -> None:
        raise _Mistake(
            f"the entity {_quoted(name)} is not expanded, since entities can read other files. "
            "Write its text in its place.",
            self._line,
        )


class _Interpreter:
    """Sorts all that the store's element says into settings, unused attributes and mistakes."""

    def __init__(self) -> None:
        self._values: dict[str, float] = {}
        self._lines: dict[str, int] = {}
        self._unused: dict[str, None] = {}

    def config(self, store: _Element) -> Config:
        store.attributes = [pair for pair in store.attributes if pair[0] != "name"]
        self._visit(store, "")
        self._check_cache_sizes()
        settings = Settings(**self._values)  # type: ignore[arg-type]
        return Config(settings, frozenset(self._values), tuple(self._unused))

    def _visit(self, element: _Element, section: str) -> None:
        if (named := (element.attribute("name") or "").strip().lower()) in _SECTION_OF:
            raise _Mistake(
                f"{named} is not read in this form. {_how_to_write(named)}", element.line
            )
        for name, value in element.attributes:
            self._take(section, name, value, element.line)
        for child in element.children:
            self._visit_child(child, section)

    def _visit_child(self, child: _Element, section: str) -> None:
        text = "".join(child.text).strip()
        if child.name in _SECTION_OF:
            stated = [value for name, value in child.attributes if name == "value"]
            for value in [*stated, text] if text or not stated else stated:
                self._take(section, child.name, value, child.line)
            return
        if child.name in _SECTIONS:
            if text:
                raise _Mistake(
                    f"<{child.name}> holds the text {_quoted(text)}. Move it inside the tag if it "
                    "is an attribute, or else remove it.",
                    child.line,
                )
        elif meant := _near_miss(child.name, _SPELLINGS if section else _SPELLINGS | _SECTIONS):
            raise _Mistake(f"<{child.name}> is unknown. Did you mean <{meant}>?", child.line)
        elif text:
            self._take(section, child.name, text, child.line)
        self._visit(child, f"{section}/{child.name}".lstrip("/"))

    def _take(self, section: str, name: str, text: str, line: int) -> None:
        if setting := _SETTING_OF.get((section, name)):
            self._set(setting, f"{section} {name}", text.strip(), line)
            return
        meant = _near_miss(name, _SPELLINGS) or _shortened_setting(section, name)
        # Sizes are the kind of thing that another part of the store could have for itself.
        if meant and not (section in _OTHER_SECTIONS and _SECTION_OF[meant] == "cache"):
            if meant == name:
                raise _Mistake(f"{name} is in the wrong element. {_how_to_write(name)}", line)
            raise _Mistake(f"{name} is not a setting. Did you mean {meant}?", line)
        self._unused[f"{section}/@{name}".lstrip("/")] = None

    def _set(self, setting: str, label: str, text: str, line: int) -> None:
        value: float
        if setting == "force_sync":
            # SwiftMQ would not read "yes" or "1" as their author means them.
            if text.lower() not in ("true", "false"):
                raise _Mistake(f"{label} must be true or false, not {_quoted(text)}.", line)
            value = text.lower() == "true"
        else:
            # Three decimals could be a thousands separator, so they are refused like a comma.
            number = re.fullmatch(r"[+-]?[0-9]{1,20}(\.[0-9]{1,2})?", text)
            if not number:
                problem = fault_in(setting, _shortened(text))
                raise _Mistake(f"{label} {problem}. Write digits, with no unit or separator.", line)
            value = int(float(text)) if float(text).is_integer() else float(text)
            if problem := fault_in(setting, value):
                raise _Mistake(f"{label} {problem}.", line)
        if self._values.setdefault(setting, value) != value:
            raise _Mistake(
                f"{label} is {text} here, but was given another value on line "
                f"{self._lines[setting]}. Keep one.",
                line,
            )
        self._lines[setting] = line

    def _check_cache_sizes(self) -> None:
        names = ("cache_min_size", "cache_max_size")
        low, high = (self._values.get(name, getattr(Settings, name)) for name in names)
        if low > high:
            low_note, high_note = ("" if name in self._values else " by default" for name in names)
            raise _Mistake(
                f"cache min-size ({low}{low_note}) is above max-size ({high}{high_note}). "
                "Lower min-size or raise max-size.",
                max(self._lines.get(name, 0) for name in names),
            )


def _plain(name: str) -> str:
    return name.rpartition(":")[2].lower()


def _letters(names: Iterable[str]) -> list[str]:
    return [re.sub(r"[-_.]", "", name) for name in names]


def _near_miss(name: str, spellings: dict[str, str]) -> str | None:
    meant = dict(zip(_letters(spellings), spellings.values(), strict=True))
    close = get_close_matches(_letters([name[:100]])[0], meant, 1, _NEAR_MISS_SIMILARITY)
    return meant[close[0]] if close else None


def _shortened_setting(section: str, name: str) -> str | None:
    """The setting of this section that has `name` as one of its words, such as `max`."""
    ours = (setting for home, setting in _SETTING_OF if home == section)
    return next((setting for setting in ours if name in setting.split("-")), None)


def _how_to_write(name: str) -> str:
    return f'Write <{_SECTION_OF[name]} {name}="..."/> directly inside the swiftlet.'


def _shortened(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:60]}..."


def _quoted(text: str) -> str:
    return repr(_shortened(text))
