"""SwiftStore itself, with real threads on real files, seen only through its system calls."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from swiftstore import open as open_store
from tests.faultfs.program.helpers import grid, run

SMALL = {"initial_page_size": 16, "checkpoint_size": 1 << 16}


@pytest.mark.needs("strace")
@pytest.mark.parametrize(
    ("settings", "power"),
    [
        ({"force_sync": True}, "pass"),
        ({"force_sync": True, "group_commit_delay": 2}, "pass"),
        ({"force_sync": False}, "lost"),
    ],
)
@pytest.mark.slow
def test_store_keeps_what_its_mode_promises(settings, power):
    def workload(root, ack):
        def produce(name):
            for number in range(2):
                store.queue(name).put(b"%d" % number)
                ack([name, number])

        store = open_store(root / "store", **SMALL, **settings)
        with store, ThreadPoolExecutor(3) as pool:
            list(pool.map(produce, "abc"))

    def check(root, acked):
        with open_store(root / "store", **SMALL) as store:
            found = {q: [int(m.body) for m in store.queue(q).get_many(9)] for q in "abc"}
        assert all(numbers == [0, 1][: len(numbers)] for numbers in found.values())
        assert all(number in found[name] for name, number in acked)

    report = run(workload, check, models=("posix",), states=400)
    assert grid(report) == {"kill": "pass", "power:posix": power}
