"""Random calls must give the same results, errors and files in memory as on a real directory."""

import fcntl
import os
import stat
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from faultfs.recorders.python import mounted
from faultfs.snapshot import differences, read_tree
from faultfs.trace.recording import Recording

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="compares with Linux's errors")

paths = st.sampled_from(["a", "b", "A", "d", "e", "d/a", "d/e", "e/a", "d/e/a", "d/../a", "a/b"])
slots, sizes = st.integers(0, 2), st.sampled_from([0, 1, 5, 4096, 5000, 9000])
flags = st.builds(
    lambda access, more: access | sum(more),
    st.sampled_from([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR, getattr(os, "O_PATH", 0)]),
    st.sets(
        st.sampled_from(
            [os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_DIRECTORY]
        )
    ),
)
modes = st.sampled_from(["rb", "wb", "ab", "r+b", "w+b", "a+b", "xb"])


def call(names, *arguments):
    return st.tuples(st.sampled_from(names.split()), *arguments)


calls = st.one_of(
    call("mkdir rmdir unlink readlink listdir stat lstat", paths),
    call("rename link symlink", paths, paths),
    call("truncate", paths, sizes),
    call("open", slots, paths, flags),
    call("write read ftruncate", slots, sizes),
    call("pwrite pread posix_fallocate", slots, sizes, sizes),
    call("lseek", slots, sizes, st.integers(0, 2)),
    call("dup sendfile", slots, slots),
    call("fsync fdatasync", slots),
    call("fchmod", slots, st.sampled_from([0o600, 0o755])),
    call(
        "pwritev", slots, sizes, st.sampled_from([-1, 0, 3]), st.sampled_from([0, 2, 16, 1 << 20])
    ),
    call("F_SETFL", slots, st.sampled_from([0, os.O_APPEND, os.O_SYNC])),
    call("copy_file_range", slots, slots, sizes, *[st.none() | sizes] * 2),
    call("file", slots, paths, modes),
    call("file.write file.read file.seek file.truncate", slots, sizes),
)


class Player:
    def __init__(self, root):
        self.root = root
        (root / "d").mkdir()
        (root / "a").write_bytes(b"start")
        self.opened = [os.open(root / "a", os.O_RDWR) for _ in range(3)]
        self.fds = list(self.opened)
        self.files = [open(root / "a", "r+b") for _ in range(3)]  # noqa: SIM115

    def play(self, script):
        results = []
        for number, (name, *arguments) in enumerate(script):
            try:
                results.append(self.step(name, bytes([65 + number]), *arguments))
            except OSError as error:
                results.append((type(error), error.errno))
        for file in self.files:
            file.close()
        for fd in self.opened:
            os.close(fd)
        return results

    def step(self, name, byte, first, *rest):
        if name == "symlink":
            return os.symlink(first, f"{self.root}/{rest[0]}")
        if isinstance(first, str):
            rest = [f"{self.root}/{each}" if isinstance(each, str) else each for each in rest]
            return summary(getattr(os, name)(f"{self.root}/{first}", *rest))
        if name in ("open", "dup"):
            if name == "dup":
                self.opened.append(os.dup(self.fds[rest[0]]))
            else:
                self.opened.append(os.open(f"{self.root}/{rest[0]}", rest[1]))
            self.fds[first] = self.opened[-1]
            return None
        if name == "file":
            self.files.append(self.files[first])
            self.files[first] = open(f"{self.root}/{rest[0]}", rest[1])  # noqa: SIM115
            return self.files[first].mode, self.files[first].tell()
        if name == "sendfile":
            with open(self.root / "source", "w+b", buffering=0) as source:
                source.write(byte * 100)
                sent = os.sendfile(self.fds[first], source.fileno(), rest[0], 50)
                return sent, source.tell()
        if name == "lseek" and stat.S_ISDIR(os.fstat(self.fds[first]).st_mode):
            return None  # each file system has its own idea of where a directory ends
        if name in ("copy_file_range", "pwritev") and not hasattr(os, "copy_file_range"):
            return None  # this Python was built for an older C library
        if name == "F_SETFL":
            fcntl.fcntl(self.fds[first], fcntl.F_SETFL, *rest)
            return fcntl.fcntl(self.fds[first], fcntl.F_GETFL) & (os.O_APPEND | os.O_SYNC)
        if name == "copy_file_range":
            rest = (self.fds[rest[0]], *rest[1:])
        if name == "pwritev":
            rest = ([byte * rest[0]], *rest[1:])
        if name.endswith("write"):
            rest = (byte * rest[0], *rest[1:])
        if name.startswith("file."):
            return getattr(self.files[first], name[5:])(*rest)
        return getattr(os, name)(self.fds[first], *rest)


def summary(result):
    if isinstance(result, os.stat_result):
        return result.st_mode, stat.S_ISDIR(result.st_mode) or (result.st_size, result.st_nlink)
    return sorted(result) if isinstance(result, list) else result


@settings(max_examples=int(os.environ.get("FAULTFS_TEST_EXAMPLES", "100")))
@given(st.lists(calls, min_size=10, max_size=30))
@example([("open", 1, "a", os.O_WRONLY | os.O_APPEND), ("sendfile", 1, 0)])
def test_calls_behave_as_on_a_real_directory(script):
    recording = Recording()
    with mounted(recording) as mount:
        results = Player(mount.root).play(script)
    with tempfile.TemporaryDirectory() as folder:
        assert results == Player(Path(folder)).play(script)
        assert differences(recording.live, read_tree(Path(folder))) == []
    assert mount.gaps == []
