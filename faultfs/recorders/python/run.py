"""Records a workload in a child process, so that its threads and its state end with it."""

import atexit
import errno
import json
import os
import pickle
import posix
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import IO, Any

from faultfs import processes as processes
from faultfs.errors import UsageError
from faultfs.recorders import Job, Recorded, Workload
from faultfs.recorders.injections import Injections
from faultfs.recorders.looks import UNORDERED_STORES, Looks
from faultfs.recorders.modes import default_acls
from faultfs.recorders.outside import (
    changed_since,
    cut_without_outsiders,
    data_outside,
    without_outsiders,
)
from faultfs.recorders.python import redirect
from faultfs.recorders.python.faults import Faults
from faultfs.recorders.python.inherited import InheritedFiles
from faultfs.recorders.python.landlock import allow_changes_only_below
from faultfs.recorders.python.native_use import NativeUse
from faultfs.recorders.python.state import Process, cannot_follow
from faultfs.recorders.strace.journal import MAX_OPERATIONS, MAX_WRITTEN_BYTES, too_large
from faultfs.trace.operations import Ack, Create, Op, Trace, Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import OUTSIDE, Tree

_OUTSIDE_HINT = (
    "Under the Python recorder, native code can neither find temporary files nor change real "
    "ones. If that is the cause, record with strace."
)


def record(job: Job) -> Recorded:
    workload = job.workload
    if isinstance(workload, str):
        raise UsageError(
            "The Python recorder cannot see what a command does. Use --recorder strace, "
            "or write the workload as a Python function."
        )
    redirect.prepare()
    started_ns = time.time_ns()
    root = os.path.realpath(job.root)
    environment = processes.environment(Path(root))
    acls = default_acls(job.base, Path(root))
    inherited = InheritedFiles()
    with NativeUse(root) as native_use, tempfile.TemporaryFile() as spool:
        ended = processes.run(
            lambda: _run_workload(job, workload, environment, acls, spool.fileno()),
            native_use.start,
            timeout_seconds=job.timeout_seconds,
            environment=job.environment,
        )
        sent, touched = _read(spool), native_use.touched()
    if sent["excess"]:
        raise too_large(sent["excess"][0])
    gaps = list(dict.fromkeys(sent["gap"]))
    if touched:
        gaps.append(cannot_follow(f"native code that used {touched}"))
    gaps += [
        cannot_follow(f"native code that wrote {path}")
        for path in _made_outside(sent["op"])
        if changed_since(path, started_ns)
    ]
    sent["outside"] += inherited.changed()
    base = Tree(job.base.nodes | dict(sent["base"]))
    whole = Trace(base, sent["op"])
    failure = ended.failure
    outside = _made_outside(sent["op"]) or os.strerror(errno.EACCES) in failure
    if failure and outside and not job.injection:
        failure += f"\n{_OUTSIDE_HINT}"
    return Recorded(
        without_outsiders(whole),
        failure,
        ended.timed_out,
        gaps,
        Injections(sent["target"], job.plan),
        bool(sent["hit"]),
        injected_at=cut_without_outsiders(whole, min(sent["hit"], default=0)),
        changed_outside=data_outside(sent["outside"], Path(root)),
        left_running=ended.left_running,
        notes=[UNORDERED_STORES] * any(isinstance(op, Write) and op.mapped for op in whole.ops),
    )


class _Spooled(Recording):
    """Hands on each operation as it happens, so that none is lost however the process ends."""

    def __init__(self, base: Tree, spool: int) -> None:
        super().__init__(base)
        self._spool, self._sent_base = spool, base
        self._written_bytes = 0

    def send(self, topic: str, value: object) -> None:
        data = memoryview(pickle.dumps((topic, value)))
        try:
            while data:
                data = data[posix.write(self._spool, data) :]
        except OSError:  # the workload must not take this for an error of its own, and go on
            posix.write(2, b"The trace could not be written to the temporary directory.")
            posix._exit(1)

    def emit(self, op: Op) -> None:
        self._written_bytes += len(op.data) if isinstance(op, Write) else 0
        if self._written_bytes > MAX_WRITTEN_BYTES or len(self.ops) >= MAX_OPERATIONS:
            limits = f"{MAX_OPERATIONS:,} changes and syncs, or {MAX_WRITTEN_BYTES >> 20:,} MiB"
            self.send("excess", f"exceeds {limits}")
            posix._exit(1)
        super().emit(op)
        if self.base is not self._sent_base:  # it has adopted a file from outside
            for inode, node in self.base.nodes.items():
                if self._sent_base.nodes.get(inode) is not node:
                    self.send("base", (inode, node))
            self._sent_base = self.base
        self.send("op", op)


def _run_workload(
    job: Job, workload: Workload, environment: dict[str, str], acls: dict[str, bytes], spool: int
) -> None:
    """In the child. It stays redirected for its threads and `atexit` handlers."""
    recording = _Spooled(job.base, spool)
    send = recording.send
    process = Process(
        recording,
        environment["FAULTFS_ROOT"],
        lambda gap: send("gap", gap),
        Faults(job, recording, send) if job.plan or job.injection else None,
        report_outside=lambda path: send("outside", path),
        acls=acls,
    )
    process.looks = Looks(recording)
    process.names.cwd = process.names.top
    os.environ.update(environment)
    tempfile.tempdir = None

    def ack(value: object) -> None:
        copy = json.loads(json.dumps(value))
        with process.lock:
            process.look()
            recording.emit(Ack(copy, site=process.site()))

    @atexit.register  # before the workload's own handlers, so it runs after them
    def look_last() -> None:
        with process.lock:
            process.look()

    temporary = [environment["TMPDIR"]] if "TMPDIR" in environment else []
    allow_changes_only_below([os.curdir, *temporary, "/dev"])
    redirect.enter(process)
    redirect.redirect_hidden_syncs()
    workload(job.root, ack)


def _read(spool: IO[bytes]) -> dict[str, list[Any]]:
    sent = defaultdict(list)
    spool.seek(0)
    try:
        while True:
            topic, value = pickle.load(spool)
            sent[topic].append(value)
    except (EOFError, pickle.UnpicklingError):  # a kill can cut the last one short
        return sent


def _made_outside(ops: list[Op]) -> list[str]:
    return [op.name for op in ops if isinstance(op, Create) and op.directory == OUTSIDE and op.name]
