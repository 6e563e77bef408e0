import queue
import runpy
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from time import sleep
from types import SimpleNamespace

import pytest
from hypothesis.stateful import rule

import faultfs
from faultfs.machine.scheduling import with_threads
from faultfs.machine.verify import Options, examine
from faultfs.report.words import by_thread

EXAMPLE = Path(__file__).parents[3] / "docs/examples/group_commit_machine.py"
MODULE_LOCK = threading.Lock()


@contextmanager
def process(failing=False):
    machine = SimpleNamespace(
        threaded=True, disk=faultfs.SimDisk(), errors=(OSError,), failing=failing
    )
    with with_threads(machine, logs=True):
        yield machine.threads, machine.disk


def order_under(schedule):
    order = []
    with process() as (threads, disk):
        file = disk.open("log", create=True)

        def work(name):
            file.write(0, b"x")
            order.append(name)
            file.sync()
            order.append(name.upper())

        threads.run(lambda: work("a"), lambda: work("b"), schedule=schedule)
    return "".join(order)


@pytest.mark.parametrize(
    ("schedule", "order"),
    [
        ([], "aAbB"),
        ([(1, "before write", 1, 0)], "bBaA"),
        ([(1, "after sync", 1, 0)], "abBA"),
        ([(1, "before sync", 1, 0), (2, "before sync", 1, 0)], "abAB"),
        ([(1, "before sync", 2, 0)], "aAbB"),
    ],
)
def test_the_schedule_alone_decides_the_order(schedule, order):
    assert order_under(schedule) == order


@pytest.mark.parametrize(
    ("changes", "stalled_seconds"), [([], 5), ([(2, "after disk call", 1, 0)], 1)]
)
def test_a_stall_lets_timers_fire_and_ends_if_a_change_needs_it(changes, stalled_seconds):
    with process() as (threads, disk):
        callers = disk.sync_directory, lambda: (time.sleep(1), disk.lock())
        threads.run(*callers, schedule=[(1, "before sync", 1, 5), *changes])
        assert threads.now == pytest.approx(stalled_seconds)


def test_time_is_simulated_also_under_a_name_that_was_imported():
    with process() as (threads, _):
        start = time.monotonic(), time.time()
        threads.run(lambda: sleep(3600), lambda: threading.Event().wait(7200), schedule=[])
        passed = time.monotonic() - start[0], time.time() - start[1]
    assert passed == pytest.approx((7200, 7200))


def test_the_standard_library_is_put_back():
    def names():
        return sleep, time.sleep, threading.Lock, threading.Thread.start, MODULE_LOCK

    before = names()
    with process():
        assert all(now is not old for now, old in zip(names(), before, strict=True))
    assert names() == before


def test_queues_pools_and_a_lock_of_a_module_are_scheduled():
    with process() as (threads, _), ThreadPoolExecutor(2) as pool:
        pipe, got = queue.Queue(1), []

        def produce():
            for number in range(3):
                with MODULE_LOCK:
                    pipe.put(pool.submit(lambda n: time.sleep(60) or n, number).result())

        threads.run(produce, produce, lambda: got.extend(pipe.get() for _ in range(6)), schedule=[])
        assert (sorted(got), round(threads.now)) == ([0, 0, 1, 1, 2, 2], 360)


def test_a_thread_that_spins_does_not_starve_the_others():
    with process() as (threads, _):
        done, lock = [], threading.Lock()

        def spin():
            while not done:
                with lock:
                    pass

        threads.run(spin, lambda: done.append(time.sleep(1)), schedule=[])
        assert threads.now >= 1


@pytest.mark.parametrize("ticking", [False, True])
def test_a_deadlock_names_where_each_thread_waits(ticking):
    def tick():
        while ticking:
            time.sleep(1)

    def take(first, second):
        with first, second:
            pass

    before = threading.active_count()
    with process() as (threads, _):
        threading.Thread(target=tick).start()
        a, b = threading.Lock(), threading.RLock()
        callers = lambda: take(a, b), lambda: take(b, a)
        threads.run(*callers, schedule=[])
        with pytest.raises(faultfs.Violation, match=r"thread 1 at test_threads.py:\d+; thread 2"):
            threads.run(*callers, schedule=[(1, "before lock", 2, 0)])
    assert threading.active_count() == before


def test_a_disk_error_in_one_thread_does_not_excuse_another_that_waits_for_ever():
    def fail():
        raise OSError("the disk")

    with process(failing=True) as (threads, _):
        with pytest.raises(OSError, match="the disk"):
            threads.run(fail, lambda: time.sleep(1), schedule=[])
        with pytest.raises(faultfs.Violation, match="lost wake-up"):
            threads.run(fail, threading.Event().wait, schedule=[])


def test_a_crash_in_one_thread_lets_no_other_write():
    with process() as (threads, disk):
        file = disk.open("log", create=True)

        def tidy_up():
            try:
                time.sleep(1)
            finally:
                file.write(0, b"late")

        disk.crash_after(1)
        with pytest.raises(faultfs.Crashed):
            threads.run(tidy_up, lambda: (file.write(0, b"a"), file.write(1, b"b")), schedule=[])
    assert disk.snapshot().files() == {"log": b"a"}


def test_a_schedule_needs_sensible_sizes():
    with pytest.raises(faultfs.UsageError, match="calls above 0"):
        faultfs.schedules(calls=0)
    with pytest.raises(faultfs.UsageError, match="more than 0 seconds"):
        faultfs.schedules(stalls=[-1])


def test_the_examples_race_is_found_shrunk_shown_by_thread_and_replayed(tmp_path, capsys):
    from faultfs.cli import main

    target = f"{EXAMPLE}:LogMachine"
    options = ["--fault", "power", "--time", "120", "--workers", "1", "--out", str(tmp_path)]
    assert main(["verify", target, *options]) == 1
    shown = capsys.readouterr().out
    assert "background 1" in shown
    assert "appends line 2" in shown
    case = min((tmp_path / "cases").iterdir())
    assert main(["replay", str(case)]) == 1


def test_the_example_passes_once_it_is_mended():
    example = runpy.run_path(str(EXAMPLE))

    class Mended(example["Log"]):
        def sync(self):
            written = len(self.lines)
            example["os"].fsync(self.file.fileno())
            with self.changed:
                self.synced = written
                self.changed.notify_all()

    class Machine(example["LogMachine"]):
        def open(self):
            return Mended(self.root)

    report, _ = examine(Machine, Options(examples=2, faults=["power"]))
    assert report.verdict == "pass"


class Counter(faultfs.CrashMachine):
    faults = ("kill",)
    max_steps = 2
    model = 0

    def open(self):
        return self.disk.open("count", create=True)

    def read(self, file):
        return file.size()

    @rule()
    def add(self):
        with self.committing(self.model + 1):
            self.store.write(self.store.size(), b"x")


class RacingCounter(Counter):
    threaded = True

    @rule(schedule=faultfs.schedules(calls=1))
    def add(self, schedule):
        def add_one():
            self.store.write(self.store.size(), b"x")

        before = self.store.size()
        self.threads.run(add_one, add_one, schedule=schedule)
        assert self.store.size() == before + 2

    def check(self, recovered, crash):
        pass


class Accompanied(Counter):
    companions = {RacingCounter: 0.5}  # noqa: RUF012


def test_a_companions_finding_is_in_the_run_with_the_fewest_switches():
    assert examine(Counter, Options(examples=4))[0].verdict == "pass"
    report, cases = examine(Accompanied, Options(examples=4))
    (finding,) = report.findings
    case = cases[finding.id]
    assert case.target["machine"].endswith("RacingCounter")
    assert len(case.steps[-1]["args"]["schedule"]) == 1
    lines = by_thread(finding.history[-1])
    assert lines[0].startswith("thread 1  is preempted before write at test_threads.py:")
