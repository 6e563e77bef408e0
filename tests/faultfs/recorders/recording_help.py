"""Records a workload with any recorder, and puts traces into words that tests can compare."""

import errno
from dataclasses import replace

from msgspec import structs

from faultfs import recorders
from faultfs.processes.scratch import scratch, temporary_of
from faultfs.recorders import Job
from faultfs.snapshot import write_tree
from faultfs.trace.operations import Ack, Create, Link, Remove, Rename, Sync, Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import ROOT


def tree_of(files):
    recording = Recording()
    for name, data in files.items():
        recording.emit(Write(recording.create(ROOT, name), 0, data))
    return recording.snapshot()


def record(recorder, workload, files=None, **options):
    base = tree_of(files or {})
    with scratch() as folder:
        write_tree(base, folder / "root")
        temporary_of(folder / "root").mkdir()
        job = replace(Job(workload, folder / "root", base, timeout_seconds=120), **options)
        return recorders.record(job, recorder)


def trace_of(recorder, workload, files=None, **options):
    result = record(recorder, workload, files, **options)
    assert (result.failure, result.gaps) == ("", [])
    return result.trace


def with_each(recorder, fault, workload, files):
    """The result of each run that the recorder proposes for `fault`, by the order of proposal."""
    injections = record(recorder, workload, files, plan=frozenset([fault])).injections
    results = [record(recorder, workload, files, injection=each) for each in injections]
    assert all(result.injected and not result.gaps for result in results)
    return dict(zip(injections, results, strict=True))


def attempt(ack, *calls):
    for call in calls:
        try:
            call()
            ack("ok")
        except OSError as error:
            ack(errno.errorcode[error.errno])


def acks(result):
    return " ".join(result.trace.acked(len(result.trace.ops)))


def files_after(trace):
    return Recording(trace.base, trace.ops).live.files()


def told(trace):
    """The operations, with each inode given by the last name that it ever has."""
    names = {inode: path for path, inode, _ in trace.base.walk()} | {ROOT: "."}
    recording = Recording(trace.base)
    for op in trace.ops:
        recording.emit(op)
        names |= {inode: path for path, inode, _ in recording.live.walk()}
    return [_told(op, lambda inode: names.get(inode, "outside")) for op in trace.ops]


def _told(op, name):
    match op:
        case Ack():
            return ("ack", op.value)
        case Create():
            return ("create", name(op.inode), op.kind)
        case Link():
            return ("link", op.name)
        case Remove():
            return ("remove", op.name)
        case Rename():
            return ("rename", name(op.old_directory), name(op.new_directory), op.new_name)
        case Sync(kind="all"):
            return ("sync",)
        case Sync(span=(start, end)):
            return ("msync", name(op.inode), start, end)
        case Write():
            return ("store" if op.mapped else "write", name(op.inode), op.offset, op.data)
        case Sync():
            return ("failed " * op.failed + op.kind.replace("write", "dsync"), name(op.inode))
    details = [
        value for field, value in structs.asdict(op).items() if field not in ("site", "inode")
    ]
    return (type(op).__name__.lower(), name(op.inode), *details)
