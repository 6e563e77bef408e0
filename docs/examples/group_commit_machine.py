"""A log whose appends share their syncs, and a machine that calls it from several threads."""

import os
import threading
import time
from functools import partial

from hypothesis import strategies as st
from hypothesis.stateful import rule

import faultfs


class Log:
    """A background thread syncs. `append` returns once its line is on disk."""

    def __init__(self, folder):
        self.file = open(folder / "log", "ab+")  # noqa: SIM115
        self.file.seek(0)
        self.lines = self.file.read().split(b"\n")[:-1]
        self.file.truncate(sum(len(line) + 1 for line in self.lines))
        os.fsync(self.file.fileno())
        os.fsync(os.open(folder, os.O_RDONLY))
        self.synced = len(self.lines)
        self.changed = threading.Condition()
        threading.Thread(target=self.keep_syncing, daemon=True).start()

    def append(self, line):
        with self.changed:
            self.file.write(line + b"\n")
            self.file.flush()
            self.lines.append(line)
            number = len(self.lines)
            self.changed.notify_all()
            self.changed.wait_for(lambda: self.synced >= number)

    def keep_syncing(self):
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.synced < len(self.lines))
            time.sleep(0.002)  # so that more appends can join
            self.sync()

    def sync(self):
        os.fsync(self.file.fileno())
        with self.changed:
            self.synced = len(self.lines)  # The bug: lines may have come during the sync.
            self.changed.notify_all()


class LogMachine(faultfs.CrashMachine):
    recorder = "python"
    threaded = True
    faults = ("kill", "power")
    models = ("ext4",)
    max_steps = 3
    serial = 0

    def open(self):
        return Log(self.root)

    def read(self, log):
        return set(log.lines)

    def check(self, recovered, crash):
        assert recovered >= {line.encode() for line in crash.acked}

    @rule(counts=st.lists(st.integers(1, 3), min_size=2, max_size=3), schedule=faultfs.schedules())
    def append_together(self, counts, schedule):
        self.threads.run(*(partial(self.append, count) for count in counts), schedule=schedule)

    def append(self, count):
        for _ in range(count):
            self.serial += 1
            line = f"line {self.serial}"
            self.threads.say(f"appends {line}")
            self.store.append(line.encode())
            self.ack(line)
