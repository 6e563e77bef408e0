"""Runs the `faultfs` command in a child, so that its exit status is one that faultfs chose.

Scenarios and machines are imported into the command's process, and can end it with `os._exit(0)`
or in native code. The kernel can end it too, for lack of memory.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable

from faultfs.errors import InconclusiveError, UsageError
from faultfs.processes import memory, process_tree, scratch
from faultfs.processes.calls import exit_text
from faultfs.processes.child import STOP_SIGNALS

_EXIT_SECONDS, _CLEANUP_SECONDS = 0.5, 5.0


def watched(command: Callable[[], int]) -> int:
    """The status that `command` returns. Both processes return it, and the child exits first."""
    scratch.mark_run()
    reader, writer = os.pipe()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A shell can leave a command children that are not faultfs's to end, as with `> >(tee log)`.
    has_other_children = process_tree.reap()[1]
    process_tree.adopt_orphans()
    process_tree.flush_streams()
    pid = process_tree.fork()
    if not pid:
        process_tree.die_with_parent()
        os.close(reader)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return _tell(command, writer)
    os.close(writer)
    stopped = False

    def forward(number: int, _: object) -> None:
        nonlocal stopped
        stopped = True
        with contextlib.suppress(ProcessLookupError):
            if pid:
                os.kill(pid, number)

    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, forward)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    while (ended := os.wait())[0] != pid:
        pass
    pid, code = 0, os.waitstatus_to_exitcode(ended[1])
    os.set_blocking(reader, False)
    chosen = b""
    with contextlib.suppress(BlockingIOError):
        chosen = os.read(reader, 1)
    if not has_other_children:
        _end_processes(_EXIT_SECONDS if chosen else _CLEANUP_SECONDS)
    scratch.remove_marked()
    if chosen:
        return chosen[0]
    raise KeyboardInterrupt if stopped else unexpected_exit(code)


def _tell(command: Callable[[], int], writer: int) -> int:
    pid = os.getpid()
    try:
        status = command()
    except SystemExit as error:  # argparse's, since the command lets no other one through
        status = int(error.code or 0)
    if os.getpid() == pid:
        os.write(writer, bytes([status]))
    return status


def _end_processes(patience_seconds: float) -> None:
    deadline = time.monotonic() + patience_seconds
    while process_tree.reap()[1] and time.monotonic() < deadline:
        time.sleep(0.002)
    process_tree.end_descendants()


def unexpected_exit(code: int) -> Exception:
    if code == -signal.SIGKILL:
        return InconclusiveError(
            f"faultfs was killed, most likely for lack of memory. {memory.REMEDY}"
        )
    if code < 0:
        return InconclusiveError(
            f"faultfs was {exit_text(code)} before it had a verdict. If a scenario or machine "
            "crashes as it is imported, PYTHONFAULTHANDLER=1 shows where."
        )
    return UsageError(
        f"Your code ended faultfs ({exit_text(code)}) before it had a verdict. A scenario or "
        "machine must not exit as it is imported: put such code under "
        '`if __name__ == "__main__":`.'
    )
