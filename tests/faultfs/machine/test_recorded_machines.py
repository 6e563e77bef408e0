"""Machines whose rules run in a real process, under strace."""

import os
import random
import signal
import subprocess
import threading
import time

import pytest
from hypothesis import event, note, target
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, initialize, invariant, precondition, rule

import faultfs
from faultfs.explore import Crash
from faultfs.explore.state import LOST
from faultfs.machine.findings import CaseBuilder
from faultfs.machine.history import History
from faultfs.machine.hypothesis_api import current_draws, with_notes
from faultfs.machine.search import reproduce, run_steps
from faultfs.machine.steps import EVICT, IDLE, OPEN, Cut, Step
from faultfs.machine.verify import Options, examine, job_of
from faultfs.trace.operations import Create, Sync, Write

pytestmark = pytest.mark.needs("strace")

KILL = Cut(Crash("kill", 0))
ADD = Step("add")


class Counter(faultfs.CrashMachine):
    """The count is the size of a file."""

    recorder, model, max_steps, syncs = "strace", 0, 3, True
    crashes_creation = False

    def open(self):
        return os.open(self.root / "count", os.O_RDWR | os.O_CREAT)

    def read(self, file):
        return os.fstat(file).st_size

    @rule()
    def add(self):
        with self.committing(self.model + 1):
            self.write()

    def write(self):
        os.pwrite(self.store, b"x", self.model)
        if self.syncs:
            os.fsync(self.store)


def variant(base=Counter, **parts):
    return type("Variant", (base,), parts | {"__module__": __name__})


def with_runner(machine, work):
    return job_of(machine, Options()).run(0, work)


def ran(machine, *steps):
    return with_runner(machine, lambda runner: run_steps(runner, steps))


def content(history, name="count"):
    return history.files().files()[name]


def test_a_command_that_syncs_nothing_loses_data_and_the_case_is_shrunk():
    def write(self):
        subprocess.run("printf x >> count", shell=True, cwd=self.root, check=True)

    report, _ = examine(
        variant(write=write),
        Options(faults=["power"], models=["ext4"], seconds=120, fail_fast=True),
    )
    (found,) = report.findings
    assert (found.kind, found.file, found.steps) == ("lost", "count", 1)


def test_a_sound_store_passes():
    def open(self):
        os.fsync(file := Counter.open(self))  # what it shows must not be taken back
        return file

    options = Options(faults=["kill", "power"], models=["posix"], examples=2)
    report, _ = examine(variant(open=open), options)
    assert (report.verdict, report.inconclusive) == ("pass", [])


def test_a_crash_inside_a_rule_undoes_the_rest_of_it_and_work_goes_on():
    class Counting(Counter):
        begun = ended = 0

        @rule()
        def add(self):
            self.begun += 1
            with self.committing(self.model + 1):
                self.write()
            self.ended += 1

    history = ran(Counting, ADD, Step("add", cut=Cut(Crash("kill", 0), 1)), ADD)
    assert content(history) == b"xx"
    assert (history.machine.begun, history.machine.ended, history.machine.model) == (3, 2, 2)


def test_a_kill_keeps_what_is_unsynced_at_risk_in_the_next_process():
    history = ran(variant(syncs=False), Step("add", cut=KILL), ADD)
    (cycle,) = history.journal.cycles
    assert [op.offset for op in cycle.trace.ops if isinstance(op, Write)] == [0, 1]


@pytest.mark.parametrize(("persistent", "written"), [(False, b"x"), (True, b"")])
def test_a_full_disk_stays_full_or_is_freed(persistent, written):
    def write(self):
        for _ in range(2):
            try:
                return Counter.write(self)
            except OSError:
                assert self.failing
        raise OSError("still full")

    fault = faultfs.DiskFault("enospc", persistent=persistent)
    history = ran(variant(write=write), Step("add", fault=fault))
    assert (history.failure, content(history)) == (None, written)


def test_an_eviction_reaches_the_real_file():
    class Peeking(Counter):
        def write(self):
            os.pwrite(self.store, b"x", 0)
            with pytest.raises(OSError, match="Input/output"):
                os.fsync(self.store)

        @rule()
        def peek(self):
            self.seen = os.pread(self.store, 1, 0)

    failed = Step("add", fault=faultfs.DiskFault("fsync", "sync"))
    assert ran(Peeking, failed, Step("peek")).machine.seen == b"x"
    assert ran(Peeking, failed, Step(EVICT), Step("peek")).machine.seen == b"\0"


def test_bundles_draws_preconditions_invariants_and_phases_work():
    class Full(Counter):
        numbers, checks = Bundle("numbers"), 0

        @initialize(start=st.just(7))
        def begin(self, start):
            self.start = start

        @rule(target=numbers, data=st.data())
        def make(self, data):
            with self.phase("making"):
                self.add()
            return data.draw(st.just(self.start + 1))

        @precondition(lambda self: os.fstat(self.store).st_size > 0)
        @rule(number=numbers)
        def use(self, number):
            self.used = number

        @invariant()
        def counts(self):
            self.checks += 1
            assert self.read(self.store) == self.model

    def work(runner):
        with History(runner) as history:
            for number, name in enumerate(("begin", "use", "make", "use")):
                history.perform(Step(name, number=number), random.Random(0))
        return history

    history = with_runner(Full, work)
    assert [step.rule for step in history.steps] == ["begin", OPEN, "make", "use"]
    assert (history.machine.used, history.machine.checks) == (8, 3)
    assert history.journal.cycles[0].marks == [("making", range(1, 4))]


def test_what_a_rule_tells_hypothesis_arrives():
    def write(self):
        note("noted")
        event("happened")
        target(3, label="size")

    def listen(runner, steps):
        run_steps(runner, steps)
        return (draws := current_draws()).take_notes(), draws.events, draws.scores

    def work(runner):
        steps = tuple(run_steps(runner, (ADD,)).steps)  # as in a search, where no note is heard
        return with_notes(lambda: listen(runner, steps))

    said = with_runner(variant(write=write), work)
    assert said == (["noted"], ("happened",), {"size": 3})


def test_a_failure_counts_once_its_saved_files_fail_again():
    def write(self):
        os.pwrite(self.store, b"x", self.model)
        if os.environ.get("SYNCS"):
            os.fsync(self.store)

    def find(runner):
        lost = Crash("power", 0, "ext4", fates={-1: LOST})
        return reproduce(runner, (Step("add", cut=Cut(lost)), Step(OPEN)))

    machine = variant(write=write)
    witness = with_runner(machine, find)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYNCS", "1")  # the same steps now leave another trace
        assert with_runner(machine, find) is None
        case, _ = CaseBuilder(job_of(machine, Options()), time.time() + 60).build("id", 0, witness)
    assert (case.finding.kind, case.finding.steps) == ("lost", 1)


def test_a_failure_in_a_rule_is_not_confirmed_by_its_transcript():
    def write(self):
        assert not os.environ.get("BREAKS")

    machine = variant(write=write)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BREAKS", "1")
        witness = with_runner(machine, lambda runner: reproduce(runner, (ADD,)))
    assert "in write" in witness.outcome.error
    assert with_runner(machine, lambda runner: reproduce(runner, witness.steps)) is None


def test_every_state_gets_a_fresh_process_and_a_true_directory():
    opened = []

    def open(self):
        assert not opened
        opened.append(os.getpid())
        (self.root / "litter").mkdir()
        return Counter.open(self)

    def work(runner):
        runner.use_setup(())
        return [runner.recover(faultfs.SimDisk().snapshot(), n, tuple) for n in range(3)]

    assert with_runner(variant(open=open), work) == [0, 0, 0]


def in_a_thread(self):
    thread = threading.Thread(target=lambda: 1 / 0)
    thread.start()
    thread.join()


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda self: os.kill(os.getpid(), signal.SIGABRT), "add() ended its process"),
        (lambda self: os._exit(0), "add() ended its process"),
        (lambda self: time.sleep(60), "add() did not finish within"),
    ],
)
def test_a_death_or_a_hang_in_a_rule_is_a_failure(write, words):
    seconds = 2 if "finish" in words else 30
    assert words in str(ran(variant(write=write, timeout_seconds=seconds), ADD).failure)


def test_an_exception_in_a_thread_is_not_dropped():
    with pytest.raises(faultfs.UsageError, match="ZeroDivisionError"):
        ran(variant(write=in_a_thread), ADD)


def test_a_recovery_that_dies_does_not_open():
    def work(runner):
        runner.use_setup(())
        return runner.recover(faultfs.SimDisk().snapshot(), 0, tuple).error

    error = with_runner(variant(read=lambda self, file: os.abort()), work)
    assert (error.guarantee, "signal 6" in str(error)) == ("opens", True)


def test_a_store_may_end_its_process_after_a_disk_error():
    def write(self):
        try:
            Counter.write(self)
        except OSError:
            os._exit(1)

    history = ran(variant(write=write), Step("add", fault=faultfs.DiskFault("eio")), ADD)
    assert (history.failure, content(history)) == (None, b"x")


def test_a_file_that_moves_in_brings_its_unsynced_writes():
    def write(self):
        with open(path := os.path.join(os.environ["TMPDIR"], "new"), "wb") as file:
            file.write(b"x")
        os.rename(path, self.root / "count")

    history = ran(variant(write=write), ADD)
    kinds = [type(op) for op in history.journal.cycles[0].trace.ops]
    assert (kinds[:2], Sync in kinds, content(history)) == ([Create, Write], False, b"x")


def test_data_outside_the_root_forbids_a_pass(tmp_path):
    def open(self):
        return os.open(tmp_path / "count", os.O_RDWR | os.O_CREAT)

    with pytest.raises(faultfs.InconclusiveError, match=r"below self\.root"):
        ran(variant(open=open), Step("add", cut=KILL), Step(IDLE), Step(OPEN))


def test_a_model_that_cannot_be_pickled_is_the_users_error():
    with pytest.raises(faultfs.UsageError, match="cannot be pickled"):
        ran(variant(write=lambda self: self.note(threading.Lock())), ADD)
