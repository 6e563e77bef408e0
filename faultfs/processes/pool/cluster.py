"""Workers on a Dask cluster."""

import logging
import os
import queue
import sys
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import distributed

from faultfs.errors import InconclusiveError, UsageError
from faultfs.processes.pool import remote
from faultfs.processes.pool.base import Ended, Executor, Pool
from faultfs.processes.pool.local import LocalPool

CONNECT_SECONDS = 10.0
NO_WORKER_SECONDS = 60.0
"""How long a cluster may be without workers, as while it starts or replaces them."""
_POLL_SECONDS = 0.5
_BATCH_SECONDS = 0.2
"""Dask takes milliseconds to schedule a task, so short ones travel together."""
_MAX_BATCH = 64
_BATCHES_PER_THREAD = 2
_MAX_ATTEMPTS = 3


class _ClusterLostError(InconclusiveError):
    pass


class DaskExecutor(Executor):
    """Once it has raised for a lost cluster, it works locally, so that findings still get cases."""

    _client: Any

    def __init__(self, address: str) -> None:
        self._address = address
        self._lost = False
        # What the client logs, with its own stack, is raised here in a sentence.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", "Sending large graph", UserWarning, "distributed")
        try:
            self._client = distributed.Client(  # type: ignore[no-untyped-call]
                address, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise UsageError(f"No Dask scheduler answers at {address}: {error}") from None
        try:
            super().__init__(sum(_wait_for_workers(self._client).values()))
            self._check_versions()
        except BaseException:
            self._client.close()
            raise

    def _check_versions(self) -> None:
        try:
            found = set(self._client.run(remote.versions).values())
            found.add(self._client.run_on_scheduler(remote.versions))
        except ImportError as error:
            found = {str(error)}
        if others := found - {remote.versions()}:
            raise UsageError(
                f"The scheduler at {self._address} and its workers need {remote.versions()}, "
                f"but one reports: {min(others)}."
            )

    def map(self, *args: Any, **options: Any) -> Generator[Any, None, None]:
        try:
            yield from super().map(*args, **options)
        except _ClusterLostError:
            self._lost = True
            raise

    def _open_pool(self, work: Callable[[Any], Any], limit_seconds: float | None) -> Pool:
        if self._lost:
            return LocalPool(lambda: work, 1, limit_seconds)
        installed = (sys.prefix + os.sep, sys.base_prefix + os.sep)
        paths = [path for path in map(os.path.abspath, sys.path) if not path.startswith(installed)]
        key = f"faultfs-{uuid.uuid4().hex}"
        context = remote.Context(key, cloudpickle.dumps(work), paths, os.getcwd(), limit_seconds)
        return _DaskPool(self._client, context)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._client.close()


def _wait_for_workers(client: Any) -> dict[str, int]:
    """The threads of each worker."""
    deadline = time.monotonic() + NO_WORKER_SECONDS
    while True:
        try:
            if client.status != "running":
                raise OSError("the connection closed")
            threads: dict[str, int] = client.nthreads()
        except OSError as error:
            raise _ClusterLostError(f"The Dask scheduler is gone: {error}.") from None
        if threads:
            return threads
        if time.monotonic() > deadline:
            raise _ClusterLostError(f"The Dask cluster had no worker for {NO_WORKER_SECONDS:g} s.")
        time.sleep(_POLL_SECONDS)


@dataclass
class _Batch:
    tasks: list[tuple[int, bytes]]
    worker: str = ""
    attempts: int = 0


class _DaskPool:
    def __init__(self, client: Any, context: remote.Context) -> None:
        self._client = client
        self._context = context
        self._look_at_cluster()
        self._held = self._hold_context()
        self._unsent: list[tuple[int, bytes]] = []
        self._batch_size = 1
        self._running: dict[Any, _Batch] = {}
        self._ended: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def _hold_context(self) -> Any:
        return self._client.submit(remote.hold, self._context, pure=False)

    def _look_at_cluster(self) -> None:
        self._threads = _wait_for_workers(self._client)
        self._looked = time.monotonic()

    def has_room(self) -> bool:
        return len(self._running) < _BATCHES_PER_THREAD * sum(self._threads.values())

    def submit(self, number: int, task: bytes) -> None:
        self._unsent.append((number, task))
        if len(self._unsent) >= self._batch_size:
            self._flush()

    def _flush(self) -> None:
        if self._unsent:
            self._send(_Batch(self._unsent))
            self._unsent = []

    def _send(self, batch: _Batch) -> None:
        if self._client.status != "running":
            self._look_at_cluster()
        # Left to itself, Dask would crowd the batches onto the worker that holds the context.
        load = Counter(other.worker for other in self._running.values())
        batch.worker = min(self._threads, key=lambda name: load[name] / self._threads[name])
        batch.attempts += 1
        future = self._client.submit(
            remote.run_batch,
            self._held,
            batch.tasks,
            pure=False,
            workers=[batch.worker],
            allow_other_workers=True,
        )
        self._running[future] = batch
        future.add_done_callback(self._ended.put)

    def collect(self) -> list[Ended]:
        self._flush()
        if time.monotonic() - self._looked > _POLL_SECONDS:
            self._look_at_cluster()
        try:
            future = self._ended.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return []
        batch = self._running.pop(future)
        try:
            results, seconds = future.result(timeout=NO_WORKER_SECONDS)
        except Exception as error:
            # The tasks' own errors arrive as results, so this is the cluster's trouble.
            self._retry(batch, error)
            return []
        fit = int(len(results) * _BATCH_SECONDS / max(seconds, 1e-6))
        self._batch_size = max(1, min(fit, 2 * self._batch_size, _MAX_BATCH))
        return list(results)

    def _retry(self, batch: _Batch, error: Exception) -> None:
        self._look_at_cluster()
        if batch.attempts >= _MAX_ATTEMPTS:
            raise _ClusterLostError(f"The Dask cluster keeps failing: {error}")
        if self._held.status in ("error", "cancelled"):
            self._held = self._hold_context()
        self._send(batch)

    def close(self) -> None:
        # Workers that cannot be told let their children go after `remote.IDLE_SECONDS`.
        with suppress(OSError):
            if self._client.status == "running":
                self._client.cancel([*self._running, self._held])
                self._client.run(
                    remote.release,
                    self._context.key,
                    on_error="ignore",
                    callback_timeout=CONNECT_SECONDS,
                )
