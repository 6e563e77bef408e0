"""`check`, `stats` and `inspect`."""

import contextlib
import random
import shutil
import tracemalloc

import pytest

import swiftstore
from tests.swiftstore.sample import (
    BODIES,
    SIZES,
    bodies_in,
    closed_store,
    crashed_store,
    flip,
    state_of,
)


def look(path):
    with swiftstore.inspect(path) as files:
        return files.headers(), files.page_map(), list(files.log_records()), files.log_stop()


TOOLS = pytest.mark.parametrize("tool", [swiftstore.check, swiftstore.stats, look])


@TOOLS
def test_crashed_store_is_not_recovered_by_looking(tmp_path, tool):
    path = crashed_store(tmp_path / "data")
    before = state_of(path)
    tool(path)
    assert state_of(path) == before


@TOOLS
def test_no_store_is_made_by_looking(tmp_path, tool):
    for path in (tmp_path, tmp_path / "missing"):
        with pytest.raises(swiftstore.NoStoreError):
            tool(path)
    assert not list(tmp_path.iterdir())


@TOOLS
def test_open_store_is_refused(tmp_path, tool):
    with swiftstore.open(tmp_path, **SIZES), pytest.raises(swiftstore.LockedError):
        tool(tmp_path)


def test_check_counts_what_recovery_will_show(tmp_path):
    report = swiftstore.check(crashed_store(tmp_path / "data"))
    assert (report.sound, report.last_commit) == (True, 5)
    assert report.queues == {"late": 3, "mail": 1, "orders": 40}
    assert report.notes == ["The store was not closed. Commits that opening will replay: 3"]


@pytest.mark.parametrize(
    ("name", "needle"), [("page.db", BODIES[20]), ("transaction.log", b"first late")], ids=[0, 1]
)
def test_check_names_the_damaged_file_and_place(tmp_path, name, needle):
    path = crashed_store(tmp_path / "data")
    offset = flip(path / name, needle)
    report = swiftstore.check(path)
    assert not report.sound
    assert [(each.file, each.offset <= offset) for each in report.damage] == [(name, True)]


def test_check_calls_sound_exactly_the_stores_that_open(tmp_path):
    path = crashed_store(tmp_path / "data")
    originals = {file: file.read_bytes() for file in sorted(path.iterdir())}
    chance = random.Random(1)
    verdicts = set()
    for _ in range(80):
        for file, content in originals.items():
            file.write_bytes(content)
        file, content = chance.choice(list(originals.items()))
        start = chance.randrange(0, 40_000, 2048)
        rest = chance.choice([b"", chance.randbytes(2048) + content[start + 2048 :]])
        file.write_bytes(content[:start] + rest)
        look(path)
        sound, opens = swiftstore.check(path).sound, False
        with contextlib.suppress(swiftstore.DamageError):
            opens = bodies_in(path)["orders"] == BODIES
        assert sound == opens
        verdicts.add(sound)
    assert verdicts == {True, False}


def test_stats_of_a_closed_store_agree_with_the_open_one(tmp_path):
    with swiftstore.open(closed_store(tmp_path), **SIZES) as store:
        store.queue("orders").get()
        store.checkpoint()
        live = store.statistics()
    stored = swiftstore.stats(tmp_path)
    for name in ("last_commit", "queues", "messages", "pages", "pages_used", "pages_free"):
        assert getattr(stored, name) == getattr(live, name)
    assert (stored.closed, stored.log_bytes, stored.log_syncs, stored.mean_group) == (True, 0, 3, 1)
    assert stored.cache_flushes >= 10
    assert stored.longest_checkpoint_seconds > 0


def test_stats_refuses_a_store_without_its_log(tmp_path):
    (closed_store(tmp_path) / "transaction.log").unlink()
    with pytest.raises(swiftstore.DamageError, match=r"transaction\.log.*missing"):
        swiftstore.stats(tmp_path)


def test_page_map_covers_the_file_once(tmp_path):
    _, ranges, _, _ = look(closed_store(tmp_path))
    pages = [page for each in ranges for page in range(each.first, each.first + each.count)]
    assert pages == list(range((tmp_path / "page.db").stat().st_size // 2048))
    lanes = {(each.queue, each.priority) for each in ranges if each.kind == "messages"}
    assert lanes == {("orders", 4), ("mail", 9)}


def test_page_shows_its_owner_and_whether_it_is_intact(tmp_path):
    content = (closed_store(tmp_path) / "page.db").read_bytes()
    good, bad = content.index(b"urgent") // 2048, flip(tmp_path / "page.db", BODIES[20]) // 2048
    with swiftstore.inspect(tmp_path) as files:
        pages = [files.page(number) for number in (0, good, bad)]
        with pytest.raises(swiftstore.ArgumentError, match="no page -1"):
            files.page(-1)
    assert [(page.owner.queue, page.intact) for page in pages] == [
        (None, None),
        ("mail", True),
        ("orders", False),
    ]
    assert b"urgent" in pages[1].data


def test_unreadable_header_is_shown_beside_the_others(tmp_path):
    flip(closed_store(tmp_path) / "transaction.log", b"SwStCkpt")
    headers, *_ = look(tmp_path)
    assert sorted(header.state for header in headers) == ["current", "older", "unreadable"]


def test_log_shows_where_replay_stops_and_what_lies_beyond(tmp_path):
    path = crashed_store(tmp_path / "data")
    flip(path / "transaction.log", b"second late")
    _, _, records, stop = look(path)
    assert [(record.commit, record.replayed) for record in records] == [(3, True), (5, False)]
    assert (stop.kind, stop.offset) == ("damaged", records[0].offset + records[0].size)
    assert "commit 4" in stop.reason


@pytest.mark.parametrize("tool", [swiftstore.check, swiftstore.stats])
def test_messages_of_a_crashed_log_stay_on_the_disk(tmp_path, tool):
    with swiftstore.open(tmp_path / "running", force_sync=False, checkpoint_size=2**24) as store:
        for _ in range(120):
            store.queue("q").put_many([bytes(10_000)] * 10)
        shutil.copytree(tmp_path / "running", tmp_path / "crashed")
    tracemalloc.start()
    try:
        assert tool(tmp_path / "crashed").last_commit == 120
        assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()
