"""How many workers this machine can keep busy."""

import os

MAX_USEFUL_WORKERS = 64
_WORKER_BYTES = 32 << 20
_SLOW_SECONDS = 0.1
"""A call that is quicker than this was timed too roughly to tell waiting from load."""


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def useful_workers(seconds: float, cpu_seconds: float, peak_bytes: int) -> int:
    """For calls that take `seconds` each: as many as fill the cores, in half of the free memory."""
    if seconds < _SLOW_SECONDS:
        return cores()
    import psutil

    by_memory = psutil.virtual_memory().available // 2 // (peak_bytes + _WORKER_BYTES)
    by_cores = round(cores() * seconds / max(cpu_seconds, seconds / MAX_USEFUL_WORKERS))
    return max(1, min(max(by_cores, cores()), max(MAX_USEFUL_WORKERS, cores()), by_memory))
