"""A check must not rely on what the workload changed outside the root."""

import os
import subprocess
from contextlib import closing

import pytest

from faultfs.program.checker import Checker
from faultfs.program.path_tracer import PathTracer
from faultfs.program.uses import Outside
from faultfs.trace.operations import Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import ROOT


@pytest.fixture
def log(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/log").write_text("1")
    return tmp_path / "data/log"


def doubts(check, log, states=(b"",)):
    found = []
    with closing(
        Checker(check, None, outside=[str(log)], environment={"LOG": str(log)})
    ) as checker:
        for data in states:
            recording = Recording()
            recording.emit(Write(recording.create(ROOT, "f"), 0, data + b"\n"))
            recording.create(ROOT, "link", "symlink", target=str(log.parent))
            checked = checker.run(recording.snapshot(), [], 120, explain=True)
            assert not checked.failed, checked.error
            found.append("".join(checked.doubts))
    return found


@pytest.mark.needs("strace")
@pytest.mark.parametrize(
    "command",
    [
        'cat "$LOG"',
        'test -e "$LOG"',
        "test -s link/log",
        "cd link; test -r log",
        'ls "$(dirname "$LOG")"',
        'echo 2 >> "$LOG"; grep 1 "$LOG"',
        'exec 3<> "$LOG"; head -c 1 <&3',
        'mv "$LOG" f',
        'ln "$LOG" "$LOG.2"; cat "$LOG.2"',
    ],
)
def test_command_that_relies_on_such_a_file_has_a_doubt(log, command):
    [doubt] = doubts(command, log)
    assert str(log) in doubt
    assert "$FAULTFS_ROOT" in doubt


@pytest.mark.needs("strace")
@pytest.mark.parametrize(
    "command", ["cat f", 'echo 2 >> "$LOG"', 'echo 2 > "$LOG"; cat "$LOG"', 'exec 3<> "$LOG"']
)
def test_command_that_only_writes_it_or_writes_it_first_has_none(log, command):
    assert doubts(command, log) == [""]


@pytest.mark.needs("strace")
def test_every_run_is_watched_and_so_are_its_processes(log):
    def check(root, acked):
        if "torn" in (root / "f").read_text():
            subprocess.run(["cat", log], check=True)

    assert list(map(bool, doubts(check, log, [b"", b"", b"torn", b""]))) == [0, 0, 1, 0]


@pytest.mark.needs("strace")
def test_import_from_beside_such_a_file_is_no_listing(log, monkeypatch):
    (log.parent / "neighbour.py").touch()
    monkeypatch.syspath_prepend(log.parent)
    assert doubts(lambda root, acked: bool(__import__("neighbour")), log) == [""]
    assert doubts(lambda root, acked: bool(os.listdir(log.parent)), log) != [""]


@pytest.mark.needs("strace")
def test_file_in_a_directory_that_the_workload_renamed_counts(log):
    assert "looks into" in doubts('cat "$LOG/log"', log.parent)[0]
    assert doubts('echo 2 > "$LOG/own"; cat "$LOG/own"', log.parent) == [""]


def test_shared_memory_that_is_gone_needs_no_watching(tmp_path):
    gone = [f"/dev/shm/gone-{os.urandom(8).hex()}", str(tmp_path / "gone")]
    assert Outside(gone, "/scratch").paths == gone[1:]


def test_without_strace_a_function_is_watched_from_inside(log, monkeypatch):
    monkeypatch.setattr(PathTracer, "attach", lambda *_: None)
    assert "looks up" in doubts(lambda root, acked: log.exists(), log)[0]
    assert doubts(lambda root, acked: (log.write_text("2"), log.read_text())[1] == "2", log) == [""]
    assert "only strace can tell" in doubts(lambda root, acked: not os.system("true"), log)[0]
    assert "only strace can tell" in doubts("true", log)[0]
