from math import comb

import pytest

from faultfs.engine.words import describe
from faultfs.explore import GARBAGE, Crash, Kill, PowerLoss, evict
from faultfs.explore.state import LOST
from faultfs.models import MODELS
from faultfs.trace.operations import Ack, Chmod, Remove, Rename, Sync, Truncate, Write
from faultfs.trace.tree import ROOT
from tests.faultfs.explore.traces import recording_of

FILE = 2


def trace_of(*ops, **files):
    recording = recording_of(**files)
    for op in ops:
        recording.emit(op)
    return recording.trace()


def contents(space, name="f", **options):
    return {state.image.files().get(name) for state in space.explore(**options)}


def test_kill_stops_a_write_at_each_block_boundary():
    space = Kill(trace_of(Write(FILE, 100, b"b" * 9000), f=b"a" * 100))
    assert {len(data) for data in contents(space)} == {100, 4096, 8192, 9100}
    assert space.exhaustive


def test_one_image_carries_the_cuts_on_both_sides_of_an_ack():
    trace = trace_of(Write(FILE, 0, b"b"), Ack(1), Sync(FILE), Ack(2), f=b"a")
    states = PowerLoss(trace, MODELS["ext4"]).explore()
    assert {state.image.files()["f"]: state.cuts for state in states} == {
        b"a": range(3),
        b"b": range(1, 5),
    }


@pytest.mark.parametrize("name", MODELS)
def test_only_models_with_reuse_overwrite_a_file_whose_removal_is_lost(name):
    recording = recording_of(f=b"o" * 1024)
    recording.emit(Remove(ROOT, "f"))
    recording.emit(Write(recording.create(ROOT, "new"), 0, b"n" * 1024))
    found = contents(PowerLoss(recording.trace(), MODELS[name])) - {None, b"o" * 1024}
    if MODELS[name].reuse:
        assert found >= {b"n" * 1024, b"o" * 512 + b"n" * 512, GARBAGE[:512] + b"o" * 512}
    else:
        assert not found


def test_one_forgotten_sync_among_thousands_is_not_sampled_away():
    ops = []
    for number in range(9000):
        ops += [Write(FILE, 0, b"%8d" % number), *[Sync(FILE)] * (number != 4321), Ack(number)]
    trace = trace_of(*ops, f=b"%8d" % -1)
    after_the_ack = ops.index(Ack(4321)) + 1
    states = PowerLoss(trace, MODELS["ext4"]).explore(limit=100)
    assert any(after_the_ack in s.cuts and int(s.image.files()["f"]) == 4320 for s in states)


def test_a_sampled_space_is_bounded_repeatable_and_says_that_it_is_sampled():
    trace = trace_of(*(Write(FILE, n * 4096, b"x" * 4096) for n in range(30)), f=b"")
    space = PowerLoss(trace, MODELS["posix"])
    first, again, other = ([s.crash for s in space.explore(200, seed)] for seed in (1, 1, 2))
    assert first == again != other
    assert 150 < len(first) < 230
    assert not space.exhaustive


def test_states_before_start_are_left_out():
    trace = trace_of(Write(FILE, 0, b"b"), Sync(FILE), Write(FILE, 0, b"c"), f=b"a")
    assert contents(PowerLoss(trace, MODELS["ext4"]), start=2) == {b"b", b"c"}
    assert contents(Kill(trace), start=2) == {b"b", b"c"}


def test_a_mode_is_never_lost():
    states = PowerLoss(trace_of(Chmod(FILE, 0o700), f=b"a"), MODELS["posix"]).explore()
    cuts_by_mode = {state.image.nodes[FILE].mode: state.cuts for state in states}
    assert cuts_by_mode == {
        0o644: range(1),
        0o700: range(1, 2),
    }


def test_shrinking_keeps_every_write_that_need_not_be_lost():
    trace = trace_of(*(Write(FILE, n * 4096, b"x") for n in range(20)), f=b"." * 4096 * 20)
    space = PowerLoss(trace, MODELS["ext4"])
    everything_lost = Crash("power", 20, "ext4", fates=dict.fromkeys(range(20), LOST))

    def fails(crash):
        data = space.image(crash).files()["f"]
        return data[3 * 4096] == data[17 * 4096] == ord(".")

    fates = space.fates(space.shrink(everything_lost, fails))
    assert {op for op, fate in fates.items() if fate != "kept"} == {3, 17}


def test_a_crash_that_loses_a_synced_write_or_breaks_a_need_is_not_allowed():
    trace = trace_of(Truncate(FILE, 0), Write(FILE, 0, b"b"), Sync(FILE), f=b"a")
    space = PowerLoss(trace, MODELS["ext4"])
    assert space.allows(Crash("power", 2, fates={1: LOST}))
    assert not space.allows(Crash("power", 3, fates={1: LOST}))
    assert not space.allows(Crash("power", 2, fates={0: LOST}))


def test_eviction_reverts_stranded_sectors_but_not_rewritten_ones_or_the_size():
    recording = recording_of(f=b"a" * 1024)
    for op in (Write(FILE, 0, b"b" * 1536), Sync(FILE, failed=True), Write(FILE, 0, b"c")):
        recording.emit(op)
    evict(recording)
    assert recording.live.files()["f"] == b"c" + b"b" * 511 + b"a" * 512 + bytes(512)


def test_description_names_each_file_as_it_was_called_at_the_time():
    ops = Write(FILE, 1, b"b"), Rename(ROOT, "f", ROOT, "g"), Ack("ok"), Sync(FILE)
    crash = Crash("power", 3, "ext4", fates={0: LOST})
    assert [(o.file, o.text, o.fate) for o in describe(trace_of(*ops, f=b"a"), crash)] == [
        ("f", "write 1 B at 1 (new size kept, data not)", "torn"),
        ("f", "rename to g", "kept"),
        ("", 'ack "ok"', ""),
        ("", "power lost", ""),
        ("g", "fsync", "later"),
    ]


def test_a_small_space_loses_every_two_sectors_of_a_write():
    trace = trace_of(Write(FILE, 0, b"b" * 16384), Sync(FILE), f=b"a" * 16384)
    sectors = {data[::512] for data in contents(PowerLoss(trace, MODELS["ext4"]))}
    assert sum(kept.count(b"a") == 2 for kept in sectors) == comb(32, 2)


def test_a_small_space_loses_every_three_writes():
    trace = trace_of(*(Write(FILE, n * 4096, b"b") for n in range(11)), f=b"a" * 4096 * 11)
    blocks = {data[::4096] for data in contents(PowerLoss(trace, MODELS["ext4"]))}
    assert sum(kept.count(b"a") == 3 for kept in blocks) == comb(11, 3)


def test_a_freed_block_can_hold_the_data_of_any_later_write():
    blocks = [bytes([number]) * 4096 for number in range(1, 13)]
    recording = recording_of(f=b"o" * 4096)
    recording.emit(Remove(ROOT, "f"))
    recording.emit(Write(recording.create(ROOT, "new"), 0, b"".join(blocks)))
    assert contents(PowerLoss(recording.trace(), MODELS["posix"])) >= set(blocks)
