"""One set of small bugs gets one verdict, whatever the subject, the recorder and the split."""

import sys

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import rule

import faultfs
from faultfs import cli
from faultfs.report.folder import load_report
from tests.faultfs.differential import saving
from tests.faultfs.processes.pool.cluster import cluster

pytestmark = pytest.mark.needs("strace")

ANSWERS = {
    "overwrite": ("kill,power", None),
    "overwrite-unsynced": ("kill,power", ("lost", "power")),
    "overwrite-emptied": ("kill,power", ("corrupt", "kill")),
    "overwrite-uncounted": ("short", ("corrupt", "short")),
}
"""For each way to save: the faults to try, and the kind and mildest fault of its one bug."""


class Saving(faultfs.CrashMachine):
    modes = dict.fromkeys(saving.WAYS, faultfs.Mode())
    model = saving.VALUES[0]
    max_steps = 3
    timeout_seconds = 60

    def open(self):
        disk = self.disk if self.recorder == "disk" else saving.Files(self.root)
        if "value" not in disk.names():
            saving.save(disk, saving.VALUES[0], "replace")
        # Unlike a program, a machine crashes again, so what a kill has left must be settled.
        file = disk.open("value")
        file.sync()
        file.close()
        disk.sync_directory()
        return disk

    def read(self, disk):
        file = disk.open("value")
        value = file.read(0, 9)
        file.close()
        return value

    @rule(step=st.integers(1, 2))
    def save(self, step):
        value = saving.VALUES[(saving.VALUES.index(self.model) + step) % 3]
        with self.committing(value):
            saving.save(self.store, value, self.mode)


class SavingOnPython(Saving):
    recorder = "python"


def machine(name):
    return lambda way: ["verify", f"{__file__}:{name}", f"--mode={way}", "--examples=4"]


def scenario(recorder):
    return lambda way: ["run", saving.__file__, f"--recorder={recorder}", f"--param=WAY={way}"]


def commands(way):
    check = 'n=$(wc -l); read -r v <value; [ "$v" = $n$n ] || [ "$v" = $((n + 1))$((n + 1)) ]'
    workload = f"WAY={way} {sys.executable} -S {saving.__file__}"
    return ["run", "--setup=printf 00 >value", f"--workload={workload}", f"--check={check}"]


SUBJECTS = {
    "scenario on strace": scenario("strace"),
    "scenario on python": scenario("python"),
    "commands": commands,
    "machine on disk": machine("Saving"),
    "machine on python": machine("SavingOnPython"),
}


def examine(subject, way, out, *options):
    argv = [*SUBJECTS[subject](way), f"--fault={ANSWERS[way][0]}", "--model=ext4", *options]
    status = cli.main([*argv, f"--out={out}"])
    report = load_report(out)
    assert status == {"pass": cli.PASS, "fail": cli.FINDING}.get(report.verdict)
    return report


def require_answer(report, way):
    bug = ANSWERS[way][1]
    assert report.verdict == ("fail" if bug else "pass")
    assert {(found.kind, found.fault) for found in report.findings} == ({bug} if bug else set())


@pytest.mark.parametrize("way", ANSWERS)
@pytest.mark.parametrize("subject", SUBJECTS)
def test_every_subject_and_recorder(subject, way, tmp_path):
    require_answer(examine(subject, way, tmp_path, "--workers=1"), way)


@pytest.mark.parametrize("way", ANSWERS)
@pytest.mark.parametrize("recorder", ["strace", "python"])
def test_crashtest(recorder, way, tmp_path, monkeypatch):
    monkeypatch.setenv("WAY", way)
    options = {"faults": ANSWERS[way][0].split(","), "models": ["ext4"], "recorder": recorder}
    try:
        report = faultfs.crashtest(
            saving.workload, saving.check, setup=saving.setup, out=tmp_path, **options
        )
    except faultfs.CrashTestFailed as failure:
        report = failure.report
    require_answer(report, way)


SPLIT_SUBJECTS = ["machine on disk", "scenario on strace", "commands", "machine on python"]


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("dask"), workers=1) as running:
        yield running.scheduler_address


@pytest.mark.parametrize(("subject", "way"), list(zip(SPLIT_SUBJECTS, ANSWERS, strict=True)))
@pytest.mark.slow
def test_every_split(subject, way, tmp_path, scheduler):
    """Each way meets every split, on one of the subjects."""
    require_answer(examine(subject, way, tmp_path / "workers", "--workers=2"), way)
    require_answer(examine(subject, way, tmp_path / "dask", f"--scheduler={scheduler}"), way)
    shards = [tmp_path / index for index in "12"]
    for shard in shards:
        examine(subject, way, shard, "--workers=1", f"--shard={shard.name}/2")
    cli.main(["report", *map(str, shards), f"--out={tmp_path}"])
    require_answer(load_report(tmp_path), way)
