"""strace's output as text: interleavings that a real run seldom shows, and fuzz."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faultfs.recorders.strace.interpreter import Interpreter
from faultfs.recorders.strace.parser import Parser, Stage
from faultfs.trace.operations import Sync, Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import ROOT


def hexed(text):
    data = text if isinstance(text, bytes) else text.encode()
    return "".join(f"\\x{byte:02x}" for byte in data)


def fd(number, name):
    return f"{number}<{hexed('/r/' + name)}>"


def opens(tid, number, name, flags="0x2"):
    return f'{tid} openat(-100<{hexed("/r")}>, "{hexed(name)}", {flags}) = {fd(number, name)}'


def text_of(lines):
    parts = (line.split(" ", 1) for line in lines)
    return "".join(f"{t}  1.{i:06} {rest}\n" for i, (t, rest) in enumerate(parts)).encode()


def interpret(*chunks):
    base = Recording()
    for name in "ab":
        base.create(ROOT, name)
    interpreter = Interpreter(base.snapshot(), "/r", pid=1, umask=0o22)
    for chunk in chunks:
        interpreter.feed(chunk)
    interpreter.close()
    return interpreter


def ops_of(*lines):
    journal = interpret(text_of(lines)).journal
    assert not journal.gaps
    return journal.recording.ops


A, B = 2, 3
X = f'"{hexed("x")}"'
THREAD = "1 clone3({flags=0x3d0f00, exit_signal=0} => {parent_tid=[2]}, 88) = 2"

OVERLAPS = [
    opens(1, 3, "a"),
    THREAD,
    f"1 fsync({fd(3, 'a')} <unfinished ...>",
    f"2 write({fd(3, 'a')}, {X}, 1) = 1",
    f"2 close({fd(3, 'a')}) = 0",
    opens(2, 3, "b"),
    "1 <... fsync resumed>)     = 0",
]


def test_sync_keeps_its_file_and_says_where_it_began():
    assert ops_of(*OVERLAPS) == [Write(A, 0, b"x"), Sync(A, began=0)]


def test_number_that_is_reused_before_close_returns_stays_open():
    assert ops_of(
        opens(1, 3, "a"),
        THREAD,
        f"1 close({fd(3, 'a')} <unfinished ...>",
        opens(2, 3, "b"),
        "1 <... close resumed>) = 0",
        f"2 write({fd(3, 'b')}, {X}, 1) = 1",
    ) == [Write(B, 0, b"x")]


TWO_FORKS = [
    "1 fork() = 2",
    opens(1, 3, "a"),
    opens(2, 3, "b"),
    "1 vfork( <unfinished ...>",
    "2 clone(child_stack=NULL, flags=0x1200000|17 <unfinished ...>",
    f"4 write({fd(3, 'b')}, {X}, 1) = 1",
    f"3 write({fd(3, 'a')}, {X}, 1) = 1",
    "2 <... clone resumed>, child_tidptr=0x7f) = 4",
    f"2 write({fd(3, 'b')}, {X}, 1) = 1",
]


def test_children_that_run_before_their_forks_return_get_the_right_parents():
    assert ops_of(*TWO_FORKS) == [Write(B, 0, b"x"), Write(A, 0, b"x"), Write(B, 1, b"x")]


OTHER_ARCHITECTURES = [
    f'1 creat("{hexed("a")}", 0666) = {fd(3, "a")}',
    f"1 _llseek({fd(3, 'a')}, 5, [5], 0) = 0",
    f"1 fcntl64({fd(3, 'a')}, 0, 9) = {fd(9, 'a')}",
    f"1 write({fd(9, 'a')}, {X}, 1) = ? ERESTARTSYS (To be restarted if SA_RESTART is set)",
    f"1 write({fd(9, 'a')}, {X}, 1) = 1",
    f"1 ftruncate64({fd(3, 'a')}, 7) = 0",
    f'1 renameat2(-100, "{hexed("a")}", -100, "{hexed("c")}", 0x1) = 0',
    f'1 openat2(-100, "{hexed("d")}", {{flags=0x42, mode=0600, resolve=0}}, 24) = {fd(4, "d")}',
    "1 syscall_0x1c4(0x1, 0x2) = 0",
    "1 +++ killed by SIGKILL +++",
]


def test_calls_of_other_architectures_and_restarted_calls():
    journal = interpret(text_of(OTHER_ARCHITECTURES)).journal
    assert not journal.gaps
    assert journal.recording.live.files() == {"b": b"", "c": b"\0\0\0\0\0x\0", "d": b""}


@pytest.mark.parametrize("offset", ["[1] => [2]", "[1 => 2]"])
def test_offset_of_sendfile_is_read_as_old_and_new_versions_print_it(offset):
    assert ops_of(
        opens(1, 3, "a"),
        f'1 write({fd(3, "a")}, "{hexed("xy")}", 2) = 2',
        opens(1, 4, "b"),
        f"1 sendfile({fd(4, 'b')}, {fd(3, 'a')}, {offset}, 1) = 1",
    )[1:] == [Write(B, 0, b"y")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 io_uring_setup(8, {flags=0} => {sq_entries=8}) = 4", "io_uring"),
        (f"1 io_submit(0x7f, 1, [{{aio_lio_opcode=0x1, aio_fildes={fd(3, 'a')}}}]) = 1", "AIO"),
        (f"1 ioctl({fd(3, 'a')}, 0x40049409, 4) = 0", "reflink"),
        (f"1 write({fd(3, 'a')}, {X}..., 2) = 2", "could not be seen"),
        (f"1 write({fd(3, 'a')}, 0x7f00, 2) = 2", "could not be seen"),
        (f"7 write({fd(3, 'a')}, {X}, 1) = 1", "no traced process"),
        (f'1 rename("{hexed("none")}", "{hexed("a")}") = 0', "none is unknown"),
        ("1 <... write resumed>) = 1", "not understood"),
        ("1 something new", "not understood"),
    ],
)
def test_nothing_is_dropped_in_silence(line, cause):
    journal = interpret(text_of([opens(1, 3, "a"), line])).journal
    assert cause in " ".join([*journal.gaps, *journal.spoiled.values()])


def test_overlapping_appends_ask_for_a_run_in_turns():
    lines = [opens(1, 3, "a", "0x401"), THREAD, f"1 write({fd(3, 'a')}, {X}, 1 <unfinished ...>"]
    other, resumed = f"2 write({fd(3, 'a')}, {X}, 1) = 1", "1 <... write resumed>) = 1"
    assert interpret(text_of([*lines, other, resumed])).journal.raced
    assert not interpret(text_of([*lines, resumed, other])).journal.raced


@given(
    st.lists(st.tuples(st.binary(min_size=1), st.lists(st.binary(), min_size=1), st.booleans())),
    st.integers(1, 200),
)
@settings(max_examples=60)
def test_any_path_and_data_survive_any_chunking(calls, size):
    lines = []
    for path, buffers, split in calls:
        vector = ", ".join(f'{{iov_base="{hexed(b)}", iov_len={len(b)}}}' for b in buffers)
        entry = f"1 writev(3<{hexed(path)}>(deleted), [{vector}], {len(buffers)}"
        halves = [
            f"{entry} <unfinished ...>",
            "2 +++ exited with 0 +++",
            "1 <... writev resumed>) = 1",
        ]
        lines += halves if split else [f"{entry}) = 1"]
    text, parser = text_of(lines), Parser()
    events = [e for i in range(0, len(text), size) for e in parser.feed(text[i : i + size])]
    assert [
        (call.data(1), call.number(2)) for stage, call in events if stage is Stage.RETURNED
    ] == [(b"".join(buffers), len(buffers)) for _, buffers, _ in calls]


SAMPLES = OVERLAPS + TWO_FORKS + OTHER_ARCHITECTURES
PIECES = [
    b'"',
    b"<",
    b">",
    b"(",
    b")",
    b"[",
    b"}",
    b", ",
    b" = ",
    b"\\",
    b"\\x0",
    b"-",
    b"\n",
    b"\xff",
]


@given(st.lists(st.sampled_from(SAMPLES), max_size=12), st.data())
@settings(max_examples=300)
@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_damaged_output_gives_a_trace_that_replays_and_never_an_exception(lines, data):
    text = bytearray(text_of([opens(1, 3, "a"), *lines]))
    for _ in range(data.draw(st.integers(0, 4))):
        start = data.draw(st.integers(0, len(text)))
        text[start : start + data.draw(st.integers(0, 6))] = data.draw(
            st.sampled_from([b"", *PIECES])
        )
    recording = interpret(bytes(text)).journal.recording
    assert Recording(recording.base, recording.ops).live.digest() == recording.live.digest()
