"""A known bug of a file system excuses its own harm, and no other."""

import pytest

from faultfs.explore import PowerLoss
from faultfs.kernel.blocklog import Image, Played
from faultfs.kernel.conformance.bugs import UNCUT_TAIL, UNFLUSHED_SYNC, without_bugs
from faultfs.kernel.conformance.states import RealState
from faultfs.kernel.explain import explain
from faultfs.models import MODELS
from faultfs.trace.operations import Sync, Trace, Truncate, Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import ROOT, File

FILE = 2


def excuses(fs, ops, content, last_flush=0):
    """Every call has returned by position 5 of the log, and the image lasts until 9."""
    setup = Recording()
    setup.emit(Write(setup.create(ROOT, "f"), 0, b"abcdef"))
    trace, end = Trace(setup.snapshot(), ops), range(len(ops), len(ops) + 1)
    state = RealState(
        Image(last_flush, (), 9), trace.base.replacing(FILE, File.of(content)), end, end
    )
    assert not explain(PowerLoss(trace, MODELS[fs]), len(ops), state.tree)
    played = Played([], [0] * len(ops), [5] * len(ops))
    return {
        bug
        for bug, other, tree in without_bugs(fs, trace, played, state)
        if explain(PowerLoss(other, MODELS[fs]), len(ops), tree)
    }


def test_a_lost_overwrite_is_excused_only_on_xfs_and_only_if_syncfs_did_not_flush():
    ops = [Write(FILE, 0, b"new"), Sync(ROOT, "all")]
    assert excuses("xfs", ops, b"abcdef") == {UNFLUSHED_SYNC}
    assert not excuses("xfs", ops, b"abcdef", last_flush=5)
    assert not excuses("xfs", ops, b"other!")
    assert not excuses("xfs", [ops[0], Sync(FILE)], b"abcdef")
    assert not excuses("ext4", ops, b"abcdef")


@pytest.mark.parametrize(
    ("fs", "content", "bugs"),
    [
        ("btrfs", b"abcdef\0\0", {UNCUT_TAIL}),
        ("btrfs", b"abcdef", set()),
        ("btrfs", b"abXXXX\0\0", set()),
        ("ext4", b"abcdef\0\0", set()),
    ],
)
def test_only_the_very_bytes_that_were_cut_off_are_excused_on_btrfs(fs, content, bugs):
    assert excuses(fs, [Truncate(FILE, 2), Sync(FILE), Truncate(FILE, 8)], content) == bugs
