from random import Random

import pytest

from faultfs.explore.sampling import in_turns_by


@pytest.mark.parametrize("count", [0, 1, 2, 6, 97, 1000])
def test_turns_give_each_item_once(count):
    assert sorted(in_turns_by(range(count), lambda n: n % 3, Random(0))) == list(range(count))


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_key_comes_in_the_first_turn_and_a_common_one_from_all_over(seed):
    order = in_turns_by(range(1000), lambda n: n == 700, Random(seed))
    assert 700 in order[:2]
    assert {n // 250 for n in order[:7]} == {0, 1, 2, 3}
