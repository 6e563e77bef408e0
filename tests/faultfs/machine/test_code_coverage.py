"""What a run reports of the code under test, and how a timed run is guided by it."""

import json
import subprocess
import sys
from random import Random

import pytest

from faultfs import SimDisk
from faultfs.report import code
from faultfs.report.folder import load_report

STORE = '''
import functools


def logged(function):
    @functools.wraps(function)
    def call(*args):
        return function(*args)

    return call


class Counter:
    def __init__(self, disk):
        """A docstring is no statement."""
        self.file = disk.open("count", create=True)
        disk.sync_directory(), self.file.sync()
        if self.file.size() > 8:  # 18
            raise ValueError("too long")  # 19

    @property
    def value(self):
        return int.from_bytes(self.file.read(0, 1))

    @logged
    def set(self, value):
        while True:
            match value:
                case 1000:  # 29
                    return  # 30
            break
        for _ in range(0):  # 32
            pass  # 33
        self.file.write(0, bytes([value]))
        self.file.sync()

    def never(self):
        first = 1  # 38
        return first  # 39
'''

MACHINE = """
from hypothesis import strategies as st
from hypothesis.stateful import rule

import faultfs
from counter import Counter


class Machine(faultfs.CrashMachine):
    model = 0
    faults, models = ("kill", "power"), ("ext4",)

    def open(self):
        return Counter(self.disk)

    def read(self, store):
        return store.value

    @rule(value=st.sampled_from([1, 2, 200]))
    def set(self, value):
        self.reached("count", value)
        with self.committing(value):
            self.store.set(value)


class Narrow(Machine):
    under_test = ("counter", "-counter")


class Other(Machine):
    pass
"""

# One line makes nearly all the calls, and the bug is in another.
RARE = """
from hypothesis.stateful import rule

import faultfs


class Store:
    def __init__(self, disk):
        self.file, self.noise = (disk.open(name, create=True) for name in ("count", "noise"))
        disk.sync_directory(), self.file.sync()

    def set(self, value):
        for offset in range(150):
            self.noise.write(offset, bytes([value]))
        self.file.write(0, bytes([value]))
        try:
            self.file.sync()
        except OSError:
            self.file.sync()


class Machine(faultfs.CrashMachine):
    model, max_steps, models = 0, 3, ("ext4",)
    faults = ("power", "short", "fsync")

    def open(self):
        return Store(self.disk)

    def read(self, store):
        return int.from_bytes(store.file.read(0, 1))

    @rule()
    def count(self):
        with self.committing(self.model + 1):
            self.store.set(self.model + 1)
"""


def faultfs(folder, *args):
    argv = [sys.executable, "-m", "faultfs", *map(str, args)]
    return subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "counter.py").write_text(STORE)
    (tmp_path / "machine.py").write_text(MACHINE)
    return tmp_path


def test_the_report_lists_what_no_state_reached(folder):
    done = faultfs(folder, "verify", "machine.py:Machine", "--examples", 4, "--verbose")
    assert done.returncode == 0, done.stderr
    report = load_report(folder / "faultfs-report")
    facts = dict(code.facts(report.code))
    assert list(report.code) == ["counter.py"]
    missed = "7, 10, 18 true, 19, 29 true, 30, 32 true, 33, 38-39"
    assert facts["not reached"] == f"`counter.py` {missed}"
    assert facts["code reached"] == "11 of 18 lines (61%), 2 of 5 branches (40%)"
    assert facts["in recovery"] == "4 of 18 lines (22%), 1 of 5 branches (20%)"
    assert "40% of the" in done.stdout
    assert report.largest == {"count": 200}


def test_a_module_that_is_left_out_gives_no_share(folder):
    done = faultfs(folder, "verify", "machine.py:Narrow", "--examples", 4)
    assert done.returncode == 0, done.stderr
    assert "branches" not in done.stdout


def test_histories_are_kept_for_the_next_run_of_the_same_machine(folder):
    args = "--time", 3, "--workers", 1, "--histories", "kept.json"
    assert faultfs(folder, "verify", "machine.py:Machine", *args).returncode != 1
    kept = json.loads((folder / "kept.json").read_text())
    assert any(step["rule"] == "set" for steps in kept["histories"] for step in steps)

    rare = [{"rule": "set", "args": {"value": 1000}}]
    (folder / "kept.json").write_text(json.dumps(kept | {"histories": [rare]}))
    again = faultfs(folder, "verify", "machine.py:Machine", *args)
    assert (again.returncode, "set(value=1000)" in again.stdout) == (1, True)

    other = faultfs(folder, "verify", "machine.py:Other", *args)
    assert (other.returncode, "holds the histories of" in other.stderr) == (2, True)


def test_histories_are_refused_where_they_would_make_a_count_unrepeatable(folder):
    done = faultfs(folder, "verify", "machine.py:Machine", "--examples", 4, "--histories", "h")
    assert (done.returncode, "timed" in done.stderr) == (2, True)


def test_a_timed_run_finds_an_error_that_is_mishandled_in_one_rare_call(tmp_path):
    (tmp_path / "rare.py").write_text(RARE)
    done = faultfs(tmp_path, "verify", "rare.py:Machine", "--fail-fast", "--workers", 1)
    findings = load_report(tmp_path / "faultfs-report").findings
    assert {(each.fault, each.file) for each in findings} == {("fsync", "count")}, done.stdout


def test_a_power_loss_of_a_simulated_disk_keeps_what_was_synced_and_may_lose_the_rest():
    disk = SimDisk()
    file = disk.open("log", create=True)
    file.write(0, b"a")
    file.sync()
    disk.sync_directory()
    file.write(0, b"b")
    left = {disk.after_power_loss(Random(seed)).open("log").read(0, 1) for seed in range(30)}
    assert left == {b"a", b"b"}
    assert disk.after_power_loss(Random(0), cut=0).names() == []


def test_the_worst_power_losses_come_before_each_sync_and_are_distinct():
    disk, old, new = SimDisk(), b"o" * 4096, b"n" * 4096
    for name in "ab":
        disk.open(name, create=True).write(0, old)
    disk = disk.copy()
    for name in "ab":
        disk.open(name).write(0, new)
    disk.open("a").sync()

    def left(since):
        states = (each.snapshot().files() for each in disk.worst_power_losses(since))
        return ["".join({old: "o", new: "n"}.get(files[n], "?") for n in "ab") for files in states]

    assert left(3) == ["no", "n?", "nn"]
    assert left(0) == ["oo", "o?", "on", "no", "n?", "nn"]


def test_the_tests_beside_a_store_are_not_measured(tmp_path):
    (package := tmp_path / "shop").mkdir()
    (package / "__init__.py").write_text("from shop import helper, test_other")
    (package / "counter.py").write_text(STORE)
    for name in ("helper", "test_other"):
        (package / f"{name}.py").write_text("def unused():\n    return 1\n")
    (tmp_path / "mine.py").write_text(MACHINE.replace("from counter", "from shop.counter"))
    faultfs(tmp_path, "verify", "mine.py:Machine", "--examples", 4, "--workers", 1)
    assert set(load_report(tmp_path / "faultfs-report").code) == {
        "shop/counter.py",
        "shop/helper.py",
    }
