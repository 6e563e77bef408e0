"""Short ways to drive an engine on a simulated disk, and to interrupt a store."""

import itertools
import sys
import time

from faultfs import SimDisk
from faultfs.trace.operations import Sync, Write
from swiftstore import Engine, Settings, StoreReader, shrink_steps

STORE_ID = bytes(range(16))
TINY = {"initial_page_size": 8, "cache_min_size": 2, "cache_max_size": 4, "checkpoint_size": 32768}


def start(disk=None, **settings):
    """Open an engine with tiny settings, and return it with its disk."""
    disk = disk or SimDisk()
    return Engine(disk, Settings(**TINY | settings), store_id=STORE_ID), disk


def put(engine, queue, *bodies, **options):
    transaction = engine.begin()
    engine.put_many(transaction, queue, bodies, **options)
    ticket = engine.commit(transaction)
    engine.run_interval()
    return ticket


def take(engine, queue, limit=1, now=0.0):
    transaction = engine.begin()
    messages = engine.get_many(transaction, queue, limit, now)
    engine.commit(transaction)
    engine.run_interval()
    return [message.body for message in messages]


def numbered(count, size=100, first=0):
    return [(b"%07d," % number * (size // 8 + 1))[:size] for number in range(first, first + count)]


def contents(engine):
    return {name: list(engine.browse(name)) for name in engine.queue_names()}


def bodies(engine, queue):
    return [message.body for message in engine.browse(queue)]


def raw_contents(disk):
    with StoreReader(disk) as reader:
        assert reader.verify() == []
        return {name: list(reader.messages(name)) for name in reader.counts()}


def assert_pages_accounted_for(engine, disk):
    """Holds right after a checkpoint."""
    with StoreReader(disk) as reader:
        owned = [page for owner in reader.owners() for page in owner.pages]
        assert sorted([*owned, *engine.free_pages()]) == list(range(reader.page_count))


def overwrite(disk, name, offset, data):
    disk.open(name).write(offset, data)


def flip(disk, name, offset):
    overwrite(disk, name, offset, bytes([disk.open(name).read(offset, 1)[0] ^ 1]))


class Watch:
    """The writes and syncs that reach the device from now on."""

    def __init__(self, disk):
        self._disk = disk
        self._start = len(disk.recording.ops)

    def _ops(self, name, kind):
        inode = self._disk.snapshot().directory(1).entries[name]
        ops = self._disk.recording.ops[self._start :]
        return [op for op in ops if isinstance(op, kind) and op.inode == inode]

    def writes(self, name):
        return self._ops(name, Write)

    def syncs(self, name):
        return len(self._ops(name, Sync))


def shrink(engine):
    for _ in shrink_steps(engine):
        pass


def wait_until(condition):
    while not condition():
        time.sleep(0.001)


def interrupted(action, moment, error=KeyboardInterrupt):
    """Interrupt where Python would: as one of the store's calls begins or ends."""
    moments = itertools.count()

    def strike(frame, event, argument):
        is_ours = frame.f_globals["__name__"].startswith("swiftstore.")
        if is_ours and event in ("call", "c_return") and next(moments) == moment:
            raise error

    sys.setprofile(strike)
    try:
        action()
    except error:
        return True
    finally:
        sys.setprofile(None)
    return False
