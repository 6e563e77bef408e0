"""Points `open`, `os` and `pathlib` at a `Recording`, in this process, for a state machine."""

import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from faultfs.recorders import simdisk
from faultfs.recorders.python import redirect
from faultfs.recorders.python.state import Injector, Process
from faultfs.trace.recording import Recording

ROOT_PATH = "/proc/faultfs"
"""Nobody can make this directory, so no call that misses the recorder can find real files there."""


class Mount:
    root = Path(ROOT_PATH)

    def __init__(
        self, recording: Recording, injector: simdisk.Injector | None, sites: bool
    ) -> None:
        gaps: list[str] = []
        self.gaps = gaps
        """I/O that the trace misses, in sentences. It is complete once the mount has ended."""

        def report(gap: str) -> None:
            if gap not in gaps:
                gaps.append(gap)

        ask = _ask(injector) if injector else None
        self.process = Process(recording, ROOT_PATH, report, ask, sites)

    def kill(self) -> None:
        """From now on nothing reaches the recording. Drop the dead code's objects after this and
        before the mount ends, and their finalizers run harmlessly and in silence."""
        process = self.process
        with process.lock:
            if not process.dead:
                process.audit_descriptors()
                process.dead, process.injector = True, None
                process.recording = Recording(process.recording.snapshot())


@contextmanager
def mounted(
    recording: Recording, injector: simdisk.Injector | None = None, sites: bool = False
) -> Iterator[Mount]:
    """Show `recording.live` at `Mount.root` to every thread. Leaving kills the process.

    Changes outside the root stay in memory and end with the mount. Mounts may nest.
    """
    mount = Mount(recording, injector, sites)
    collecting, skips_bytecode = gc.isenabled(), sys.dont_write_bytecode
    gc.disable()  # or the finalizers of an earlier life's garbage would write into this one
    sys.dont_write_bytecode = True
    redirect.enter(mount.process)
    hooks = sys.unraisablehook, threading.excepthook
    sys.unraisablehook, threading.excepthook = (_while_alive(mount, hook) for hook in hooks)
    try:
        yield mount
    finally:
        sys.unraisablehook, threading.excepthook = hooks
        redirect.leave(mount.process)
        sys.dont_write_bytecode = skips_bytecode
        if collecting:
            gc.enable()
        mount.kill()


def _while_alive(mount: Mount, hook: Callable[[Any], object]) -> Callable[[Any], None]:
    """What the finalizers and threads of a dead process raise, nobody would see."""

    def report(failure: Any) -> None:
        if not (mount.process.dead or isinstance(failure.exc_value, simdisk.Crashed)):
            hook(failure)

    return report


def _ask(injector: simdisk.Injector) -> Injector:
    return lambda request: injector.outcome(request.call, name=request.path)
