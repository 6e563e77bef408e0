from itertools import count
from math import inf

import pytest

from faultfs.machine.companions import Jobs
from faultfs.machine.examples import first_failure
from faultfs.machine.history import History
from faultfs.machine.steps import Step
from faultfs.machine.values import encode
from faultfs.machine.verify import Options, job_of
from stateful.machines import SwiftStoreMachine
from stateful.plants.threads import PLANTS
from stateful.threaded import ThreadedStoreMachine
from stateful.threaded_calls import DELAY_SECONDS
from stateful.threaded_model import Commit, Get, Promises, passed_over

EXAMPLES = 48
"""About how many of its own a default run of SwiftStore's machine has time for."""
A, B, C = (("a", name) for name in (b"1", b"2", b"3"))


@pytest.mark.parametrize("name", PLANTS)
@pytest.mark.slow
def test_the_default_run_finds_a_planted_race(name):
    jobs = Jobs(job_of(SwiftStoreMachine, Options(plant=name)))
    numbers = [n for n in jobs.with_companions(range(EXAMPLES)) if jobs.of(n).machine.threaded]
    assert any(first_failure(jobs.of(number), number) for number in numbers)


@pytest.mark.parametrize(
    ("mode", "syncs", "seconds"),
    [("force-sync", 3, 0), ("group-commit", 1, DELAY_SECONDS), ("no-sync", 0, 0)],
)
def test_three_puts_share_one_sync_only_after_the_delay(mode, syncs, seconds):
    put = encode([("put", "a", 1)])
    sizes = Step("choose_sizes", {"pages": 96, "log_bytes": 65536, "cache": encode((16, 32))})
    puts = Step("commit_together", {"a": [], "b": put, "c": put, "d": put, "schedule": []})

    def work(runner):
        with History(runner) as history:
            history.run([sizes, puts])
            return history.done[-1].calls.count("sync"), history.machine.threads.now

    found = job_of(ThreadedStoreMachine, Options(modes=[mode])).run(0, work)
    assert found == (syncs, pytest.approx(seconds, abs=1e-3))


def test_only_commits_that_overlapped_may_swap_or_be_missing():
    first, second = Commit(1, (A,), acknowledged=3), Commit(2, (B,), acknowledged=4)
    promises = Promises(commits=(first, second, Commit(5, (C,))))
    assert promises.is_in_order([B, A, C])
    assert not promises.is_in_order([A, C, B])
    assert [promises.fewest_lost(held, inf) for held in [(A, B), (A, B, C), (A,)]] == [0, 0, None]
    assert [promises.fewest_lost(held, 0) for held in [(A,), (), (A, C)]] == [1, 2, None]


def test_a_get_that_has_not_returned_excuses_only_what_it_asked_for():
    promises = Promises(found=(A, B), commits=(Commit(1, may_take=("a",)),))
    assert [promises.fewest_lost(held, inf) for held in [(A, B), (B,), ()]] == [0, 0, None]


def test_a_get_may_pass_over_only_what_another_held():
    ticks, promises = count(1), Promises(found=(A, B))
    holder = Get("a", 1, next(ticks), next(ticks), (A,))
    get = Get("a", 1, next(ticks), next(ticks), (B,))
    assert passed_over(get, [holder, get], promises) is None
    holder.gave_back = holder.returned
    assert passed_over(get, [holder, get], promises) == A
