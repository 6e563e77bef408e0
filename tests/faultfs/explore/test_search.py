from itertools import islice
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faultfs.explore import GARBAGE, Crash, Kill, PowerLoss, Search
from faultfs.explore.state import LOST
from faultfs.models import MODELS, Device
from faultfs.trace.operations import Ack, Rename, Sync, Write
from faultfs.trace.tree import ROOT
from tests.faultfs.explore.test_explorer import FILE, trace_of
from tests.faultfs.explore.traces import recording_of, traces

SEEDS = range(4)


def first(count, space, seed, **options):
    return list(islice(Search(space, seed, **options).states(), count))


def saves(count, random):
    """Atomic replacements, through temporary files with random names and contents."""
    recording = recording_of(f=b"old")
    for number in range(count):
        name = random.randbytes(4).hex()
        inode = recording.create(ROOT, name)
        for op in (Write(inode, 0, random.randbytes(5000)), Sync(inode)):
            recording.emit(op)
        for op in (Rename(ROOT, name, ROOT, "f"), Sync(ROOT), Ack(number)):
            recording.emit(op)
    return recording.trace()


@settings(max_examples=150)
@given(
    traces(most_calls=10),
    st.sampled_from(["kill", *MODELS]),
    st.builds(Device, st.sampled_from([512, 4096]), st.booleans()),
    st.integers(0, 10),
    st.sampled_from([(), ("a",)]),
)
def test_every_kind_comes_however_small_the_effort(trace, name, device, start, focus):
    space = Kill(trace) if name == "kill" else PowerLoss(trace, MODELS[name], device)
    search = Search(space, start=min(start, len(trace.ops)), effort=1, focus=focus)
    states = list(search.states())
    assert {kind for state in states for kind in state.kinds} == set(range(search.kind_count))
    for state in states:
        assert space.allows(state.crash)
        assert state.crash.cut in state.cuts
        assert state.cuts[0] in search.cuts


def test_kinds_and_their_order_do_not_depend_on_names_or_contents():
    def kinds(names_seed):
        states = Search(PowerLoss(saves(5, Random(names_seed)), MODELS["posix"]), 7, effort=50)
        firsts = {}
        for state in states.states():
            firsts.setdefault(state.kinds, state.crash.cut)
        return [item for item in firsts.items() if item[0]]

    assert kinds(1) == kinds(2)


def test_a_longer_run_of_the_same_steps_has_no_more_kinds():
    short, long = (Search(PowerLoss(saves(n, Random(0)), MODELS["posix"])) for n in (5, 200))
    assert short.kind_count == long.kind_count < 60


@pytest.mark.parametrize("seed", SEEDS)
def test_the_first_states_come_from_all_over_and_have_every_fate(seed):
    space = PowerLoss(saves(100, Random(0)), MODELS["posix"])
    states = first(20, space, seed)
    assert {state.crash.cut * 4 // 601 for state in states} == {0, 1, 2, 3}
    fates = {fate for state in states for fate in space.fates(state.crash).values()}
    assert fates == {"kept", "lost", "torn", "garbled"}
    assert any(GARBAGE[:512] in data for s in states for data in s.image.files().values())


@pytest.mark.parametrize("seed", SEEDS)
def test_the_one_commit_that_forgets_its_sync_is_lost_first(seed):
    ops = []
    for number in range(500):
        ops += [Write(FILE, 0, b"%3d" % number), *[Sync(FILE)] * (number != 321), Ack(number)]
    (state,) = first(1, PowerLoss(trace_of(*ops, f=b" -1"), MODELS["ext4"]), seed)
    assert state.image.files()["f"] == b"320"
    assert ops.index(Ack(321)) + 1 in state.cuts


@pytest.mark.parametrize("seed", SEEDS)
def test_a_bug_in_one_of_64_states_is_found(seed):
    ops = [Write(FILE, n * 512, b"\1") for n in range(60)]
    space = PowerLoss(trace_of(*ops, Sync(FILE), f=bytes(60 * 512)), MODELS["ext4"])
    kept = (state.image.files()["f"][::512] for state in Search(space, seed).states())
    assert any(sectors[19:22] == sectors[40:43] == b"\1\0\1" for sectors in kept)


def test_the_models_do_not_begin_with_the_same_state():
    trace = saves(5, Random(0))
    assert len({first(1, PowerLoss(trace, m), 0)[0].digest for m in MODELS.values()}) >= 4


@pytest.mark.parametrize("glob", ["*.log", "logs", "./logs/", "logs/a.*"])
def test_focus_follows_a_file_to_its_later_name_and_spares_the_others(glob):
    recording = recording_of(f=b"")
    folder = recording.create(ROOT, "logs", "directory")
    temporary = recording.create(ROOT, "tmp")
    recording.emit(Write(temporary, 0, b"x" * 2000))
    for n in range(50):
        recording.emit(Write(FILE, n * 1000, b"y" * 1000))
    recording.emit(Rename(ROOT, "tmp", folder, "a.log"))
    space = PowerLoss(recording.trace(), MODELS["posix"])
    search = Search(space, effort=100, focus=[glob])
    states = list(search.states())
    assert 0 < search.kind_count < Search(space).kind_count
    assert any(space.fates(state.crash).get(2) == "torn" for state in states)
    assert not any(space.fates(state.crash).get(9) == "garbled" for state in states)
    assert not search.exhaustive


def test_shrinking_drops_a_bystander_file_in_the_first_checks():
    recording = recording_of(scratch=bytes(4096 * 64), log=b"0")
    for n in range(64):
        recording.emit(Write(FILE, n * 4096, b"x"))
    recording.emit(Write(FILE + 1, 0, b"1"))
    space, tried = PowerLoss(recording.trace(), MODELS["ext4"]), []

    def fails(crash):
        tried.append(crash)
        return space.image(crash).files()["log"] == b"0"

    shrunk = space.shrink(Crash("power", 65, "ext4", fates=dict.fromkeys(range(65), LOST)), fails)
    assert space.harmed(shrunk) == [64]
    assert len(tried) == 2
