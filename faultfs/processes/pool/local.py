"""Forked workers on this machine. One that dies or hangs is replaced."""

import select
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from faultfs.processes.pool.base import Died, Ended, Executor
from faultfs.processes.pool.child import CLEANUP_SECONDS, Child
from faultfs.processes.pool.worker import Loader, frame

_POLL_MS = 50
_QUEUED_SECONDS = 0.05
"""Short tasks are queued this far ahead, so that no worker waits for its parent. Long ones are
not, so that none waits behind another while a worker is free."""
_MAX_QUEUED = 32


@dataclass(slots=True)
class _Job:
    number: int
    data: bytes
    retried: bool = False


@dataclass(slots=True)
class _Seat:
    child: Child
    jobs: deque[_Job] = field(default_factory=deque)
    depth: int = 1
    since: float = field(default_factory=time.monotonic)

    def take_results(self) -> list[Ended]:
        results: list[Ended] = [(self.jobs.popleft().number, r) for r in self.child.receive()]
        if results:
            now = time.monotonic()
            task_seconds = max(now - self.since, 1e-6) / len(results)
            fit = int(_QUEUED_SECONDS / task_seconds)
            self.depth = min(1 + fit, 2 * self.depth, _MAX_QUEUED)
            self.since = now
        return results


class LocalPool:
    def __init__(self, load: Loader, size: int, limit_seconds: float | None) -> None:
        self._load = load
        self._size = size
        self._limit_seconds = limit_seconds
        self._seats: list[_Seat] = []

    def has_room(self) -> bool:
        return len(self._seats) < self._size or any(len(s.jobs) < s.depth for s in self._seats)

    def submit(self, number: int, task: bytes) -> None:
        if len(self._seats) < self._size and all(seat.jobs for seat in self._seats):
            self._seats.append(_Seat(Child(self._load)))
        seat = min(self._seats, key=lambda seat: len(seat.jobs) / seat.depth)
        seat.jobs.append(_Job(number, frame(task)))
        seat.child.send(seat.jobs[-1].data)

    def collect(self) -> list[Ended]:
        poller = select.poll()
        for seat in self._seats:
            writing = select.POLLOUT if seat.child.unsent else 0
            poller.register(seat.child.channel, select.POLLIN | writing)
        poller.poll(_POLL_MS)
        return [result for seat in list(self._seats) for result in self._tend(seat)]

    def _tend(self, seat: _Seat) -> list[Ended]:
        child, limit = seat.child, self._limit_seconds
        # Look before reading: a result sent just ahead of the end must not count as the culprit.
        exited = child.has_exited()
        hung = limit is not None and child.pulse.silent_seconds() > limit
        results = seat.take_results()
        if exited:
            return results + self._replace(seat, child.autopsy())
        if limit is not None and hung and not results:
            return self._replace(seat, child.put_down(limit))
        if child.unsent:
            child.send()
        return results

    def _replace(self, seat: _Seat, died: Died) -> list[Ended]:
        self._seats.remove(seat)
        jobs, results = seat.jobs, list[Ended]()
        if jobs and jobs[0].retried:
            results.append((jobs.popleft().number, died))
        elif jobs:
            jobs[0].retried = True
        if jobs:
            self._seats.append(_Seat(Child(self._load), jobs))
            self._seats[-1].child.send(b"".join(job.data for job in jobs))
        return results

    def close(self) -> None:
        for seat in self._seats:
            if seat.jobs:
                seat.child.interrupt()
            else:
                seat.child.dismiss()
        deadline = time.monotonic() + CLEANUP_SECONDS
        try:
            for seat in self._seats:
                seat.child.end(deadline - time.monotonic())
        finally:
            # A second Ctrl-C ends the wait, but must not leave workers behind.
            while self._seats:
                self._seats.pop().child.end(0)


class LocalExecutor(Executor):
    def _open_pool(self, work: Callable[[Any], Any], limit_seconds: float | None) -> LocalPool:
        return LocalPool(lambda: work, self.workers, limit_seconds)
