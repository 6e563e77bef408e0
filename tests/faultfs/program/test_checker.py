import threading
from contextlib import closing

import pytest

from faultfs.errors import UsageError
from faultfs.program import Checker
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


def test_read_that_returns_only_an_address_is_refused():
    with pytest.raises(UsageError, match="prints as an address"):
        once(lambda root: [object()], reads=True)
