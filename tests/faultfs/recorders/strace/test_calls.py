"""Each call is followed. The `recorder` fixture also holds every trace to the real directory."""

import ctypes
import fcntl
import mmap
import os
import shutil
import socket
import subprocess
import sys
import threading

import pytest

from faultfs.recorders import Job
from faultfs.recorders.strace import record
from faultfs.snapshot import read_tree
from faultfs.trace.operations import Chmod, Create, Rename, Sync, Write
from faultfs.trace.tree import OUTSIDE, ROOT
from tests.faultfs.recorders.strace.traces import acked, kinds, live, only, writes

pytestmark = pytest.mark.needs("strace")

LIBC = ctypes.CDLL(None, use_errno=True)


def test_atomic_replace_is_recorded_in_order_with_its_ack(recorder):
    def workload(root, ack):
        with open(root / "tmp", "wb") as file:
            file.write(bytes(range(256)))
            file.flush()
            os.fdatasync(file.fileno())
        os.replace("tmp", root / "f")
        os.fsync(os.open(root, os.O_RDONLY))
        ack({"saved": [1, "é"]})

    recorded = recorder(workload, {"f": b"old"})
    assert kinds(recorded) == ["Create", "Write", "Sync", "Rename", "Sync", "Ack"]
    assert [(op.inode, op.kind) for op in only(recorded, Sync)] == [
        (live(recorded).lookup("f"), "fdatasync"),
        (ROOT, "fsync"),
    ]
    assert acked(recorded) == [{"saved": [1, "é"]}]


def test_offsets_follow_dups_reads_seeks_and_forks(recorder):
    def workload(root, ack):
        fd = os.open("f", os.O_RDWR)
        os.read(fd, 2)
        os.write(os.dup(fd), b"a")
        os.readv(fd, [bytearray(1)])
        os.preadv(fd, [bytearray(1)], -1, os.RWF_HIPRI)
        os.pread(fd, 3, 0)
        os.writev(os.dup2(fd, 50), [b"b", b"", b"c"])
        os.pwrite(fd, b"d", 0)
        if not os.fork():
            os.write(fd, b"e")
            os.close(fd)
            os._exit(0)
        os.wait()
        os.pwritev(fd, [b"f"], -1, os.RWF_HIPRI)
        os.lseek(fd, 5, os.SEEK_END)
        os.write(fd, b"g")

    expected = [(2, b"a"), (5, b"bc"), (0, b"d"), (7, b"e"), (8, b"f"), (15, b"g")]
    assert writes(recorder(workload, {"f": b"0123456789"})) == expected


def test_appends_land_at_the_end_however_they_are_asked_for(recorder):
    def workload(root, ack):
        os.pwrite(os.open("f", os.O_WRONLY | os.O_APPEND), b"a", 0)
        fd = os.open("f", os.O_WRONLY)
        os.pwritev(fd, [b"b"], 0, os.RWF_APPEND)
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND | os.O_SYNC)
        os.write(fd, b"c")
        fcntl.fcntl(fd, fcntl.F_SETFL, 0)
        os.pwrite(fd, b"d", 0)

    recorded = recorder(workload, {"f": b"0"})
    assert writes(recorded) == [(1, b"a"), (2, b"b"), (3, b"c"), (0, b"d")]
    assert not only(recorded, Sync)  # Linux ignores O_SYNC in F_SETFL


def test_synchronous_writes_and_whole_syncs(recorder):
    def workload(root, ack):
        os.write(os.open("f", os.O_WRONLY | os.O_SYNC), b"a")
        os.write(os.open("f", os.O_WRONLY | os.O_DSYNC), b"b")
        fd = os.open("f", os.O_WRONLY)
        os.pwritev(fd, [b"c"], 0, os.RWF_DSYNC)
        LIBC.sync_file_range(fd, ctypes.c_int64(0), ctypes.c_int64(0), 7)
        LIBC.syncfs(os.open("/proc", os.O_RDONLY))
        LIBC.syncfs(fd)

    assert [op.kind for op in only(recorder(workload, {"f": b""}), Sync)] == [*["write"] * 3, "all"]


def test_exec_closes_only_what_is_marked(recorder):
    def workload(root, ack):
        kept, closed = os.open("f", os.O_RDWR), os.open("f", os.O_RDWR)
        os.set_inheritable(kept, True)
        script = (
            f"import os; r, w = os.pipe(); os.dup2(r, {closed}); os.write(w, b'xx');"
            f"os.read({closed}, 2); os.write({kept}, b'a')"
        )
        subprocess.run([sys.executable, "-S", "-c", script], close_fds=False, check=True)
        os.write(closed, b"b")
        os.write(kept, b"c")

    assert writes(recorder(workload, {"f": b"0123"})) == [(0, b"a"), (0, b"b"), (1, b"c")]


def test_exec_from_a_second_thread(recorder):
    def workload(root, ack):
        threading.Thread(target=os.execv, args=("/bin/sh", ["sh", "-c", "echo a > f"])).start()
        threading.Event().wait()

    assert writes(recorder(workload)) == [(0, b"a\n")]


def test_paths_resolve_through_directories_links_and_proc(recorder, outside):
    def workload(root, ack):
        os.mkdir("a")
        folder = os.open("a", os.O_RDONLY)
        os.chdir("a")
        os.rename("../a", "../b")
        os.mkdir("c", dir_fd=folder)
        os.symlink("b/c", "../link")
        (outside / "door").symlink_to(root)
        (outside / "door/link/f").write_bytes(b"abc")
        os.rename(outside / "door/link/../c/f", "g", dst_dir_fd=folder)
        os.truncate(f"/proc/self/fd/{os.open('g', os.O_RDONLY)}", 2)
        os.link(f"/dev/fd/{folder}/g", "/proc/self/cwd/../h")
        os.fchdir(os.open("c", os.O_PATH))
        os.symlink("dangling", "pointer")
        os.close(os.open("pointer", os.O_CREAT))

    files = live(recorder(workload)).files()
    assert files == {"b/g": b"ab", "h": b"ab", "b/c/dangling": b""}


def test_any_name_is_followed(recorder):
    name = os.fsdecode(b'a "b", <c>\n\\x41) = 3 \xff <unfinished ...>')
    recorded = recorder(lambda root, ack: (root / name).write_bytes(b'"\n'))
    assert live(recorded).files() == {name: b'"\n'}


def test_temporary_file_is_linked_in_and_an_unlinked_one_is_still_written(recorder):
    def workload(root, ack):
        fd = os.open(root, os.O_TMPFILE | os.O_WRONLY, 0o600)
        os.write(fd, b"new")
        os.link(f"/proc/self/fd/{fd}", "new", dst_dir_fd=os.open(root, os.O_RDONLY))
        old = os.open("f", os.O_WRONLY)
        os.unlink("f")
        os.write(old, b"gone")

    recorded = recorder(workload, {"f": b""})
    assert kinds(recorded) == ["Create", "Write", "Link", "Remove", "Write"]
    assert recorded.trace.ops[0].name is None


def test_exchange_truncate_and_allocate(recorder):
    def workload(root, ack):
        assert LIBC.renameat2(-100, b"a", -100, b"b", 2) == 0
        fd = os.open("a", os.O_RDWR | os.O_TRUNC)
        os.posix_fallocate(fd, 10, 20)
        assert LIBC.fallocate(fd, 1, ctypes.c_int64(0), ctypes.c_int64(9000)) == 0
        os.ftruncate(fd, 5)

    recorded = recorder(workload, {"a": b"1", "b": b"2"})
    assert kinds(recorded) == ["Rename", "Truncate", "Allocate", "Truncate"]
    assert live(recorded).files() == {"a": bytes(5), "b": b"1"}


def test_copies_are_writes_whatever_their_source(recorder, outside):
    (outside / "source").write_bytes(b"outside")

    def workload(root, ack):
        source, target = os.open("f", os.O_RDONLY), os.open("g", os.O_WRONLY | os.O_CREAT)
        os.copy_file_range(source, target, 2)
        os.sendfile(target, source, None, 2)
        os.sendfile(target, source, 0, 1)
        os.copy_file_range(source, target, 2, offset_dst=20)
        os.sendfile(target, os.open(outside / "source", os.O_RDONLY), 3, 99)
        out, into = os.pipe()
        os.write(into, b"pipe")
        os.splice(out, target, 4, offset_dst=0)
        os.pwrite(target, b"late", 0)

    assert writes(recorder(workload, {"f": b"abcdef"})) == [
        *[(0, b"ab"), (2, b"cd"), (4, b"a"), (20, b"ef")],
        *[(5, b"side"), (0, b"pipe"), (0, b"late")],
    ]


def test_modes_follow_umask_and_chmod(recorder):
    def workload(root, ack):
        os.umask(0o027)
        os.mkdir("d")
        os.fchmod(os.open("f", os.O_CREAT, 0o666), 0o600)
        os.chmod("d", 0o700)

    recorded = recorder(workload)
    assert [op.mode for op in only(recorded, Create | Chmod)] == [0o750, 0o640, 0o600, 0o700]


def test_sockets_and_pipes_under_the_root_are_left_out(recorder):
    def workload(root, ack):
        socket.socket(socket.AF_UNIX).bind("socket")
        os.mkfifo("pipe")
        os.write(os.open("pipe", os.O_RDWR | os.O_CREAT | os.O_TRUNC), b"x")
        os.unlink("socket")
        os.rename("pipe", "f")

    assert kinds(recorder(workload, {"f": b"x"})) == ["Remove"]


def test_file_from_outside_brings_its_history_and_others_stay_out(recorder, outside):
    def workload(root, ack):
        with open(outside / "log", "wb", buffering=0) as log:
            log.write(b"noise")
            os.fsync(log.fileno())
        (outside / "new").write_bytes(b"new")
        os.rename(outside / "new", "f")

    recorded = recorder(workload)
    assert kinds(recorded) == ["Create", "Write", "Rename"]
    assert only(recorded, Rename)[0].old_directory == OUTSIDE


def test_directories_come_in_and_go_out(recorder, outside):
    (outside / "old/sub").mkdir(parents=True)
    (outside / "old/sub/f").write_bytes(b"old")

    def workload(root, ack):
        (outside / "made").mkdir()
        (outside / "made/f").write_bytes(b"made")
        os.rename(outside / "made", "made")
        os.rename(outside / "old", "old")
        os.rename("d", outside / "d")
        (outside / "d/f").write_bytes(b"away")
        os.rename(outside / "d/f", "back")

    files = live(recorder(workload, {"d/f": b""})).files()
    assert files == {"made/f": b"made", "old/sub/f": b"old", "back": b"away"}


def test_file_linked_in_starts_from_what_it_held(recorder, outside):
    (outside / "f").write_bytes(b"old")
    recorded = recorder(lambda root, ack: os.link(outside / "f", "f"))
    assert kinds(recorded) == ["Link"]
    assert live(recorded).files() == {"f": b"old"}


def test_file_copied_in_from_a_source_that_is_gone(recorder, outside):
    def workload(root, ack):
        (outside / "f").write_bytes(b"data")
        shutil.copyfile(outside / "f", "f")
        os.unlink(outside / "f")

    assert writes(recorder(workload)) == [(0, b"data")]


def test_only_maps_that_are_shared_and_writable_count(recorder):
    def workload(root, ack):
        fd = os.open("f", os.O_RDWR)
        mmap.mmap(fd, 0, flags=mmap.MAP_PRIVATE)[0] = 1
        LIBC.mmap.restype = ctypes.c_void_p
        address = LIBC.mmap(None, 10, mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(0))
        ack("read only")
        assert LIBC.mprotect(ctypes.c_void_p(address), 10, mmap.PROT_WRITE) == 0
        shared = mmap.mmap(os.open("g", os.O_RDWR), 0)
        shared[0] = 1
        shared.flush()

    recorded = recorder(workload, {"f": b"0" * 10, "g": b"0"})
    assert kinds(recorded) == ["Ack", "Map", "Map", "Write", "Sync"]


def test_threads_that_append_at_once_are_recorded_in_the_real_order(recorder):
    def workload(root, ack):
        fd = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

        def append(letter):
            for _ in range(50):
                os.write(fd, letter * 3000)

        for letter in b"abcd":
            threading.Thread(target=append, args=(bytes([letter]),)).start()

    assert len(only(recorder(workload), Write)) == 200


def passes_a_descriptor(root, ack):
    left, right = socket.socketpair()
    socket.send_fds(left, [b"x"], [os.open("f", os.O_WRONLY)])
    os.write(socket.recv_fds(right, 1, 1)[1][0], b"a")  # the directory ends as it began


def punches_a_hole(root, ack):
    assert LIBC.fallocate(os.open("f", os.O_RDWR), 3, ctypes.c_int64(9), ctypes.c_int64(9)) == 0


def replaces_the_root(root, ack):
    shutil.rmtree(root)
    root.mkdir()


@pytest.mark.parametrize(
    ("workload", "cause"),
    [
        (passes_a_descriptor, "passed over a socket"),
        (punches_a_hole, "punched"),
        (replaces_the_root, "the root itself"),
    ],
)
def test_what_cannot_be_followed_is_a_gap(recorder, workload, cause):
    assert cause in recorder(workload, {"f": b"a"}, gaps=True).gaps[0]


def test_change_that_no_call_explains_is_a_gap(outside, tmp_path):
    def workload(root, ack):
        with open(outside / "twin", "r+b") as file:
            file.write(b"b")

    root = tmp_path / "root"
    root.mkdir()
    (root / "f").write_bytes(b"a")
    os.link(root / "f", outside / "twin")
    recorded = record(Job(workload, root, read_tree(root), 120))
    assert "f differs" in recorded.gaps[0]


def test_older_file_changed_outside_and_then_moved_in_is_a_gap(recorder, outside):
    (outside / "f").write_bytes(b"old")

    def workload(root, ack):
        os.write(os.open(outside / "f", os.O_WRONLY), b"n")
        os.rename(outside / "f", "f")

    assert "earlier content is unknown" in recorder(workload, gaps=True).gaps[0]
