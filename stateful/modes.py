"""The three force-sync modes, a user's own settings, and what each mode costs."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import swiftstore
from faultfs import Configuration, Cost, Mode, UsageError
from stateful.costs import measured
from swiftstore import Settings, SettingsError

_NO_LOSS = "No acknowledged commit is lost."
_NO_SYNC_PROMISE = (
    "Power loss can take every commit since the last checkpoint, sync() or close(). "
    "A killed process loses none."
)
RECORD_HEAD_BYTES = 32
"""No commit takes less of the log than this."""
_DELAY_MS = 1
_COST_SECONDS = 0.2
_COST_THREADS = (1, 32)
# Every simulated recovery reads the whole log and maps every page.
_LARGEST_SIMULATED = {"checkpoint_size": 256 * 2**20, "initial_page_size": 2**17}


def in_mode(settings: Settings, mode: str) -> Settings:
    delay_ms = (settings.group_commit_delay or _DELAY_MS) if mode == "group-commit" else 0
    return replace(settings, force_sync=mode != "no-sync", group_commit_delay=delay_ms)


def modes_at(settings: Settings) -> dict[str, Mode]:
    delay_ms, log_bytes = settings.group_commit_delay or _DELAY_MS, settings.checkpoint_size
    # A checkpoint begins once the log has passed its size, so one more write can lie beyond that.
    most = f"{log_bytes:,} bytes of log, or {log_bytes // RECORD_HEAD_BYTES:,} commits"
    none = "In any crash: 0 commits, 0 bytes."
    return {
        "force-sync": Mode(_NO_LOSS, setting='force-sync="true"', bound=none),
        "group-commit": Mode(
            _NO_LOSS, setting=f'force-sync="true" group-commit-delay="{delay_ms:g}"', bound=none
        ),
        "no-sync": Mode(
            _NO_SYNC_PROMISE,
            setting='force-sync="false"',
            bound=f"Power loss or failed sync: {most}, plus one write. Kill: none.",
        ),
    }


MODES = modes_at(Settings())


def configuration(path: Path) -> Configuration:
    try:
        config = swiftstore.read_config(path)
    except SettingsError as error:
        raise UsageError(str(error)) from None
    settings = asdict(config.settings)
    notes = [f"Not used from {path.name}: {', '.join(config.unused)}."] * bool(config.unused)
    for name, largest in _LARGEST_SIMULATED.items():
        if settings[name] > largest:
            notes.append(f"{name} is {settings[name]:,}, but was tested at {largest:,}.")
            settings[name] = largest
    return Configuration(config.settings.mode, settings, notes, modes=modes_at(config.settings))


def costs(mode: str, configured: Mapping[str, Any] | None, folder: Path) -> list[Cost]:
    settings = in_mode(Settings(**(configured or {})), mode)
    return [measured(folder, settings, threads, _COST_SECONDS) for threads in _COST_THREADS]
