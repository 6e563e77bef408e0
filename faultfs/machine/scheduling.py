"""Gives a threaded machine its scheduler, for the life of one simulated process."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from faultfs.machine.base import Machine
from faultfs.machine.threads.disk import ScheduledDisk, schedule_calls
from faultfs.machine.threads.scheduler import Scheduler
from faultfs.machine.threads.standard import scheduled

if TYPE_CHECKING:
    from faultfs.recorders.python.state import Process
    from faultfs.recorders.simdisk import SimDisk


@contextmanager
def with_threads(machine: Machine, logs: bool, recorder: "Process | None" = None) -> Iterator[None]:
    if not machine.threaded:
        yield
        return

    def is_expected(error: BaseException) -> bool:
        is_the_stores = isinstance(error, machine.errors) and not isinstance(error, AssertionError)
        return is_the_stores and machine.failing

    scheduler = machine.threads = Scheduler(machine.disk.recording, is_expected, logs)
    machine.disk = cast("SimDisk", ScheduledDisk(machine.disk, scheduler))
    if recorder:
        schedule_calls(recorder)
    with scheduled(scheduler):
        try:
            yield
        finally:
            scheduler.end()
