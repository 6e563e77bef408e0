import errno

import msgspec
import pytest

from faultfs import Crashed, DiskFault, SimDisk
from faultfs.explore import PowerLoss, evict
from faultfs.faults import ERRORS, FAULTS
from faultfs.models import MODELS
from faultfs.recorders.simdisk import disk_faults
from faultfs.trace.operations import Create, Sync, Write
from faultfs.trace.tree import BLOCK


def code_of(call, *args, **keywords):
    try:
        call(*args, **keywords)
    except OSError as error:
        return error.errno
    return None


@pytest.fixture
def disk():
    return SimDisk()


@pytest.fixture
def file(disk):
    return disk.open("a", create=True)


def test_subdirectories_share_one_trace(disk):
    inner = disk.directory("d", create=True).open("a", create=True)
    inner.write(0, b"x")
    inner.sync()
    assert [type(op) for op in disk.trace().ops] == [Create, Create, Write, Sync]
    assert disk.snapshot().files() == {"d/a": b"x"}


def test_a_write_keeps_the_bytes_of_its_moment(disk, file):
    buffer = bytearray(b"old")
    file.write(0, buffer)
    buffer[:] = b"new"
    assert disk.trace().ops[-1].data == b"old"


def test_sites_are_noted_only_when_asked():
    for sites in (False, True):
        disk = SimDisk(sites=sites)
        disk.open("a", create=True).sync()
        assert [op.site.startswith("test_simdisk.py:") for op in disk.trace().ops] == [sites] * 2


@pytest.mark.parametrize("operations", range(4))
def test_it_can_be_cut_before_any_operation(disk, operations):
    def work():
        file = disk.open("a", create=True)
        file.write(0, b"x")
        file.sync()
        disk.rename("a", "b")

    disk.crash_after(operations)
    with pytest.raises(Crashed):
        work()
    assert len(disk.trace().ops) == operations


def test_what_a_dead_process_had_open_stays_dead(disk, file):
    file.write(0, b"x")
    disk.lock()
    reborn = disk.restart()
    for use in (file.size, file.sync, lambda: file.write(0, b"y"), disk.names):
        with pytest.raises(Crashed):
            use()
    reborn.lock()
    assert reborn.open("a").read(0, 9) == b"x"


def test_use_after_close_is_rejected(file):
    file.close()
    assert code_of(file.read, 0, 1) == code_of(file.write, 0, b"x") == errno.EBADF


@pytest.mark.parametrize(("persistent", "last"), [(False, None), (True, errno.EIO)])
def test_an_error_comes_at_the_chosen_call_once_or_from_then_on(disk, file, persistent, last):
    disk.inject(DiskFault("eio", "write", skip=1, persistent=persistent))
    assert [code_of(file.write, at, b"x") for at in range(3)] == [None, errno.EIO, last]
    assert file.read(0, 9) == (b"x" if persistent else b"x\0x")


def test_a_read_can_fail(disk, file):
    disk.inject(DiskFault("eio", "read"))
    assert [code_of(file.write, 0, b"x"), code_of(file.read, 0, 1)] == [None, errno.EIO]


def test_a_short_write_stores_its_first_half(disk, file):
    disk.inject(DiskFault("short"))
    assert (file.write(0, b"abcde"), file.read(0, 9)) == (2, b"ab")


def test_a_disk_that_fills_in_a_write_refuses_all_that_needs_space(disk, file):
    disk.inject(DiskFault("enospc", persistent=True, half_first=True))
    assert file.write(0, b"abcd") == 2
    assert code_of(file.write, 2, b"cd") == errno.ENOSPC
    assert code_of(disk.open, "b", create=True) == errno.ENOSPC
    assert code_of(disk.remove, "a") is None


def test_a_full_disk_can_stop_a_write_at_any_count_and_then_have_space_again(disk, file):
    disk.inject(DiskFault("enospc", stored_bytes=3))
    assert file.write(0, b"abcd") == 3
    assert [code_of(file.write, 3, b"d") for _ in range(2)] == [errno.ENOSPC, None]


def test_a_failed_allocation_leaves_its_part_once(disk, file):
    disk.inject(DiskFault("enospc", "allocate", persistent=True, stored_bytes=BLOCK))
    assert [code_of(file.allocate, 4 * BLOCK) for _ in range(2)] == [errno.ENOSPC] * 2
    assert file.size() == BLOCK


def test_a_failed_sync_can_evict_at_once(disk, file):
    file.write(0, b"new")
    disk.inject(DiskFault("fsync", "sync", evicts=True))
    assert (code_of(file.sync), file.read(0, 9)) == (errno.EIO, bytes(3))


@pytest.mark.parametrize("kind", ERRORS)
def test_each_listed_fault_hits_the_call_that_it_was_listed_for(kind):
    def work(disk):
        file = disk.open("f", create=True)
        file.write(0, bytes(5000))
        file.allocate(5 * BLOCK)
        file.write(5 * BLOCK, b"tail")
        file.sync()

    work(plain := SimDisk())
    log = plain.injector.log
    faults = [(i, fault) for i in range(len(log)) for fault in disk_faults(kind, log, i)]
    assert len(faults) == sum(len(list(FAULTS[kind].variants(call))) for call in log) > 0
    for index, fault in faults:
        disk = SimDisk()
        disk.inject(fault)
        code_of(work, disk)
        assert disk.trace().ops[:index] == plain.trace().ops[:index], fault
        assert disk.trace().ops[index : index + 1] != plain.trace().ops[index : index + 1], fault


def test_a_fault_as_the_first_case_format_stored_it_still_loads(disk, file):
    disk.inject(msgspec.json.decode('{"kind": "enospc", "half_first": true}', type=DiskFault))
    assert (file.write(0, b"abcd"), code_of(file.write, 2, b"cd")) == (2, errno.ENOSPC)


def test_capacity_limits_growth_but_not_overwriting():
    disk = SimDisk(capacity_bytes=2 * BLOCK)
    one, two = disk.open("one", create=True), disk.open("two", create=True)
    one.allocate(BLOCK)
    assert two.write(0, bytes(3 * BLOCK)) == BLOCK
    assert code_of(two.write, BLOCK, b"x") == code_of(one.allocate, 2 * BLOCK) == errno.ENOSPC
    assert one.write(0, bytes(BLOCK)) == BLOCK
    disk.remove("one")
    assert two.write(BLOCK, b"x") == 1


def test_what_a_failed_sync_strands_is_read_until_it_is_evicted(disk, file):
    file.write(0, b"old")
    file.sync()
    disk.sync_directory()
    file.write(0, b"new")
    disk.inject(DiskFault("fsync", "sync"))
    assert [code_of(file.sync), code_of(file.sync)] == [errno.EIO, None]
    space = PowerLoss(disk.trace(), MODELS["ext4"])
    left = {state.image.files()["a"] for state in space.explore(start=len(disk.trace().ops))}
    assert left == {b"old", b"new"}
    file = disk.restart().open("a")
    assert file.read(0, 3) == b"new"
    evict(disk.recording)
    assert file.read(0, 3) == b"old"


def test_faults_print_and_refuse_a_call_that_they_cannot_hit():
    assert str(DiskFault("eio", "read", 2, True)) == "read 3 gives EIO, from then on"
    with pytest.raises(ValueError, match="short cannot hit read"):
        DiskFault("short", "read")


def test_a_site_passes_over_a_wrapper_of_the_same_call():
    disk = SimDisk(sites=True)
    file = disk.open("log", create=True)

    def write(self, offset, data):
        file.write(offset, data)

    def append():
        write(None, 0, b"x")

    append()
    line = append.__code__.co_firstlineno + 1
    assert disk.trace().ops[-1].site.split(", ")[0].endswith(f".py:{line}")
