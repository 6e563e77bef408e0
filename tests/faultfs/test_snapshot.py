import os
import stat
from pathlib import Path

from faultfs import processes
from faultfs.snapshot import read_tree

NOBODY = 65534


def test_owner_reads_what_it_has_locked_itself_out_of_and_leaves_it_locked(tmp_path):
    def work():
        if os.geteuid() == 0:  # root can read anything
            os.chown(".", NOBODY, NOBODY)
            os.setuid(NOBODY)
        folder = Path("folder")
        folder.mkdir()
        (folder / "lock").write_text("held")
        (folder / "lock").chmod(0o200)
        folder.chmod(0)
        tree = read_tree(Path())
        after = stat.S_IMODE(folder.stat().st_mode)
        folder.chmod(0o700)
        return tree.files(), [node.mode for _, _, node in tree.walk()], after

    ended = processes.run(work, tmp_path, timeout_seconds=60)
    assert ended.value == ({"folder/lock": b"held"}, [0, 0o200], 0), ended.failure


def test_a_second_reading_shares_the_blocks_that_are_still_the_same(tmp_path):
    (tmp_path / "f").write_bytes(b"a" * 8192)
    first = read_tree(tmp_path)
    (tmp_path / "f").write_bytes(b"a" * 4096 + b"b" * 5000)
    second = read_tree(tmp_path, like=first)
    assert second.files() == {"f": b"a" * 4096 + b"b" * 5000}
    assert second.file(second.lookup("f")).block(0) is first.file(first.lookup("f")).block(0)
