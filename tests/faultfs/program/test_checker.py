import itertools
import os
import signal
import sys
import threading
from collections import OrderedDict
from contextlib import closing

import pytest

from faultfs import checks
from faultfs.errors import UsageError
from faultfs.processes import memory
from faultfs.program.checker import Checker
from faultfs.trace.operations import Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import ROOT

LONG = 120


def image(data=b"good"):
    recording = Recording()
    recording.emit(Write(recording.create(ROOT, "f"), 0, data))
    return recording.snapshot()


def once(work, data=b"good", timeout_seconds=LONG, **options):
    with closing(Checker(work, None, **options)) as checker:
        return checker.run(image(data), [], timeout_seconds, explain=True)


def test_an_assertion_that_fails_in_a_thread_fails_the_check():
    def check(root, acked):
        def look():
            assert (root / "f").read_bytes() == b"good", f"{root}/f is bad"

        thread = threading.Thread(target=look)
        thread.start()
        thread.join()

    assert "$FAULTFS_ROOT/f is bad" in once(check, b"bad").error
    assert not once(check).failed


def test_read_command_shows_all_its_standard_output_and_no_more():
    checked = once("seq 20000; cat f $EXTRA; echo no >&2", reads=True, environment={"EXTRA": "f"})
    assert checked.shown == "".join(f"{n}\n" for n in range(1, 20001)) + "goodgood"


def test_read_function_shows_its_result_in_a_fixed_order_or_else_what_it_printed():
    def read(root):
        print("ignored")
        return {"b": {"z", "y", "x"}, "a": (n for n in range(2))}

    assert once(read, reads=True).shown == "{\n  'a': [0, 1],\n  'b': {'x', 'y', 'z'},\n}"
    assert once(lambda root: print((root / "f").read_text()), reads=True).shown == "good\n"


def test_results_that_differ_are_shown_differently():
    class Table:
        def __init__(self, *cells):
            self.items = {"column": cells}.items

        def __iter__(self):
            return iter(["column"])

    async def rows(count):
        for number in range(count):
            yield number + 10

    orders = [OrderedDict.fromkeys(keys) for keys in ("ab", "ba")]
    results = [None, "", b"", [], "a", "a\n", b"a", b"a\n", ["a, b"], ["a", "b"], *orders]
    results += [Table(1), Table(2), rows(1), rows(2), False, 0]
    with closing(
        Checker(lambda root: results[(root / "f").read_bytes()[0]], None, reads=True)
    ) as checker:
        runs = [checker.run(image(bytes([n])), [], LONG) for n in range(len(results))]
    assert len({checked.shown for checked in runs if not checked.failed}) == len(results)


def test_read_that_returns_only_an_address_is_refused():
    with pytest.raises(UsageError, match="prints as an address"):
        once(lambda root: [object()], reads=True)


@pytest.mark.parametrize(
    "check",
    [
        lambda root, acked: bytearray(1 << 60),
        checks.old_or_new(lambda root: bytearray(1 << 60), "old", "new"),
        lambda root, acked: threading.Thread(target=bytearray, args=[1 << 60]).start(),
        lambda root, acked: signal.raise_signal(signal.SIGKILL),
        f"{sys.executable} -Sc 'bytearray(1 << 60)'",
    ],
)
def test_check_that_runs_out_of_memory_has_a_doubt_and_no_failure(check):
    checked = once(check)
    assert not checked.failed
    assert "more memory" in checked.doubts[0]


def test_failure_while_the_kernel_killed_for_memory_is_a_doubt(monkeypatch):
    monkeypatch.setattr(memory, "kill_count", itertools.count().__next__)
    assert "more memory" in once("false").doubts[0]


@pytest.mark.needs("strace")
@pytest.mark.parametrize(
    ("check", "looked"),
    [
        ("test -e f", True),
        ("cat f", True),
        ("true", False),
        (lambda root, acked: not os.system("test -e f"), True),
        (lambda root, acked: not os.system("true"), False),
        (lambda root, acked: bool(os.listdir()), True),
        (lambda root, acked: None, False),
    ],
)
def test_probe_tells_whether_the_check_looked_under_the_root(check, looked):
    with closing(Checker(check, None)) as checker:
        assert checker.probe(image(), [], LONG).looked == looked
