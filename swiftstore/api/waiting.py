"""The threads that sleep until another thread has news for them."""

from itertools import islice

from swiftstore.api.runtime import Lock, Runtime
from swiftstore.engine.core import Engine
from swiftstore.engine.transaction import Ticket


class Sleepers:
    """Use it under the engine's lock.

    Each sleeper has a bell of its own: a held lock, which it waits to acquire. A bell is rung
    before it is taken off its list, and may be rung twice, so an interrupt cannot lose a wake-up.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.consumers: dict[str, dict[Lock, None]] = {}
        """The gets that wait, by queue, oldest first."""
        self._leaders: dict[Lock, Ticket] = {}  # Those who wait out the group-commit delay.

    def add_consumer(self, queue: str) -> Lock:
        bell = self._new_bell()
        self.consumers.setdefault(queue, {})[bell] = None
        return bell

    def add_leader(self, ticket: Ticket) -> Lock:
        bell = self._new_bell()
        self._leaders[bell] = ticket
        return bell

    def _new_bell(self) -> Lock:
        bell = self._runtime.new_lock()
        bell.acquire()
        return bell

    def remove_consumer(self, queue: str, bell: Lock) -> None:
        bells = self.consumers.get(queue, {})
        bells.pop(bell, None)
        if not bells:
            self.consumers.pop(queue, None)

    def wake(self, engine: Engine) -> None:
        """Wake one get for each message that has come, and a leader whose commit is done."""
        if engine.stopped:
            self.wake_all()
            return
        if self.consumers:
            for queue in engine.take_refilled_queues():
                if queue in self.consumers:
                    self.wake_consumers(queue, engine.count(queue))
        if self._leaders:
            self._wake_leaders([bell for bell, own in self._leaders.items() if own.acknowledged])

    def wake_all(self) -> None:
        for queue in list(self.consumers):
            self.wake_consumers(queue)
        self._wake_leaders(list(self._leaders))

    def wake_consumers(self, queue: str, count: int | None = None) -> None:
        for bell in list(islice(self.consumers.get(queue, ()), count)):
            _ring(bell)
            self.remove_consumer(queue, bell)

    def _wake_leaders(self, bells: list[Lock]) -> None:
        for bell in bells:
            _ring(bell)
            del self._leaders[bell]


def _ring(bell: Lock) -> None:
    if bell.locked():
        bell.release()
