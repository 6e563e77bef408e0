"""After a put comes each pair of the engine's actions, and the power fails in the second."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from stateful.model import Put
from stateful.observation import served_by
from stateful.scratch import ScratchStore, open_sound, require_one_of

_LOST = "A power loss cost a commit that had been synced, or altered one."


class _Action(NamedTuple):
    run: Callable[[ScratchStore], object]
    syncs: bool | None
    """Whether every commit is durable after it. None where that depends on `force_sync`."""
    may_be_last: bool = True


def cut_each_pair(start: ScratchStore, body: Callable[[int], bytes]) -> None:
    def put(store: ScratchStore, *sizes: int) -> ScratchStore:
        for size in sizes:
            store.put([Put("a", body(size), 4, None)], wait=False)
        return store

    def put_during_a_sync(store: ScratchStore) -> None:
        put(store, 30).engine.write_log()
        store.engine.sync_log()
        put(store, 30).engine.write_log()
        store.engine.acknowledge()

    actions = [
        _Action(lambda store: put(store, 30).engine.run_interval(), None),
        _Action(lambda store: put(store, 5000, 30).engine.run_interval(), None),
        _Action(lambda store: store.take("a", 1), None, may_be_last=False),
        _Action(put_during_a_sync, False, may_be_last=False),
        _Action(lambda store: store.engine.sync(), True),
        _Action(lambda store: store.engine.checkpoint(), True),
        _Action(ScratchStore.reopen, True, may_be_last=False),
        _Action(ScratchStore.recover, True, may_be_last=False),
    ]
    for second, last in product(actions, (each for each in actions if each.may_be_last)):
        store, durable = start.copy(), 0
        for action in (actions[0], second, last):
            since, allowed_from = len(store.disk.recording.ops), durable
            action.run(store)
            if store.settings.force_sync if action.syncs is None else action.syncs:
                durable = len(store.versions) - 1
        for first, cut in ((durable, len(store.disk.recording.ops)), (allowed_from, since)):
            for left in store.disk.worst_power_losses(cut):
                found = served_by(open_sound(left, store.settings))
                require_one_of(found, store.versions[first:], "durable", _LOST)
