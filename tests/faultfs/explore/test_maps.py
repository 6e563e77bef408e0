"""Stores through shared maps, and the sync of a range."""

import pytest

from faultfs.explore import Crash, Kill, PowerLoss
from faultfs.models import MODELS
from faultfs.trace.operations import Ack, Allocate, Sync, Trace, Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import BLOCK, ROOT

FILE = ROOT + 1


def on_file(data, *ops):
    setup = Recording()
    setup.emit(Write(setup.create(ROOT, "f"), 0, data))
    return Trace(setup.snapshot(), ops)


def store(block, letter, midway=False):
    return Write(FILE, block * BLOCK, letter * BLOCK, mapped=True, midway=midway)


def left_at_the_end(trace, model):
    states = PowerLoss(trace, MODELS[model]).explore(start=len(trace.ops))
    return {state.image.files()["f"] for state in states}


@pytest.mark.parametrize("model", MODELS)
def test_msync_forces_its_range_and_no_more(model):
    sync = Sync(FILE, "msync", span=(BLOCK, 2 * BLOCK))
    trace = on_file(b"o" * 2 * BLOCK, store(0, b"a", midway=True), store(1, b"b"), sync)
    left = left_at_the_end(trace, model)
    assert {data[BLOCK:] for data in left} == {b"b" * BLOCK}
    assert {data[:1] for data in left} == {b"o", b"a"}


@pytest.mark.parametrize("model", MODELS)
def test_msync_forces_the_size_that_reaches_its_range(model):
    trace = on_file(
        b"", Allocate(FILE, 2 * BLOCK), store(0, b"a"), Sync(FILE, "msync", span=(0, BLOCK))
    )
    assert left_at_the_end(trace, model) == {b"a" * BLOCK, b"a" * BLOCK + bytes(BLOCK)}


def test_a_kill_is_certain_only_where_a_look_saw_the_files():
    trace = on_file(
        b"o" * 2 * BLOCK, store(0, b"a", midway=True), store(1, b"b"), store(0, b"c"), Ack(1)
    )
    certain = [Kill(trace).is_certain(Crash("kill", cut)) for cut in range(5)]
    assert certain == [True, False, True, True, True]
    power = PowerLoss(trace, MODELS["ext4"])
    assert power.is_certain(crash := Crash("power", 1, "ext4"))
    assert Kill(trace).translated(power, crash) is None


def test_a_kill_can_leave_any_mix_of_one_look_but_none_for_certain():
    two_sectors = Write(FILE, 0, b"a" * 513 + b"o" * (BLOCK - 513), mapped=True, midway=True)
    one_sector = Write(FILE, BLOCK, b"b", mapped=True)
    space = Kill(on_file(b"o" * (BLOCK + 1), two_sectors, one_sector))
    mixes = {}
    for state in space.explore():
        data = state.image.files()["f"]
        mixes[data[:1] + data[512:513] + data[-1:]] = space.is_certain(state.crash)
    assert len(mixes) == 8
    assert {mix for mix, certain in mixes.items() if certain} == {b"ooo", b"aab"}


def test_fingerprint_is_the_one_that_the_first_case_format_stored():
    assert on_file(b"", Write(FILE, 0, b"a"), Sync(FILE)).fingerprint() == "46038be1df59f068"
