"""Runs tasks in worker processes, on this machine or on a Dask cluster.

with open_executor(workers, scheduler) as executor:
    for task, result in executor.map(work, tasks, limit_seconds=10):
        if isinstance(result, Died): ...
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from faultfs.errors import UsageError
from faultfs.processes.pool.base import Died, Executor
from faultfs.processes.pool.local import LocalExecutor
from faultfs.processes.pool.worker import note_progress

__all__ = ["Died", "Executor", "note_progress", "open_executor"]


@contextmanager
def open_executor(workers: int, scheduler: str | None = None) -> Iterator[Executor]:
    """`workers` local processes, or the cluster at `scheduler`. Leaving the block ends all work."""
    with closing(_connect(scheduler) if scheduler else LocalExecutor(workers)) as executor:
        yield executor


def _connect(scheduler: str) -> Executor:
    try:
        from faultfs.processes.pool.cluster import DaskExecutor
    except ModuleNotFoundError as error:
        raise UsageError(
            f"--scheduler needs Dask ({error}). Install swiftstore with its `dask` extra."
        ) from None
    return DaskExecutor(scheduler)
