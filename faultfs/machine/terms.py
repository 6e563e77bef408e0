"""The values that a machine and the harness hand each other."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from faultfs.errors import UsageError
from faultfs.explore.state import Damage
from faultfs.faults import FAULTS
from faultfs.models import Device
from faultfs.recorders.simdisk import DiskFault
from faultfs.report.schema import Kind
from faultfs.trace.tree import Tree

ALL_FAULTS = tuple(FAULTS)

ALL_DEVICES = (Device(512, True), Device(4096, True), Device(512, False), Device(4096, False))

CrashKind = Literal["kill", "power"]


class Violation(AssertionError):
    """A guarantee is broken. Raise it from `check`, `read`, `open`, `refused` or a rule.

    `expected` and `recovered` are shown as they are if they are text, and by `repr` otherwise.
    `commits` says how many acknowledged commits a violation of the kind `lost` has taken.
    """

    def __init__(
        self,
        guarantee: str,
        message: str,
        *,
        kind: Kind = "corrupt",
        expected: object = "",
        recovered: object = "",
        commits: int = 1,
    ) -> None:
        if kind not in ("lost", "corrupt"):
            raise UsageError(f"A Violation's kind is 'lost' or 'corrupt', not {kind!r}.")
        super().__init__(message)
        self.guarantee, self.kind = guarantee, kind
        self.expected, self.recovered = expected, recovered
        self.commits = commits if kind == "lost" else 0


class Loss(Struct, frozen=True):
    """What `check` returns when acknowledged commits are gone and the mode allows that."""

    commits: int
    guarantee: str = "durable"
    expected: object = ""
    recovered: object = ""


class Aftermath(Struct, frozen=True, kw_only=True):
    """All that `check` may know of the moment at which the crash came."""

    noted: Any = None
    """The last value that the machine had passed to `note`."""
    acked: tuple[Any, ...] = ()
    """Every value that it had passed to `ack`, since the history began."""
    crashes: tuple[CrashKind, ...] = ()
    """The crashes since the store was last open, this one included. Empty for a new directory."""
    shown: tuple[Any, ...] = ()
    """What earlier recoveries have read since the last rule ran."""
    fault: DiskFault | None = None
    """The disk error that this history has met, if any. The disk works again by now."""
    damage: Damage | None = None
    files: Tree | None = None
    """What the crash left, before any damage and before recovery."""

    @property
    def power_lost(self) -> bool:
        return "power" in self.crashes


@dataclass(frozen=True)
class Mode:
    """One way to configure the store. Each mode gets histories, and a verdict, of its own."""

    promise: str = ""
    """The true bound on loss, in a sentence."""
    without_phases: Sequence[str] = ()
    """The machine's phases that cannot occur in this mode."""
    durable: str | tuple[str, ...] = "at once"
    """For the ready-made machines: when a call survives a crash. See docs/stores.md."""
    setting: str = ""
    """What selects this mode, as a user of the store would type it."""
    bound: str = ""
    """The most that it can lose, in a few words."""


@dataclass(frozen=True)
class Configuration:
    """What a user's `--config` file asks for."""

    mode: str
    settings: Mapping[str, Any]
    """JSON values, which the long histories find in `self.configured`."""
    notes: Sequence[str] = field(default_factory=tuple)
    histories: int = 3
    steps: int = 120
    states: int = 40
    """About how many crash states of each long history are recovered."""
    modes: Mapping[str, Mode] = field(default_factory=dict)
    """Their `promise`, `setting` and `bound` at these settings, where those differ."""


@dataclass(frozen=True)
class Plant:
    """A bug that is put in on purpose, to show that the machine finds it."""

    description: str
    apply: Callable[[], AbstractContextManager[object]]
    """It is entered once for each history, so it should be quick."""
