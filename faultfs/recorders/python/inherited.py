"""Notices changes through descriptors that were open before the run, and so stay real.

Nothing says which process changed such a file. So the workload is blamed, unless it cannot write
the file, or the file is where the output of the whole run goes: others keep printing to that one.
"""

import fcntl
import os
from contextlib import suppress

import psutil

_STANDARD_OUTPUTS = (1, 2)


class InheritedFiles:
    def __init__(self) -> None:
        files = psutil.Process().open_files()
        self._stamps = {file.path: _stamp(file.path) for file in files if _is_writable(file.fd)}

    def changed(self) -> set[str]:
        paths = {path for path, stamp in self._stamps.items() if _stamp(path) != stamp}
        return paths and paths - _output_files()


def _is_writable(descriptor: int) -> bool:
    try:
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    except OSError:  # another thread has closed it
        return False


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size


def _output_files() -> set[str]:
    """Those that this process or an ancestor prints to. A workload's own output is a pipe."""
    processes, paths = [psutil.Process()], set[str]()
    with suppress(psutil.Error):  # an ancestor has just ended
        while parent := processes[-1].parent():
            processes.append(parent)
    for process in processes:
        with suppress(psutil.Error):
            paths.update(file.path for file in process.open_files() if file.fd in _STANDARD_OUTPUTS)
    return paths
