"""The adapters in docs/examples/stores, on the real stores."""

from pathlib import Path

import pytest

import faultfs
from faultfs.explore import Crash
from faultfs.machine.search import reproduce
from faultfs.machine.steps import OPEN, Cut, Step
from faultfs.machine.target import load_machine
from faultfs.machine.values import encode
from faultfs.machine.verify import Options, examine, job_of

pytestmark = pytest.mark.needs("strace")

STORES = Path(__file__).parents[3] / "docs/examples/stores"
KILL = Cut(Crash("kill", 0))


def put(key, size, **harm):
    return Step("put", {"key": encode(key), "size": size}, **harm)


def failure(target, steps, mode="default"):
    job = job_of(load_machine(f"{STORES}/{target}"), Options(modes=[mode]))
    witness = job.run(0, lambda runner: reproduce(runner, (*steps, Step(OPEN))))
    return witness and (witness.outcome.kind, witness.outcome.recovered)


@pytest.mark.parametrize("path", sorted(STORES.glob("*.py")), ids=lambda path: path.name)
def test_an_adapter_has_at_most_25_lines(path):
    assert len(path.read_text().splitlines()) <= 25


@pytest.mark.parametrize(
    ("target", "mode", "faults"),
    [
        ("sqlite_map.py:SQLite", "EXTRA", ["kill", "power"]),
        ("lmdb_map.py:Lmdb", "default", ["kill", "power"]),
        pytest.param(
            "redis_map.py:Redis", "default", ["kill"], marks=pytest.mark.needs("redis-server")
        ),
    ],
)
def test_a_sound_store_passes(target, mode, faults):
    parts = {"max_steps": 5, "weights": {"put_many": 0}, "__module__": __name__}
    machine = type("Short", (load_machine(f"{STORES}/{target}"),), parts)
    report, _ = examine(machine, Options(modes=[mode], faults=faults, models=["posix"], examples=1))
    assert (report.verdict, report.inconclusive) == ("pass", [])
    assert report.states_checked > 1


def test_leveldb_loses_a_synced_put_after_a_disk_that_fills_and_is_freed():
    pytest.importorskip("plyvel")  # it has no build for newer Pythons
    full = faultfs.DiskFault("enospc", stored_bytes=1)
    steps = put(b"a", 1, fault=full), put(b"b", 1, cut=KILL)
    assert failure("leveldb_map.py:LevelDB", steps) == ("lost", "b'b': absent")
    assert failure("leveldb_map.py:LevelDB", steps[1:]) is None


def test_duckdb_loses_a_commit_that_follows_the_recovery_of_a_torn_log():
    pytest.importorskip("duckdb")
    steps = put(b"a", 5000, cut=Cut(Crash("kill", 0), 3)), put(b"b", 1, cut=KILL)
    assert failure("duckdb_map.py:DuckDB", steps) == ("lost", "b'b': absent")
    assert failure("duckdb_map.py:DuckDB", steps[1:]) is None
