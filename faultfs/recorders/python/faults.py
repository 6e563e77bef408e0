"""Lists the calls that an error could have hit, and makes one error happen."""

import threading
from collections import Counter
from collections.abc import Callable

from faultfs.recorders import Job
from faultfs.recorders.failing import FailingDisk, Outcome
from faultfs.recorders.injections import Target
from faultfs.recorders.python.state import Request
from faultfs.trace.recording import Recording


class Faults:
    """An injector. It knows a call by its name, its site and its count among those.

    Paths would not do, as temporary names change from run to run. A count of all calls would not
    either, as threads change their order.
    """

    def __init__(self, job: Job, recording: Recording, send: Callable[[str, object], None]) -> None:
        self._plans, self._recording, self._send = bool(job.plan), recording, send
        injection = job.injection
        self._selector = tuple(injection.selector) if injection else ()
        self._disk = FailingDisk(injection.fault, injection.variant) if injection else None
        self._at_site: Counter[tuple[str, str]] = Counter()
        self._on_path: Counter[tuple[str, str]] = Counter()

    def __call__(self, request: Request) -> Outcome | None:
        name, path, site, call, inode, direct = request
        self._at_site[name, site] += 1
        selector = (name, site, self._at_site[name, site])
        if self._plans:
            self._on_path[name, path] += 1
            nth, thread = self._on_path[name, path], threading.get_ident()
            self._send("target", Target(call, name, path, nth, selector, thread, site, direct))
        disk = self._disk
        if disk is None or not (disk.was_hit or selector == self._selector):
            return None
        if outcome := disk.outcome(call, inode, self._recording.live):
            if not disk.was_hit:
                self._send("hit", len(self._recording.ops))
            disk.happened(outcome, inode)
        return outcome
