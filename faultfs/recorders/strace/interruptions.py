"""Notices when the listener itself has made a call fail.

A signal ends the wait for the listener, and the call then fails with EINTR unless the handler has
SA_RESTART. No call on a real file does that, so the run is true only if the program calls again.
"""

from faultfs.recorders.strace.faults import access
from faultfs.recorders.strace.interpreter import Interpreter
from faultfs.recorders.strace.parser import Call
from faultfs.recorders.strace.syscalls import KINDS
from faultfs.recorders.strace.tasks import Task


class Interruptions:
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._not_repeated: dict[tuple[object, ...], str] = {}

    def watch(self, call: Call, task: Task) -> None:
        interrupted = call.error == "ERESTARTSYS"
        if not (interrupted or self._not_repeated):
            return
        key = call.tid, call.name, call.args[0], *call.strings
        if not interrupted:
            self._not_repeated.pop(key, None)
        elif call.name == "msync" or (call.name in KINDS and access(self._interpreter, call, task)):
            self._not_repeated[key] = call.name

    def gap(self) -> str:
        for name in self._not_repeated.values():
            return (
                f"A signal made a call of {name} fail with EINTR while the recorder held it, which "
                "it would not have done otherwise. Install the program's signal handlers with "
                "SA_RESTART, or turn off the timer that sends the signal."
            )
        return ""
