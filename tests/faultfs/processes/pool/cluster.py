"""A real Dask scheduler with worker processes, on loopback and with no dashboard."""

import logging
from contextlib import contextmanager

import dask
from distributed import LocalCluster


@contextmanager
def cluster(directory, workers=2):
    # Port 0 keeps the scheduler's status routes, which have no off switch, from a fixed port.
    with (
        dask.config.set({"temporary-directory": str(directory)}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as running,
    ):
        yield running
