"""Several threads on a store of their own, of which one is interrupted or forgets a transaction."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from faultfs import SimDisk, Violation
from stateful.hooks import CHANGES, Interrupt, Trap, hooked, raising
from stateful.scratch import require_equal, require_refused
from stateful.threaded_calls import holdings_of
from swiftstore import (
    ClosedError,
    Message,
    RealRuntime,
    Settings,
    Store,
    StoreError,
    TransactionError,
)

Run = Callable[..., None]
"""Runs callers in threads of their own, under a schedule."""

_SCRIPTS = ("put", "put"), ("get", "get"), ("put", "get"), ("move", "checkpoint")
_EFFECTS = {"put": (1, 0), "get": (0, 1), "move": (1, 1), "checkpoint": (0, 0)}
"""How many messages each call puts and takes."""
_PATIENCE_SECONDS = 5


class Callers:
    """They give way at each change of the disk and each reading of the clock."""

    def __init__(self, settings: Settings, runtime: RealRuntime, calls: Sequence[str]) -> None:
        self._disk, self._runtime, self._trap = SimDisk(), runtime, Trap(calls)
        runtime.clock = hooked(time, self._before_call)
        self._store = Store(hooked(self._disk, self._before_call), settings, runtime=runtime)
        self._queue = self._store.queue("a")
        self._put: list[bytes] = []
        self._maybe_put: list[bytes] = []
        self._taken: list[bytes] = []
        self._maybe_taken = 0
        self._serials = count()

    def _before_call(self, name: str) -> None:
        if name in (*CHANGES, "monotonic"):
            time.sleep(0)
        self._trap(name)

    def interrupt(self, run: Run, skipped: int) -> None:
        """The interrupted call may have happened. Each other one returns, or says it was undone."""
        self._work(["put"] * 3)
        self._trap.set(skipped, raising(Interrupt()))
        run(*(partial(self._work, script, Interrupt, TransactionError) for script in _SCRIPTS))
        self._trap.clear()
        self._work(["get", "put"])
        stored = len(holdings_of(self._store))
        require_equal("The number of messages that nobody holds", len(self._queue), stored)
        self._store.close()
        self._require_each_once()

    def close_in_a_handler(self, run: Run, skipped: int, how: str) -> None:
        """A signal handler closes the store, inside a call of its own thread.

        It may go on to exit, or come during the recovery from an earlier interrupt.
        """

        def handle() -> None:
            if how == "after an interrupt":
                self._trap.set(0, self._store.close)
            else:
                self._store.close()
            if how != "alone":
                raise Interrupt

        self._trap.set(skipped, handle)
        errors = (ClosedError,) if how == "alone" else (Interrupt, StoreError)
        # With no other thread, it is the interrupted one that recovers.
        scripts = _SCRIPTS[:1] if how == "after an interrupt" else _SCRIPTS
        run(*(partial(self._work, script, errors) for script in scripts))
        if not self._trap.clear():
            self._store.close()
        time.sleep(_PATIENCE_SECONDS)
        require_refused(ClosedError, "A store that a handler has closed", self._store.queues)
        self._require_each_once()

    def forget(self, run: Run) -> None:
        """A get that already waits is given the message of a transaction that nobody can end."""
        queue, got = self._queue, list[Any]()
        queue.put(b"held")
        owner = [self._store.transaction()]
        owner[0].get("a")

        def drop() -> None:
            time.sleep(1.5)
            owner.clear()

        with warnings.catch_warnings(action="ignore", category=ResourceWarning):
            run(lambda: got.extend(queue.get_many(1, _PATIENCE_SECONDS)), drop)
        require_equal("What the waiting get was given", [m.body for m in got], [b"held"], "works")
        self._store.close()

    def _work(self, script: Sequence[str], uncertain: Any = (), undone: Any = ()) -> None:
        for call in script:
            body, (puts, takes) = b"%d" % next(self._serials), _EFFECTS[call]
            try:
                with suppress(undone):
                    got = self._call(call, body)
                    self._put += [body] * puts
                    self._taken += [message.body for message in got]
            except uncertain:
                self._maybe_put += [body] * puts
                self._maybe_taken += takes

    def _call(self, call: str, body: bytes) -> list[Message]:
        if call == "get":
            return self._queue.get_many(1)
        if call != "move":
            self._queue.put(body) if call == "put" else self._store.checkpoint()
            return []
        with self._store.transaction() as transaction:
            transaction.put("a", body)
            return transaction.get_many("a", 1)

    def _require_each_once(self) -> None:
        disk = self._disk.copy()
        with Store(disk, self._store.settings, runtime=self._runtime) as store:
            found = Counter([*self._taken, *(body for _, body in holdings_of(store))])
        is_invented = found - Counter([*self._put, *self._maybe_put])
        if is_invented or (Counter(self._put) - found).total() > self._maybe_taken:
            message = "After an interrupt, a message is gone, or came twice, or was undone in vain."
            raise Violation("durable", message, expected=self._put, recovered=[*found.elements()])
