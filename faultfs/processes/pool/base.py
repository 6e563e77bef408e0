"""What local and remote workers share: drawing tasks, and handing results back in order."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")

WINDOW_PER_WORKER = 256
"""How far the others may run ahead of a slow task. It bounds the results held in memory."""


@dataclass(frozen=True)
class Died:
    """The result of a task that hung or killed its worker. It is not tried again."""

    hung: bool
    reason: str
    """Such as `was killed by SIGSEGV` or `did not finish within 10 s`."""
    stack: str
    progress: Any
    """The last value that the task gave to `note_progress`, or None."""


@dataclass(frozen=True)
class Raised:
    """An exception on its way from a task to the caller of `map`."""

    error: Exception
    traceback: str


Ended = tuple[int, bytes | Died]
"""A task's number and result. The result, or the progress, is still pickled."""


class Pool(Protocol):
    """The workers of one `map`."""

    def has_room(self) -> bool: ...

    def submit(self, number: int, task: bytes) -> None: ...

    def collect(self) -> list[Ended]:
        """Wait a moment, and return the numbers and results of the tasks that have ended."""

    def close(self) -> None: ...


class Executor(ABC):
    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._pools: list[Pool] = []

    @abstractmethod
    def _open_pool(self, work: Callable[[Any], Any], limit_seconds: float | None) -> Pool: ...

    def map(
        self,
        work: Callable[[T], R],
        tasks: Iterable[T],
        *,
        limit_seconds: float | None = None,
        ordered: bool = True,
    ) -> Generator[tuple[T, R | Died], None, None]:
        """Yield each task with `work(task)`, in the order of `tasks` unless `ordered` is false.

        `work` carries the shared context, as a closure or a bound method. Each worker gets one
        copy of it, by fork or by cloudpickle, and keeps it for the whole call. Tasks are drawn
        only as workers need them; they and the results must pickle. An exception in `work` is
        raised here. `limit_seconds` counts from a task's start or its last `note_progress`.
        """
        pool = self._open_pool(work, limit_seconds)
        self._pools.append(pool)
        try:
            yield from _stream(pool, tasks, WINDOW_PER_WORKER * self.workers, ordered)
        finally:
            self._close_pool(pool)

    def _close_pool(self, pool: Pool) -> None:
        if pool in self._pools:
            pool.close()
            self._pools.remove(pool)

    def close(self) -> None:
        for pool in self._pools[::-1]:
            self._close_pool(pool)


def _stream(
    pool: Pool, tasks: Iterable[T], window: int, ordered: bool
) -> Generator[tuple[T, Any], None, None]:
    source = enumerate(tasks)
    waiting: dict[int, T] = {}
    results: dict[int, bytes | Died] = {}
    due = 0

    def feed() -> None:
        while len(waiting) < window and pool.has_room() and (drawn := next(source, None)):
            waiting[drawn[0]] = drawn[1]
            pool.submit(drawn[0], pickle.dumps(drawn[1], pickle.HIGHEST_PROTOCOL))

    feed()
    while waiting:
        results.update(pool.collect())
        while results and (due in results or not ordered):
            number = due if ordered else next(iter(results))
            due += 1
            yield waiting.pop(number), _unpack(results.pop(number))
        feed()


def _unpack(answer: bytes | Died) -> Any:
    if isinstance(answer, Died):
        return replace(answer, progress=pickle.loads(answer.progress))
    result = pickle.loads(answer)
    if isinstance(result, Raised):
        if result.traceback:
            result.error.add_note(f"In a worker:\n{result.traceback}")
        raise result.error
    return result
