"""Who waits and who is woken, on a runtime whose locks and clock the test holds."""

import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import swiftstore
from faultfs import SimDisk
from swiftstore import RealRuntime, Settings, Store
from tests.swiftstore.driving import TINY, interrupted, wait_until


class OneThread:
    """A runtime in which time passes only while its one thread waits."""

    def __init__(self):
        self.clock, self.now, self.wall = self, 0.0, 1000.0

    def monotonic(self):
        return self.now

    def time(self):
        return self.wall

    def sleep(self, seconds):
        self.now += seconds

    def new_lock(self):
        return InstantLock(self)

    def random_bytes(self, count):
        return bytes(count)


class InstantLock:
    def __init__(self, clock):
        self._clock, self._is_held = clock, False

    def acquire(self, blocking=True, timeout=-1):
        if self._is_held:
            assert timeout >= 0, "deadlock"
            self._clock.sleep(timeout)
            return False
        self._is_held = True
        return True

    def release(self, *exception):
        self._is_held = False

    def locked(self):
        return self._is_held

    __enter__, __exit__ = acquire, release


def test_all_waiting_and_every_byte_follow_from_the_runtime():
    def run():
        disk, runtime = SimDisk(), OneThread()
        with Store(disk, Settings(**TINY, group_commit_delay=60_000), runtime=runtime) as store:
            store.queue("q").put(b"x", ttl=5)
            assert runtime.now == 60
            assert store.queue("other").get(timeout=3600) is None
            assert runtime.now == 3660
            assert store.queue("q").get().expires_at == 1005
        return [disk.open(name).read(0, 2**20) for name in disk.names()]

    assert run() == run()


@pytest.mark.parametrize("method", ["sync", "checkpoint", "close"])
def test_delay_ends_once_another_call_has_acknowledged_the_commits(method):
    with (
        Store(SimDisk(), Settings(**TINY, group_commit_delay=60_000)) as store,
        ThreadPoolExecutor(3) as pool,
    ):
        puts = [pool.submit(store.queue("q").put, b"x") for _ in range(3)]
        wait_until(lambda: store.statistics().commits == 3)
        getattr(store, method)()
        assert [put.result(timeout=30) for put in puts] == [None] * 3


@pytest.mark.parametrize("look", [len, lambda queue: len(list(queue.browse()))])
def test_message_that_a_get_saw_expired_stays_gone_when_the_clock_steps_back(look):
    runtime = OneThread()
    with Store(SimDisk(), Settings(**TINY), runtime=runtime) as store:
        queue = store.queue("q")
        queue.put(b"brief", ttl=10)
        queue.put_many([b"first", b"second"])
        runtime.wall += 20
        assert queue.get().body == b"first"
        runtime.wall -= 20
        assert look(queue) == len(queue.get_many(9)) == 1


def lines_run_by(action):
    counter = itertools.count()

    def count(frame, event, argument):
        # A garbage collection may run other modules' callbacks at any time.
        if not frame.f_globals.get("__name__", "").startswith("swiftstore"):
            return None
        next(counter)
        return count

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        action()
    finally:
        sys.settrace(previous)
    return next(counter)


def test_len_does_not_look_at_other_queues_even_while_messages_expire():
    def cost(queue_count):
        runtime = OneThread()
        with Store(SimDisk(), Settings(force_sync=False), runtime=runtime) as store:
            store.queue("q").put(b"x")
            with store.transaction() as tx:
                for number in range(queue_count):
                    tx.put(str(number), b"x", ttl=1)
            runtime.wall += 2
            return lines_run_by(store.queue("q").__len__)

    assert cost(50) == cost(1) > 0


def test_expire_counts_the_messages_even_when_a_sweep_is_due():
    runtime = OneThread()
    with Store(SimDisk(), Settings(checkpoint_size=2**16), runtime=runtime) as store:
        store.queue("q").put(b"x", ttl=1)
        runtime.wall += 2
        runtime.now += 2
        assert store.expire() == 1


class StillClock(RealRuntime):
    clock = OneThread()


def test_put_does_not_look_at_gets_that_wait_on_other_queues():
    def cost(get_count):
        with (
            ThreadPoolExecutor(get_count) as pool,
            Store(SimDisk(), Settings(**TINY), runtime=StillClock()) as store,
        ):
            for number in range(get_count):
                pool.submit(store.queue(str(number)).get, None)
            wait_until(lambda: len(store._manager._sleepers.consumers) == get_count)
            store.queue("q").put(b"x")
            return lines_run_by(lambda: store.queue("q").put(b"x"))

    assert cost(20) == cost(1)


@pytest.mark.parametrize("delay_ms", [0, 1])
def test_interrupt_anywhere_in_a_put_leaves_no_other_thread_waiting(delay_ms):
    def put_beside():
        for number in itertools.count():
            if done.is_set():
                return
            with suppress(swiftstore.TransactionError):
                queue.put(b"%d" % number)
                acknowledged.append(b"%d" % number)
            time.sleep(0)

    for moment in itertools.count():
        done, acknowledged = threading.Event(), []
        with (
            ThreadPoolExecutor(2) as pool,
            Store(SimDisk(), Settings(**TINY, group_commit_delay=delay_ms)) as store,
        ):
            queue, awaited = store.queue("q"), store.queue("awaited")
            getter, putter = pool.submit(awaited.get, None), pool.submit(put_beside)
            was_interrupted = interrupted(lambda: awaited.put(b"x"), moment)  # noqa: B023
            done.set()
            putter.result(timeout=30)
            awaited.put(b"x")
            with suppress(swiftstore.TransactionError):
                assert getter.result(timeout=30).body == b"x"
            assert [message.body for message in queue.browse()] == acknowledged
        if not was_interrupted:
            break
    assert moment > 20
