"""The error faults hit each eligible call under the root, and nothing else."""

import errno
import os
import shutil
import tempfile
import threading

import pytest

from faultfs.trace.operations import Evict, Sync
from tests.faultfs.recorders.strace.traces import acked, kinds, live, only

pytestmark = pytest.mark.needs("strace")


@pytest.fixture
def sweep(recorder):
    """A run for each call that one fault can hit, in the variants that are `wanted`."""

    def run(workload, fault, files=None, wanted=lambda variant: True):
        runs = {}
        for injection in recorder(workload, files, plan=frozenset([fault])).injections:
            if wanted(variant := injection.variant):
                recorded = recorder(workload, files, injection=injection, may_fail=True)
                assert recorded.injected, injection
                how = " short" * bool(variant.stored_bytes) + " evicts" * variant.evicts
                runs[injection.call + how] = recorded
        return runs

    return run


def two_bytes(variant):
    return variant.stored_bytes == 2


def stays_full(variant):
    return variant.persistent and variant.stored_bytes < 2


def outcome(function, *args):
    try:
        return function(*args)
    except OSError as error:
        return errno.errorcode[error.errno]


def test_short_write_happens_once(sweep):
    def workload(root, ack):
        fd = os.open("f", os.O_WRONLY)
        ack([os.write(fd, b"abcde"), os.write(fd, b"f"), os.writev(fd, [b"g", b"hij"])])

    runs = sweep(workload, "short", {"f": b"0123456789AB"}, two_bytes)
    assert {call: (acked(run), live(run).files()["f"]) for call, run in runs.items()} == {
        "write 1 of f short": ([[2, 1, 4]], b"abfghij789AB"),
        "writev 1 of f short": ([[5, 1, 2]], b"abcdefgh89AB"),
    }


def test_short_copy_is_finished_by_a_careful_program(sweep):
    runs = sweep(lambda root, ack: shutil.copyfile("f", "g"), "short", {"f": b"abcd"}, two_bytes)
    (run,) = runs.values()
    assert kinds(run) == ["Create", "Write", "Write"]
    assert live(run).files()["g"] == b"abcd"


def test_full_disk_fails_later_writes_in_all_threads_but_only_under_the_root(sweep, outside):
    def workload(root, ack):
        fd = os.open("f", os.O_WRONLY)
        ack(outcome(os.mkdir, "d"))
        ack(outcome(os.write, fd, b"abcd"))
        thread = threading.Thread(target=lambda: ack(outcome(os.pwrite, fd, b"e", 9)))
        thread.start()
        thread.join()
        os.ftruncate(fd, 20)
        (outside / "log").write_bytes(bytes(100))

    runs = sweep(workload, "enospc", {"f": b""}, stays_full)
    assert not any(run.failure for run in runs.values())
    assert [acked(run) for run in runs.values()] == [
        ["ENOSPC", "ENOSPC", "ENOSPC"],
        [None, "ENOSPC", "ENOSPC"],
        [None, 1, "ENOSPC"],
        [None, 4, "ENOSPC"],
    ]


def test_eio_fails_one_open_read_or_change(sweep):
    def workload(root, ack):
        fd = os.open("f", os.O_RDWR)
        ack([outcome(os.read, fd, 0) == "EIO" for _ in range(2)])
        os.fsync(fd)
        ack(outcome(os.unlink, "f"))

    runs = sweep(workload, "eio", {"f": b"a"})
    assert [acked(run) for run in runs.values()] == [
        [],
        [[True, False], None],
        [[False, True], None],
        [[False, False], "EIO"],
    ]


def test_child_processes_are_hit_and_their_lines_are_never_lost(sweep):
    script = "for f in a b; do /bin/echo x > $f && echo $f || echo failed; done"
    assert {
        call: acked(run) for call, run in sweep(script, "enospc", None, stays_full).items()
    } == {
        "openat 1 of a": ["failed", "failed"],
        "write 1 of a": ["failed", "failed"],
        "write 1 of a short": ["failed", "failed"],
        "openat 1 of b": ["a", "failed"],
        "write 1 of b": ["a", "failed"],
        "write 1 of b short": ["a", "failed"],
    }


def test_call_on_a_random_name_is_found_again(sweep):
    def workload(root, ack):
        for _ in range(2):
            ack(os.write(tempfile.mkstemp(dir=root)[0], b"ab"))

    assert [acked(run) for run in sweep(workload, "short").values()] == [[1, 2], [2, 1]]


def test_failed_sync_keeps_or_evicts_what_it_strands(sweep):
    def workload(root, ack):
        fd = os.open("f", os.O_RDWR)
        os.pwrite(fd, b"newer", 0)
        os.fchmod(fd, 0o444)
        ack([outcome(os.fsync, fd), os.pread(fd, 9, 0).decode()])

    kept, evicted = sweep(workload, "fsync", {"f": b"old"}).values()
    assert acked(kept) == [["EIO", "newer"]]
    assert acked(evicted) == [["EIO", "old\0\0"]]
    assert [op.failed for op in only(kept, Sync) + only(evicted, Sync)] == [True, True]
    assert (len(only(kept, Evict)), len(only(evicted, Evict))) == (0, 1)
