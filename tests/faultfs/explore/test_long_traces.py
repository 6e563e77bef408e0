"""What saves memory and time on long traces must not change any state."""

from random import Random
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from faultfs.explore import Crash, Kill, PowerLoss, checkpoints, versions
from faultfs.models import MODELS
from faultfs.trace.operations import Trace, Write
from faultfs.trace.recording import Recording
from tests.faultfs.explore.test_explorer import FILE, trace_of
from tests.faultfs.explore.test_search import saves
from tests.faultfs.explore.traces import traces


@settings(max_examples=60)
@given(traces(most_calls=12), st.sampled_from(list(MODELS)))
def test_states_are_the_same_with_patches_and_no_room_for_checkpoints(trace, name):
    def states():
        space = PowerLoss(Trace(trace.base, trace.ops), MODELS[name])
        return [(state.crash, state.digest, state.cuts) for state in space.explore(30)]

    expected = states()
    with (
        patch.object(versions, "MOST_COPIED_BLOCKS", 0),
        patch.object(checkpoints, "RECENT_BYTES", 0),
    ):
        assert states() == expected


def test_any_cut_of_a_long_trace_keeps_what_the_live_tree_had():
    random = Random(0)
    ops = [Write(FILE, random.randrange(9000), random.randbytes(40)) for _ in range(4200)]
    trace = trace_of(*ops, f=b"")
    kill, power = Kill(trace), PowerLoss(trace, MODELS["btrfs"])
    for cut in random.sample(range(len(ops)), 8):
        live = Recording(trace.base, ops[:cut]).live.files()
        assert kill.image(Crash("kill", cut)).files() == live
        assert power.image(Crash("power", cut)).files() == live


def test_replaced_files_are_not_held():
    trace = saves(100, Random(0))
    end = len(trace.ops)
    assert len(Kill(trace).image(Crash("kill", end)).nodes) == 3
    assert len(PowerLoss(trace, MODELS["posix"]).image(Crash("power", end)).nodes) == 3
