import errno
import fcntl
import os
import stat
import sys

import pytest
from pyfakefs import helpers

from swiftstore.disk.real import RealDisk


@pytest.fixture
def fake(fs, monkeypatch):
    """A fake file system, used by a user who is not root.

    pyfakefs hands these calls to the real system with its own descriptors, which would write into
    some unrelated real file.
    """

    def pread(fd, length, offset):
        os.lseek(fd, offset, os.SEEK_SET)
        return os.read(fd, length)

    def pwrite(fd, data, offset):
        os.lseek(fd, offset, os.SEEK_SET)
        return os.write(fd, bytes(data))

    def posix_fallocate(fd, offset, length):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    for call in (pread, pwrite, posix_fallocate):
        monkeypatch.setattr(os, call.__name__, call, raising=False)
    fs.create_dir("/data", perm_bits=0o777, apply_umask=False)
    helpers.set_uid(1000)
    helpers.set_gid(1000)
    yield fs
    helpers.reset_ids()


@pytest.fixture
def file(tmp_path):
    file = RealDisk(tmp_path).open("a", create=True)
    yield file
    file.close()


@pytest.mark.parametrize(
    ("path", "create", "error"),
    [
        ("/data/missing", False, FileNotFoundError),
        ("", True, FileNotFoundError),
        ("/data/file", False, NotADirectoryError),
        ("/data/file", True, NotADirectoryError),
        ("/data/file/store", True, NotADirectoryError),
        ("/data/closed/store", True, PermissionError),
    ],
)
def test_bad_path_is_named_and_nothing_is_made(fake, path, create, error):
    fake.create_file("/data/file")
    fake.create_dir("/data/closed", perm_bits=0o555)
    with pytest.raises(error) as raised:
        RealDisk(path, create=create)
    assert path.startswith(raised.value.filename)
    assert (sorted(os.listdir("/data")), os.listdir("/data/closed")) == (["closed", "file"], [])


def test_write_protected_file_opens_only_for_reading(fake):
    fake.create_file("/data/a", contents="kept", st_mode=stat.S_IFREG | 0o444)
    with pytest.raises(PermissionError, match="/data/a"):
        RealDisk("/data").open("a")
    assert RealDisk("/data").open("a", read_only=True).read(0, 9) == b"kept"


def test_full_disk_fails_a_write_with_the_path(fake):
    fake.set_disk_usage(100)
    with pytest.raises(OSError, match=rf"Errno {errno.ENOSPC}\].*/data/a"):
        RealDisk("/data").open("a", create=True).write(0, bytes(101))


def test_full_disk_fails_an_allocation_with_the_path(fake):
    fake.set_disk_usage(100)
    with pytest.raises(OSError, match=rf"Errno {errno.ENOSPC}\].*/data/a"):
        RealDisk("/data").open("a", create=True).allocate(101)


def test_failed_allocation_gives_its_space_back(file, monkeypatch):
    def run_out_half_way(fd, offset, length):
        os.ftruncate(fd, length // 2)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", run_out_half_way, raising=False)
    file.write(0, b"kept")
    with pytest.raises(OSError, match="No space"):
        file.allocate(1000)
    assert file.read(0, 9) == b"kept"


def test_hopeless_allocation_does_not_fill_the_disk_first(fake, monkeypatch):
    tried = []
    monkeypatch.setattr(os, "posix_fallocate", lambda *call: tried.append(call))
    fake.set_disk_usage(2**16)
    with pytest.raises(OSError, match=rf"Errno {errno.ENOSPC}\].*/data/a"):
        RealDisk("/data").open("a", create=True).allocate(2**17)
    assert not tried


def test_linked_file_grows_by_the_room_on_its_own_disk(tmp_path, monkeypatch):
    def statvfs(path):
        free_blocks = 100 if os.path.samefile(path, tmp_path / "on the large disk") else 0
        return os.statvfs_result((4096, 4096, 100, free_blocks, free_blocks, 0, 0, 0, 0, 255))

    monkeypatch.setattr(os, "statvfs", statvfs)
    (tmp_path / "on the large disk").touch()
    (tmp_path / "a").symlink_to("on the large disk")
    file = RealDisk(tmp_path).open("a")
    file.allocate(1000)
    assert file.size() == 1000
    file.close()


def test_file_grows_after_its_path_is_out_of_reach(file, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied", path)

    monkeypatch.setattr(os, "statvfs", refuse)
    file.allocate(1000)
    assert file.size() == 1000


def test_allocation_leaves_the_old_blocks_alone(file, monkeypatch):
    ranges = []
    monkeypatch.setattr(os, "posix_fallocate", lambda fd, *span: ranges.append(span), raising=False)
    file.write(0, bytes(8192))
    file.allocate(4096)
    file.allocate(12288)
    assert ranges == [(8192, 4096)]


def test_allocation_writes_zeros_where_space_cannot_be_reserved(fake):
    file = RealDisk("/data").open("a", create=True)
    file.write(0, b"kept")
    file.allocate(10)
    assert file.read(0, 99) == b"kept" + bytes(6)


def test_short_writes_and_reads_are_finished(file, monkeypatch):
    pwrite, pread = os.pwrite, os.pread
    monkeypatch.setattr(os, "pwrite", lambda fd, data, offset: pwrite(fd, data[:3], offset))
    monkeypatch.setattr(os, "pread", lambda fd, length, offset: pread(fd, min(length, 2), offset))
    assert file.write(1, b"0123456789") == 10
    assert file.read(0, 99) == b"\x000123456789"


def test_write_that_makes_no_progress_fails(file, monkeypatch):
    monkeypatch.setattr(os, "pwrite", lambda *_: 0)
    with pytest.raises(OSError, match="no more bytes"):
        file.write(0, b"x")


@pytest.fixture
def synced(monkeypatch):
    inodes = []
    monkeypatch.setattr(sys, "platform", "linux")
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, lambda fd: inodes.append(os.fstat(fd).st_ino), raising=False)
    return inodes


def test_each_new_directory_is_made_durable(tmp_path, synced):
    RealDisk(tmp_path / "a" / "b", create=True)
    assert synced[-2:] == [tmp_path.stat().st_ino, (tmp_path / "a").stat().st_ino]


def test_directory_that_a_killed_process_left_is_made_durable(tmp_path, synced):
    (tmp_path / "a").mkdir()
    RealDisk(tmp_path / "a", create=True)
    assert synced == [tmp_path.stat().st_ino]


def test_syncs_reach_the_file_and_the_directory(tmp_path, file, synced):
    file.sync()
    RealDisk(tmp_path).sync_directory()
    assert synced == [(tmp_path / "a").stat().st_ino, tmp_path.stat().st_ino]


@pytest.mark.parametrize(("code", "plain_syncs"), [(0, 0), (errno.ENOTSUP, 1), (errno.EIO, 0)])
def test_macos_flushes_the_drive_and_never_retries(file, synced, monkeypatch, code, plain_syncs):
    commands = []

    def control(fd, command):
        commands.append(command)
        if code:
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    if code == errno.EIO:
        with pytest.raises(OSError, match=file.path):
            file.sync()
    else:
        file.sync()
    assert (commands, len(synced)) == ([51], plain_syncs)


def test_only_the_owner_can_read_what_is_made(tmp_path):
    RealDisk(tmp_path / "a", create=True).directory("b", create=True).open("c", create=True).close()
    assert [path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")] == [0, 0, 0]


def test_disk_stays_put_when_the_working_directory_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    disk = RealDisk("a", create=True)
    monkeypatch.chdir("a")
    disk.open("b", create=True).close()
    assert (tmp_path / "a" / "b").exists()


def test_named_pipe_is_refused_without_hanging(tmp_path):
    os.mkfifo(tmp_path / "a")
    with pytest.raises(OSError, match="Not a regular file"):
        RealDisk(tmp_path).open("a", read_only=True)


def test_forked_child_cannot_release_its_parents_lock(tmp_path):
    disk = RealDisk(tmp_path)
    disk.lock()
    if not (child := os.fork()):
        try:
            disk.unlock()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    with pytest.raises(BlockingIOError):
        RealDisk(tmp_path).lock()
    disk.unlock()


def test_lock_ends_with_its_holder_though_a_child_lives_on(tmp_path):
    (started, start), (finished, finish) = os.pipe(), os.pipe()
    if not (holder := os.fork()):
        try:
            RealDisk(tmp_path).lock()
            if not os.fork():
                os.close(finish)
                os.write(start, b".")
                os.read(finished, 1)
        finally:
            os._exit(0)
    os.close(start)
    try:
        assert os.read(started, 1) == b"."
        os.waitpid(holder, 0)
        disk = RealDisk(tmp_path)
        disk.lock()
        disk.unlock()
    finally:
        for fd in (started, finished, finish):
            os.close(fd)
