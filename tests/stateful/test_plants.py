import pytest

from faultfs.machine.verify import Options, examine
from stateful.machines import SwiftStoreMachine
from stateful.plants import PLANTS, threads
from stateful.plants.edits import Edit, bug
from swiftstore.formats.layout import round_to_block

MOST_STEPS = 6

REAL = "move_to_the_real_disk"
# A default run takes some seconds to come to these rules. `faultfs score` shows that it does.
RARE_RULES = {
    "real-sync-does-nothing": [REAL],
    "sync-skipped-unless-written": [REAL],
    "real-directory-not-synced": [REAL, "store_backup"],
    "new-directory-not-synced": [REAL, "store_create_another"],
    "store-sync-does-nothing": [REAL, "queue_put", "store_sync"],
    "run-over-1mib": ["large_message"],
    "cache-miss-unchecked": ["damage_while_open"],
    "reserve-forgets-pending": ["fill_the_disk_with_pending_commits"],
    "restore-over-cut-restore": ["restore_twice"],
}


def findings_of(plant):
    options = Options(examples=384, plant=plant, fail_fast=True)
    return examine(SwiftStoreMachine, options)[0].findings


@pytest.mark.parametrize("name", [name for name in PLANTS if name not in threads.PLANTS])
@pytest.mark.slow
def test_a_planted_bug_is_found_and_shrunk(name, monkeypatch):
    for rule in RARE_RULES.get(name, ()):
        monkeypatch.setitem(SwiftStoreMachine.weights, rule, 30)
    findings = findings_of(name)
    assert findings
    assert min(finding.steps for finding in findings) <= MOST_STEPS


def test_every_bug_can_be_planted_and_a_common_one_is_found():
    for plant in PLANTS.values():
        with plant.apply():
            pass
    assert findings_of("no-log-sync")


def test_an_edit_reaches_those_who_imported_the_function_and_is_then_undone():
    with bug("", Edit("formats.layout:round_to_block", "return", "return 1 +")).apply():
        assert round_to_block(1) == 4097
    assert round_to_block(1) == 4096


def test_an_edit_that_no_longer_fits_the_source_is_an_error():
    plant = bug("", Edit("formats.layout:round_to_block", "no such words", ""))
    with pytest.raises(LookupError, match="0 times"), plant.apply():
        pass


def test_an_edit_that_uses_a_name_unknown_to_its_module_is_an_error():
    plant = bug("", Edit("formats.layout:round_to_block", "return", "return MOVED +"))
    with pytest.raises(LookupError, match="does not know MOVED"), plant.apply():
        pass


@pytest.fixture(autouse=True)
def without_threads(monkeypatch):
    """test_threaded.py has the bugs that need them."""
    monkeypatch.setattr(SwiftStoreMachine, "companions", {})
