"""The test of whether a model allows a tree, against the explorer's own states."""

from random import Random

import pytest
from hypothesis import given, settings

from faultfs.explore import PowerLoss
from faultfs.kernel.conformance.sequences import SEQUENCES, trace_of
from faultfs.kernel.explain import explain
from faultfs.models import MODELS
from faultfs.trace.operations import Link, Remove, Rename, Sync, Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import ROOT, File


def same_files(one, other):
    return one.digest() == other.digest()


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=25)
@given(SEQUENCES)
def test_every_state_of_the_model_is_explained_by_a_crash_that_leaves_it(model, steps):
    space, random = PowerLoss(trace_of(steps), MODELS[model]), Random(0)
    for cut in range(len(space.trace.ops), 0, -3):
        for _ in range(4):
            image = space.image(space.sample(cut, random))
            crash = explain(space, cut, image)
            assert crash is not None
            assert space.allows(crash)
            # Garbage stands for any bytes, so only a crash without it must match exactly.
            garbled = any(fate.garbled for fate in crash.fates.values())
            if not (garbled or any(reuse.garbage for reuse in crash.reused)):
                assert same_files(space.image(crash), image)


@pytest.mark.parametrize("model", ["ext4", "xfs", "btrfs"])
@settings(max_examples=25)
@given(SEQUENCES)
def test_a_harsher_models_state_is_explained_only_if_this_model_can_leave_it(model, steps):
    trace, random = trace_of(steps), Random(0)
    space, harsher = PowerLoss(trace, MODELS[model]), PowerLoss(trace, MODELS["posix"])
    for _ in range(10):
        image = harsher.image(harsher.sample(len(trace.ops), random))
        if crash := explain(space, len(trace.ops), image):
            assert space.allows(crash)
            assert same_files(space.image(crash), image)


def start(**files):
    setup = Recording()
    inodes = [setup.create(ROOT, name) for name in files]
    for inode, data in zip(inodes, files.values(), strict=True):
        setup.emit(Write(inode, 0, data))
    return Recording(setup.snapshot()), *inodes


def allowing(recording, tree):
    trace = recording.trace()
    spaces = (PowerLoss(trace, model) for model in MODELS.values())
    return {space.model.name for space in spaces if explain(space, len(trace.ops), tree)}


def test_no_model_allows_the_loss_of_synced_data():
    recording, file = start(f=b"old")
    recording.emit(Write(file, 0, b"new"))
    assert allowing(recording, recording.base) == set(MODELS)
    recording.emit(Sync(file))
    assert allowing(recording, recording.base) == set()


def test_only_unordered_models_allow_the_second_rename_alone():
    recording, *_ = start(a=b"a", b=b"b")
    second = Rename(ROOT, "b", ROOT, "b2")
    recording.emit(Rename(ROOT, "a", ROOT, "a2"))
    recording.emit(second)
    assert allowing(recording, Recording(recording.base, [second]).live) == {"btrfs", "posix"}


@pytest.mark.parametrize(
    ("content", "models"),
    [
        (b"old\0\0\0", set(MODELS) - {"xfs"}),
        (b"oldxyz", {"ext4-writeback", "posix"}),
        (b"oxdnew", set()),
        (b"oldn", set()),
    ],
)
def test_an_append_may_leave_zeros_or_garbage_but_spares_the_old_bytes(content, models):
    recording, file = start(f=b"old")
    recording.emit(Write(file, 3, b"new"))
    assert allowing(recording, recording.base.replacing(file, File.of(content))) == models


def test_a_removed_file_may_come_back_changed_only_after_a_later_write():
    recording, file = start(f=b"old")
    changed = recording.base.replacing(file, File.of(b"xyz"))
    recording.emit(Remove(ROOT, "f"))
    assert allowing(recording, changed) == set()
    recording.emit(Write(recording.create(ROOT, "g"), 0, b"new"))
    assert allowing(recording, changed) == {"ext4-writeback", "posix"}


def test_a_copy_does_not_pass_for_a_hard_link():
    recording, file = start(f=b"same")
    recording.emit(Link(ROOT, "g", file))
    assert allowing(recording, recording.snapshot()) == set(MODELS)
    assert allowing(recording, start(f=b"same", g=b"same")[0].base) == set()
