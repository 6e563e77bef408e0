"""However faultfs itself is ended, its status is no pass, and it leaves nothing behind."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from hypothesis.stateful import rule

import faultfs
from faultfs import cli
from faultfs.processes import entry

FAULTFS = [sys.executable, "-m", "faultfs"]
WAITING = """
import os, pathlib, subprocess

def workload(root, ack):
    (root / "f").write_text("new")

def check(root, acked):
    sleeper = subprocess.Popen(["sleep", "600"], start_new_session=True)
    note = pathlib.Path(os.environ["FAULTFS_PROJECT"], "draft")
    note.write_text(str(sleeper.pid))
    note.rename(note.with_name("pid"))
    sleeper.wait()

def test_it(crashtest):
    crashtest(workload, check, recorder="python")
"""
RUN = [*FAULTFS, "run", "waiting.py", "--recorder", "python"]
PYTEST = [sys.executable, "-m", "pytest", "waiting.py", "-p", "no:hypothesispytest"]


def start(argv, tmp_path, **variables):
    (tmp_path / "tmp").mkdir()
    variables = {**os.environ, "TMPDIR": str(tmp_path / "tmp"), **variables}
    return subprocess.Popen(argv, cwd=tmp_path, env=variables, stderr=subprocess.PIPE, text=True)


def end_while_checking(argv, tmp_path, end):
    (tmp_path / "waiting.py").write_text(WAITING)
    with start(argv, tmp_path) as process:
        while not (tmp_path / "pid").exists():
            assert process.poll() is None
            time.sleep(0.01)
        end(process)
        said = process.communicate()[1]
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    assert not list((tmp_path / "tmp").glob("faultfs*"))
    assert "Traceback" not in said
    return process.returncode, said


@pytest.mark.parametrize(
    ("argv", "number", "status"),
    [
        (RUN, signal.SIGHUP, cli.INTERRUPTED),
        (PYTEST, signal.SIGTERM, pytest.ExitCode.INTERRUPTED),
    ],
)
def test_signal_cleans_up(tmp_path, argv, number, status):
    assert end_while_checking(argv, tmp_path, lambda each: each.send_signal(number))[0] == status


def test_second_signal_does_not_cut_the_cleaning_short_and_the_first_cannot_be_swallowed():
    done = []

    def run():
        with entry.guarded():
            with contextlib.suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)
            done.append("cleaning")

    with pytest.raises(KeyboardInterrupt):
        run()
    assert done


def test_command_that_the_kernel_kills_is_inconclusive(tmp_path):
    status, said = end_while_checking(
        RUN, tmp_path, lambda process: psutil.Process(process.pid).children()[0].kill()
    )
    assert status == cli.INCONCLUSIVE
    assert "more memory" in said


@pytest.mark.parametrize(
    ("arguments", "source"),
    [
        (["run", "mine.py"], "import os; os._exit(0)"),
        (["run", "mine.py"], "import ctypes; ctypes.CDLL(None).exit(0)"),
        (["run", "mine.py"], "import atexit, os; atexit.register(os._exit, 0)"),
        (["verify", "mine.py:Machine"], "import sys; sys.exit(0)"),
    ],
)
def test_import_cannot_choose_the_exit_status(tmp_path, arguments, source):
    (tmp_path / "mine.py").write_text(source)
    with start([*FAULTFS, *arguments], tmp_path) as process:
        assert process.communicate()[1].startswith("faultfs: ")
    assert process.returncode == cli.WRONG_CALL


@pytest.mark.parametrize(("options", "level"), [(["-OO", "-m"], ""), (["-BOm"], ""), (["-m"], "1")])
def test_command_undoes_optimization(tmp_path, options, level):
    (tmp_path / "mine.py").write_text("import helper")
    (tmp_path / "helper.py").write_text("assert 0, 'still here'")
    argv = [sys.executable, *options, "faultfs", "run", "mine.py"]
    with start(argv, tmp_path, PYTHONOPTIMIZE=level) as process:
        assert "AssertionError: still here" in process.communicate()[1]


def test_call_refuses_optimization(tmp_path):
    argv = [sys.executable, "-Oc", "import faultfs; faultfs.crashtest('echo > f', 'cat f')"]
    with start(argv, tmp_path) as process:
        assert "env -u PYTHONOPTIMIZE" in process.communicate()[1]


def test_lack_of_memory_in_faultfs_itself_is_inconclusive(monkeypatch, capsys):
    monkeypatch.setattr("faultfs.cli.doctor.main", lambda _: bytearray(1 << 60))
    assert cli.main(["doctor"]) == cli.INCONCLUSIVE
    assert "faultfs ran out of memory" in capsys.readouterr().err


@pytest.mark.parametrize("where", ["rule", "recovery"])
def test_machine_that_runs_out_of_memory_has_no_finding(tmp_path, where):
    class Hungry(faultfs.CrashMachine):
        model, faults = b"", ("kill",)

        def open(self):
            return self.disk.open("f", create=True)

        def read(self, file):
            bytearray(file.size() << 55 if where == "recovery" else 0)
            return file.read(0, file.size())

        @rule()
        def add(self):
            with self.committing(self.model + b"x"):
                self.store.write(len(self.model), b"x")
            bytearray(1 << 60 if where == "rule" else 0)

    with pytest.raises((AssertionError, faultfs.InconclusiveError), match="ran out of memory"):
        faultfs.assert_survives(Hungry, examples=3, out=tmp_path)
