"""Damage at rest, as the engine and the reader of raw files meet it."""

import pytest

from faultfs import SimDisk
from swiftstore import (
    LOG_FILE,
    PAGE_BYTES,
    PAGE_FILE,
    DamageError,
    Engine,
    ForeignFileError,
    NoStoreError,
    Settings,
    StoreReader,
    VersionError,
)
from swiftstore.formats import header
from tests.swiftstore.driving import TINY, bodies, flip, numbered, overwrite, put, start, take

EXPECTED = [*numbered(6, 1500, first=1), b"a", b"b", b"c"]


@pytest.fixture
def killed():
    """A store with a checkpoint, and three synced commits in its log."""
    engine, disk = start(initial_page_size=48)
    put(engine, "q", *numbered(7, 1500))
    take(engine, "q")
    engine.checkpoint()
    for body in (b"a", b"b", b"c"):
        put(engine, "q", body)
    return disk.restart()


def records(disk):
    with StoreReader(disk) as reader:
        return list(reader.log_records())


def outcome(disk):
    """The bodies or the error of an open, which the reader must have foretold."""
    with StoreReader(disk) as reader:
        damage = reader.verify()
    try:
        found = bodies(start(disk)[0], "q")
    except DamageError as error:
        assert error.args in [each.args for each in damage]  # noqa: PT017
        return error
    assert damage == []
    return found


@pytest.mark.parametrize("name", [PAGE_FILE, LOG_FILE])
def test_any_zeroed_sector_gives_right_data_or_an_error(killed, name):
    errors = 0
    for offset in range(0, killed.open(name).size(), 512):
        disk = killed.copy()
        overwrite(disk, name, offset, bytes(512))
        result = outcome(disk)
        if isinstance(result, DamageError):
            assert result.file == name
            assert result.offset <= offset
            errors += 1
        else:
            assert result == EXPECTED
    assert errors >= 3


@pytest.mark.parametrize("name", [PAGE_FILE, LOG_FILE])
def test_missing_or_shortened_file_is_an_error(killed, name):
    for size in (None, 0, 100, 4096, 8192, killed.open(name).size() - 1):
        disk = killed.copy()
        disk.remove(name) if size is None else disk.open(name).truncate(size)
        assert outcome(disk).file == name


def test_damaged_newest_header_is_healed_from_the_log(killed):
    flip(killed, PAGE_FILE, 20)
    with StoreReader(killed) as reader:
        assert "newest header" in reader.warnings()[0]
    assert outcome(killed) == EXPECTED


def test_loss_of_both_newest_headers_is_no_step_back(killed):
    flip(killed, PAGE_FILE, 20)
    flip(killed, LOG_FILE, 4096 + 20)
    assert "headers are lost" in str(outcome(killed))


def test_record_is_not_valid_in_another_place(killed):
    *_, last = records(killed)
    first = records(killed)[0]
    overwrite(killed, LOG_FILE, first.offset, killed.open(LOG_FILE).read(last.offset, 4096))
    assert outcome(killed).offset == first.offset


def test_record_beyond_a_torn_tail_never_returns():
    engine, disk = start(initial_page_size=48, force_sync=False)
    for body in (b"a", b"b", b"c"):
        put(engine, "q", body)
    disk = disk.restart()
    flip(disk, LOG_FILE, records(disk)[1].offset + 40)
    with StoreReader(disk) as reader:
        assert reader.log_stop.kind == "torn"
        assert [record.replayed for record in reader.log_records()] == [True, False]
    engine, _ = start(disk, force_sync=False)
    put(engine, "q", b"x")
    put(engine, "q", b"y")
    assert outcome(disk.restart()) == [b"a", b"x", b"y"]


def copy_file(source, target, name):
    target.open(name).truncate(0)
    overwrite(target, name, 0, source.open(name).read(0, 10**7))


@pytest.mark.parametrize("name", [PAGE_FILE, LOG_FILE])
@pytest.mark.parametrize("of_another_store", [False, True])
def test_foreign_file_is_refused_and_left_untouched(killed, name, of_another_store):
    other = SimDisk()
    if of_another_store:
        Engine(other, Settings(**TINY), store_id=b"another store id").close()
    else:
        other.open(name, create=True).write(0, b"SQLite format 3\0" * 9000)
    copy_file(other, killed, name)
    before = killed.snapshot().digest()
    assert isinstance(outcome(killed), ForeignFileError)
    assert killed.snapshot().digest() == before


@pytest.mark.parametrize("name", [PAGE_FILE, LOG_FILE])
def test_old_copy_of_one_file_is_refused(killed, name):
    old = killed.copy()
    start(killed)[0].close()
    copy_file(old, killed, name)
    assert outcome(killed).file == name


def test_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(header, "FORMAT_VERSION", 2)
        engine, disk = start()
        engine.close()
    with pytest.raises(VersionError, match="version is 2"):
        start(disk)


def test_directory_without_a_store_is_not_an_empty_store():
    with pytest.raises(NoStoreError):
        Engine(SimDisk(), Settings())
    with pytest.raises(NoStoreError):
        StoreReader(SimDisk())


@pytest.mark.parametrize("size", [16, 300, 5000])
def test_one_bad_page_costs_only_the_messages_on_it(size):
    expected = numbered(60_000 // (size + 24), size)
    engine, disk = start(cache_min_size=64, cache_max_size=64)
    put(engine, "q", *expected, expires_at=1e12)
    engine.close()
    with StoreReader(disk) as reader:
        pages = [(page, owner.kind) for owner in reader.owners() for page in owner.pages]
    lost_in_all = set()
    for page, kind in pages:
        copy = disk.copy()
        overwrite(copy, PAGE_FILE, page * PAGE_BYTES, b"\xa5" * PAGE_BYTES)
        with StoreReader(copy) as reader:
            found = {message.id // 10: message.body for message in reader.messages("q")}
            lost = [each // 10 for loss in reader.losses for each in loss.ids]
            assert reader.catalog_complete
        assert sorted([*found, *lost]) == list(range(len(expected)))
        assert all(body == expected[position] for position, body in found.items())
        assert len(lost) <= (PAGE_BYTES // size + 2 if kind == "messages" else 0)
        lost_in_all.update(lost)
    assert len(lost_in_all) == len(expected)


def test_reader_can_go_past_a_lost_record():
    engine, disk = start(initial_page_size=48)
    for body in (b"lost", b"taken", b"kept"):
        put(engine, "q", body)
    take(engine, "q", 2)
    flip(disk, LOG_FILE, records(disk)[0].offset)
    with StoreReader(disk, past_gaps=True) as reader:
        assert (reader.log_stop.kind, reader.lost_commits) == ("damaged", [1])
        assert [message.body for message in reader.messages("q")] == [b"kept"]
