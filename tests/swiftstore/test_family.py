"""A backup removes old generations, so it must know which ones are its own."""

import os
import shutil

import pytest

import swiftstore
from tests.swiftstore.driving import TINY
from tests.swiftstore.sample import state_of


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def back_up(path):
    with swiftstore.open(path, **TINY) as store:
        store.queue("q").put(b"x")
        return store.backup("backups", keep=1)


def users_directory(path):
    path.mkdir()
    (path / "dump.sql").write_text("precious")


def another_stores_backup(path):
    (path.parent / back_up("other")).rename(path)


def opened_backup(path):
    (path.parent / back_up("store")).rename(path)
    swiftstore.open(path, **TINY).close()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (users_directory, "is not a backup"),
        (lambda path: path.write_text("precious"), "is not a backup"),
        (another_stores_backup, "belongs to another store"),
        (opened_backup, "has been opened"),
    ],
)
def test_backup_removes_nothing_but_its_own_generations(tmp_path, make, reason):
    def files():
        return {path: path.read_bytes() for path in backups.rglob("*") if path.is_file()}

    backups = tmp_path / "backups"
    backups.mkdir()
    make(backups / "backup-20240101")
    before = files()
    with pytest.raises(swiftstore.StoreExistsError, match=f"backup-20240101 in .* {reason}"):
        back_up("store")
    assert files() == before


def test_restored_and_salvaged_stores_go_on_with_the_same_backups():
    back_up("store")
    shutil.rmtree("store")
    swiftstore.restore("backups", "restored")
    back_up("restored")
    swiftstore.salvage("restored", "salvaged", swiftstore.Settings(**TINY))
    back_up("salvaged")
    assert swiftstore.generations("backups") == ["backup-000003"]


def test_ruined_generation_does_not_stop_the_backups(tmp_path):
    for path in (tmp_path / "backups" / back_up("store")).iterdir():
        path.write_bytes(b"garbage")
    assert [back_up("store")] == swiftstore.generations("backups")


@pytest.mark.parametrize("name", ["backup-000001", "backup-incomplete"])
def test_generation_that_is_a_link_goes_without_its_target(tmp_path, name):
    archive = (tmp_path / "backups" / back_up("store")).rename(tmp_path / "archive")
    (archive / "notes.txt").write_text("precious")
    (tmp_path / "backups" / name).symlink_to(archive)
    before = state_of(archive)
    assert [back_up("store")] == os.listdir("backups")
    assert state_of(archive) == before


def test_link_that_leads_nowhere_does_not_stop_the_backups(tmp_path):
    back_up("store")
    (tmp_path / "backups" / "backup-000002").symlink_to("unmounted")
    assert [back_up("store")] == os.listdir("backups")


def test_users_files_in_a_generation_outlast_it_and_stop_no_backup(tmp_path):
    for _ in range(3):
        generation = tmp_path / "backups" / back_up("store")
        users_directory(generation / "folder")
        (generation / "notes.txt").write_text("precious")
    assert sorted(os.listdir("backups")) == ["backup-000003", "not-a-backup-1", "not-a-backup-2"]
    assert sorted(os.listdir("backups/not-a-backup-1")) == ["folder", "notes.txt"]
    assert os.listdir("backups/not-a-backup-1/folder") == ["dump.sql"]
