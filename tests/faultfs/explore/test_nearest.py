from hypothesis import given, settings
from hypothesis import strategies as st

from faultfs.explore import GARBAGE, Crash, Kill, PowerLoss
from faultfs.explore.state import LOST
from faultfs.models import MODELS
from faultfs.trace.operations import Ack, Write
from tests.faultfs.explore.test_explorer import FILE, trace_of
from tests.faultfs.explore.traces import traces


def test_losing_gives_each_operation_its_fate_and_keeps_the_rest():
    ops = [Write(FILE, n * 4096, b"b" * 4096) for n in range(4)]
    space = PowerLoss(trace_of(*ops, f=b"a" * 3 * 4096), MODELS["posix"])
    wanted = {0: "lost", 1: "torn", 2: "kept", 3: "garbled"}
    crashes = list(space.losing(4, wanted))
    assert all(map(space.allows, crashes))
    assert space.fates(crashes[0]) == wanted
    assert space.image(crashes[0]).files()["f"].endswith(GARBAGE)


def test_a_kill_inside_a_write_is_a_power_loss_and_back():
    trace = trace_of(Write(FILE, 0, b"b" * 9000), f=b"")
    kill, power = Kill(trace), PowerLoss(trace, MODELS["xfs"])
    crash = Crash("kill", 0, partial=4096)
    assert kill.translated(power, power.translated(kill, crash)) == crash


def test_a_state_that_a_model_forbids_has_no_translation():
    trace = trace_of(Write(FILE, 0, b"b"), Ack(1), f=b"")
    ext4, xfs = (PowerLoss(trace, MODELS[name]) for name in ("ext4", "xfs"))
    size_without_data = Crash("power", 2, "ext4", fates={0: LOST})
    assert xfs.translated(ext4, size_without_data) is None
    assert Kill(trace).translated(ext4, size_without_data) is None


@settings(max_examples=60)
@given(traces(), st.sampled_from(list(MODELS)))
def test_posix_has_a_translation_of_every_state(trace, name):
    space, posix = PowerLoss(trace, MODELS[name]), PowerLoss(trace, MODELS["posix"])
    for state in space.explore(limit=30):
        assert posix.allows(posix.translated(space, state.crash))
