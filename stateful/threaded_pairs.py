"""Each public call is preempted at each of its points, and another thread makes whole calls."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, product
from typing import NamedTuple

from faultfs import SimDisk, Violation
from stateful.hooks import CHANGES, Trap, WatchedRuntime, hooked
from stateful.model import Commit, Put, Version
from stateful.observation import holds, read_raw, served_by
from stateful.scratch import ScratchStore, only_synced, open_sound, require_held
from stateful.threaded_interrupts import Run
from swiftstore import Lock, Settings, Store, StoreReader

_PREEMPTED = ("put", "get", "move", "purge", "delete", "count", "browse")
_UPKEEP = ("sync", "checkpoint", "back_up", "shrink")
_MEANWHILE = (("get",), ("put",), ("purge", "checkpoint", "put", "checkpoint"))


class _Made(NamedTuple):
    name: str
    body: bytes
    result: object


class _Runtime(WatchedRuntime):
    def __init__(self) -> None:
        super().__init__(self._note_lock)
        self.trap = Trap((*CHANGES, "read", "lock", "unlock"))
        self.last_used: Lock | None = None
        self.engine_lock: Lock | None = None

    def _note_lock(self, name: str, lock: Lock) -> None:
        self.last_used = lock
        self.point(name)

    def point(self, name: str) -> None:
        """While the engine is locked, no other call could get anywhere."""
        if not (self.engine_lock and self.engine_lock.locked()):
            self.trap(name)


def preempt_each_call(settings: Settings, run: Run) -> None:
    """The answers, and what a sync then makes durable, must be those of one order of the calls."""
    start = ScratchStore(SimDisk(), settings)
    start.put([Put("a", bytes([number]) * 1500, 4, None) for number in range(3)]).engine.close()
    for first, others in (*product(_PREEMPTED, _MEANWHILE), *product(_UPKEEP, _MEANWHILE[1:])):
        for skipped in count():
            if not _Pair(start).run(run, first, others, skipped):
                break


class _Pair:
    def __init__(self, start: ScratchStore) -> None:
        self._disk, self._runtime, self._version = start.disk.copy(), _Runtime(), start.version
        disk = hooked(self._disk, self._runtime.point)
        self._store = Store(disk, start.settings, runtime=self._runtime)
        self._queue, self._serials = self._store.queue("a"), count()
        self._runtime.engine_lock = self._runtime.last_used

    def run(self, run: Run, first: str, others: Sequence[str], skipped: int) -> bool:
        """False if the first call has too few points to be preempted."""
        trap, preempted, meanwhile = self._runtime.trap, list[_Made](), list[_Made]()
        before, has_acted = self._make("put"), []

        def make_first() -> None:
            trap.set(skipped, partial(time.sleep, 0))
            preempted.append(self._make(first))
            has_acted.append(trap.clear())

        run(make_first, lambda: meanwhile.extend(map(self._make, others)))
        orders = (
            [before, *meanwhile[:n], *preempted, *meanwhile[n:]] for n in range(len(others) + 1)
        )
        versions = list(filter(None, (_explained(self._version, order) for order in orders)))
        what = f"{first} beside {', '.join(others)}"
        if not versions:
            raise Violation("prefix", f"No order explains the answers of {what}.")
        self._store.sync()
        found = served_by(open_sound(only_synced(self._disk), self._store.settings))
        nearest = next((each for each in versions if holds(found, each)), versions[0])
        require_held(found, nearest, "durable", f"After {what}, a sync has left a commit out.")
        self._store.close()
        return has_acted[0]

    def _make(self, name: str) -> _Made:
        store, queue, body = self._store, self._queue, b"%d" % next(self._serials) * 700
        calls: dict[str, Callable[[], object]] = {
            "put": partial(queue.put, body),
            "get": lambda: [message.body for message in queue.get_many(1)],
            "move": partial(self._move, body),
            "purge": queue.purge,
            "delete": queue.delete,
            "count": partial(len, queue),
            "browse": lambda: [message.body for message in queue.browse()],
            "back_up": self._back_up,
        }
        return _Made(name, body, (calls.get(name) or getattr(store, name))())

    def _move(self, body: bytes) -> list[bytes]:
        with self._store.transaction() as transaction:
            transaction.put("b", body)
            return [message.body for message in transaction.get_many("a", 1)]

    def _back_up(self) -> object:
        name = self._store.backup(backups := SimDisk())
        with StoreReader(backups.directory(name)) as reader:
            return read_raw(reader)


def _explained(version: Version, order: Sequence[_Made]) -> Version | None:
    """What the calls leave in this order, if each then has the answer that it really gave."""
    ever = {made.body for made in order} | {message.body for message in version.queues["a"]}
    for name, body, result in order:
        stored = version.queues.get("a", ())
        taken = {"get": stored[:1], "move": stored[:1], "purge": stored, "delete": stored}.get(
            name, ()
        )
        if name == "browse":  # it takes several steps, and may miss what goes meanwhile
            is_right = isinstance(result, list) and len(set(result) & ever) == len(result)
        elif name == "back_up":
            is_right = result == (version.number, version.after_crash)
        elif name in ("get", "move"):
            is_right = result == [message.body for message in taken]
        else:
            is_right = name not in ("purge", "delete", "count") or result == len(stored)
        if not is_right:
            return None
        queue = {"put": "a", "move": "b"}.get(name)
        commit = Commit(
            puts=(Put(queue, body, 4, None),) if queue else (),
            removed=frozenset(("a", message.id) for message in taken),
            deleted="a" if name == "delete" and "a" in version.queues else None,
        )
        version = version.after(commit) if commit else version
    return version
