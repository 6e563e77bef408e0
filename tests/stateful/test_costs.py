import pytest

from stateful.costs import measured
from stateful.plants import PLANTS
from swiftstore import Settings


def syncs_per_commit(folder, **settings):
    return measured(folder, Settings(checkpoint_size=2**24, **settings), 1, 0.02).syncs_per_commit


def test_a_commit_costs_one_sync_call_only_with_force_sync(tmp_path):
    assert syncs_per_commit(tmp_path) == pytest.approx(1, abs=0.01)
    assert syncs_per_commit(tmp_path, force_sync=False) == pytest.approx(0, abs=0.01)


def test_a_sync_that_makes_no_system_call_is_not_counted(tmp_path):
    with PLANTS["real-sync-does-nothing"].apply():
        assert syncs_per_commit(tmp_path) == 0
