"""What only the Python recorder has to get right: reaching every call, and sparing real files."""

import ctypes
import fcntl
import functools
import io
import mmap
import multiprocessing
import os
import posix
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
from os import fsync, replace
from pathlib import Path

import pytest

from faultfs import InconclusiveError, SimDisk, UsageError
from faultfs.recorders.python import mounted
from tests.faultfs.recorders.recording_help import files_after, record, told


def recorded(workload, files=None, **options):
    result = record("python", workload, files, **options)
    assert (result.failure, result.gaps) == ("", [])
    return result


class Saver:
    opener = open
    rename = staticmethod(os.rename)

    def __init__(self):
        self.sync = os.fsync

    def remove(self, path, unlink=os.unlink):
        unlink(path)


def test_references_taken_before_the_recording_are_followed():
    saver, in_closure, in_partial = Saver(), os.fsync, functools.partial(os.fsync)

    def workload(root, ack, in_default=os.fsync):
        with saver.opener(root / "a", "wb") as file:
            for sync in (fsync, saver.sync, in_closure, in_partial, in_default, posix.fsync):
                sync(file)
        replace(root / "a", root / "b")
        saver.rename(root / "b", root / "c")
        saver.remove(root / "c")

    kinds = [op[0] for op in told(recorded(workload).trace)]
    assert kinds == ["create", *["fsync"] * 6, "rename", "rename", "remove"]


def test_real_files_are_read_and_modules_imported(tmp_path, monkeypatch):
    (tmp_path / "late_module.py").write_text("from os import fsync\nVALUE = 'imported'\n")
    (tmp_path / "data").write_text("real")
    monkeypatch.syspath_prepend(tmp_path)

    def workload(root, ack):
        import late_module

        ack([late_module.VALUE, (tmp_path / "data").read_text(), sorted(os.listdir(tmp_path))])
        late_module.fsync(os.open(root, os.O_RDONLY))

    assert told(recorded(workload).trace) == [
        ("ack", ["imported", "real", ["data", "late_module.py"]]),
        ("fsync", "."),
    ]


def test_changes_outside_the_root_are_seen_by_the_workload_alone(tmp_path):
    for name in ("appended", "cut", "removed", "moved"):
        (tmp_path / name).write_text(name)
    before = {path: (path.read_bytes(), path.stat().st_ctime_ns) for path in tmp_path.iterdir()}

    def workload(root, ack):
        with open(tmp_path / "appended", "a") as file:
            file.write("+")
        os.truncate(tmp_path / "cut", 1)
        os.chmod(tmp_path / "cut", 0o600)
        os.utime(tmp_path / "cut")
        (tmp_path / "removed").unlink()
        (tmp_path / "moved").rename(root / "moved")
        (root / "link").symlink_to(tmp_path / "new")
        (root / "link").write_text("new")
        ack({path.name: path.read_text() for path in tmp_path.iterdir()})

    trace = recorded(workload).trace
    assert trace.ops[-1].value == {"appended": "appended+", "cut": "c", "new": "new"}
    assert files_after(trace) == {"moved": b"moved"}
    assert before == {
        path: (path.read_bytes(), path.stat().st_ctime_ns) for path in tmp_path.iterdir()
    }


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's calls")
def test_calls_that_pyfakefs_passes_on_reach_no_real_file(tmp_path):
    def workload(root, ack):
        with io.FileIO(root / "f", "w+") as file:
            fd = file.fileno()
            os.posix_fallocate(fd, 0, 8)
            os.pwrite(fd, b"b", 1)
            os.writev(fd, [b"a"])
            with io.FileIO(fd, "w", closefd=False) as twin:
                twin.write(b"B")
            fcntl.lockf(file, fcntl.LOCK_EX)
            view = mmap.mmap(fd, 0, access=mmap.ACCESS_READ)
            os.pwritev(fd, [b"c"], 2)
            ack([os.pread(fd, 3, 0).decode(), view[:3].decode(), isinstance(file, io.FileIO)])

    bystanders = [open(tmp_path / str(number), "w+b") for number in range(20)]  # noqa: SIM115
    trace = recorded(workload).trace
    assert trace.ops[-1].value == ["aBc", "aBc", True]
    assert files_after(trace) == {"f": b"aBc" + bytes(5)}
    for file in bystanders:
        with file:
            assert file.read() == b""


LIBC = ctypes.CDLL(None)
native_open, native_read, native_write = LIBC.open, LIBC.read, LIBC.write
hidden = [os.mkdir, open]


def native_temporary_file(root):
    descriptor, path = tempfile.mkstemp()
    native_write(native_open(path.encode(), os.O_WRONLY | os.O_CREAT, 0o600), b"x", 1)
    os.close(descriptor)
    os.replace(path, root / "f")


UNSEEN = {
    "SQLite": lambda root: sqlite3.connect(root / "db"),
    "a new process": lambda root: subprocess.run(["touch", root / "f"], check=True),
    "a new process at": lambda root: multiprocessing.get_context("fork").Process().start(),
    "a new process at test": lambda root: os.system("touch f"),
    "descriptor of f": lambda root: native_write(os.open(root / "f", os.O_RDWR), b"x", 1),
    "the descriptor of f": lambda root: native_read(os.open(root / "f", 0), bytes(8), 1),
    "native code that used the root": lambda root: native_open(b"g", os.O_CREAT, 0o600),
    "native code that used f": lambda root: native_write(native_open(b"f", 1), b"x", 1),
    "that used the root": lambda root: native_open(bytes(root / "missing"), os.O_RDONLY),
    "native code that wrote": native_temporary_file,
    "native call of mkdir": lambda root: hidden[0](root / "d"),
    "native opening of f": lambda root: hidden[1](root / "f", "w"),
    "syncfs through ctypes": lambda root: ctypes.CDLL(None).syncfs,
    "socket file": lambda root: socket.socket(socket.AF_UNIX).bind("s"),
    "special file": lambda root: os.mkfifo(root / "pipe"),
    "renaming of the root": lambda root: root.rename(root.parent / "other"),
}


@pytest.mark.parametrize("words", UNSEEN)
def test_what_cannot_be_seen_is_a_gap_even_if_the_workload_hides_it(words):
    def workload(root, ack):
        try:
            UNSEEN[words](root)
        except OSError:
            ack("ignored")

    result = record("python", workload, {"f": b"data"})
    assert result.failure == ""
    assert any(words in gap and "strace" in gap for gap in result.gaps), result.gaps


def test_standard_streams_and_devices_stay_real():
    def workload(root, ack):
        for path in (os.devnull, "/dev/stderr"):
            with open(path, "w") as stream:
                stream.write("said")
        with open("/dev/zero", "rb") as zeros:
            ack([zeros.read(2).hex(), os.getcwd() == os.environ["FAULTFS_ROOT"] == str(root)])
        os._exit(3)

    result = record("python", workload)
    assert told(result.trace) == [("ack", ["0000", True])]
    assert (result.failure, result.gaps) == ("exit status 3\nsaid", [])


def test_endless_workload_is_refused_at_the_limit(monkeypatch):
    def workload(root, ack):
        while True:
            (root / "f").write_bytes(bytes(1000))

    monkeypatch.setattr("faultfs.recorders.python.run.MAX_WRITTEN_BYTES", 10_000)
    with pytest.raises(InconclusiveError, match="more than a trace may hold"):
        record("python", workload)


@pytest.mark.skipif(sys.platform != "linux" or LIBC.syscall(444, None, 0, 1) < 3, reason="Landlock")
def test_native_code_cannot_change_real_files():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        real = Path(folder, "real")
        real.write_text("precious")

        def workload(root, ack):
            ack(native_open(bytes(real), os.O_WRONLY | os.O_TRUNC))
            ack(native_open(bytes(real) + b"2", os.O_CREAT, 0o600))

        assert told(recorded(workload).trace) == [("ack", -1)] * 2
        assert (os.listdir(folder), real.read_text()) == (["real"], "precious")


def test_database_in_memory_is_no_gap():
    assert recorded(lambda root, ack: sqlite3.connect(":memory:").close()).trace.ops == ()


def test_flock_makes_threads_take_turns():
    def workload(root, ack):
        first, second = (os.open(root / "f", os.O_RDWR) for _ in range(2))
        fcntl.flock(first, fcntl.LOCK_EX)
        with pytest.raises(BlockingIOError):
            fcntl.flock(second, fcntl.LOCK_SH | fcntl.LOCK_NB)
        thread = threading.Thread(
            target=lambda: ack(fcntl.flock(second, fcntl.LOCK_EX) or "second")
        )
        thread.start()
        ack("first")
        os.close(first)
        thread.join()

    assert told(recorded(workload, {"f": b""}).trace) == [("ack", "first"), ("ack", "second")]


def test_errors_name_the_path_that_was_given():
    failure = record("python", lambda root, ack: os.rename("missing", "new")).failure
    assert failure.endswith("No such file or directory: 'missing' -> 'new'")
    assert "faultfs/recorders/python/re" not in failure


def test_command_is_refused():
    with pytest.raises(UsageError, match="--recorder strace"):
        record("python", "touch f")


def test_a_directory_of_the_setup_can_be_emptied_and_removed():
    disk = SimDisk()
    for name in ("a", "b"):
        disk.directory("d", create=True).open(name, create=True)
    with mounted(disk.recording) as mount:
        for name in ("a", "b"):
            (mount.root / "d" / name).unlink()
        (mount.root / "d").rmdir()
    assert disk.names() == []


@pytest.mark.skipif(not hasattr(fcntl, "F_OFD_SETLK"), reason="uses Linux's locks")
@pytest.mark.parametrize("opens", [1, 2])
def test_a_lock_of_an_open_file_is_granted_unless_another_could_stand_against_it(opens):
    def workload(root, ack):
        for _ in range(opens):
            fcntl.fcntl(os.open(root / "f", os.O_RDWR), fcntl.F_OFD_SETLK, bytes(32))

    assert len(record("python", workload, {"f": b""}).gaps) == opens - 1
