from random import Random

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from faultfs.explore import PowerLoss
from faultfs.models import MODELS, Device
from tests.faultfs.explore.brute_force import Rules, TooManyStatesError, listing
from tests.faultfs.explore.traces import traces

devices = st.builds(Device, st.sampled_from([4096, 512]), st.booleans())


def allowed(trace, model, device):
    """Every (cut, image) by the literal rules."""
    try:
        cuts = range(len(trace.ops) + 1)
        return {(c, image) for c in cuts for image in Rules(trace, model, device, c).images(600)}
    except TooManyStatesError:
        reject()


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=120)
@given(traces(), devices)
def test_explorer_gives_only_allowed_states_and_all_when_it_says_so(name, trace, device):
    model = replace(MODELS[name], reuse=False)
    expected = allowed(trace, model, device)
    space = PowerLoss(trace, model, device)

    states = list(space.explore())

    found = {(cut, listing(state.image)) for state in states for cut in state.cuts}
    assert found == expected if space.exhaustive else found <= expected
    for cut in range(len(trace.ops) + 1):
        assert (cut, listing(space.image(space.sample(cut, Random(cut))))) in expected


@settings(max_examples=100)
@given(traces(), devices, st.sampled_from(list(MODELS)))
def test_posix_allows_what_any_other_model_does(trace, device, name):
    assert allowed(trace, MODELS[name], device) <= allowed(trace, MODELS["posix"], device)


@settings(max_examples=100)
@given(traces(most_calls=9), devices, st.sampled_from(list(MODELS)))
def test_a_state_is_rebuilt_from_its_crash_at_each_of_its_cuts(trace, device, name):
    space = PowerLoss(trace, MODELS[name], device)
    fresh = PowerLoss(trace, MODELS[name], device)
    for state in space.explore(limit=40):
        assert state.crash.cut in state.cuts
        for cut in {state.cuts[0], state.cuts[-1]}:
            crash = space.at(state.crash, cut)
            assert fresh.allows(crash)
            assert fresh.image(crash).digest() == state.digest
