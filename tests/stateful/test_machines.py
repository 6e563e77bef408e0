import pytest

import faultfs
from faultfs.machine.verify import Options, examine
from stateful.machines import SwiftStoreMachine
from stateful.phases import PHASES
from swiftstore.formats.record import HEAD_BYTES


@pytest.mark.parametrize("mode", SwiftStoreMachine.modes)
@pytest.mark.slow
def test_the_store_keeps_every_guarantee_under_every_fault(mode):
    report = faultfs.assert_survives(SwiftStoreMachine, modes=[mode], examples=36)

    result = report.modes[mode]
    assert {cell.fault for cell in report.grid} == set(faultfs.ALL_FAULTS)
    assert all(result.phases[phase] for phase in PHASES)
    assert bool(result.acked_lost_max) == bool(report.allowed_losses) == (mode == "no-sync")


def test_commits_that_damage_takes_within_its_limit_are_counted():
    options = Options(modes=["no-sync"], faults=["damage"], examples=6)
    report, _ = examine(SwiftStoreMachine, options)

    assert not report.findings
    assert report.modes["no-sync"].damaged_states_lost


def test_the_bound_of_no_sync_is_at_the_users_own_log_size(tmp_path):
    config = tmp_path / "routerconfig.xml"
    config.write_text(
        '<swiftlet name="sys$store"><transaction-log checkpoint-size="1073741824"/></swiftlet>'
    )
    bound = SwiftStoreMachine.configure(config).modes["no-sync"].bound
    assert f"1,073,741,824 bytes of log, or {2**30 // HEAD_BYTES:,} commits" in bound
