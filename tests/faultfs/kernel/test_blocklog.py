"""The images that a power cut can make of a disk's log."""

from random import Random

from faultfs.kernel import logging_disk
from faultfs.kernel.blocklog import images
from faultfs.kernel.logging_disk import STALE, LoggingDisk


def logged(*events):
    disk = LoggingDisk()
    disk.start_log()
    for event in events:
        disk.flush() if event == "flush" else disk.write(*event)
    return disk, disk.stop_log()


def contents(disk, log, untorn=()):
    """The first two blocks of each image, and the last position at which it can be left."""
    for image in images(log, frozenset(untorn), Random(0)):
        disk.load(image)
        yield disk.read(0, 4096), disk.read(4096, 4096), image.latest


A, B = b"a" * 4096, b"b" * 4096


def test_writes_between_flushes_survive_in_any_combination():
    found = {image[:2] for image in contents(*logged((0, A), (4096, B)), untorn=(0, 1))}
    assert found == {(STALE, STALE), (A, STALE), (STALE, B), (A, B)}


def test_a_flush_keeps_what_came_before_it():
    found = set(contents(*logged((0, A), "flush", (4096, B)), untorn=(0, 1)))
    assert (STALE, B) not in {image[:2] for image in found}
    assert {latest for first, _, latest in found if first == STALE} == {1}
    assert (A, STALE, 3) in found


def test_writes_tear_at_sectors_except_in_a_superblock():
    found = list(contents(*logged((0, A + B)), untorn=[0]))
    assert {first for first, _, _ in found} == {STALE, A}
    sectors = [{second[at : at + 512] for at in range(0, 4096, 512)} for _, second, _ in found]
    assert {B[:512], STALE[:512]} in sectors
    assert set().union(*sectors) == {B[:512], STALE[:512]}


def test_a_write_of_one_sector_does_not_bring_its_neighbours_along():
    found = {image[0][:1024] for image in contents(*logged((0, A[:512]), (512, B[:512])))}
    assert STALE[:512] + B[:512] in found


def test_a_log_past_its_limit_is_refused_and_not_cut_short(monkeypatch):
    monkeypatch.setattr(logging_disk, "MAX_LOG_BYTES", 8192)
    assert logged((0, A))[1] is not None
    assert logged((0, A * 3))[1] is None
