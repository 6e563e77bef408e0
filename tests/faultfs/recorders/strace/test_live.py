import contextlib
import os
import threading
import time

import pytest

from faultfs.processes.scratch import make_root, scratch
from faultfs.recorders import Job
from faultfs.recorders.strace.live import LiveRecording
from faultfs.trace.operations import Ack
from faultfs.trace.tree import Tree

pytestmark = pytest.mark.needs("strace")


def test_a_process_that_is_slow_to_die_changes_no_file(monkeypatch):
    def workload(root, ack):
        ack("started")
        for number in range(1000):
            with contextlib.suppress(OSError):
                (root / str(number)).touch()
            time.sleep(0.01)

    def kill_late(*arguments, kill=os.kill):
        monkeypatch.undo()
        threading.Timer(0.2, kill, arguments).start()

    with scratch() as folder:
        root = make_root(folder)
        live = LiveRecording(Job(workload, root, Tree(), 60), lambda *_: None)
        for _ in live.follow():
            if any(isinstance(op, Ack) for op in live.take()):
                break
        monkeypatch.setattr(os, "kill", kill_late)
        assert live.end().gaps == []
        assert set(os.listdir(root)) <= {"0"}  # which may have been under way
