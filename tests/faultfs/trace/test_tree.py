import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faultfs.engine.case import Case, Entry, pack, unpack
from faultfs.errors import UsageError
from faultfs.report.schema import Finding
from faultfs.snapshot import differences, read_tree, write_tree
from faultfs.trace.tree import File

sizes = st.sampled_from([0, 1, 4095, 4096, 4097, 9000, 300_000])


@given(st.lists(st.tuples(sizes, st.none() | sizes, st.binary(min_size=1, max_size=1))))
def test_a_file_reads_and_hashes_as_its_bytes_and_copies_are_independent(edits):
    file, plain, copies = File(), bytearray(), []
    for offset, length, byte in edits:
        if length is None:
            file.truncate(offset)
            plain = plain[:offset].ljust(offset, b"\0")
        elif length:
            file.write(offset, byte * length)
            plain = plain.ljust(offset, b"\0")
            plain[offset : offset + length] = byte * length
        copies.append((file.copy(), bytes(plain)))
    for copy, data in copies:
        assert copy.read() == data
        assert copy.read(4000, 200) == data[4000:4200]
        assert copy.weight() == File.of(data).weight()
        assert bool(copy.blocks_unlike(file)) == (data.rstrip(b"\0") != plain.rstrip(b"\0"))


@pytest.fixture
def varied(tmp_path):
    root = tmp_path / "varied"
    (root / "folder").mkdir(parents=True)
    (root / "folder" / "script").write_bytes(b"#!/bin/sh\n")
    (root / "folder" / "script").chmod(0o750)
    (root / "link").symlink_to("/nowhere")
    (root / "twin").hardlink_to(root / "folder" / "script")
    with open(root / "sparse\n", "wb") as file:
        file.seek(1 << 32)
        file.write(b"end")
    return root


def case_of(files):
    finding = Finding(id="0", kind="lost", fault="kill", models=[], summary="", steps=1)
    return Case(kind="program", target={}, finding=finding, files=files)


def test_a_directory_survives_the_way_through_a_case_file(varied, tmp_path):
    tree = read_tree(varied)
    case_of(pack(tree)).save(tmp_path / "case.json")
    write_tree(unpack(Case.load(tmp_path / "case.json").files), tmp_path / "copy")
    assert read_tree(tmp_path / "copy").digest() == tree.digest()
    assert (tmp_path / "copy" / "twin").stat().st_nlink == 2
    assert (tmp_path / "copy" / "twin").stat().st_mode & 0o777 == 0o750


def test_differences_name_the_path_and_the_place(varied):
    before = read_tree(varied)
    (varied / "twin").write_bytes(b"#!/bin/ed\n")
    os.rename(varied / "link", varied / "moved")
    assert differences(before, read_tree(varied)) == [
        "moved is unexpected",
        "link is missing",
        "twin differs in the block at byte 0",
        "folder/script differs in the block at byte 0",
    ]


@pytest.mark.parametrize("path", ["../escape", "link/escape", "..", "missing/file"])
def test_a_case_cannot_name_a_path_outside_its_directories(path):
    files = [Entry("link", "symlink", target="/tmp"), Entry(path, "directory")]
    with pytest.raises(UsageError, match="damaged"):
        unpack(files)
