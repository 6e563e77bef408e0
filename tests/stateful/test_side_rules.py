"""Each rule that works on a store of its own passes the store, and fails a bug of its kind."""

from random import Random

import pytest

from faultfs.machine.generate import HistoryGenerator
from faultfs.machine.history import History
from faultfs.machine.steps import Step
from faultfs.machine.verify import Options, job_of
from stateful.machines import SwiftStoreMachine
from stateful.threaded import ThreadedStoreMachine

MACHINES = {
    rule: machine
    for machine in (SwiftStoreMachine, ThreadedStoreMachine)
    for rule in machine.only_checking
}
FOUND_BY = {
    "off-by-one-at-boundary": "every_alignment",
    "run-over-1mib": "every_size",
    "root-copies-taken-as-alike": "scattered_life",
    "short-read-taken-as-end": "live_on_every_system",
    "held-get-carried-over": "interrupt_one",
    "shrink-frees-moved-pages": "shrink_beside_puts",
    "cache-miss-unchecked": "damage_while_open",
    "read-error-ends-replay": "fail_the_readers_reads",
    "reserve-forgets-rollbacks": "use_up_the_reserve",
    "unsynced-header-trusted": "stop_each_sync",
    "salvage-keeps-leftovers": "run_tools_again",
    "shrink-moves-emptied-segment": "call_between_steps",
    "directory-sync-error-ignored": "fail_real_calls",
    "refused-commit-kept-open": "fail_under_the_shell",
    "salvage-skips-middle-pages": "damage_each_page",
    "header-erased-without-sync": "stop_each_sync",
    "block-shared-after-idle-sync": "every_sequence",
    "salvage-forgets-flags": "call_the_tools_wrongly",
    "sync-skipped-unless-renamed": "fail_real_calls",
    "one-get-woken": "wait_in_turn",
    "sync-noted-outside-lock": "preempt_each_call",
}


def failure_of(rule, example, plant=None):
    job = job_of(MACHINES[rule], Options(plant=plant))

    def work(runner):
        with History(runner) as history:
            HistoryGenerator(job, [], Random(0)).begin(history)
            assert history.perform(Step(rule), Random(0))
        return history.failure

    return job.run(example, work)


@pytest.mark.parametrize("rule", MACHINES)
def test_the_store_passes(rule):
    assert failure_of(rule, len(rule)) is None


@pytest.mark.parametrize("plant", FOUND_BY)
def test_a_bug_of_its_kind_fails(plant):
    assert any(failure_of(FOUND_BY[plant], example, plant) for example in range(30))
