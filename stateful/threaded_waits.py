"""Who waits for whom: commits for their group's sync, and gets for a message."""

import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from faultfs import DiskFault, SimDisk
from stateful.hooks import Interrupt, Trap, WatchedRuntime, hooked, raising
from stateful.observation import served_by
from stateful.scratch import only_synced, open_sound, require_equal, require_refused
from stateful.threaded_calls import DELAY_SECONDS
from stateful.threaded_interrupts import Run
from swiftstore import LOG_FILE, Lock, Message, Settings, Store, StoreError, TransactionError

_PATIENCE_SECONDS, _PAUSE_SECONDS = 5, 0.1


def _give_way_after_unlock(name: str, lock: Lock) -> None:
    if name == "unlock":
        time.sleep(0)


class Waits:
    """Each method needs one of these to itself."""

    def __init__(self, settings: Settings, run: Run) -> None:
        self._disk, self._trap, self._run = SimDisk(), Trap(["sync"]), run
        runtime = WatchedRuntime(_give_way_after_unlock)
        runtime.clock = hooked(time, self._trap)
        roomy = replace(settings, initial_page_size=96, checkpoint_size=2**16)
        self._store = Store(hooked(self._disk, self._trap), roomy, runtime=runtime)
        self._queue = self._store.queue("a")

    def _put_after(self, seconds: float) -> None:
        time.sleep(seconds)
        self._queue.put(b"late")

    def share_syncs(self) -> None:
        """Commits that come within the delay, or during a sync, have one sync between them."""
        mode = self._store.settings.mode
        expected = {"force-sync": 2, "group-commit": 1, "no-sync": 0}[mode]
        for _ in range(2):
            before = self._store.statistics().log_syncs
            self._trap.set(0, partial(time.sleep, DELAY_SECONDS))
            self._run(*(partial(self._put_after, n * DELAY_SECONDS / 4) for n in range(4)))
            syncs = self._store.statistics().log_syncs - before
            require_equal("The syncs of four commits", syncs, expected, "works")
        self._store.close()

    def remove_the_expired(self) -> None:
        """That commit waits no longer than any other, although expiry runs on another clock."""
        for call in (self._store.expire, partial(len, self._queue)):
            self._queue.put(b"lapses", ttl=_PAUSE_SECONDS)
            time.sleep(2 * _PAUSE_SECONDS)
            began = time.monotonic()
            self._run(call)
            is_prompt = time.monotonic() - began < 2 * DELAY_SECONDS
            require_equal("Whether the expired are removed at once", is_prompt, True, "works")
        self._store.close()

    def roll_back_together(self) -> None:
        """Two gets find one forgotten transaction. Its message comes back once."""
        self._queue.put(b"held")
        self._store.transaction().get("a")
        got: list[Message] = []
        with warnings.catch_warnings(action="ignore", category=ResourceWarning):
            self._run(*[lambda: got.extend(self._queue.get_many(1))] * 2)
        require_equal("How often it had come back", [m.delivery_count for m in got], [1], "works")
        self._store.close()

    def sync_behind_a_failed_sync(self, is_interrupted: bool) -> None:
        """The second sync would succeed, although the first has lost the commits."""
        left_after: dict[bytes, SimDisk] = {}

        def put(body: bytes) -> None:
            with suppress(StoreError, Interrupt):
                self._queue.put(body)
                left_after[body] = only_synced(self._disk)

        def sync() -> None:
            time.sleep(2 * DELAY_SECONDS)
            with suppress(StoreError):
                self._store.sync()

        def stall_and_fail() -> None:
            time.sleep(_PAUSE_SECONDS)
            self._disk.inject(DiskFault("fsync", "sync"))
            if is_interrupted:
                try:
                    self._disk.open(LOG_FILE).sync()
                except OSError as error:
                    raise Interrupt from error

        if self._store.settings.force_sync:
            self._trap.set(0, stall_and_fail)
            self._run(partial(put, b"leads"), partial(put, b"follows"), sync)
        for body, left in left_after.items():
            kept = served_by(open_sound(left, self._store.settings)).queues.get("a", ())
            is_kept = body in [message.body for message in kept]
            require_equal("Whether an acknowledged put is kept", is_kept, True, "honest")
        self._store.close()

    def wake_a_get_for_each_message(self) -> None:
        """One commit brings as many messages as there are gets that wait."""
        began, got = time.monotonic(), list[Message]()

        def get() -> None:
            got.extend(self._queue.get_many(1, _PATIENCE_SECONDS))

        def put() -> None:
            time.sleep(_PAUSE_SECONDS)
            self._queue.put_many([b"one each"] * 3)

        self._run(get, get, get, put)
        found = len(got), time.monotonic() - began < 1
        require_equal("Whether each get has a message at once", found, (3, True), "works")
        self._store.close()

    def wake_past_a_get_that_ends(self, how: str) -> None:
        """The first in line times out, is interrupted or is rolled back. The next has its turn."""
        first, second, waited = self._store.transaction(), self._store.transaction(), []
        timeout = _PAUSE_SECONDS if how == "timeout" else _PATIENCE_SECONDS
        get: Callable[[], object] = partial(first.get, "a", timeout)
        if how == "interrupt":
            self._trap.calls = ["monotonic"]
            self._trap.set(2, raising(Interrupt()))  # it has its place in the line by then
        if error := {"interrupt": Interrupt, "rollback": TransactionError}.get(how):
            get = partial(require_refused, error, f"A get after its {how}", get)

        def wait() -> None:
            time.sleep(_PAUSE_SECONDS / 2)
            began = time.monotonic()
            second.get_many("a", 0, _PATIENCE_SECONDS)
            waited.append((bool(second.get("a", _PATIENCE_SECONDS)), time.monotonic() - began < 1))

        def end_and_put() -> None:
            time.sleep(2 * _PAUSE_SECONDS)
            if how == "rollback":
                first.rollback()
            self._queue.put(b"for the second")

        self._run(get, wait, end_and_put)
        require_equal("Whether a get has its message at once", waited, [(True, True)], "works")
        self._store.close()
