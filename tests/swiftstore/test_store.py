"""The library as programs use it: real files, threads, misuse and interrupts."""

import gc
import itertools
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest.mock import Mock

import pytest

import swiftstore
from faultfs import DiskFault, SimDisk
from faultfs.recorders.simdisk.disk import SimFile
from swiftstore import Settings, Store
from swiftstore.disk.files import File
from tests.swiftstore.driving import TINY, Watch, interrupted, numbered, start, wait_until

MODES = [{}, {"group_commit_delay": 0.5}, {"force_sync": False}]


@pytest.fixture
def store(tmp_path):
    with swiftstore.open(tmp_path / "store", **TINY) as opened:
        yield opened


def bodies(messages):
    return [message.body for message in messages]


def within(store, method, *args):
    with store.transaction() as tx:
        getattr(tx, method)(*args)


def test_messages_move_between_queues_and_survive_a_reopen(tmp_path):
    with swiftstore.open(tmp_path) as store:
        orders = store.queue("orders")
        orders.put(b"one", priority=4, ttl=None)
        orders.put_many(iter([bytearray(b"two"), memoryview(b"three"), b""]))
        with store.transaction() as tx:
            tx.put("invoices", tx.get("orders").body)
            assert (len(orders), tx.get("invoices")) == (3, None)
        assert store.last_commit == 3
    with swiftstore.open(tmp_path, create=False) as store:
        assert store.queues() == ["invoices", "orders"]
        assert store.queue("invoices").get().body == b"one"
        assert bodies(store.queue("orders").get_many(10)) == [b"two", b"three", b""]
        assert store.queue("orders").get() is None


def test_exception_and_close_roll_back(tmp_path):
    with swiftstore.open(tmp_path, **TINY) as store:
        store.queue("q").put(b"x")
        with pytest.raises(ZeroDivisionError), store.transaction() as tx:
            tx.put("other", bytes(len(tx.get("q").body) // 0))
        unfinished = store.transaction()
        unfinished.get("q")
    with swiftstore.open(tmp_path, **TINY) as store:
        message = store.queue("q").get()
        assert (message.delivery_count, message.possibly_delivered) == (2, False)
        assert store.queues() == ["q"]


def test_largest_message_fits_and_one_byte_more_does_not(tmp_path):
    body = os.urandom(2**16) * 2**10
    with swiftstore.open(tmp_path) as store:
        with pytest.raises(swiftstore.TooLargeError):
            store.queue("q").put(body + b"!")
        store.queue("q").put(body)
    with swiftstore.open(tmp_path) as store:
        assert store.queue("q").get().body == body
        assert store.shrink() >= len(body)


def test_expired_messages_vanish_from_every_view_and_from_the_store(store, monkeypatch):
    queue = store.queue("q")
    queue.put(b"brief", ttl=1000)
    queue.put(b"lasting")
    assert len(queue) == 2
    wall, monotonic = time.time, time.monotonic
    monkeypatch.setattr(time, "time", lambda: wall() + 2000)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 2000)
    assert bodies(queue.browse()) == [b"lasting"]
    store.queue("other").put(b"any commit sweeps")
    assert store.statistics().messages == 2
    assert len(queue) == 1


def test_purge_delete_backup_and_restore(store, tmp_path):
    store.queue("a").put_many(numbered(3))
    store.queue("b").put_many(numbered(2))
    progress = []
    name = store.backup(tmp_path / "backups", progress=lambda *done: progress.append(done))
    assert (name, progress[-1]) == ("backup-000001", (8192, 8192))
    assert (store.queue("a").purge(), store.queue("b").delete(), store.queues()) == (3, 2, ["a"])
    assert swiftstore.restore(tmp_path / "backups", tmp_path / "restored") == 2
    with swiftstore.open(tmp_path / "restored", **TINY) as restored:
        assert bodies(restored.queue("a").browse()) == numbered(3)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_threads_deliver_each_message_once_and_in_order_during_upkeep(tmp_path, mode):
    def produce(number):
        for index in range(40):
            store.queue("q").put(b"%d %d " % (number, index) * 200)

    def consume():
        taken = []
        while len(taken) < 40:
            with store.transaction() as tx:
                taken.append(tuple(map(int, tx.get("q", timeout=None).body.split()[:2])))
        return taken

    with (
        swiftstore.open(tmp_path / "store", **TINY, **mode) as store,
        ThreadPoolExecutor(8) as pool,
    ):
        consumers = [pool.submit(consume) for _ in range(4)]
        producers = [pool.submit(produce, number) for number in range(4)]
        for _ in range(3):
            store.backup(tmp_path / "backups"), store.shrink(), store.sync(), store.checkpoint()
        for producer in producers:
            producer.result()
        results = [consumer.result() for consumer in consumers]
    assert sorted(itertools.chain(*results)) == list(itertools.product(range(4), range(40)))
    for taken in results:
        by_producer = sorted(taken, key=lambda pair: pair[0])
        assert by_producer == sorted(taken)


@pytest.fixture
def stalled(monkeypatch):
    """A store whose first commit is held in its sync, with seven more waiting behind it."""
    disk = SimDisk()
    store = Store(disk, Settings(initial_page_size=256, checkpoint_size=2**16))
    entered, release, sync = threading.Event(), threading.Event(), SimFile.sync
    monkeypatch.setattr(SimFile, "sync", lambda file: (entered.set(), release.wait(), sync(file)))
    with store, ThreadPoolExecutor(8) as pool:
        watch = Watch(disk)
        puts = [pool.submit(store.queue("q").put, b"first")]
        entered.wait()
        puts += [pool.submit(store.queue("q").put, b"later") for _ in range(7)]
        wait_until(lambda: store.statistics().commits == 8)
        yield store, disk, watch, puts, release
        release.set()


def test_commits_that_arrive_during_a_sync_share_the_next(stalled):
    store, _, watch, puts, release = stalled
    assert store.queue("q").get() is None
    assert not any(put.done() for put in puts)
    release.set()
    assert [put.result() for put in puts] == [None] * 8
    assert (watch.syncs(swiftstore.LOG_FILE), store.statistics().largest_group) == (2, 7)


def test_failed_sync_fails_every_waiting_commit(stalled):
    _, disk, _, puts, release = stalled
    disk.inject(DiskFault("fsync", "sync"))
    release.set()
    assert isinstance(puts[0].exception(), swiftstore.StorageError)
    assert {type(put.exception()) for put in puts[1:]} == {swiftstore.FailedError}


def test_waiting_get_ends_by_timeout_rollback_or_close(store):
    queue = store.queue("q")
    assert queue.get(timeout=0.01) is None
    queue.put(b"x")
    holder = store.transaction()
    holder.get("q")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(queue.get, timeout=None)
        wait_until(lambda: store._manager._sleepers.consumers)
        holder.rollback()
        assert waiting.result().delivery_count == 1
        waiting = pool.submit(queue.get, timeout=None)
        wait_until(lambda: store._manager._sleepers.consumers)
        store.close()
        assert isinstance(waiting.exception(), swiftstore.ClosedError)


def test_full_disk_rolls_the_transaction_back():
    disk = SimDisk()
    with Store(disk, Settings(**TINY)) as store:
        store.queue("q").put(b"x")
        disk.inject(DiskFault("capacity"))
        with pytest.raises(swiftstore.DiskFullError), store.transaction() as tx:
            tx.put("other", tx.get("q").body * 100_000)
        assert store.queue("q").get().body == b"x"


@pytest.mark.parametrize(
    ("misuse", "error", "remedy"),
    [
        (lambda s: s.queue("q").put("text"), swiftstore.BodyTypeError, "encode"),
        (lambda s: s.queue("q").put(5), swiftstore.BodyTypeError, "Serialise"),
        (lambda s: s.queue("q").put_many([b"x", "text"]), swiftstore.BodyTypeError, "encode"),
        (lambda s: s.queue("q").put_many(b"one"), swiftstore.BodyTypeError, "Use put"),
        (lambda s: s.queue(""), swiftstore.ArgumentError, "1 to 255"),
        (lambda s: s.queue("é" * 128), swiftstore.ArgumentError, "1 to 255"),
        (lambda s: s.queue("a\nb"), swiftstore.ArgumentError, "printable"),
        (lambda s: s.queue("q "), swiftstore.ArgumentError, "spaces"),
        (lambda s: within(s, "get", b"q"), swiftstore.ArgumentError, "str"),
        (lambda s: within(s, "put", ["q"], b"x"), swiftstore.ArgumentError, "str"),
        (lambda s: s.queue("q").put(b"x", 10), swiftstore.ArgumentError, "0 to 9"),
        (lambda s: s.queue("q").put(b"x", 4.0), swiftstore.ArgumentError, "0 to 9"),
        (lambda s: s.queue("q").put(b"x", ttl=0), swiftstore.ArgumentError, "above 0"),
        (lambda s: s.queue("q").get(timeout=-1), swiftstore.ArgumentError, "seconds"),
        (lambda s: pickle.dumps(s.queue("q")), swiftstore.ForkedError, "use threads"),
        (lambda s: s.backup("unused", keep=0), swiftstore.ArgumentError, "1 or more"),
        (lambda s: s.queue("q").get_many(-1), swiftstore.ArgumentError, "from 0"),
    ],
)
def test_misuse_names_the_remedy_and_stores_nothing(store, misuse, error, remedy):
    with pytest.raises(error, match=remedy):
        misuse(store)
    assert store.queues() == []


def test_ended_transaction_and_closed_store_refuse_use(store):
    queue, tx = store.queue("q"), store.transaction()
    tx.commit()
    for use in (tx.commit, tx.rollback, lambda: tx.get("q"), lambda: tx.put("q", b"x")):
        with pytest.raises(swiftstore.TransactionError):
            use()
    tx = store.transaction()
    store.close()
    uses = [queue.get, queue.browse, queue.purge, queue.delete, queue.__len__, tx.commit]
    uses += [store.sync, store.checkpoint, store.shrink, store.transaction, lambda: queue.put(b"")]
    for use in uses:
        with pytest.raises(swiftstore.ClosedError):
            use()


def test_second_open_and_forked_child_get_clear_errors(store, tmp_path):
    queue = store.queue("q")
    if not (child := os.fork()):
        try:
            with pytest.raises(swiftstore.ForkedError):
                queue.put(b"from the child")
            store.close()
            with pytest.raises(swiftstore.LockedError):
                swiftstore.open(tmp_path / "store")
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    queue.put(b"from the parent")
    assert len(queue) == 1


@pytest.mark.parametrize("path", ["link", "link/store"])
def test_no_store_is_made_behind_a_link_that_leads_nowhere(tmp_path, path):
    (tmp_path / "link").symlink_to("unmounted/data")
    with pytest.raises(swiftstore.StorageError, match="leads nowhere"):
        swiftstore.open(tmp_path / path)
    assert os.listdir(tmp_path) == ["link"]


def test_backup_that_a_close_cuts_short_says_so(store, tmp_path, monkeypatch):
    def close_first(*args):
        store.close()
        return scan(*args)

    scan = File.scan
    store.queue("q").put(b"x")
    monkeypatch.setattr(File, "scan", close_first)
    with pytest.raises(swiftstore.ClosedError):
        store.backup(tmp_path / "backups")
    assert os.listdir(tmp_path / "backups") == []


def test_forgotten_store_warns_and_releases_its_directory(tmp_path):
    with pytest.warns(ResourceWarning):  # noqa: PT031
        swiftstore.open(tmp_path, **TINY).queue("q").put(b"x")
        gc.collect()
    with swiftstore.open(tmp_path, **TINY) as store:
        assert len(store.queue("q")) == 1


def test_forgotten_transaction_warns_and_is_rolled_back(store):
    store.queue("q").put(b"x", ttl=10**400)
    store.transaction().get("q")
    with pytest.warns(ResourceWarning):
        assert len(store.queue("q")) == 1
    assert store.queue("q").get().delivery_count == 1


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("method", ["get", "purge", "delete"])
def test_message_of_a_forgotten_transaction_is_there_for_the_next_call(store, method):
    store.queue("q").put(b"x")
    store.transaction().get("q")
    assert getattr(store.queue("q"), method)()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_waiting_get_receives_the_message_of_a_forgotten_transaction(store, monkeypatch):
    monkeypatch.setattr("swiftstore.api.manager._SWEEP_SECONDS", 0.01)
    store.queue("q").put(b"x")
    holder = store.transaction()
    holder.get("q")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(store.queue("q").get, timeout=30)
        wait_until(lambda: store._manager._sleepers.consumers)
        del holder
        assert waiting.result().delivery_count == 1


@pytest.mark.parametrize("call", ["write", "sync"])
def test_signal_handler_may_close_the_store_in_the_midst_of_a_commit(monkeypatch, call):
    disk = SimDisk()
    store, original = Store(disk, Settings(**TINY)), getattr(SimFile, call)

    def signalled(*args):
        monkeypatch.setattr(SimFile, call, original)
        signal.raise_signal(signal.SIGUSR1)
        return original(*args)

    monkeypatch.setattr("swiftstore.api.shared._CLOSE_ASIDE_SECONDS", 0.01)
    monkeypatch.setattr(SimFile, call, signalled)
    threads = set(threading.enumerate())
    previous = signal.signal(signal.SIGUSR1, lambda *_: store.close())
    try:
        store.queue("q").put(b"x")
    finally:
        signal.signal(signal.SIGUSR1, previous)
    for closer in set(threading.enumerate()) - threads:
        closer.join()
    report = swiftstore.check(disk)
    assert (report.queues, report.notes) == ({"q": 1}, [])


def test_interrupt_in_one_thread_gives_the_others_a_definite_answer(stalled, monkeypatch):
    store, _, _, puts, release = stalled

    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(swiftstore.Engine, "_submit", interrupt)
        patch.setattr(SimFile, "sync", lambda file: None)
        with pytest.raises(KeyboardInterrupt):
            store.queue("q").put(b"interrupted")
    release.set()
    assert puts[0].result() is None
    assert {type(put.exception()) for put in puts[1:]} == {swiftstore.TransactionError}
    assert bodies(store.queue("q").browse()) == [b"first"]


def test_work_in_steps_is_told_when_an_interrupt_has_ended_it(store, monkeypatch, tmp_path):
    def interrupt_a_put(*progress):
        with monkeypatch.context() as patch:
            patch.setattr(swiftstore.Engine, "_submit", Mock(side_effect=KeyboardInterrupt))
            with pytest.raises(KeyboardInterrupt):
                store.queue("q").put(b"interrupted")

    store.queue("q").put_many(numbered(10, 3000))
    for work in (
        lambda: list(map(interrupt_a_put, store.queue("q").browse())),
        lambda: store.shrink(progress=interrupt_a_put),
        lambda: store.backup(tmp_path / "backups", progress=interrupt_a_put),
    ):
        with pytest.raises(swiftstore.TransactionError, match="goes on working"):
            work()
    assert len(store.queue("q")) == 10


@pytest.mark.parametrize("hidden", [None, OSError(5, "Input/output error")])
def test_interrupted_sync_is_no_disk_failure_for_the_next_thread(monkeypatch, hidden):
    interrupt = KeyboardInterrupt()
    interrupt.__context__ = hidden
    log = start()[0].storage.log
    log.append([b"\x90"], 0)
    monkeypatch.setattr(SimFile, "sync", Mock(side_effect=[interrupt, None]))
    with pytest.raises(KeyboardInterrupt):
        log.sync()
    with pytest.raises(OSError, match="earlier sync") if hidden else nullcontext():
        log.sync()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("force_sync", [True, False])
def test_interrupt_anywhere_in_a_commit_leaves_the_store_sound_and_working(force_sync):
    def move():
        with store.transaction() as tx:
            tx.put("to", tx.get("from").body)

    def everything():
        return [bodies(store.queue(name).browse()) for name in ("from", "to", "after")]

    settings = Settings(**TINY | {"checkpoint_size": 5000}, force_sync=force_sync)
    body, outcomes = bytes(3000), set()
    for moment in itertools.count():
        disk = SimDisk()
        with Store(disk, settings) as store:
            store.queue("from").put(body)
            if not interrupted(move, moment):
                break
            store.queue("after").put(b"works")
            seen = everything()
        assert seen in ([[body], [], [b"works"]], [[], [body], [b"works"]])
        with Store(disk, settings) as store:
            assert everything() == seen
        outcomes.add(len(seen[0]))
    assert outcomes == {0, 1}
