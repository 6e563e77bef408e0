"""What the ready-made machines share: restarts, failed calls and the verdict."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

from faultfs.errors import FaultfsError, UsageError
from faultfs.machine.base import Store
from faultfs.machine.hypothesis_api import Strategy, Unfit, named_rule, note, one_of
from faultfs.machine.mistakes import called
from faultfs.machine.ready.promises import (
    AFTER_SYNC,
    AGAINST_KILL,
    AT_ONCE,
    promised,
    with_sentence,
)
from faultfs.machine.ready.values import payload
from faultfs.machine.ready.versions import Change, State, Versions
from faultfs.machine.terms import Aftermath, Loss, Mode, Violation
from faultfs.machine.testing import CrashMachine

_RUN_LENGTHS = (2, 5, 12, 12, 30, 30, 70, 200)
_MAX_RUN_VALUE_BYTES = 5000
_MAX_FAILED_CALLS = 3
"""One more ends the process."""
_MAX_STATES = 256
"""Each call with an open outcome can double the states. Past this many, nothing more is changed."""


class ReadyRule(NamedTuple):
    name: str
    """Also that of the driver's method."""
    weight: float
    arguments: Mapping[str, Strategy] = {}
    optional: bool = False
    """The machine has this rule only if the user has defined a method of the same name."""


class Mismatch(NamedTuple):
    """How a state departs from those that are allowed."""

    guarantee: str
    message: str
    lost: bool = False


LOST = Mismatch("durable", "An acknowledged change is gone.", lost=True)


@dataclass(repr=False)
class _Text:
    """Is put into words only if it is shown, as few of the allowed losses are."""

    texts: Callable[[], tuple[str, str]]
    side: int

    def __repr__(self) -> str:
        return self.texts()[self.side]


class _BestRecorder:
    """strace where that works. It is tried only when a machine is about to run."""

    def __get__(self, instance: object, owner: type) -> str:
        from faultfs.recorders.strace.live import refusal

        return "python" if refusal() else "strace"


class ReadyMachine(CrashMachine[Store, State]):
    """The rules live in a `Driver`, where no helper method of the user's can hide them."""

    guarantees: ClassVar[Mapping[str, str]] = {
        "opens": "After any crash the store opens and can be read, on a disk that works.",
        "durable": "It keeps every call that the mode promises to keep.",
        "atomic": "It holds whole calls, in the order in which they were made.",
        "intact": "It holds only what was written, and nothing that a recovery had dropped.",
    }
    recorder = _BestRecorder()  # type: ignore[assignment]
    crashes_creation = False
    check_repairs = True  # this check is known to fail where it should
    max_steps = 16
    timeout_seconds = 10
    value_sizes: ClassVar[Sequence[int]] = (1, 0, 20, 100, 500, 3000, 4096, 5000, 20_000, 70_000)
    """In bytes. Cases shrink toward the first."""
    _driver_class: ClassVar[type["Driver"]]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        sizes, weights = cls.value_sizes, dict(cls.weights)
        if not (isinstance(sizes, Sequence) and sizes and all(map(_is_size, sizes))):
            raise UsageError(f"{cls.__name__}.value_sizes must be like (1, 100, 5000).")
        if isinstance(cls.modes, Mapping) and all(isinstance(m, Mode) for m in cls.modes.values()):
            cls.modes = {name: with_sentence(mode) for name, mode in cls.modes.items()}
        for name, weight, arguments, optional in cls._driver_class.rules(sizes):
            weights.setdefault(name, weight)
            rule = named_rule(name, partial(_drive, name), arguments)
            if optional and getattr(cls, name, None) is None:
                rule = None
                del weights[name]
            setattr(cls, f"_{name}_rule", rule)
        cls.weights = weights

    def __init__(self) -> None:
        super().__init__()
        name, required = type(self).__name__, self._driver_class.required
        if missing := [each for each in required if getattr(self, each, None) is None]:
            raise UsageError(f"{name} must define {missing[0]}(). See docs/stores.md.")
        syncs = any(AFTER_SYNC in promised(mode) for mode in self.modes.values())
        if syncs and getattr(self, "sync", None) is None:
            raise UsageError(f"A mode of {name} is durable {AFTER_SYNC!r}, so define sync().")

    def read(self, store: Store) -> State:
        return self._driver_class(self).read(store)

    def check(self, recovered: State, crash: Aftermath) -> Loss | None:
        ready = next(c for c in type(self).__mro__ if c.__module__.startswith(f"{__package__}."))
        self._checked.update(ready.guarantees)  # type: ignore[attr-defined]
        return self._driver_class(self).check(recovered, crash)

    def resume(self, recovered: State, crash: Aftermath) -> None:
        self.note(crash.noted.recovered_as(recovered, crash))

    @classmethod
    def _simpler_calls(cls, rule: str, arguments: Mapping[str, Any]) -> list[tuple[str, Any]]:
        return cls._driver_class.simpler_calls(rule, arguments, cls.value_sizes[0])

    def _note_empty_model(self) -> None:
        self.note(Versions.starting_at(self._driver_class.empty))

    def _create_store(self) -> None:
        called(self.close, called(self.open))  # type: ignore[attr-defined]


class Driver(ABC):
    """Calls the user's methods. All its state is in the machine's notes, as `Versions`."""

    empty: ClassVar[State]
    required: ClassVar[Sequence[str]]

    def __init__(self, machine: ReadyMachine[Any]) -> None:
        self.machine: Any = machine
        self._promised = promised(machine.modes[machine.mode])

    # What each kind of store defines

    @classmethod
    def rules(cls, sizes: Sequence[int]) -> Iterator[ReadyRule]:
        small = [size for size in sizes if size <= _MAX_RUN_VALUE_BYTES] or [min(sizes)]
        yield ReadyRule("put_many", 0.5, {"count": cls.run_lengths(), "size": one_of(small)})
        yield ReadyRule("reopen", 2.5)
        yield ReadyRule("items", 1)
        yield ReadyRule("sync", 3, optional=True)
        yield ReadyRule("maintain", 1.5, optional=True)

    @staticmethod
    def run_lengths() -> Strategy:
        """For a long run of small calls, which fills a log or a buffer."""
        return one_of(_RUN_LENGTHS)

    @staticmethod
    @abstractmethod
    def simpler_calls(rule: str, arguments: Mapping[str, Any], least: int) -> list[tuple[str, Any]]:
        """Single calls to try in the place of a run or a batch. `least` is the simplest size."""

    @abstractmethod
    def read(self, store: object) -> State: ...

    @abstractmethod
    def mismatch(self, found: State, ever: list[State], allowed: list[State]) -> Mismatch:
        """For a state that the store was never in."""

    @abstractmethod
    def distance(self, expected: State, found: State) -> int: ...

    @abstractmethod
    def differences(self, expected: State, found: State) -> tuple[str, str]:
        """Each of the two in words, as far as they differ."""

    # The verdict

    def check(self, found: State, crash: Aftermath) -> Loss | None:
        versions: Versions = crash.noted
        index, oldest = versions.latest(found), versions.oldest(crash)
        commits = versions.acknowledged_after(index)
        if index >= oldest:
            texts = partial(self._against, versions.since(-1), found)
            return Loss(commits, "durable", _Text(texts, 0), _Text(texts, 1))
        allowed = versions.since(oldest)
        mismatch = LOST if index >= 0 else self.mismatch(found, versions.since(0), allowed)
        expected, recovered = self._against(allowed, found)
        raise Violation(
            mismatch.guarantee,
            mismatch.message,
            kind="lost" if mismatch.lost else "corrupt",
            expected=expected,
            recovered=recovered,
            commits=max(1, commits),
        )

    def _against(self, allowed: list[State], found: State) -> tuple[str, str]:
        """The differences from the nearest allowed state. Ties go by text, to be repeatable."""
        distances = {state: self.distance(state, found) for state in allowed}
        least = min(distances.values())
        return min(self.differences(s, found) for s in distances if distances[s] == least)

    def _require_current(self) -> None:
        """After a disk error, the open store may show whatever a recovery could."""
        found, current = self.read(self.machine.store), list(self.versions.current)
        if self.machine.fault:
            self.check(found, self.machine._journal.known)
        elif found not in current:
            expected, shown = self._against(current, found)
            message = "The open store does not hold what was written to it."
            raise Violation("intact", message, expected=expected, recovered=shown)

    # The rules

    def reopen(self) -> None:
        self.call("close")
        if not self.machine.failing:  # many a close has no way to report an error
            self.machine.note(self.versions.safe_from(power=False))
        self.machine.restart()

    def items(self) -> None:
        self.attempt(self._require_current)

    def sync(self) -> None:
        if self.attempt(partial(self.call, "sync")) and AFTER_SYNC in self._promised:
            self.machine.ack("sync")
            self.machine.note(self.versions.safe_from(power=True))

    def maintain(self) -> None:
        self.attempt(partial(self.call, "maintain"))

    # What the rules call

    @property
    def versions(self) -> Versions:
        versions: Versions = self.machine._journal.known.noted
        return versions

    def payload(self, size: int, place_in_batch: int = 0) -> bytes:
        return payload(f"{self.versions.calls}.{place_in_batch}", size)

    def call(self, method: str, *args: object) -> Any:
        return called(getattr(self.machine, method), self.machine.store, *args)

    def change(self, change: Change, method: str, *args: object, empty: bool = False) -> bool:
        """Return whether the call returned. One with an `empty` value may be refused."""
        before = self.begin(change)
        if returned := self.attempt(partial(self.call, method, *args), refusable=empty):
            self.acknowledge(before.acknowledging(change))
        elif not self.machine.failing:
            self.machine.note(before)
        return returned

    def begin(self, change: Change) -> Versions:
        before = self.versions
        if len(before.chain[-1].states) > _MAX_STATES:
            raise Unfit
        self.machine.note(before.attempting(change))
        return before

    def acknowledge(self, after: Versions) -> None:
        if AT_ONCE in self._promised or AGAINST_KILL in self._promised:
            after = after.safe_from(power=AT_ONCE in self._promised)
        self.machine.ack(after.calls)
        self.machine.note(after)

    def attempt(self, call: Callable[[], object], refusable: bool = False) -> bool:
        """Go on after a call that a disk error has made fail, as a user's program would."""
        try:
            call()
        except (AssertionError, FaultfsError):
            raise
        except Exception as error:
            machine, failed_calls = self.machine, self.versions.failed_calls
            if refusable and not machine.failing:
                note("refused")
                return False
            expected = machine.failing and isinstance(error, machine.errors)
            if not expected or failed_calls >= _MAX_FAILED_CALLS:
                raise
            note(f"raised {type(error).__name__}, and went on")
            machine.note(self.versions._replace(failed_calls=failed_calls + 1))
            return False
        return True


def _drive(rule: str, machine: ReadyMachine[Any], **arguments: Any) -> None:
    getattr(machine._driver_class(machine), rule)(**arguments)


def _is_size(value: object) -> bool:
    return isinstance(value, int) and value >= 0
