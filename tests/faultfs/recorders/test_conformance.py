"""One suite for every recorder: the same calls must leave the same trace.

The first part speaks the `Disk` protocol, which all three can record. The second uses Python's own
file functions, which the simulated disk does not offer.
"""

import ast
import atexit
import contextlib
import errno
import os
import shutil
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from faultfs.explore import PowerLoss
from faultfs.faults import ERRORS, Variant
from faultfs.models import MODELS
from faultfs.recorders import Unavailable
from faultfs.recorders.simdisk import DiskFault, SimDisk
from faultfs.trace.operations import Ack
from swiftstore import RealDisk
from tests.faultfs.recorders.recording_help import (
    acks,
    attempt,
    files_after,
    record,
    told,
    trace_of,
    tree_of,
    with_each,
)

PROGRAM_RECORDERS = ["python", pytest.param("strace", marks=pytest.mark.needs("strace"))]
linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's calls")


@pytest.fixture(params=PROGRAM_RECORDERS)
def recorder(request):
    return request.param


@pytest.fixture(params=["simdisk", *PROGRAM_RECORDERS])
def on_disk(request):
    """Records `work(disk, ack)`. With a fault, the last call that it can hit meets it."""

    def simulated(work, files=None, fault=None):
        disk = SimDisk(tree_of(files or {}), sites=True)
        if fault:
            disk.inject(DiskFault(fault, "sync" if fault == "fsync" else "write"))
        work(disk, lambda value: disk.recording.emit(Ack(value)))
        return disk.trace()

    def real(work, files=None, fault=None):
        def workload(root, ack):
            work(RealDisk(root), ack)

        if not fault:
            return trace_of(request.param, workload, files)
        planned = record(request.param, workload, files, plan=frozenset([fault])).injections
        variant = Variant(2 if fault == "short" else 0)
        last = [injection for injection in planned if injection.variant == variant][-1]
        return trace_of(request.param, workload, files, injection=last)

    return simulated if request.param == "simdisk" else real


def test_safe_replacement(on_disk):
    def work(disk, ack):
        file = disk.open("new", create=True)
        file.write(0, b"new")
        file.sync()
        disk.rename("new", "f")
        disk.sync_directory()
        ack({"saved": [1]})

    trace = on_disk(work, {"f": b"old"})
    assert [op if op[0] != "fdatasync" else ("fsync", op[1]) for op in told(trace)] == [
        ("create", "f", "file"),
        ("write", "f", 0, b"new"),
        ("fsync", "f"),
        ("rename", ".", ".", "f"),
        ("fsync", "."),
        ("ack", {"saved": [1]}),
    ]
    assert all(op.site for op in trace.ops[:-1])
    states = PowerLoss(trace, MODELS["posix"]).explore()
    assert {state.image.files()["f"] for state in states} == {b"old", b"new"}


def test_sizes_holes_and_reads(on_disk):
    def work(disk, ack):
        file = disk.open("f")
        file.write(5000, b"far")
        file.allocate(8192)
        file.truncate(5002)
        ack([file.size(), file.read(4999, 10).hex()])

    trace = on_disk(work, {"f": b"old"})
    assert told(trace) == [
        ("write", "f", 5000, b"far"),
        ("allocate", "f", 8192),
        ("truncate", "f", 5002),
        ("ack", [5002, b"\0fa".hex()]),
    ]


def test_open_file_follows_its_inode(on_disk):
    def work(disk, ack):
        file = disk.open("f")
        disk.rename("f", "g")
        disk.open("f", create=True)
        file.write(0, b"N")
        disk.remove("g")
        file.write(1, b"E")
        disk.directory("d", create=True).open("h", create=True).write(0, b"h")

    trace = on_disk(work, {"f": b"old"})
    assert [op for op in told(trace) if op[0] == "write"] == [
        ("write", "g", 0, b"N"),
        ("write", "g", 1, b"E"),
        ("write", "d/h", 0, b"h"),
    ]
    assert files_after(trace) == {"f": b"", "d/h": b"h"}


def test_failed_calls_leave_no_operation(on_disk):
    def work(disk, ack):
        for call in (disk.open, disk.remove, lambda name: disk.rename(name, "f")):
            with contextlib.suppress(FileNotFoundError):
                ack(call("missing"))

    assert on_disk(work, {"f": b"old"}).ops == ()


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (
            "short",
            [("write", "f", 0, b"ab"), ("write", "f", 2, b"cde"), ("ack", 5), ("fdatasync", "f")],
        ),
        ("enospc", [("ack", "ENOSPC")]),
        ("eio", [("ack", "EIO")]),
        (
            "fsync",
            [("write", "f", 0, b"abcde"), ("ack", 5), ("failed fdatasync", "f"), ("ack", "EIO")],
        ),
    ],
)
@linux
def test_error_faults(on_disk, fault, expected):
    def work(disk, ack):
        file = disk.open("f")
        try:
            stored = file.write(0, b"abcde")
            ack(stored + file.write(stored, b"abcde"[stored:]))
            file.sync()
        except OSError as error:
            ack(errno.errorcode[error.errno])

    assert told(on_disk(work, {"f": b""}, fault)) == expected


def test_buffered_data_reaches_the_trace_when_python_writes_it(recorder):
    def workload(root, ack):
        with open(root / "f", "w") as file:
            file.write("held")
            os.fsync(file)
            ack(1)
        with open(root / "f", "ab", buffering=16) as file:
            file.write(b"a" * 10)
            file.write(b"b" * 10)
            ack(2)
        with open(root / "f", "r+", buffering=1) as file:
            file.write("line\n")
            ack(3)

    assert told(trace_of(recorder, workload, {"f": b"old"})) == [
        ("truncate", "f", 0),
        ("fsync", "f"),
        ("ack", 1),
        ("write", "f", 0, b"held"),
        ("write", "f", 4, b"a" * 10),
        ("ack", 2),
        ("write", "f", 14, b"b" * 10),
        ("write", "f", 0, b"line\n"),
        ("ack", 3),
    ]


@pytest.mark.needs("strace")
def test_default_buffers_split_writes_alike():
    def workload(root, ack):
        for mode, unit in (("wb", b"x"), ("w", "x"), ("r+b", b"y")):
            with open(root / "f", mode) as file:
                for size in (100, 3000, 3000, 10000, 1, 140_000, 5):
                    ack(file.write(unit * size))

    assert told(trace_of("python", workload)) == told(trace_of("strace", workload))


def test_descriptors_share_offsets_and_obey_their_flags(recorder):
    def workload(root, ack):
        first = os.open(root / "f", os.O_RDWR)
        second = os.dup(first)
        os.read(first, 1)
        os.write(second, b"1")
        os.writev(first, [b"2", b"3"])
        os.write(os.open(root / "f", os.O_WRONLY | os.O_APPEND | os.O_DSYNC), b"4")
        os.sync()

    assert told(trace_of(recorder, workload, {"f": b"abcdef"})) == [
        ("write", "f", 1, b"1"),
        ("write", "f", 2, b"23"),
        ("write", "f", 6, b"4"),
        ("dsync", "f"),
        ("sync",),
    ]


def test_paths_resolve_through_links_and_directories(recorder):
    def workload(root, ack):
        os.makedirs("a/b")
        os.symlink("a/b", "link")
        (root / "link/../up").write_text("up")
        os.chdir("a")
        folder = os.open("b", os.O_RDONLY)
        os.rename(root / "a/b", root / "c")
        os.link("up", "twin", dst_dir_fd=folder)
        (root / "c/twin").write_text("both")

    assert files_after(trace_of(recorder, workload)) == {"a/up": b"both", "c/twin": b"both"}


def test_shutil(recorder):
    def workload(root, ack):
        (root / "d/e").mkdir(parents=True)
        shutil.copy2(root / "f", root / "d/e")
        shutil.copy(__file__, root / "d/real")
        shutil.copytree(root / "d", root / "copy")
        shutil.move(root / "f", root / "copy/moved")
        shutil.rmtree(root / "d")

    with open(__file__, "rb") as file:
        expected = {"copy/e/f": b"data", "copy/moved": b"data", "copy/real": file.read()}
    assert files_after(trace_of(recorder, workload, {"f": b"data"})) == expected


def test_file_from_outside_brings_its_unsynced_writes(recorder):
    def workload(root, ack):
        with tempfile.TemporaryDirectory() as folder:
            with open(f"{folder}/unrelated", "wb") as file:
                os.fsync(file)
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(b"new")
            os.replace(file.name, root / "f")

    trace = trace_of(recorder, workload, {"f": b"old"})
    assert not any(op[0] == "fsync" for op in told(trace))
    states = PowerLoss(trace, MODELS["ext4"]).explore()
    assert {state.image.files()["f"] for state in states} >= {b"old", b"", b"new"}


@linux
def test_unnamed_file_can_be_linked_in(recorder):
    def workload(root, ack):
        descriptor = os.open(root, os.O_TMPFILE | os.O_WRONLY)
        os.write(descriptor, b"data")
        os.link(f"/proc/self/fd/{descriptor}", "f", dst_dir_fd=os.open(root, os.O_RDONLY))

    assert told(trace_of(recorder, workload)) == [
        ("create", "f", "file"),
        ("write", "f", 0, b"data"),
        ("link", "f"),
    ]


def test_threads_keep_their_own_order_and_lines(recorder):
    def workload(root, ack):
        def append(name):
            for number in range(5):
                with open(root / name, "a") as file:
                    file.write(str(number))
                ack(name)

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(append, "abc"))

    trace = trace_of(recorder, workload)
    for name in "abc":
        kinds = [op[0] for op in told(trace) if op[1] == name]
        assert kinds == ["create", *["write", "ack"] * 5]
    assert files_after(trace) == dict.fromkeys("abc", b"01234")
    sites = {op.site.partition(":")[0] for op in trace.ops if not isinstance(op, Ack)}
    assert sites == {"test_conformance.py"}


def test_site_of_a_sync_is_the_caller_of_a_helper_that_only_syncs(recorder):
    def sync(path):
        os.fsync(os.open(path, os.O_RDONLY))

    def save(fd):
        os.write(fd, b"new")
        os.fsync(fd)

    def workload(root, ack):
        sync(root)
        save(os.open(root / "f", os.O_WRONLY))

    lines = [int(op.site.partition(":")[2]) for op in trace_of(recorder, workload, {"f": b""}).ops]
    assert [line - sync.__code__.co_firstlineno for line in lines] == [8, 4, 5]


def test_formatting_a_traceback_is_none_of_the_workloads_io(recorder):
    def workload(root, ack):
        try:
            with open(root / "missing"):
                pass
        except OSError:
            ack("FileNotFoundError" in traceback.format_exc())
        for source in ("a = (", "1 / 0"):
            with contextlib.suppress(SyntaxError):
                ast.parse(source)
        with open(root / "missing"):
            pass

    result = record(recorder, workload)
    assert (told(result.trace), result.gaps) == ([("ack", True)], [])


@pytest.mark.skipif(sys.version_info < (3, 14), reason="pathlib learned to copy in Python 3.14")
def test_pathlib_copies_and_moves(recorder):
    def workload(root, ack):
        (root / "d").mkdir()
        (root / "f").copy(root / "d/g", preserve_metadata=True)
        (root / "d").copy(root / "e").move_into(root / "d")

    expected = dict.fromkeys(["f", "d/g", "d/e/g"], b"old")
    assert files_after(trace_of(recorder, workload, {"f": b"old"})) == expected


def test_work_after_the_function_returns_is_recorded(recorder):
    def workload(root, ack):
        def late():
            threading.main_thread().join()
            (root / "thread").write_text("t")

        threading.Thread(target=late).start()
        atexit.register((root / "atexit").write_text, "a")

    assert files_after(trace_of(recorder, workload)) == {"thread": b"t", "atexit": b"a"}


def test_sudden_exit_keeps_the_trace_and_loses_buffers(recorder):
    def workload(root, ack):
        with open(root / "f", "w") as file:
            file.write("buffered")
            ack(1)
            os._exit(0)

    result = record(recorder, workload)
    assert "before the function returned" in result.failure
    assert told(result.trace) == [("create", "f", "file"), ("ack", 1)]


def test_failure_shows_the_workloads_line(recorder):
    result = record(recorder, lambda root, ack: (root / "missing").read_text())
    assert "FileNotFoundError" in result.failure
    assert "test_conformance.py" in result.failure


def test_full_disk_stays_full_for_writes_or_space_comes_back(recorder):
    def workload(root, ack):
        fd = os.open(root / "f", os.O_WRONLY)
        attempt(ack, (root / "d").mkdir, *(partial(os.write, fd, d) for d in (b"ab", b"c", b"d")))

    results = with_each(recorder, "enospc", workload, {"f": b""})
    assert {
        (each.variant.persistent, acks(result), files_after(result.trace)["f"], result.injected_at)
        for each, result in results.items()
    } == {
        (True, "ENOSPC ENOSPC ENOSPC ENOSPC", b"", 0),
        (True, "ok ENOSPC ENOSPC ENOSPC", b"", 2),
        (True, "ok ok ENOSPC ENOSPC", b"a", 2),
        (True, "ok ok ENOSPC ENOSPC", b"ab", 4),
        (True, "ok ok ok ENOSPC", b"abc", 6),
        (False, "ENOSPC ok ok ok", b"abcd", 0),
        (False, "ok ENOSPC ok ok", b"cd", 2),
        (False, "ok ok ENOSPC ok", b"ad", 2),
        (False, "ok ok ENOSPC ok", b"abd", 4),
        (False, "ok ok ok ENOSPC", b"abc", 6),
    }


def test_short_write_stops_at_each_count(recorder):
    def workload(root, ack):
        (root.parent / "outside").write_text("is not counted in the cut")
        ack(os.pwrite(os.open(root / "f", os.O_WRONLY), b"x" * 10_000, 96))

    results = with_each(recorder, "short", workload, {"f": b""}).values()
    assert [(told(result.trace), result.injected_at) for result in results] == [
        ([("write", "f", 96, b"x" * count), ("ack", count)], 0) for count in (4000, 5000, 1, 9999)
    ]


@linux
def test_failed_fallocate_can_leave_a_part(recorder):
    def workload(root, ack):
        fd = os.open(root / "f", os.O_WRONLY)
        attempt(ack, lambda: os.posix_fallocate(fd, 0, 20_000))
        ack(str(os.fstat(fd).st_size))

    results = with_each(recorder, "enospc", workload, {"f": b""}).values()
    assert {(acks(result), len(files_after(result.trace)["f"])) for result in results} == {
        (f"ENOSPC {size}", size) for size in (0, 4096, 10_000)
    }


def test_at_capacity_files_grow_only_into_freed_space(recorder):
    def workload(root, ack):
        fd = os.open(root / "f", os.O_WRONLY)
        grow = partial(os.pwrite, fd, b"g" * 9000, 4096)
        attempt(ack, lambda: os.pwrite(fd, b"new", 0), grow, lambda: os.pwrite(fd, b"over", 0))
        attempt(ack, lambda: os.ftruncate(fd, 5000), (root / "spare").unlink, grow)

    result, _ = with_each(recorder, "capacity", workload, {"f": b"old", "spare": b"s"}).values()
    assert acks(result) == "ok ENOSPC ok ENOSPC ok ok"
    assert files_after(result.trace) == {"f": b"over".ljust(4096, b"\0") + b"g" * 4096}


def test_calls_that_are_made_alike_share_a_place(recorder):
    def workload(root, ack):
        for number in range(6):
            (root / f"log{number}").write_text("entry")
        (root / "index").write_text("entry")

    injections = record(recorder, workload, plan=frozenset(ERRORS)).injections
    assert [injections[index] for index in range(len(injections))] == list(injections)
    places = {each.file: each.place for each in injections if each.fault == "short"}
    assert len({places[f"log{number}"] for number in range(1, 6)}) == 1
    assert len({places["log0"], places["log1"], places["index"]}) == 3


def test_changes_outside_the_root_are_listed(recorder, tmp_path):
    for name in ("appended", "removed", "moved", "read", "opened"):
        (tmp_path / name).write_text("old")
    time.sleep(0.03)  # the clock of files must move on

    def workload(root, ack):
        with open(tmp_path / "appended", "a") as file, open(tmp_path / "opened", "a"):
            file.write((tmp_path / "read").read_text())
        (tmp_path / "created").touch()
        (tmp_path / "removed").unlink()
        (tmp_path / "moved").rename(tmp_path / "arrived")
        (tmp_path / "__pycache__").mkdir()
        for path in (root / "f", tmp_path / "__pycache__/m.pyc", os.devnull, tempfile.mktemp()):
            Path(path).write_text("new")

    names = ["appended", "arrived", "created", "moved", "removed"]
    assert record(recorder, workload).changed_outside == [str(tmp_path / name) for name in names]


def test_python_records_a_function_where_strace_is_missing(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert record("", lambda root, ack: ack(1)).recorder == "python"
    with pytest.raises(Unavailable):
        record("", "true")


def test_io_error_hits_each_open_read_and_change_once(recorder):
    def workload(root, ack):
        fds = []
        attempt(ack, lambda: fds.append(os.open(root / "f", os.O_RDWR)))
        for fd in fds:
            attempt(ack, lambda fd=fd: os.read(fd, 1), lambda fd=fd: os.ftruncate(fd, 0))
            attempt(ack, (root / "f").unlink)

    results = with_each(recorder, "eio", workload, {"f": b"old"}).values()
    assert sorted(map(acks, results)) == ["EIO", "ok EIO ok ok", "ok ok EIO ok", "ok ok ok EIO"]


def test_stranded_data_is_still_read_unless_it_is_evicted(recorder):
    def workload(root, ack):
        fd = os.open(root / "f", os.O_RDWR)
        os.write(fd, b"new!")
        attempt(ack, lambda: os.fsync(fd))
        ack(os.pread(fd, 9, 0).decode())

    results = with_each(recorder, "fsync", workload, {"f": b"old"})
    assert {injection.variant.evicts: acks(result) for injection, result in results.items()} == {
        False: "EIO new!",
        True: "EIO old\0",
    }
