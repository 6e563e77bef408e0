import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from faultfs import processes
from faultfs.errors import InconclusiveError

LONG = 120
DAEMON = "setsid sh -c 'echo $$ > pid.new; mv pid.new pid; exec sleep 600' & "
DAEMON += "until [ -e pid ]; do sleep 0.01; done"


def wait_until_gone(pid):
    deadline = time.monotonic() + LONG
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_function_runs_in_the_root_with_a_free_port(tmp_path):
    def work(number):
        with socket.socket() as server:
            server.bind(("127.0.0.1", int(os.environ["FAULTFS_PORT"])))
        return number + 1, os.getcwd(), os.environ["FAULTFS_ROOT"]

    ended = processes.run(work, tmp_path, 1, timeout_seconds=LONG)
    assert (ended.failure, ended.value) == ("", (2, str(tmp_path), str(tmp_path)))


def test_runners_that_are_open_together_get_different_ports(tmp_path):
    command = "echo $FAULTFS_PORT"
    with processes.Runner(command, tmp_path) as one, processes.Runner(command, tmp_path) as two:
        assert one.call(timeout_seconds=LONG).output != two.call(timeout_seconds=LONG).output


def test_traceback_shows_only_the_users_frames(tmp_path):
    async def work():
        raise ValueError("no good")

    failure = processes.run(processes.plain_function(work), tmp_path, timeout_seconds=LONG).failure
    assert failure.endswith("ValueError: no good")
    assert failure.count('File "') == 1


def test_command_reads_its_input_and_reports_status_and_output(tmp_path):
    with processes.Runner("cat; exit 3", tmp_path) as runner:
        for text in ("a long line", "short", "short"):
            ended = runner.call(timeout_seconds=LONG, stdin=text.encode())
            assert ended.failure == f"exit status 3\n{text}"


def test_terminal_is_raw_and_apart_from_standard_error(tmp_path):
    command = "test -t 1 && echo one && echo two >&2"
    ended = processes.run(command, tmp_path, timeout_seconds=LONG, terminal=True)
    assert (ended.printed, ended.output) == (b"one\n", "two")


def test_hung_function_shows_its_stack(tmp_path):
    def stuck_here():
        time.sleep(600)

    ended = processes.run(stuck_here, tmp_path, timeout_seconds=1)
    assert ended.timed_out
    assert "stuck_here" in ended.failure


def test_function_that_dies_is_a_failure(tmp_path):
    ended = processes.run(lambda: os.kill(os.getpid(), 9), tmp_path, timeout_seconds=LONG)
    assert "signal 9" in ended.failure


@pytest.mark.needs("setsid")
def test_daemon_is_ended_with_its_call(tmp_path):
    ended = processes.run(DAEMON, tmp_path, timeout_seconds=LONG)
    assert not ended.failure
    assert any("sleep 600" in line for line in ended.left_running)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.needs("setsid")
def test_daemon_is_ended_when_the_caller_is_killed(tmp_path):
    code = "import sys, pathlib, faultfs.processes as p; "
    code += "p.run(sys.argv[1], pathlib.Path.cwd(), timeout_seconds=600)"
    caller = subprocess.Popen([sys.executable, "-c", code, f"{DAEMON}; sleep 600"], cwd=tmp_path)
    while not (tmp_path / "pid").exists():
        assert caller.poll() is None
        time.sleep(0.01)
    daemon = int((tmp_path / "pid").read_text())
    caller.send_signal(signal.SIGKILL)
    caller.wait()
    wait_until_gone(daemon)


def test_call_is_ended_when_its_supervisor_is_killed(tmp_path):
    with processes.Runner("exec sleep 600", tmp_path) as runner:
        call = runner.start(timeout_seconds=LONG)
        os.kill(runner.pid, signal.SIGKILL)
        with pytest.raises(InconclusiveError, match="lack of memory"):
            runner.wait()
    wait_until_gone(call)


def test_long_result_arrives_whole(tmp_path):
    assert processes.run(bytes, tmp_path, 5_000_000, timeout_seconds=LONG).value == bytes(5_000_000)


def test_function_may_become_a_command(tmp_path):
    assert not processes.run(lambda: os.execlp("true", "true"), tmp_path, timeout_seconds=9).failure


def test_python_that_a_command_starts_keeps_its_assertions(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    ended = processes.run(f"{sys.executable} -Sc 'assert 0'", tmp_path, timeout_seconds=LONG)
    assert "AssertionError" in ended.failure


def test_measurement_covers_all_the_processes_of_a_call(tmp_path):
    code = (
        "import time; data = b'x' * 40_000_000; sum(range(3_000_000)); print(time.process_time())"
    )
    with processes.Runner(
        f'{sys.executable} -Sc "{code}; time.sleep(1)" | cat', tmp_path
    ) as runner:
        ended = runner.call(timeout_seconds=LONG, measure=True)
    assert ended.cpu_seconds >= 0.8 * float(ended.output)
    assert 40_000_000 < ended.peak_bytes < 100_000_000


def test_calls_share_no_state(tmp_path):
    seen = []

    def work():
        seen.append(1)
        return len(seen)

    with processes.Runner(work, tmp_path) as runner:
        assert [runner.call(timeout_seconds=LONG).value for _ in range(3)] == [1, 1, 1]
