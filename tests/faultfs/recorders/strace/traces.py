"""Short forms of a recording, for tests to compare."""

from faultfs.trace.operations import Write
from faultfs.trace.recording import Recording


def kinds(recorded):
    return [type(op).__name__ for op in recorded.trace.ops]


def only(recorded, kind):
    return [op for op in recorded.trace.ops if isinstance(op, kind)]


def writes(recorded):
    return [(op.offset, op.data) for op in only(recorded, Write)]


def acked(recorded):
    return recorded.trace.acked(len(recorded.trace.ops))


def live(recorded):
    return Recording(recorded.trace.base, recorded.trace.ops).live
