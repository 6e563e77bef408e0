"""A seeded run finds the same however it is spread out, and a baseline outlasts moved lines."""

import subprocess
import sys

import pytest

from faultfs.report.folder import load_report
from tests.faultfs.processes.pool.cluster import cluster

SCENARIO = """
def setup(root):
    (root / "a").write_text("old")

def workload(root, ack):
    (root / "a").write_text("new" * 400)
    ack("saved")

def check(root, acked):
    assert (root / "a").read_text() in (["new" * 400] if acked else ["old", "new" * 400])
"""

MACHINE = """
import faultfs
from hypothesis import strategies as st
from hypothesis.stateful import rule

class Unsynced(faultfs.CrashMachine):
    model = b""

    def open(self):
        file = self.disk.open("value", create=True)
        self.disk.sync_directory()
        return file

    def read(self, file):
        return file.read(0, file.size())

    @rule(byte=st.integers(1, 9))
    def append(self, byte):
        with self.committing(self.model + bytes([byte])):
            self.store.write(len(self.model), bytes([byte]))
"""

RUNS = [
    pytest.param("run scenario.py --fault kill,power,enospc", marks=pytest.mark.needs("strace")),
    "verify unsynced.py:Unsynced --fault kill,power --examples 6",
]


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("dask")) as running:
        yield running.scheduler_address


@pytest.fixture
def faultfs(tmp_path):
    (tmp_path / "scenario.py").write_text(SCENARIO)
    (tmp_path / "unsynced.py").write_text(MACHINE)

    def call(line, out):
        command = [sys.executable, "-m", "faultfs", *line.split(), "--out", out]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode in (0, 1), result.stdout + result.stderr
        return load_report(tmp_path / out)

    return call


def essence(report):
    findings = {f.id: (f.kind, f.fault, f.steps, f.history) for f in report.findings}
    return findings, {(c.fault, c.model, c.guarantee): (c.outcome, c.states) for c in report.grid}


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.slow
def test_one_worker_several_merged_shards_and_dask_agree(run, faultfs, scheduler):
    run += " --seed 3"
    alone = essence(faultfs(f"{run} --workers 1", "one"))
    assert alone[0]
    assert essence(faultfs(f"{run} --workers 3", "three")) == alone
    assert essence(faultfs(f"{run} --scheduler {scheduler}", "dask")) == alone
    for index in "123":
        faultfs(f"{run} --workers 1 --shard {index}/3", index)
    merged = faultfs("report 1 2 3", "merged")
    assert essence(merged) == alone
    assert not merged.inconclusive


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.slow
def test_a_finding_stays_known_when_lines_move(run, faultfs, tmp_path):
    assert faultfs(run, "before").verdict == "fail"
    for source in tmp_path.glob("*.py"):
        source.write_text("# moved\n" * 5 + source.read_text())
    after = faultfs(f"{run} --baseline before/report.json", "after")
    assert after.verdict == "pass"
    assert after.findings
