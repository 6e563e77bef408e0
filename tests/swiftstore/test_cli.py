import base64
import io
import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import redirect_stdout
from pathlib import Path

import pytest

import swiftstore
from swiftstore.cli import COMMANDS, delivery, main, messages, output
from swiftstore.disk.real import RealDisk
from swiftstore.reader import offline
from swiftstore.tools import bench as benchmark
from tests.swiftstore.sample import BODIES, bodies_in, closed_store, crashed_store, flip, state_of

COMMAND = [sys.executable, "-m", "swiftstore"]
CONTROLS = b"\x1b[2J\x07\xc2\x9b\xe2\x80\xae\xff"
CONFIG = """<swiftlet name="sys$store"><database path="db" initial-page-size="8"/>
<transaction-log checkpoint-size="65536"/></swiftlet>"""


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("small.xml").write_text(CONFIG)


@pytest.fixture
def run(capfdbinary, monkeypatch):
    """Run a command in this process. Return what it printed, or its complaint if it was refused."""

    def run(*argv, status=0, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            returned = main(argv)
        except SystemExit as stop:
            returned = stop.code
        printed = capfdbinary.readouterr()
        assert returned == status, printed.err
        if status == 2:
            return printed.err.decode()
        return json.loads(printed.out) if "--json" in argv else printed.out

    return run


@pytest.fixture
def data():
    return closed_store(Path("data"))


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(run, command):
    assert f"usage: swiftstore {command}".encode() in run(command, "--help")


def test_pause_in_a_non_blocking_input_is_not_its_end(run, monkeypatch):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    os.write(writing, b"first half, ")

    def send_the_rest(*_):
        os.write(writing, b"second half")
        os.close(writing)

    monkeypatch.setattr("select.select", send_the_rest)
    with open(reading) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert main(["put", "data", "q"]) == 0
    assert run("get", "data", "q") == b"first half, second half"


def test_few_lines_need_little_address_space():
    limited = ["sh", "-c", 'ulimit -v 800000; exec "$@"', "sh", *COMMAND]
    subprocess.run([*limited, "put", "data", "q", "--lines"], input=b"a\nb\n", check=True)
    assert bodies_in(Path("data")) == {"q": [b"a", b"b"]}


def test_lack_of_memory_is_not_taken_for_an_empty_queue(run, monkeypatch):
    def run_out(*_):
        raise MemoryError

    monkeypatch.setattr(messages, "_move_batch", run_out)
    run("put", "data", "q", "kept")
    assert "Out of memory" in run("get", "data", "q", status=2)


@pytest.mark.parametrize("body", [b"", b"line\r\n", bytes(range(256))], ids=range(3))
def test_bytes_come_out_as_they_went_in(run, body):
    run("put", "data", "q", stdin=body)
    assert run("get", "data", "q") == body
    assert run("get", "data", "q", status=1) == b""


def test_arguments_files_and_lines_are_put_by_priority(run):
    Path("file").write_bytes(b"\xef\xbb\xbfc\r\nd\n")
    run("put", "data", "q", "--file", "file", "--lines", "--config", "small.xml")
    assert run("put", "data", "q", "--priority", "9", "a", "b", "--json")["put"] == 2
    assert os.path.getsize("data/page.db") < 512 * 2048
    assert run("get", "data", "q", "--count", "3") == b"a\nb\nc\n"
    assert run("get", "data", "q", "--all") == b"d\n"


def test_json_carries_any_body_and_its_properties(run):
    run("put", "data", "q", "--ttl", "1000", stdin=CONTROLS)
    (browsed,) = run("queue", "browse", "data", "q", "--json")
    assert run("get", "data", "q", "--json") == browsed
    assert (browsed["body"], base64.b64decode(browsed["body_base64"])) == (None, CONTROLS)
    assert browsed["expires_at"] is not None


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_message_that_cannot_be_written_out_stays_in_the_queue(data, unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run(
        [*COMMAND, "get", "data", "mail"],
        stdout=writing,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
    )
    os.close(writing)
    assert result.returncode == 2
    assert result.stderr.count(b"\n") == 1
    assert b"Broken pipe" in result.stderr
    assert bodies_in(data)["mail"] == [b"urgent"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a writer what is unread")
@pytest.mark.parametrize("channel", ["pipe", "socket"])
@pytest.mark.parametrize(("reads", "status"), [(False, 2), (True, 0)])
def test_message_stays_until_a_slow_reader_has_read_it(data, monkeypatch, channel, reads, status):
    def act():
        is_late.wait()
        if reads:
            source.read(100)
        source.close()

    is_late = threading.Event()
    monkeypatch.setattr(delivery, "_NOTICE_SECONDS", 0.01)
    monkeypatch.setattr(delivery, "warn", lambda _: is_late.set())
    ends = os.pipe() if channel == "pipe" else [end.detach() for end in socket.socketpair()]
    with open(ends[0], "rb", 0) as source, open(ends[1], "w") as sink, redirect_stdout(sink):
        thread = threading.Thread(target=act, daemon=True)
        thread.start()
        assert main(["get", "data", "mail", "--all"]) == status
        assert is_late.is_set()
        thread.join()
    assert bodies_in(data)["mail"] == ([] if reads else [b"urgent"])


@pytest.mark.parametrize(
    "line", ["put data q x --json", "queue purge data mail", "backup data backups"]
)
def test_change_that_was_made_is_a_success_though_nobody_reads_of_it(data, line):
    reading, writing = os.pipe()
    os.close(reading)
    before = state_of(data)
    result = subprocess.run([*COMMAND, *line.split()], stdout=writing, stderr=writing)
    os.close(writing)
    assert result.returncode == 0
    assert state_of(data) != before


def test_only_a_line_feed_ends_a_line(run):
    run("put", "data", "q", "--lines", stdin=b"a\rb\r\n\nc\x0b\x0cd\r\r\ne")
    assert bodies_in("data") == {"q": [b"a\rb", b"", b"c\x0b\x0cd\r", b"e"]}


def test_huge_count_means_all(run, data):
    assert len(run("queue", "browse", "data", "orders", "--count", "9" * 400, "--json")) == 40
    assert run("get", "data", "orders", "--count", "9" * 400).splitlines() == BODIES


@pytest.mark.parametrize("line", ["backup {} more", "get {} mail", "put {} q x", "shrink {}/"])
def test_no_command_opens_a_generation_as_a_store(run, data, line):
    run("backup", "data", "backups")
    generation = Path("backups/backup-000001")
    before = state_of(generation)
    assert "is a backup" in run(*line.format(generation).split(), status=2)
    assert state_of(generation) == before


def test_backup_of_a_renamed_generation_only_reads_it(run, data):
    run("backup", "data", "backups")
    archive = Path("backups/backup-000001").rename("archive")
    before = state_of(archive)
    assert run("backup", "archive", "more", "--json")["generation"] == "backup-000001"
    assert state_of(archive) == before
    run("restore", "restored", "more")
    assert bodies_in("restored") == bodies_in(data)


def test_lines_refuses_utf_16(run):
    assert "UTF-8" in run("put", "data", "q", "--lines", status=2, stdin="a\nb".encode("utf-16"))


def test_output_file_is_synced_before_the_message_is_removed(run, data, monkeypatch):
    seen = []

    def fail(fd, path, data_only):
        seen.append(Path(path).read_bytes())
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(delivery, "sync_descriptor", fail)
    assert "still there" in run("get", "data", "mail", "--output", "out", status=2)
    assert seen == bodies_in(data)["mail"] == [b"urgent"]


def test_output_file_has_a_durable_name_before_the_message_is_removed(run, data, monkeypatch):
    sync_directory = RealDisk.sync_directory

    def fail_once_it_exists(disk):
        if Path("out").exists():
            raise OSError(5, "Input/output error")
        sync_directory(disk)

    with monkeypatch.context() as patch:
        patch.setattr(RealDisk, "sync_directory", fail_once_it_exists)
        run("get", "data", "mail", "--output", "out", status=2)
    assert bodies_in(data)["mail"] == [b"urgent"]


def test_output_file_is_never_overwritten(run, data, monkeypatch):
    monkeypatch.setattr(messages, "_BATCH_MESSAGES", 7)
    run("get", "data", "orders", "--all", "--output", "out")
    assert "Name a new file" in run("get", "data", "mail", "--output", "out", status=2)
    assert Path("out").read_bytes().splitlines() == BODIES
    assert bodies_in(data) == {"mail": [b"urgent"], "orders": []}


def test_body_cannot_steer_a_terminal(run):
    run("put", "data", "q", stdin=CONTROLS)
    shown = rb"\x1b[2J\x07\x9b\u202e\xff"
    assert shown in run("queue", "browse", "data", "q")
    screen, terminal = pty.openpty()
    subprocess.run([*COMMAND, "get", "data", "q"], stdout=terminal, check=True)
    assert os.read(screen, 1000).strip() == shown
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("", "give a command"),
        ("stast new", "invalid choice"),
        ("put new q x --priority 10", "invalid choice"),
        ("put new q x --ttl nan", "seconds above 0"),
        ("put new \x1b x", r"'\x1b' cannot name a queue"),
        ("put new q --file missing", "missing: No such file"),
        ("put new q --file /dev/zero", "over the 64 MiB"),
        ("put new q x --config missing\x1b", r"missing\x1b: No such file"),
        ("put small.xml q x", "Not a directory"),
        ("get new q --count 0", "from 1 up"),
        ("get new q", "does not exist"),
        ("get . q", "holds no store"),
        ("stats new", "does not exist"),
        ("check .", "holds no store"),
        ("inspect small.xml", "Not a directory"),
        ("queue list new", "does not exist"),
        ("queue purge . q", "holds no store"),
        ("backup . new", "holds no store"),
        ("restore new missing", "does not exist"),
        ("shrink new", "does not exist"),
        ("salvage . new", "holds no store"),
        ("bench new --threads 0", "1 to 1024 threads"),
        ("bench new --delay -1", "milliseconds from 0"),
        ("config .", "Is a directory"),
    ],
)
def test_bad_call_is_explained_and_makes_nothing(run, line, complaint):
    assert complaint in run(*line.split(" ") if line else (), status=2)
    assert os.listdir() == ["small.xml"]


def test_store_in_use_is_named(run):
    with swiftstore.open("data"):
        assert "in use by another process" in run("put", "data", "q", "x", status=2)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("stats data", "messages 44"),
        ("check data", "Sound: 44 messages in 3 queues"),
        ("queue list data", "late 3"),
        ("queue browse data late --count 1", "0+ 10 first late"),
        ("inspect data", "Replay stops at byte"),
        ("inspect data --map", "messages mail 9"),
        ("inspect data --page 0", "SwStPage"),
        ("inspect data --log", "put 1 from id 24 in 'late'"),
    ],
)
def test_reports_come_as_text_and_json_and_change_nothing(run, line, expected):
    before = state_of(crashed_store(Path("data")))
    assert expected in " ".join(run(*line.split()).decode().split())
    assert run(*line.split(), "--json")
    assert state_of(Path("data")) == before


def test_config_prints_just_the_settings_as_json_and_the_rest_as_text(run):
    expected = swiftstore.Settings(initial_page_size=8, checkpoint_size=65536)
    assert run("config", "small.xml", "--json") == vars(expected)
    text = run("config", "small.xml")
    assert b"Not used: database/@path" in text
    assert b"false to SwiftMQ" in text


def test_browse_gives_one_json_array_however_it_is_read(run, data, monkeypatch):
    monkeypatch.setattr(offline, "_BATCH_BYTES", 2000)
    browsed = run("queue", "browse", "data", "orders", "--json")
    assert [message["body"].encode() for message in browsed] == BODIES


def test_queues_are_purged_and_deleted_by_their_exact_name(run, data):
    assert "no queue 'order'" in run("queue", "purge", "data", "order", status=2)
    assert run("queue", "purge", "data", "orders", "--json")["removed"] == 40
    assert run("queue", "delete", "data", "mail") == b"Deleted 'mail' with 1 message.\n"
    assert run("queue", "list", "data", "--json") == {"orders": 0}
    assert run("queue", "browse", "data", "orders", "--json") == []


def test_backup_is_restored_but_not_over_a_store_unasked(run, data):
    run("backup", "data", "backups")
    kept = run("backup", "data", "backups", "--keep", "1", "--json")["generations"]
    assert kept == ["backup-000002"]
    run("queue", "purge", "data", "orders")
    assert "--overwrite" in run("restore", "data", "backups", status=2)
    assert "directory first" in run("restore", "backups", "data", "--overwrite", status=2)
    run("restore", "data", "backups", "--overwrite")
    assert bodies_in(data)["orders"] == BODIES


def test_shrink_reports_what_the_file_lost(run):
    run("put", "data", "q", stdin=bytes(4 * 2**20))
    run("queue", "purge", "data", "q")
    before = os.path.getsize("data/page.db")
    freed_bytes = run("shrink", "data", "--json")["freed_bytes"]
    assert before - freed_bytes == os.path.getsize("data/page.db") == 512 * 2048


def test_damage_is_found_refused_and_salvaged(run, data):
    flip(data / "page.db", BODIES[20])
    assert b"page.db at byte" in run("check", "data", status=1)
    assert "swiftstore salvage" in run("get", "data", "orders", status=2)
    assert "swiftstore salvage" in run("queue", "browse", "data", "orders", status=2)
    text = run("salvage", "data", "new", status=1).decode()
    first, last = map(int, re.search(r"Lost from 'orders' .* id (\d+) to (\d+)", text).groups())
    assert bodies_in("new")["orders"] == BODIES[: first // 10] + BODIES[last // 10 + 1 :]
    assert run("salvage", "new", "newer", "--json")["complete"]


def test_bench_compares_the_modes(run):
    line = "bench new --threads 2 --delay 1 --seconds 0.001 --config small.xml"
    found = run(*line.split(), "--json")["measurements"]
    assert [each["mode"] for each in found] == ["force-sync", "group-commit", "no-sync"]
    assert b"p99 ms" in run(*line.split())
    assert os.listdir("new") == []


def test_terminated_bench_removes_its_scratch_store(run, monkeypatch):
    monkeypatch.setattr(benchmark, "wait", lambda workers: signal.raise_signal(signal.SIGTERM))
    run("bench", "new", "--seconds", "1000", "--config", "small.xml", status=130)
    assert os.listdir("new") == []


def test_long_work_shows_a_bar_on_a_terminal(data, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(output, "_QUIET_SECONDS", 0)
    assert main(["check", "data"]) == 0
    assert "Checking" in sys.stderr.getvalue()


def test_stats_imports_nothing_heavy(data):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "stats", "data"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split()[-1].split(".")[0] for line in result.stderr.splitlines()}
    assert "swiftstore" in imported
    assert not imported & {"rich", "hypothesis", "faultfs", "pytest", "xml"}


def test_examples_of_the_manual_work(run):
    docs = Path(__file__).parents[2] / "docs"
    script = docs / "examples" / "store_commands.sh"
    assert script.read_text().partition("set -e\n")[2] in (docs / "store-commands.md").read_text()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output(["sh", script], env=os.environ | {"PATH": path}, text=True)
    assert "rush one\nrush two\nfirst order\nsecond order\n" in printed
    assert "Sound: 4 messages" in printed
    assert b"Mode: group-commit" in run("config", str(docs / "examples" / "routerconfig.xml"))
