import mmap
import os
import subprocess
import tempfile
import time

import pytest

from faultfs import checks
from faultfs.engine.advice import ATOMIC
from faultfs.engine.changes import patterns
from faultfs.models import Device
from faultfs.report.schema import Shard
from tests.faultfs.program.helpers import (
    grid,
    old_file,
    old_or_new,
    overwrite,
    replace_carelessly,
    replace_safely,
    run,
    sync,
)

pytestmark = pytest.mark.needs("strace")


def test_safe_replacement_passes_every_fault():
    faults = ("kill", "power", "short", "enospc", "eio", "fsync")
    report = run(replace_safely, old_or_new, old_file, faults=faults, models=("posix",), workers=2)
    assert report.verdict == "pass"
    assert {cell.fault for cell in report.grid if cell.states} == set(faults)


def test_overwrite_is_one_corrupt_cause_under_the_mildest_fault_and_one_loss():
    corrupt, lost = run(overwrite, old_or_new, old_file).findings
    assert (corrupt.kind, corrupt.fault, corrupt.advice) == ("corrupt", "kill", [ATOMIC])
    assert (lost.kind, lost.fault, len(lost.models)) == ("lost", "power", 5)
    assert "truncate" in corrupt.summary
    assert "helpers.py:" in corrupt.summary


def test_advice_names_each_missing_sync():
    corrupt, lost = run(replace_carelessly, old_or_new, old_file).findings
    assert corrupt.advice[0].startswith("Sync `draft` before the rename at `helpers.py:")
    assert lost.advice[0].startswith(
        "Sync the root directory `.` before the acknowledgement `saved` at"
    )
    assert (corrupt.steps, lost.steps) == (1, 1)


def test_no_sync_is_advised_for_a_write_that_can_tear():
    def workload(root, ack):
        with open(root / "file", "r+") as file:
            file.write("b" * 1024)

    def check(root, acked):
        assert len(set((root / "file").read_text())) == 1

    report = run(workload, check, lambda root: (root / "file").write_text("a" * 1024))
    assert [finding.advice for finding in report.findings] == [[ATOMIC]]
    assert (grid(report)["power:ext4"], grid(report)["power:btrfs"]) == ("corrupt", "pass")
    whole = run(
        workload, check, lambda root: (root / "file").write_text("a" * 1024), device=Device(4096)
    )
    assert whole.verdict == "pass"


def test_state_is_lost_if_any_shorter_prefix_passes_however_far_back():
    def workload(root, ack):
        for number in range(10):
            ack(number)
        os.rename(root / "file", root / "moved")

    def check(root, acked):
        # Crashed before the rename, only exactly two acknowledgements will do.
        assert (root / "moved").exists() or len(acked) == 2

    report = run(workload, check, old_file, faults=("kill",))
    assert grid(report) == {"kill": "corrupt"}  # with none, no shorter prefix is left to try

    def late_workload(root, ack):
        for number in range(10):
            ack(number)
        (root / "half").touch()
        os.rename(root / "half", root / "whole")

    def late_check(root, acked):
        assert not (root / "half").exists() or len(acked) == 2

    assert grid(run(late_workload, late_check, faults=("kill",))) == {"kill": "lost"}


def test_identity_survives_moved_lines_and_random_names():
    def workload(root, ack):
        with tempfile.NamedTemporaryFile("w", delete=False) as draft:
            draft.write("new")
        os.rename(draft.name, root / "file")
        ack("saved")

    ids = [
        [finding.id for finding in run(work, old_or_new, old_file, models=("ext4",)).findings]
        for work in (workload, replace_carelessly)
    ]
    assert ids[0] == ids[1] != []


@pytest.mark.parametrize(
    "names",
    [
        ["tmpab_cdefg", "tmpx1y2z3q_"],
        ["log.1", "log.2", "log.3", "log.20"],
        ["c/ab/9f3c12.val", "c/07/e1d2aa.val"],
        ["000003.sst", "000010.sst"],
        ["sedX8aQz1", "sedk9PmTt"],
    ],
)
def test_generated_names_share_a_pattern(names):
    assert len(set(patterns(names).values())) == 1


def test_names_that_a_person_chose_stay_apart():
    names = ["userAccounts.json", "cache2.json", "cache3.json", "template.html", "PG_VERSION"]
    shards = [f"shard{number}.db" for number in range(8)]
    assert list(patterns(names + shards, given=shards).values()) == names + shards


def test_workers_and_shards_check_the_same_states():
    def examined(**options):
        return run(replace_carelessly, old_or_new, old_file, **options)

    alone, together = examined(), examined(workers=2)
    shards = [examined(shard=Shard(index, 3)) for index in (1, 2, 3)]
    assert (together.findings, together.grid) == (alone.findings, alone.grid)
    assert sum(shard.states_checked for shard in shards) == alone.states_checked
    assert {f.id for shard in shards for f in shard.findings} == {f.id for f in alone.findings}
    assert len({shard.run_key for shard in shards}) == 1


def test_swallowed_write_error_is_found():
    def workload(root, ack):
        descriptor = os.open(root / "draft", os.O_WRONLY | os.O_CREAT)
        os.write(descriptor, b"new")
        os.rename(root / "draft", root / "file")

    report = run(workload, old_or_new, old_file, faults=("short", "eio"))
    assert grid(report) == {"short": "corrupt", "eio": "pass"}
    assert any("enospc" in phrase for phrase in report.scope.not_tested)


def test_fault_with_no_call_to_hit_is_no_pass():
    assert run(overwrite, old_or_new, old_file, faults=("fsync",)).verdict == "inconclusive"


def test_run_that_ends_before_a_fault_is_inconclusive():
    report = run(replace_safely, old_or_new, old_file, faults=("kill", "eio"), seconds=1e-9)
    assert report.verdict == "inconclusive"
    assert grid(report).keys() == {"kill", "eio"}
    assert "pass" not in grid(report).values()


@pytest.mark.parametrize("recorder", ["python", "strace"])
@pytest.mark.parametrize(
    ("fault", "syncs", "second_at", "verdict"),
    [
        ("power", True, 1, "pass"),
        ("power", False, 1, "fail"),
        ("power", True, 512, "fail"),
        ("kill", False, 1, "pass"),
        ("kill", True, 512, "inconclusive"),
    ],
)
def test_stores_through_a_shared_map_get_a_verdict(recorder, fault, syncs, second_at, verdict):
    def setup(root):
        (root / "pair").write_bytes(bytes(1000))

    def workload(root, ack):
        view = mmap.mmap(os.open(root / "pair", os.O_RDWR), 0)
        view[0] = view[second_at] = 1
        if syncs:
            view.flush()
        ack("both")

    def check(root, acked):
        data = (root / "pair").read_bytes()
        assert len(acked) <= data[0] == data[second_at] <= 1

    assert run(workload, check, setup, faults=(fault,), recorder=recorder).verdict == verdict


def _commit_through_a_journal(root, ack):
    (root / "draft").write_text("new")
    sync(root / "draft")
    os.rename(root / "draft", root / "journal")
    sync(root)
    ack("saved")


@pytest.mark.parametrize("careful", [True, False])
def test_depth_two_crashes_the_recovery(careful):
    def check(root, acked):
        if (root / "journal").exists():
            (root / "file").write_text((root / "journal").read_text())
            if careful:
                sync(root / "file")
            (root / "journal").unlink()
        old_or_new(root, acked)

    options = {"models": ("ext4",), "workers": 2}
    assert run(_commit_through_a_journal, check, old_file, **options).verdict == "pass"
    report = run(_commit_through_a_journal, check, old_file, depth=2, **options)
    assert grid(report)["recovery:ext4"] == ("pass" if careful else "corrupt")
    assert careful or report.findings[0].advice[0].startswith("Sync `file` before the removal")


def test_depth_two_refuses_a_check_that_uses_up_its_state():
    def check(root, acked):
        old_or_new(root, acked)
        (root / "file").unlink()

    report = run(replace_safely, check, old_file, depth=2, faults=("kill",))
    assert report.verdict == "inconclusive"
    assert "second time" in report.inconclusive[0]


def test_only_the_unneeded_sync_is_listed():
    def workload(root, ack):
        replace_safely(root, ack)
        os.sync()

    notes = run(workload, old_or_new, old_file, unneeded_syncs=True).notes
    assert len(notes) == 1
    assert notes[0].startswith("No checked state needs the sync of everything at")


@pytest.mark.slow
def test_recovery_that_hangs_or_dies_is_a_finding_with_its_stack():
    def check(root, acked):
        if not (root / "file").read_text():
            time.sleep(600)

    def dying_check(root, acked):
        if not (root / "file").read_text():
            os.abort()

    for each, word in ((check, "still running"), (dying_check, "Aborted")):
        (finding,) = run(overwrite, each, old_file, faults=("kill",), timeout_seconds=3).findings
        assert word in finding.error
        assert f"in {each.__name__}" in finding.error


def test_check_that_fails_only_once_is_no_finding(tmp_path):
    def check(root, acked):
        if not (root / "file").read_text() and not (tmp_path / "seen").exists():
            (tmp_path / "seen").touch()
            raise AssertionError

    report = run(overwrite, check, old_file, faults=("kill",))
    assert (report.verdict, report.findings) == ("inconclusive", [])


def test_async_parts_and_ready_made_checks():
    async def setup(root):
        old_file(root)

    async def workload(root, ack):
        overwrite(root, ack)

    async def check(root, acked):
        checks.old_or_new("file", "old", "new")(root, acked)

    (finding,) = run(workload, check, setup, faults=("kill",)).findings
    assert "old" in finding.expected
    assert finding.recovered == "''"


def test_file_left_open_is_flushed_at_exit_which_is_after_its_ack():
    still_open = []

    def workload(root, ack):
        still_open.append((root / "file").open("r+"))
        still_open[0].write("new")
        ack("saved")

    assert grid(run(workload, old_or_new, old_file, faults=("kill",))) == {"kill": "lost"}


@pytest.mark.parametrize(("path", "verdict"), [("file", "pass"), (os.devnull, "inconclusive")])
def test_check_counts_as_reading_only_if_the_program_that_it_starts_does(path, verdict):
    def check(root, acked):
        subprocess.run(["test", "-e", path], check=True)

    assert run(overwrite, check, old_file).verdict == verdict


def test_check_that_returns_false_fails():
    def check(root, acked):
        return (root / "file").read_text() in ("old", "new")

    assert run(overwrite, check, old_file, faults=("kill",)).verdict == "fail"
