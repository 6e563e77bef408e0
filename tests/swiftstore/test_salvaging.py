import contextlib
from itertools import count

import pytest

import faultfs
import swiftstore
from faultfs.explore import PowerLoss
from faultfs.models import MODELS
from swiftstore.reader import offline
from swiftstore.tools import salvage as salvaging
from tests.swiftstore.sample import (
    BODIES,
    SIZES,
    bodies_in,
    closed_store,
    crashed_store,
    flip,
    state_of,
)

SETTINGS = swiftstore.Settings(**SIZES)


@pytest.fixture
def old(tmp_path):
    return crashed_store(tmp_path / "old")


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


def test_messages_keep_their_order_and_properties(tmp_path, new, monkeypatch):
    def properties(path):
        with swiftstore.open(path, **SIZES) as store:
            return [
                (each.body, each.priority, each.expires_at, each.delivery_count)
                for each in store.queue("orders").browse()
                if not each.possibly_delivered
            ]

    monkeypatch.setattr(offline, "_BATCH_BYTES", 2000)
    monkeypatch.setattr(salvaging, "_CHECKPOINT_BYTES", 5000)
    path = closed_store(tmp_path / "old")
    with swiftstore.open(path, **SIZES) as store:
        store.queue("orders").put(b"", priority=7, ttl=10_000)
        transaction = store.transaction()
        transaction.get_many("orders", 3)
        transaction.rollback()
    report = swiftstore.salvage(path, new, SETTINGS)
    assert (report.complete, report.copied) == (True, {"mail": 1, "orders": 41})
    assert sorted(file.name for file in new.iterdir()) == ["page.db", "transaction.log"]
    assert properties(new) == properties(path)
    assert len(properties(new)) == 41


def test_bad_page_costs_only_the_messages_on_it_and_they_are_listed(old, new):
    flip(old / "page.db", BODIES[20])
    before = state_of(old)
    report = swiftstore.salvage(old, new, SETTINGS)
    (loss,) = report.lost_messages
    lost = [BODIES[message_id // 10] for message_id in loss.ids]
    assert (report.complete, loss.queue, state_of(old)) == (False, "orders", before)
    assert BODIES[20] in lost
    assert len(lost) <= 2048 // len(BODIES[0]) + 2
    assert bodies_in(new)["orders"] == [body for body in BODIES if body not in lost]


def test_commits_beyond_a_bad_record_are_kept(old, new):
    flip(old / "transaction.log", b"second late")
    report = swiftstore.salvage(old, new, SETTINGS)
    assert (report.complete, report.lost_commits) == (False, [4])
    with swiftstore.open(new, **SIZES) as store:
        found = [(each.body, each.possibly_delivered) for each in store.queue("late").browse()]
    assert found == [(b"first late", True), (b"third late", True)]


def test_missing_log_is_never_reported_as_no_loss(old, new):
    (old / "transaction.log").unlink()
    report = swiftstore.salvage(old, new, SETTINGS)
    assert not report.complete
    assert "after 2 may be lost" in report.doubts[0]
    assert bodies_in(new) == {"mail": [b"urgent"], "orders": BODIES}


def test_missing_page_file_leaves_what_the_log_holds(old, new):
    (old / "page.db").unlink()
    report = swiftstore.salvage(old, new, SETTINGS)
    assert (report.complete, report.copied) == (False, {"late": 3})
    assert "unknown number" in report.doubts[0]


def test_foreign_files_make_no_new_store(old, new):
    for file in old.iterdir():
        file.write_bytes(b"foreign" * 2000)
    with pytest.raises(swiftstore.DamageError, match="nothing can be salvaged"):
        swiftstore.salvage(old, new)
    assert not new.exists()


def test_no_store_is_overwritten(old, new):
    for target in (old, closed_store(new)):
        before = state_of(target)
        with pytest.raises(swiftstore.StoreExistsError):
            swiftstore.salvage(old, target)
        assert state_of(target) == before
        assert swiftstore.check(target).sound


def assert_whole_or_can_be_run_again(old, disk):
    with contextlib.suppress(swiftstore.StoreExistsError):
        swiftstore.salvage(old, disk, SETTINGS)
    report = swiftstore.check(disk)
    assert (report.sound, report.queues) == (True, {"late": 3, "mail": 1, "orders": 40})


def test_power_loss_leaves_the_whole_result_or_no_store(old):
    disk = faultfs.SimDisk()
    swiftstore.salvage(old, disk, SETTINGS)
    trace = disk.trace()
    for state in PowerLoss(trace, MODELS["posix"]).explore(limit=100):
        crashed = faultfs.SimDisk(state.image)
        if len(trace.ops) in state.cuts:
            assert swiftstore.check(crashed).sound
        assert_whole_or_can_be_run_again(old, crashed)


def test_failed_write_is_a_store_error_and_leaves_nothing_behind(old):
    for skip in count():
        disk = faultfs.SimDisk()
        disk.inject(faultfs.DiskFault(kind="enospc", call="write", skip=skip, persistent=True))
        with contextlib.suppress(swiftstore.StorageError):
            swiftstore.salvage(old, disk, SETTINGS)
            break
        assert disk.names() == []
    assert skip > 5
