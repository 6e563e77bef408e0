import contextlib
import os
import pwd
import re
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

import faultfs
from faultfs import Server, ServerFailed, UsageError, cli
from faultfs.processes.scratch import make_root, scratch

LISTEN = """
import os, signal, socket, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("stopped cleanly")))
time.sleep(0.05)
servers = [socket.create_server(("127.0.0.1", int(port))) for port in sys.argv[:0:-1]]
print("listening", os.getpid(), flush=True)
time.sleep(600)
"""
PYTHON = [sys.executable, "-Sc", LISTEN]
STARTED = re.compile(r"listening (\d+)\n")
IDLE = "echo listening $$; exec sleep 600"


def pid_of(server):
    return int(STARTED.search(server.log())[1])


def test_servers_get_as_many_ports_as_they_name_and_share_none(monkeypatch):
    with Server(IDLE, ready=STARTED) as other:
        monkeypatch.setenv("FAULTFS_PORT", str(other.port))
    with (
        Server([*PYTHON, "{port}", "{port2}", "{port3}"]) as one,
        Server([*PYTHON, "{port}"]) as two,
    ):
        assert one.port == other.port
        assert len({*one.ports, *two.ports}) == 4
        for port in (*one.ports, *two.ports):
            socket.create_connection((one.host, port)).close()
        assert one.run("echo {port2} $FAULTFS_PORT3").split() == [*map(str, one.ports[1:])]


def test_server_behind_a_shell_is_asked_to_stop(monkeypatch):
    monkeypatch.setenv("LISTEN", LISTEN)
    with Server(f'{sys.executable} -Sc "$LISTEN" $FAULTFS_PORT; echo after') as server:
        pass
    assert server.log().endswith("stopped cleanly\nafter\n")


def test_server_that_ignores_its_signal_is_killed_with_its_children():
    command = "trap '' TERM; sleep 600 & echo listening $!; wait"
    with Server(command, ready=STARTED, stop_seconds=0.05) as server:
        child = psutil.Process(pid_of(server))
    with contextlib.suppress(psutil.NoSuchProcess):
        assert child.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("ready", ["test -e up", lambda server: server.run("cat up")])
def test_start_waits_until_it_is_ready(tmp_path, ready):
    with Server("sleep 0.1; echo yes > new; mv new up; sleep 600", ready=ready, root=tmp_path):
        assert (tmp_path / "up").exists()


@pytest.mark.parametrize(
    ("ending", "said", "refused"),
    [
        ("exit 3", "exit status 3", True),
        ("kill -SEGV $$", "signal 11", False),
        (":", "foreg", False),
    ],
)
def test_server_that_does_not_start_fails_with_its_log(ending, said, refused):
    with pytest.raises(ServerFailed, match=f"(?s){said}.*bad checksum") as raised:
        Server(f"echo bad checksum >&2; {ending}").start()
    assert isinstance(raised.value, faultfs.Refused) == refused


def test_server_that_is_never_ready_fails_with_the_reason():
    with pytest.raises(ServerFailed, match=r"(?s)not ready.*refused.*listening"):
        Server(IDLE, ready_seconds=2).start()


@pytest.mark.parametrize("caught", [(), (Exception,)])
def test_death_interrupts_a_client_that_would_wait_for_ever(caught):
    def work():
        with Server(IDLE, ready=STARTED) as server, Server(IDLE, ready=STARTED):  # noqa: SIM117
            with contextlib.suppress(*caught):
                os.kill(pid_of(server), signal.SIGABRT)
                time.sleep(200)

    usual = signal.getsignal(signal.SIGUSR1)
    with pytest.raises(ServerFailed, match=r"(?s)died.*signal 6.*listening"):
        work()
    assert signal.getsignal(signal.SIGUSR1) == usual


def test_death_interrupts_a_client_that_has_missed_the_first_signal(monkeypatch):
    senders, reached = [lambda *_: None], []
    real = signal.pthread_kill
    monkeypatch.setattr(signal, "pthread_kill", lambda *to: (senders or [real]).pop()(*to))

    def work():
        with Server(IDLE, ready=STARTED) as server:
            os.kill(pid_of(server), signal.SIGABRT)
            time.sleep(20)
            reached.append("the end of the sleep")

    with pytest.raises(ServerFailed, match="died"):
        work()
    assert (senders, reached) == ([], [])


def test_stop_reports_a_death_but_not_a_kill():
    server = Server(IDLE, ready=STARTED)
    server.start().kill()
    server.stop()
    os.kill(pid := pid_of(server.start()), signal.SIGABRT)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    with pytest.raises(ServerFailed, match="died"):
        server.stop()


@pytest.mark.needs("root")
def test_user_is_given_the_root_and_nothing_else(tmp_path, monkeypatch):
    (tmp_path / "private").touch()
    monkeypatch.chdir(tmp_path)
    Server(IDLE, ready=STARTED, user="nobody").start().stop()
    with scratch() as folder:
        root = make_root(folder)
        (root / "link").symlink_to(tmp_path / "private")
        with Server(f"touch mine; {IDLE}", ready=STARTED, user="nobody", root=root) as server:
            assert server.run(["id", "-un"]) == "nobody\n"
        assert (root / "mine").stat().st_uid == pwd.getpwnam("nobody").pw_uid
    assert (tmp_path / "private").stat().st_uid == 0


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="1 to 64 ports"):
        Server("serve {port99}")
    with pytest.raises(UsageError, match="Cannot run no-such-server"):
        Server(["no-such-server"]).start()
    with pytest.raises(UsageError, match="Ask for 2 ports"):
        Server(IDLE, ready="echo {port2}").start()
    with pytest.raises(subprocess.CalledProcessError, match="no such table"):
        Server(IDLE).run("echo no such table >&2; false")


@pytest.mark.parametrize(
    ("server", "command", "status", "out"),
    [
        (IDLE, ["sh", "-c", 'test {port} = $FAULTFS_PORT && echo "$0"; exit 5', "--"], 5, "--\n"),
        ("exit 1", ["true"], 77, ""),
        ("echo listening; sleep 0.3; exit 1", ["sleep", "200"], 1, ""),
        (IDLE, [], 2, ""),
    ],
)
def test_command(capfd, server, command, status, out):
    assert cli.main(["serve", "--ready-log", "^listening", server, "--", *command]) == status
    assert capfd.readouterr().out == out
