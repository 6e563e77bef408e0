"""Where threads sleep. Each has a gate of its own, so that nobody is woken for nothing."""

from _thread import LockType, allocate_lock, get_ident
from collections import deque

from swiftstore.engine.core import Engine


def closed_gate() -> LockType:
    gate = allocate_lock()
    gate.acquire()
    return gate


class Consumers(dict[str, deque[tuple[LockType, int]]]):
    """The gates and threads of the gets that wait, by queue. Use it under the manager's lock."""

    def enlist(self, queue: str) -> LockType:
        gate = closed_gate()
        self.setdefault(queue, deque()).append((gate, get_ident()))
        return gate

    def forget(self, queue: str) -> None:
        """The calling thread waits no more."""
        if queue in self:
            self[queue] = deque(each for each in self[queue] if each[1] != get_ident())

    def wake(self, engine: Engine) -> None:
        """Wake one for each message, or all if the engine has stopped."""
        for queue, consumers in list(self.items()):
            count = len(consumers) if engine.stopped else engine.count(queue)
            for _ in range(min(count, len(consumers))):
                if consumers[0][0].locked():
                    consumers[0][0].release()
                consumers.popleft()
            if not consumers:
                del self[queue]
