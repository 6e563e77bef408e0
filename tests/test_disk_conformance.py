"""What every `Disk` must do, so that a verdict on the simulated one holds for the real one."""

import errno

import pytest

import faultfs
from swiftstore.disk.real import RealDisk


@pytest.fixture(params=["real", "simulated"])
def disk(request, tmp_path):
    disk = RealDisk(tmp_path) if request.param == "real" else faultfs.SimDisk()
    yield disk
    disk.unlock()


@pytest.fixture
def file(disk):
    file = disk.open("a", create=True)
    yield file
    file.close()


def make(disk, name, content):
    file = disk.open(name, create=True)
    file.write(0, content)
    file.close()


def content_of(disk, name):
    file = disk.open(name, read_only=True)
    content = file.read(0, file.size())
    file.close()
    return content


def test_new_file_is_empty(disk, file):
    assert (file.size(), file.read(0, 10), disk.names()) == (0, b"", ["a"])


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_written_bytes_are_read_back_before_and_after_a_sync(file, kind):
    assert file.write(0, kind(b"hello")) == 5
    assert file.read(1, 3) == b"ell"
    file.sync()
    assert file.read(0, 5) == b"hello"
    assert type(file.read(0, 5)) is bytes


def test_write_copies_its_buffer(file):
    buffer = bytearray(b"old")
    file.write(0, memoryview(buffer))
    buffer[:] = b"new"
    assert file.read(0, 3) == b"old"


def test_read_is_short_only_at_the_end(file):
    content = bytes(range(251)) * 1000
    file.write(0, content)
    assert file.read(4000, 200_000) == content[4000:204_000]
    assert file.read(250_000, 5000) == content[250_000:]
    assert file.read(len(content), 1) == file.read(10**9, 1) == file.read(0, 0) == b""


def test_overwrite_across_blocks_leaves_its_neighbours(file):
    file.write(0, b"a" * 10_000)
    file.write(4090, b"b" * 10)
    assert file.read(0, 20_000) == b"a" * 4090 + b"b" * 10 + b"a" * 5900


def test_write_past_the_end_leaves_zeros(file):
    file.write(5000, b"x")
    assert file.read(0, 6000) == bytes(5000) + b"x"


def test_empty_write_changes_nothing(file):
    assert (file.write(100, b""), file.size()) == (0, 0)


def test_allocate_grows_with_zeros_and_never_shrinks(file):
    file.allocate(0)
    file.write(0, b"abc")
    file.allocate(9000)
    file.allocate(2)
    assert file.read(0, 10_000) == b"abc" + bytes(8997)


def test_truncated_bytes_do_not_come_back(file):
    file.write(0, b"abcdef")
    file.truncate(2)
    assert file.size() == 2
    file.truncate(5)
    assert file.read(0, 10) == b"ab\0\0\0"


def test_two_handles_see_one_file(disk, file):
    make(disk, "a", b"shared")
    assert file.read(0, 10) == b"shared"


def test_create_keeps_existing_content(disk):
    make(disk, "a", b"kept")
    disk.open("a", create=True).close()
    assert content_of(disk, "a") == b"kept"


@pytest.mark.parametrize(
    "change",
    [lambda f: f.write(0, b"x"), lambda f: f.truncate(0), lambda f: f.allocate(100)],
    ids=["write", "truncate", "allocate"],
)
def test_read_only_file_refuses_changes(disk, change):
    make(disk, "a", b"kept")
    file = disk.open("a", read_only=True)
    with pytest.raises(OSError, match="Errno") as raised:
        change(file)
    file.close()
    assert raised.value.errno in (errno.EBADF, errno.EINVAL)
    assert content_of(disk, "a") == b"kept"


@pytest.mark.parametrize(
    "use",
    [lambda f: f.read(0, 1), lambda f: f.write(0, b"x"), lambda f: f.sync(), lambda f: f.size()],
    ids=["read", "write", "sync", "size"],
)
def test_closed_file_refuses_use(file, use):
    file.close()
    with pytest.raises(OSError, match=rf"Errno {errno.EBADF}\b"):
        use(file)


@pytest.mark.parametrize(
    "use",
    [
        lambda d: d.open("missing"),
        lambda d: d.open("missing", read_only=True),
        lambda d: d.directory("missing"),
        lambda d: d.rename("missing", "b"),
        lambda d: d.remove("missing"),
    ],
    ids=["open", "read", "directory", "rename", "remove"],
)
def test_missing_name_is_an_error_and_is_not_made(disk, use):
    with pytest.raises(FileNotFoundError):
        use(disk)
    assert disk.names() == []


def test_names_are_sorted_and_include_directories(disk):
    make(disk, "c", b"")
    make(disk.directory("b", create=True), "inner", b"")
    make(disk, "a", b"")
    disk.sync_directory()
    assert disk.names() == ["a", "b", "c"]
    assert disk.directory("b", create=True).names() == ["inner"]


def test_rename_replaces_its_target_and_open_files_follow(disk, file):
    make(disk, "b", b"old")
    disk.rename("a", "b")
    file.write(0, b"new")
    assert (disk.names(), content_of(disk, "b")) == (["b"], b"new")


def test_renamed_directory_keeps_its_files(disk):
    make(disk.directory("old", create=True), "a", b"kept")
    disk.rename("old", "new")
    assert (disk.names(), content_of(disk.directory("new"), "a")) == (["new"], b"kept")


def test_rename_does_not_replace_a_directory_with_entries(disk):
    disk.directory("a", create=True)
    make(disk.directory("b", create=True), "inner", b"")
    with pytest.raises(OSError, match=rf"Errno ({errno.ENOTEMPTY}|{errno.EEXIST})\b"):
        disk.rename("a", "b")


def test_removed_file_stays_readable_while_open(disk, file):
    file.write(0, b"still")
    disk.remove("a")
    assert (disk.names(), file.read(0, 5)) == ([], b"still")


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.remove("a"),
        lambda d: d.rename("a", "b"),
        lambda d: (make(d, "b", b""), d.rename("b", "a")),
    ],
    ids=["removed", "moved", "replaced"],
)
def test_file_knows_when_its_name_leads_to_it_no_more(disk, file, change):
    assert file.is_in_place()
    change(disk)
    assert not file.is_in_place()


def test_file_of_a_removed_directory_is_not_in_place(disk):
    folder = disk.directory("d", create=True)
    file = folder.open("a", create=True)
    folder.remove("a")
    disk.remove("d")
    assert not file.is_in_place()
    file.close()


def test_only_an_empty_directory_is_removed(disk):
    inner = disk.directory("d", create=True)
    make(inner, "a", b"")
    with pytest.raises(OSError, match=rf"Errno {errno.ENOTEMPTY}\b"):
        disk.remove("d")
    inner.remove("a")
    disk.remove("d")
    assert disk.names() == []


@pytest.mark.parametrize("flag", [False, True])
def test_files_and_directories_are_told_apart(disk, file, flag):
    disk.directory("d", create=True)
    with pytest.raises(IsADirectoryError):
        disk.open("d", read_only=flag)
    with pytest.raises(NotADirectoryError):
        disk.directory("a", create=flag)


def test_lock_excludes_others_until_its_holder_unlocks(disk):
    first, second = disk.directory("d", create=True), disk.directory("d")
    first.lock()
    second.unlock()
    for contender in (first, second):
        with pytest.raises(BlockingIOError):
            contender.lock()
    disk.lock()
    first.unlock()
    second.lock()
    assert second.names() == []
    second.unlock()
