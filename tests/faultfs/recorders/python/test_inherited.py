"""Files that were open before the run, and that someone else changes during it."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.faultfs.recorders.recording_help import record

PROJECT = Path(__file__).parents[4]


def changed_beside(change):
    """What a workload is blamed for that only waits, while this process calls `change`."""
    (asked, ask), (answered, answer) = os.pipe(), os.pipe()

    def serve():
        os.read(asked, 1)
        change()
        os.write(answer, b".")

    def workload(root, ack):
        os.write(ask, b".")
        os.read(answered, 1)

    threading.Thread(target=serve, daemon=True).start()
    result = record("python", workload)
    for descriptor in (asked, ask, answered, answer):
        os.close(descriptor)
    assert result.failure == ""
    return result.changed_outside


@pytest.mark.parametrize(("mode", "blamed"), [("r", False), ("a", True), ("r+", True)])
def test_file_counts_only_if_the_workload_could_write_it(tmp_path, mode, blamed):
    file = tmp_path / "held"
    file.touch()
    with open(file, mode):
        assert changed_beside(lambda: file.write_text("new")) == [str(file)] * blamed


@pytest.mark.parametrize("capture", ["", "os.dup2(os.open(os.devnull, os.O_WRONLY), 1)"])
def test_log_of_the_whole_run_does_not_count(tmp_path, capture):
    script = f"""
import os, sys
from {__name__} import changed_beside
saved = os.dup(1)
{capture}
print(changed_beside(lambda: os.write(saved, b"progress")), file=sys.stderr)
"""
    with open(tmp_path / "log", "w") as log:
        command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", script]
        ended = subprocess.run(command, stdout=log, stderr=subprocess.PIPE, text=True, cwd=PROJECT)
    assert (ended.stderr, (tmp_path / "log").read_text()) == ("[]\n", "progress")
