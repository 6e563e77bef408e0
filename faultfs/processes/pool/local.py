"""Forked workers on this machine. One that dies or hangs is replaced."""

import pickle
import select
import signal
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from faultfs.errors import InconclusiveError
from faultfs.processes import memory
from faultfs.processes.child import Child
from faultfs.processes.pool.base import Died, Ended, Executor, Raised
from faultfs.processes.pool.worker import Loader, Progress, serve

CLEANUP_SECONDS = 5.0
"""How long an interrupted task may take to unmount and remove what it made."""
_HUNG_CLEANUP_SECONDS = 0.5
_POLL_SECONDS = 0.05
_QUEUED_SECONDS = 0.05
"""Short tasks are queued this far ahead, so that no worker waits for its parent. Long ones are
not, so that none waits behind another while a worker is free."""
_MAX_QUEUED = 32


class _Worker:
    def __init__(self, load: Loader) -> None:
        self.progress = Progress()
        self.child = Child.start(partial(serve, load, self.progress))
        self.channel = self.child.channel
        self.tasks: deque[tuple[int, bytes]] = deque()
        """Those that have no result yet, by number. The first is running."""
        self.depth = 1
        self._since = time.monotonic()

    def give(self, number: int, task: bytes) -> None:
        if not self.tasks:
            self._since = time.monotonic()
        self.tasks.append((number, task))
        self.channel.offer(task)

    def take_results(self) -> list[Ended]:
        results: list[Ended] = [(self.tasks.popleft()[0], data) for data in self.channel.take()]
        if results:
            now = time.monotonic()
            task_seconds = max(now - self._since, 1e-6) / len(results)
            fit = int(_QUEUED_SECONDS / task_seconds)
            self.depth = min(1 + fit, 2 * self.depth, _MAX_QUEUED)
            self._since = now
        return results


class LocalPool:
    def __init__(self, load: Loader, size: int, limit_seconds: float | None) -> None:
        self._load = load
        self._size = size
        self._limit_seconds = limit_seconds
        self._workers: list[_Worker] = []
        self._all_tended_at = 0.0
        self._kill_count = memory.kill_count()

    def has_room(self) -> bool:
        workers = self._workers
        return len(workers) < self._size or any(len(w.tasks) < w.depth for w in workers)

    def submit(self, number: int, task: bytes) -> None:
        if len(self._workers) < self._size and all(worker.tasks for worker in self._workers):
            self._workers.append(_Worker(self._load))
        min(self._workers, key=lambda worker: len(worker.tasks) / worker.depth).give(number, task)

    def collect(self) -> list[Ended]:
        poll = select.poll()
        for worker in self._workers:
            poll.register(
                worker.channel, select.POLLIN | select.POLLOUT * bool(worker.channel.unsent)
            )
        ready = dict(poll.poll(_POLL_SECONDS * 1000))
        due = [worker for worker in self._workers if worker.channel.fileno() in ready]
        if (now := time.monotonic()) > self._all_tended_at + _POLL_SECONDS:
            due, self._all_tended_at = list(self._workers), now
        return [result for worker in due for result in self._tend(worker)]

    def _tend(self, worker: _Worker) -> list[Ended]:
        child, limit = worker.child, self._limit_seconds
        # Look before reading: a task whose result was sent just before the end is not to blame.
        code = child.wait(_POLL_SECONDS if worker.channel.ended else 0)
        hung = limit is not None and worker.progress.silent_seconds() > limit
        results = worker.take_results()
        if code is not None:
            died = Died(False, _reason(code), child.last_stack(), worker.progress.last())
            exhausted = memory.ends_exhausted(died.stack)
            if exhausted or (code == -signal.SIGKILL and memory.kill_count() > self._kill_count):
                raised = pickle.dumps(Raised(memory.ran_out("A worker"), ""))
                return results + self._replace(worker, died, raised)
            return results + self._replace(worker, died)
        if hung and not results:
            reason = f"did not finish within {limit:g} s"
            died = Died(True, reason, child.stack(), worker.progress.last())
            child.interrupt()
            child.end(_HUNG_CLEANUP_SECONDS)
            return self._replace(worker, died)
        if worker.channel.unsent:
            worker.channel.offer()
        return results

    def _replace(self, worker: _Worker, died: Died, result: bytes | None = None) -> list[Ended]:
        """End the task that `worker` was running, and hand on those that it had not begun."""
        worker.child.end()
        self._workers.remove(worker)
        if not worker.tasks:
            raise InconclusiveError(f"A worker {died.reason} between tasks.\n{died.stack}".strip())
        number, _ = worker.tasks.popleft()
        for waiting in worker.tasks:
            self.submit(*waiting)
        return [(number, result or died)]

    def close(self) -> None:
        for worker in self._workers:
            if worker.tasks and worker.child.pid:
                worker.child.interrupt()
            else:
                worker.channel.hang_up()
        deadline = time.monotonic() + CLEANUP_SECONDS
        try:
            for worker in self._workers:
                worker.child.end(deadline - time.monotonic())
        finally:
            # A second Ctrl-C ends the wait, but must not leave workers behind.
            while self._workers:
                self._workers.pop().child.end()


def _reason(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


class LocalExecutor(Executor):
    def _open_pool(self, work: Callable[[Any], Any], limit_seconds: float | None) -> LocalPool:
        return LocalPool(lambda: work, self.workers, limit_seconds)
