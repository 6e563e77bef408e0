"""One suite for local workers and for Dask, and then what is particular to each."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

from faultfs.errors import InconclusiveError, UsageError
from faultfs.processes import memory
from faultfs.processes.pool import Died, base, note_progress, open_executor
from tests.faultfs.processes.pool.cluster import cluster


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("dask")) as running:
        yield running


@pytest.fixture(params=["local", "dask"])
def executor(request):
    address = request.param == "dask" and request.getfixturevalue("dask").scheduler_address
    with open_executor(2, address or None) as opened:
        yield opened


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_results_come_in_the_order_of_the_tasks(executor):
    offset = 7
    results = list(executor.map(lambda n: n + offset, range(1000)))
    assert results == [(n, n + 7) for n in range(1000)]


def test_unordered_results_do_not_wait_for_a_slow_task(executor, tmp_path):
    def work(n):
        while n == 0 and not (tmp_path / "go").exists():
            time.sleep(0.01)

    results = executor.map(work, range(2), ordered=False)
    assert next(results)[0] == 1
    (tmp_path / "go").touch()
    assert [task for task, _ in results] == [0]


def test_each_worker_keeps_one_copy_of_the_context(executor):
    seen = []

    def work(_):
        seen.append(1)
        return os.getpid(), len(seen)

    counts = dict(sorted(result for _, result in executor.map(work, range(200))))
    assert len(counts) == 2
    assert os.getpid() not in counts
    assert sum(counts.values()) == 200


def test_endless_tasks_are_drawn_only_as_needed(executor):
    tasks = itertools.count()
    assert len(list(itertools.islice(executor.map(abs, tasks), 50))) == 50
    assert next(tasks) <= 50 + 2 * base.WINDOW_PER_WORKER


def test_large_tasks_and_results_do_not_deadlock(executor):
    tasks = [b""] * 20 + [bytes([n]) * 2_000_000 for n in range(6)]
    assert all(task == result for task, result in executor.map(bytes, tasks))


def test_an_exception_is_raised_in_the_caller(executor):
    def work(_):
        raise UsageError("the check is wrong")

    with pytest.raises(UsageError, match="the check is wrong"):
        list(executor.map(work, [1]))


def test_an_exception_that_does_not_pickle_keeps_its_message(executor):
    def work(_):
        raise ValueError("odd", threading.Lock())

    with pytest.raises(RuntimeError, match=r"ValueError.*odd"):
        list(executor.map(work, [1]))


def test_a_first_death_is_reported_and_costs_no_other_result(executor, tmp_path):
    def work(n):
        if n % 100 == 50 and not (tmp_path / str(n)).exists():
            (tmp_path / str(n)).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return -n

    results = dict(executor.map(work, range(300)))
    assert {results.pop(n).reason for n in (50, 150, 250)} == {"was killed by SIGKILL"}
    assert results == {n: -n for n in range(300) if n % 100 != 50}


def test_a_task_that_runs_out_of_memory_is_inconclusive(executor):
    with pytest.raises(InconclusiveError, match=r"ran out of memory.*--workers"):
        list(executor.map(bytearray, [1 << 60]))


def test_a_worker_that_the_kernel_kills_for_memory_is_inconclusive(monkeypatch):
    monkeypatch.setattr(memory, "kill_count", itertools.count().__next__)
    with open_executor(1) as executor, pytest.raises(InconclusiveError, match="ran out of memory"):
        list(executor.map(signal.raise_signal, [signal.SIGKILL]))


def test_sixty_four_workers_all_wait_at_once(tmp_path):
    def work(n):
        (tmp_path / str(n)).touch()
        while len(os.listdir(tmp_path)) < 64:
            time.sleep(0.1)
        return os.getpid()

    with open_executor(64) as executor:
        pids = {pid for _, pid in executor.map(work, range(128), limit_seconds=120)}
    assert len(pids) == 64
    assert all(map(is_gone, pids))


def test_a_task_that_always_crashes_comes_back_with_its_stack(executor):
    def crashing_recovery(n):
        note_progress({"state": n})
        if n == 30:
            os.kill(os.getpid(), signal.SIGSEGV)
        return n

    results = dict(executor.map(crashing_recovery, range(60)))
    died = results.pop(30)
    assert (died.hung, died.reason) == (False, "was killed by SIGSEGV")
    assert died.progress == {"state": 30}
    assert "in crashing_recovery" in died.stack
    assert results == {n: n for n in range(60) if n != 30}


def test_a_task_that_hangs_comes_back_with_its_stack(executor):
    def hanging_recovery(_):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        note_progress(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        time.sleep(600)

    [(_, died)] = executor.map(hanging_recovery, [0], limit_seconds=1)
    assert isinstance(died, Died)
    assert died.hung
    assert "in hanging_recovery" in died.stack
    eventually(lambda: is_gone(died.progress))


def test_leaving_early_lets_tasks_clean_up_and_ends_their_children(executor, tmp_path):
    def work(n):
        if n == 0:
            while not (tmp_path / "pid").exists():
                time.sleep(0.01)
            return
        try:
            (tmp_path / "draft").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
            (tmp_path / "draft").rename(tmp_path / "pid")
            time.sleep(600)
        finally:
            (tmp_path / "cleaned").touch()

    results = executor.map(work, range(2))
    next(results)
    results.close()
    eventually(lambda: is_gone(int((tmp_path / "pid").read_text())))
    assert (tmp_path / "cleaned").exists()


def test_a_map_can_run_inside_another(executor):
    outer = executor.map(abs, [2, 3])
    assert [sum(r for _, r in executor.map(abs, range(n + 1))) for _, n in outer] == [3, 6]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_its_parent(number):
    script = """
import os, time
from faultfs.processes import memory
from faultfs.processes.pool import open_executor
with open_executor(2) as executor:
    list(executor.map(lambda _: (os.write(1, b"%d\\n" % os.getpid()), time.sleep(600)), range(2)))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(2)]
        parent.send_signal(number)
    eventually(lambda: all(map(is_gone, workers)))


def test_the_test_cluster_listens_on_loopback_only(dask):
    processes = [psutil.Process(), *(psutil.Process(nanny.pid) for nanny in dask.workers.values())]
    sockets = [s for process in processes for s in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_a_cluster_does_not_keep_an_old_import_of_the_users_code(dask, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for answer in (1, 22):
        (tmp_path / "edited.py").write_text(f"ANSWER = {answer}")
        with open_executor(1, dask.scheduler_address) as executor:
            results = executor.map(lambda _: __import__("edited").ANSWER, range(4))
            assert {result for _, result in results} == {answer}


def test_a_dask_worker_that_is_killed_costs_no_result(dask, tmp_path):
    def work(n):
        if n == 40 and not (tmp_path / "child").exists():
            (tmp_path / "child").write_text(str(os.getpid()))
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)
        return -n

    with open_executor(1, dask.scheduler_address) as executor:
        assert list(executor.map(work, range(200))) == [(n, -n) for n in range(200)]
    eventually(lambda: is_gone(int((tmp_path / "child").read_text())))
    dask.wait_for_workers(2)


@pytest.mark.parametrize("loss", ["workers", "scheduler"])
def test_losing_the_cluster_is_inconclusive_and_no_hang(loss, tmp_path, monkeypatch):
    monkeypatch.setattr("faultfs.processes.pool.cluster.NO_WORKER_SECONDS", 0.1)
    with cluster(tmp_path, 1) as running, open_executor(1, running.scheduler_address) as executor:
        results = executor.map(abs, itertools.count())
        next(results)
        running.scale(0) if loss == "workers" else running.close()
        with pytest.raises(InconclusiveError, match="Dask"):
            sum(1 for _ in results)
        assert list(executor.map(abs, [-1])) == [(-1, 1)]


def test_an_address_with_no_scheduler_is_the_users_error(monkeypatch):
    monkeypatch.setattr("faultfs.processes.pool.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(UsageError, match="No Dask scheduler"), open_executor(1, address):
            pass


def test_a_missing_dask_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "faultfs.processes.pool.cluster", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match="`dask` extra"), open_executor(1, "unused"):
        pass
