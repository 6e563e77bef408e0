"""The model of a ready-made machine: every state that the store has been in, or may have been.

A call that failed or was cut short may or may not have taken effect. That stays open even after a
recovery has shown one outcome, since the recovery may have read it from the cache alone.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from faultfs.machine.terms import Aftermath

State = Any
"""What the store holds, as a hashable value."""
Change = Callable[[State], Iterable[Hashable]]
"""Gives the states to which a call can lead from one state."""


class Version(NamedTuple):
    states: frozenset[State]
    """Several, once the outcome of some call is open."""
    acknowledged: int
    """How many changes up to this version were acknowledged."""


class Versions(NamedTuple):
    chain: tuple[Version, ...]
    """One more for each call that changes the store."""
    current: frozenset[State]
    """What the open store may show now."""
    survives_kill: int = 0
    survives_power: int = 0
    """Like `survives_kill`, the index of the oldest version that such a crash may leave."""
    calls: int = 0
    """How many changes have begun, those that a crash took included."""
    failed_calls: int = 0
    """In this process."""

    @classmethod
    def starting_at(cls, empty: State) -> "Versions":
        states = frozenset([empty])
        return cls((Version(states, 0),), states)

    def attempting(self, change: Change) -> "Versions":
        last = self.chain[-1]
        version = last._replace(states=last.states | _after(change, last.states))
        current = self.current | _after(change, self.current)
        return self._replace(chain=(*self.chain, version), current=current, calls=self.calls + 1)

    def acknowledging(self, change: Change) -> "Versions":
        last = self.chain[-1]
        version = Version(_after(change, last.states), last.acknowledged + 1)
        current = _after(change, self.current)
        return self._replace(chain=(*self.chain, version), current=current, calls=self.calls + 1)

    def safe_from(self, *, power: bool) -> "Versions":
        """All so far survives a kill, and with `power` a power loss too."""
        last = len(self.chain) - 1
        survives_power = last if power else self.survives_power
        return self._replace(survives_kill=last, survives_power=survives_power)

    def oldest(self, crash: Aftermath) -> int:
        """After a failed sync the cache may drop what was never written, as a power loss does."""
        cache_lost = crash.power_lost or (crash.fault is not None and crash.fault.kind == "fsync")
        return self.survives_power if cache_lost else self.survives_kill

    def latest(self, state: State) -> int:
        """The index of the last version that may have been `state`, or -1."""
        indexes = reversed(range(len(self.chain)))
        return next((index for index in indexes if state in self.chain[index].states), -1)

    def since(self, index: int) -> list[State]:
        return [state for version in self.chain[index:] for state in version.states]

    def acknowledged_after(self, index: int) -> int:
        return self.chain[-1].acknowledged - self.chain[index].acknowledged

    def recovered_as(self, state: State, crash: Aftermath) -> "Versions":
        """What a recovery dropped must not come back, unless a disk error may have hidden it."""
        index, shown = self.latest(state), frozenset([state])
        version = self.chain[index]
        if crash.fault:
            version = version._replace(states=frozenset(self.since(index)))
        elif crash.power_lost:  # the cache was empty, so this came from the disk
            version = version._replace(states=shown)
        elif index and self._was_never_made(index, state):
            return self._replace(chain=self.chain[:index]).recovered_as(state, crash)
        floors = min(self.survives_kill, index), min(self.survives_power, index)
        return Versions((*self.chain[:index], version), shown, *floors, self.calls)

    def _was_never_made(self, index: int, state: State) -> bool:
        before, version = self.chain[index - 1], self.chain[index]
        unacknowledged = version.acknowledged == before.acknowledged
        return unacknowledged and state in before.states and index > self.survives_kill


def _after(change: Change, states: frozenset[State]) -> frozenset[State]:
    return frozenset(new for state in states for new in change(state))
