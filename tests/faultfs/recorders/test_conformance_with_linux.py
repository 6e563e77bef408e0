"""The recorders must agree with Linux where a call does less, or more, than it seems to."""

import ctypes
import fcntl
import mmap
import os
import resource
import stat
import struct
import subprocess
import sys
import threading
from functools import partial

import pytest

from faultfs import recorders
from faultfs.faults import Variant
from faultfs.recorders.linux import MS_SYNC, RWF_APPEND, RWF_DSYNC
from faultfs.recorders.modes import ACCESS_ACL, DEFAULT_ACL
from faultfs.snapshot import read_tree
from faultfs.trace.operations import Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import BLOCK
from tests.faultfs.recorders.recording_help import (
    acks,
    attempt,
    files_after,
    record,
    told,
    trace_of,
    with_each,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's calls")
strace = pytest.mark.needs("strace")
both = pytest.mark.parametrize("recorder", ["python", pytest.param("strace", marks=strace)])

MS_ASYNC = 1


def brief(trace):
    """With only the first byte of each block that was stored through a map."""
    return [(*op[:3], op[3][:1]) if op[0] == "store" else op for op in told(trace)]


def compiled(folder, source):
    subprocess.run(
        ["cc", "-x", "c", "-o", folder / "a.out", "-"], input=source.encode(), check=True
    )
    return str(folder / "a.out")


@both
def test_descriptors_of_the_wrong_mode_change_and_sync_nothing(recorder):
    def workload(root, ack):
        path = os.open(root / "f", os.O_PATH | os.O_WRONLY | os.O_TRUNC)
        attempt(ack, *(partial(sync, path) for sync in (os.fsync, os.fdatasync)))
        attempt(ack, lambda: os.fsync(os.open(root, os.O_PATH)), lambda: os.fchmod(path, 0o600))
        for fd in (path, os.open(root / "f", os.O_RDONLY)):
            attempt(ack, partial(os.write, fd, b"x"), partial(os.ftruncate, fd, 0))
            attempt(ack, partial(os.posix_fallocate, fd, 0, 9), partial(mmap.mmap, fd, 0))

    result = record(recorder, workload, {"f": b"old"})
    assert acks(result) == "EBADF " * 8 + "EBADF EINVAL EBADF EACCES"
    assert {op[0] for op in told(result.trace)} == {"ack"}


@both
@pytest.mark.skipif(not hasattr(os, "copy_file_range"), reason="this build of Python lacks it")
def test_flags_decide_where_a_write_lands_and_whether_it_syncs(recorder):
    def workload(root, ack):
        fd = os.open(root / "f", os.O_RDWR)
        fcntl.fcntl(os.dup(fd), fcntl.F_SETFL, os.O_APPEND | os.O_SYNC)
        os.pwrite(fd, b"1", 0)
        fcntl.fcntl(fd, fcntl.F_SETFL, 0)
        os.pwritev(fd, [b"2"], 0, RWF_APPEND)
        os.pwritev(fd, [b"3"], -1, RWF_DSYNC)
        os.pwritev(fd, [b""], 0, RWF_DSYNC)
        os.copy_file_range(fd, os.open(root / "g", os.O_WRONLY | os.O_DSYNC), 2, None, 1)
        os.write(fd, b"4")
        os.ftruncate(os.open(root / "g", os.O_WRONLY | os.O_SYNC), 1)

    assert told(trace_of(recorder, workload, {"f": b"abc", "g": b"g"})) == [
        ("write", "f", 3, b"1"),
        ("write", "f", 4, b"2"),
        ("write", "f", 0, b"3"),
        ("dsync", "f"),
        ("write", "g", 1, b"bc"),
        ("dsync", "g"),
        ("write", "f", 3, b"4"),
        ("truncate", "g", 1),
    ]


@both
def test_a_removed_or_exclusive_file_cannot_be_linked_in(recorder):
    def workload(root, ack):
        folder, removed = os.open(root, os.O_RDONLY), os.open(root / "f", os.O_RDWR)
        os.unlink(root / "f")
        for fd in (removed, os.open(root, os.O_TMPFILE | os.O_EXCL | os.O_WRONLY)):
            attempt(ack, partial(os.link, f"/proc/self/fd/{fd}", "g", dst_dir_fd=folder))

    assert acks(record(recorder, workload, {"f": b""})) == "ENOENT ENOENT"


def acl(mode):
    entries = zip((0x01, 0x04, 0x20), (mode >> 6, mode >> 3 & 7, mode & 7), strict=True)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each, -1) for each in entries)


@both
def test_modes_follow_the_umask_and_access_control_lists(recorder, tmp_path):
    def workload(root, ack):
        os.umask(0o077)
        for folder in ("by_umask", "by_setup/d", "by_acl"):
            os.mkdir(root / folder, 0o6777)
        os.setxattr(root / "by_acl", DEFAULT_ACL, acl(0o751))
        os.setxattr(os.open(root / "f", os.O_CREAT), ACCESS_ACL, acl(0o750))
        for folder in ("by_umask", "by_setup/d", "by_acl"):
            os.open(root / folder / "f", os.O_CREAT, 0o775)
        ack({str(p.relative_to(root)): stat.S_IMODE(p.stat().st_mode) for p in root.rglob("*")})
        for folder in ("by_umask", "by_setup/d", "by_acl"):  # so the end cannot show them
            os.unlink(root / folder / "f")
        os.unlink(root / "f")

    (root := tmp_path / "root").mkdir()
    (root / "by_setup").mkdir()
    (root / "by_setup").chmod(0o2755)
    os.setxattr(root / "by_setup", DEFAULT_ACL, acl(0o774))
    trace = recorders.record(recorders.Job(workload, root, read_tree(root), 60), recorder).trace
    modes = {path: node.mode for path, _, node in Recording(trace.base, trace.ops[:-4]).live.walk()}
    assert [modes] == trace.acked(len(trace.ops))
    assert modes == {"by_setup": 0o2755, "by_setup/d": 0o2774, "by_setup/d/f": 0o774} | {
        "by_umask": 0o700, "by_umask/f": 0o700, "by_acl": 0o700, "by_acl/f": 0o751, "f": 0o750,
    }  # fmt: skip


@strace
def test_mode_that_linux_changes_in_passing_is_taken_from_the_real_file():
    trace = trace_of("strace", ": > f; chmod 4755 f; chown $(id -u) f")
    assert [node.mode for _, _, node in Recording(trace.base, trace.ops).live.walk()] == [0o755]


@both
def test_stores_through_a_map_are_writes_before_the_next_call(recorder):
    def workload(root, ack):
        fd = os.open(root / "f", os.O_RDWR)
        view, second = (
            mmap.mmap(fd, 0),
            mmap.mmap(os.open(root / "f", os.O_RDWR), BLOCK, offset=BLOCK),
        )
        view[BLOCK], view[0] = b"ba"
        ack(chr(second[0]))
        second[0] = ord("c")
        second.flush()
        os.pwrite(fd, b"w", 0)
        view[0] = ord("a")
        view.flush(0, 1)
        os.close(fd)
        view[0] = ord("z")

    trace = trace_of(recorder, workload, {"f": b"o" * 2 * BLOCK})
    assert brief(trace) == [
        ("map", "f"),
        ("store", "f", 0, b"a"),
        ("store", "f", BLOCK, b"b"),
        ("ack", "b"),
        ("store", "f", BLOCK, b"c"),
        ("msync", "f", BLOCK, 2 * BLOCK),
        ("write", "f", 0, b"w"),
        ("store", "f", 0, b"a"),
        ("msync", "f", 0, BLOCK),
        ("store", "f", 0, b"z"),
    ]
    assert [op.midway for op in trace.ops if isinstance(op, Write)] == [True] + [False] * 5


@both
def test_a_map_is_followed_as_it_grows_and_after_it_is_closed_and_renamed(recorder):
    def workload(root, ack):
        with open(root / "t", "w+b") as file:
            file.truncate(1)
            view = mmap.mmap(file.fileno(), 0)
        view.resize(1 << 30)
        view[1 << 29] = ord("a")
        view.close()
        os.rename(root / "t", root / "f")

    assert brief(trace_of(recorder, workload))[3:] == [
        ("truncate", "f", 1 << 30),
        ("store", "f", 1 << 29, b"a"),
        ("rename", ".", ".", "f"),
    ]


@both
def test_a_private_map_stores_and_syncs_nothing(recorder):
    def workload(root, ack):
        view = mmap.mmap(os.open(root / "f", os.O_RDWR), 0, flags=mmap.MAP_PRIVATE)
        view[0] = 0
        view.flush()

    assert trace_of(recorder, workload, {"f": b"old"}).ops == ()


@strace
def test_threads_that_store_and_sync_at_once_each_have_their_block_forced():
    def workload(root, ack):
        view = mmap.mmap(os.open("f", os.O_RDWR), 0)

        def count(block):
            for number in range(1, 20):
                view[block * BLOCK] = number
                view.flush(block * BLOCK, 1)
                ack([block, number])

        for block in range(3):
            threading.Thread(target=count, args=(block,)).start()

    trace = trace_of("strace", workload, {"f": bytes(3 * BLOCK)})
    stored, synced = {}, {}
    for index, (op, words) in enumerate(zip(trace.ops, told(trace), strict=True)):
        if words[0] == "store":
            stored[op.offset // BLOCK, op.data[0]] = index
        elif words[0] == "msync":
            synced[op.span[0] // BLOCK] = op.began or index
        elif words[0] == "ack":
            assert stored[tuple(op.value)] < synced[op.value[0]]
    assert len(stored) == 3 * 19


@strace
def test_calls_that_succeed_and_sync_nothing():
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p

    def msync(open_flags, flags, length=BLOCK):
        fd = os.open("f", open_flags)
        address = libc.mmap(None, BLOCK, mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(0))
        assert libc.msync(ctypes.c_void_p(address), length, flags) == 0

    def workload(root, ack):
        msync(os.O_RDONLY, MS_SYNC)
        msync(os.O_RDWR, MS_ASYNC)
        msync(os.O_RDWR, MS_SYNC, length=0)
        whole = ctypes.c_int64(0)
        assert libc.sync_file_range(os.open("f", os.O_RDWR), whole, whole, 7) == 0
        for elsewhere in (libc.memfd_create(b"m", 0), os.pipe()[0], os.open("/proc", os.O_RDONLY)):
            assert libc.syncfs(elsewhere) == 0
        ack("nothing so far")
        msync(os.O_RDWR, MS_SYNC)

    trace = trace_of("strace", workload, {"f": b"old"})
    assert told(trace) == [("ack", "nothing so far"), ("msync", "f", 0, BLOCK)]


@pytest.mark.needs("strace", "cc")
def test_a_short_sendfile_returns_its_count_and_raises_no_signal(tmp_path):
    program = compiled(
        tmp_path,
        """#include <fcntl.h>
        #include <stdio.h>
        #include <sys/sendfile.h>
        int main(void) {
            int in = open("f", O_RDONLY), out = open("g", O_WRONLY | O_CREAT, 0644);
            off_t at = 1;
            long first = sendfile(out, in, &at, 99), second = sendfile(out, in, 0, 99);
            printf("%ld %ld %ld\\n", first, (long)at, second);
        }""",
    )
    results = with_each("strace", "short", f"{program} && :", {"f": b"abc"}).values()
    assert [(acks(result), files_after(result.trace)["g"]) for result in results] == [
        ("1 2 3", b"babc"),
        ("2 3 1", b"bca"),
        ("2 3 2", b"bcab"),
    ]


@strace
def test_an_injection_leaves_no_mark_on_the_process_or_its_children():
    def workload(root, ack):
        os.write(os.open("f", os.O_WRONLY), b"ab")
        ack(resource.getrlimit(resource.RLIMIT_FSIZE))
        marks = "SigBlk|SigIgn|SigPnd|Max file size" + "|NoNewPrivs" * (os.geteuid() == 0)
        grep = ["grep", "-hE", marks, "/proc/self/status", "/proc/self/limits"]
        ack(subprocess.check_output(grep, text=True))

    (short,) = with_each("strace", "short", workload, {"f": b""}).values()
    assert told(short.trace) == [
        ("write", "f", 0, b"a"),
        *told(trace_of("strace", workload, {"f": b""}))[1:],
    ]


@pytest.mark.needs("strace", "cc")
@pytest.mark.parametrize("flags", ["0", "SA_RESTART"])
def test_a_call_that_a_signal_fails_only_because_it_is_held_is_a_gap(tmp_path, flags):
    program = compiled(
        tmp_path,
        """#include <fcntl.h>
        #include <signal.h>
        #include <sys/time.h>
        #include <unistd.h>
        static volatile int ticks;
        static void tick(int signal) { ticks++; }
        int main(void) {
            int fd = open("f", O_WRONLY);
            sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = FLAGS}, 0);
            for (int n = 0; n < 40; n++) {
                setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 20 + 10 * n}}, 0);
                write(fd, &n, sizeof n);
            }
        }""".replace("FLAGS", flags),
    )
    injections = record("strace", program, {"f": b""}, plan=frozenset(["short"])).injections
    result = record("strace", program, {"f": b""}, injection=injections[0])
    assert injections[0].variant == Variant(2)
    whole = len(result.trace.ops) == 40
    assert whole != any("EINTR" in gap for gap in result.gaps)
    assert whole or flags == "0"


@strace
def test_io_uring_is_refused_so_that_a_program_falls_back():
    def workload(root, ack):
        libc = ctypes.CDLL(None, use_errno=True)
        ack([libc.syscall(425, 8, ctypes.create_string_buffer(120)), ctypes.get_errno()])

    result = record("strace", workload)
    assert (told(result.trace), result.gaps) == ([("ack", [-1, 38])], [])
    assert "io_uring" in result.notes[0]


@strace
def test_lines_that_are_spliced_to_the_terminal_are_acknowledged_in_their_place():
    splice = f"{sys.executable} -Sc 'import os; os.splice(0, 1, 99)'"
    script = f"printf o; : > a; printf 'ne\\ntwo\\nth' | {splice}; : > b; echo ree; printf last"
    assert [op[1] for op in told(trace_of("strace", script))] == [
        "a",
        "one",
        "two",
        "b",
        "three",
        "last",
    ]
