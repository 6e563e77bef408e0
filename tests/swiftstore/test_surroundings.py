"""What goes on around an open store: other hosts, other programs, signals and scarce memory."""

import errno
import fcntl
import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest

import swiftstore
from faultfs import DiskFault, SimDisk
from swiftstore import LOG_FILE, PAGE_FILE, RealDisk, Settings, StorageError, Store
from tests.swiftstore.driving import TINY, interrupted, numbered, put, start
from tests.swiftstore.sample import SIZES, bodies_in, closed_store

# Files that are taken away


def replaced(name, data, old):
    shutil.copy(old / name, data / "new")
    os.replace(data / "new", data / name)


def overwritten(name, data, old):
    shutil.copyfile(old / name, data / name)


MISHAPS = {
    "log replaced": partial(replaced, LOG_FILE),
    "log overwritten": partial(overwritten, LOG_FILE),
    "log removed": lambda data, old: os.remove(data / LOG_FILE),
    "log emptied": lambda data, old: os.truncate(data / LOG_FILE, 0),
    "pages replaced": partial(replaced, PAGE_FILE),
    "pages emptied": lambda data, old: os.truncate(data / PAGE_FILE, 0),
    "directory removed": lambda data, old: shutil.rmtree(data),
    "directory swapped": lambda data, old: (data.rename(data.parent / "away"), old.rename(data)),
}


def commit_a_second_later(store, monkeypatch):
    monotonic = swiftstore.RealRuntime.clock.monotonic
    monkeypatch.setattr("time.monotonic", lambda: monotonic() + 1)
    store.queue("q").put(b"refused")


@pytest.fixture
def harmed(tmp_path, request):
    data, old = tmp_path / "data", tmp_path / "old"
    with swiftstore.open(data, **SIZES) as store:
        store.queue("q").put(b"first")
        shutil.copytree(data, old)
        store.queue("q").put(b"second")
        MISHAPS[request.param](data, old)
        yield store


@pytest.mark.parametrize("harmed", MISHAPS, indirect=True)
@pytest.mark.parametrize("call", ["sync", "checkpoint", "close", "commit"])
def test_store_stops_when_its_files_are_taken_away(harmed, monkeypatch, call):
    notice = getattr(harmed, call, partial(commit_a_second_later, harmed, monkeypatch))
    with pytest.raises(StorageError, match="while the store was open"):
        notice()
    with pytest.raises((swiftstore.FailedError, swiftstore.ClosedError)):
        harmed.queue("q")


@pytest.mark.parametrize("harmed", [m for m in MISHAPS if m.startswith("log")], indirect=True)
def test_commits_of_a_lost_log_are_saved_in_the_page_file(harmed, tmp_path):
    with pytest.raises(StorageError, match="was saved"):
        harmed.sync()
    harmed.close()
    swiftstore.salvage(tmp_path / "data", tmp_path / "new", Settings(**SIZES))
    assert bodies_in(tmp_path / "new") == {"q": [b"first", b"second"]}


@pytest.mark.parametrize("is_checked_before_the_loss", [True, False])
def test_later_commit_does_not_hide_an_overwritten_log(tmp_path, is_checked_before_the_loss):
    data, old = tmp_path / "data", tmp_path / "old"
    with swiftstore.open(data, **SIZES) as store:
        store.queue("q").put(b"first")
        store.sync()
        shutil.copytree(data, old)
        store.queue("q").put(b"second")
        if is_checked_before_the_loss:
            store.sync()
        overwritten(LOG_FILE, data, old)
        with pytest.raises(StorageError, match="was saved"):  # noqa: PT012 - either call may notice
            store.queue("q").put(b"third")
            store.sync()
    assert bodies_in(data)["q"][:2] == [b"first", b"second"]


# Another host


@pytest.fixture
def nfs(monkeypatch):
    """A lock on a directory is not seen by others."""
    flock = fcntl.flock
    monkeypatch.setattr(fcntl, "flock", lambda fd, how: os.path.isdir(fd) or flock(fd, how))


@pytest.mark.parametrize("is_new", [True, False])
def test_other_host_is_kept_out_of_an_open_store(nfs, tmp_path, is_new):
    data = tmp_path / "data" if is_new else closed_store(tmp_path / "data")
    with swiftstore.open(data, **SIZES) as store:
        store.backup(tmp_path / "backups")
        restore = partial(swiftstore.restore, tmp_path / "backups", overwrite=True)
        for use in (swiftstore.open, swiftstore.check, restore):
            with pytest.raises(swiftstore.LockedError):
                use(data)
    assert swiftstore.check(data).sound
    assert sorted(os.listdir(data)) == [PAGE_FILE, LOG_FILE]


def test_other_host_cannot_remove_a_store_that_is_being_made(nfs, tmp_path):
    first, second = RealDisk(tmp_path), RealDisk(tmp_path)
    first.lock()
    second.lock()
    first.open("page.db.new", create=True).close()
    with pytest.raises(BlockingIOError):
        second.remove("page.db.new")
    first.unlock()
    second.remove("page.db.new")
    second.unlock()


# A nearly full disk


def test_nearly_full_disk_is_taken_in_small_steps():
    engine, disk = start(checkpoint_size=2**22)
    before = disk.open(PAGE_FILE).size()
    disk.inject(DiskFault("capacity", spare_bytes=2**20))
    for body in numbered(100, 1000):
        put(engine, "q", body)
    assert disk.open(PAGE_FILE).size() - before == 2**18
    assert engine.counters.growths == 2


# Signals


def raising(error):
    def handler(*_):
        raise error

    return handler


@pytest.mark.parametrize("call", ["pwrite", "fdatasync", "pread"])
@pytest.mark.parametrize(
    "make_error",
    [TimeoutError, partial(TimeoutError, errno.ETIMEDOUT, "late"), partial(OSError, "late")],
)
def test_signal_handlers_error_is_an_interrupt_and_no_disk_error(
    tmp_path, monkeypatch, call, make_error
):
    def signalled(*args):
        monkeypatch.setattr(os, call, original)
        signal.raise_signal(signal.SIGUSR1)

    error, original = make_error(), getattr(os, call, None) or pytest.skip(f"no {call} here")
    previous = signal.signal(signal.SIGUSR1, raising(error))
    try:
        with swiftstore.open(tmp_path, **SIZES) as store:
            monkeypatch.setattr(os, call, signalled)
            with pytest.raises(OSError, match=r"^$|late$") as raised:
                store.queue("q").put(b"maybe")
            assert raised.value is error
            store.queue("q").put(b"works")
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert bodies_in(tmp_path)["q"][-1] == b"works"


def test_disks_own_timeout_stops_the_store(tmp_path, monkeypatch):
    with swiftstore.open(tmp_path, **SIZES) as store:
        monkeypatch.setattr(os, "pwrite", raising(OSError(errno.ETIMEDOUT, "The server is gone")))
        with pytest.raises(StorageError, match="has stopped"):
            store.queue("q").put(b"x")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_timeout_anywhere_in_a_check_is_not_taken_for_damage():
    def check():
        reports.append(swiftstore.check(disk.copy()))

    disk, reports = SimDisk(), []
    with Store(disk, Settings(**TINY)) as store:
        store.queue("q").put(b"x")
    assert sum(interrupted(check, moment, TimeoutError) for moment in range(0, 900, 3)) > 50
    assert {report.sound for report in reports} == {True}


# Memory

SCARCE = """
import resource, sys, psutil, swiftstore
body = bytes(64 * 2**20)
with swiftstore.open(sys.argv[1], checkpoint_size=65536) as store:
    queue = store.queue("q")
    queue.put(b"before")
    limit = psutil.Process().memory_info().vms + int(sys.argv[2]) * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    try:
        queue.put(body)
    except MemoryError:
        queue.put(b"after")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps to the limit")
@pytest.mark.parametrize("spare_mib", [30, 110])
def test_put_without_memory_raises_and_the_store_goes_on(tmp_path, spare_mib):
    subprocess.run([sys.executable, "-c", SCARCE, tmp_path, str(spare_mib)], check=True)
    assert bodies_in(tmp_path) == {"q": [b"before", b"after"]}
