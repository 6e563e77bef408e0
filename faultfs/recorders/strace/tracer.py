"""The strace process."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable

from faultfs.recorders import Unavailable
from faultfs.recorders.strace.journal import MAX_WRITE_BYTES
from faultfs.recorders.strace.syscalls import UNDECODED

CHUNK_BYTES = 1 << 20
NO_STRACE = "strace is not installed. Install the package strace, as with `apt install strace`."


def _set(names: Iterable[str]) -> str:
    return ",".join(f"?{name}" for name in sorted(names))


class Tracer:
    """Attaches to a process, and follows it and its descendants until they are all gone."""

    def __init__(self, pid: int, traced: Iterable[str], stacks: bool, io_uring: bool) -> None:
        program = shutil.which("strace")
        if program is None:
            raise Unavailable(NO_STRACE)
        self.output, sink = os.pipe()
        os.set_blocking(self.output, False)
        with contextlib.suppress(PermissionError):  # the user's share of pipe buffers is spent
            fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, CHUNK_BYTES)
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        options = ["-f", "-q", "-y", "-xx", "-ttt", "-X", "raw", "-s", str(MAX_WRITE_BYTES)]
        options += ["-e", f"trace={_set(traced)}", "-e", f"raw={_set(UNDECODED)}"]
        options += ["-e", "signal=none", "-e", "verbose=!execve,?execveat,ioctl", *["-k"] * stacks]
        if not io_uring:  # programs then use plain calls
            options += ["-e", "inject=?io_uring_setup:error=ENOSYS"]
        self._process = subprocess.Popen(
            [program, *options, "-o", f"/proc/self/fd/{sink}", "-p", str(pid)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=self._errors,
            pass_fds=[sink],
            start_new_session=True,  # Ctrl-C must not detach it before the workload is ended
        )
        os.close(sink)

    def read(self) -> bytes | None:
        """What has been printed: empty at the end, and None if there is nothing yet."""
        try:
            return os.read(self.output, CHUNK_BYTES)
        except BlockingIOError:
            return None

    def complaint(self) -> str:
        """Wait for strace to exit, and return what it said if it failed."""
        if self._process.wait() == 0:
            return ""
        self._errors.seek(0)
        said = self._errors.read()[-500:].decode(errors="replace").strip()
        return said or f"exit status {self._process.returncode}"

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self.output)
        self._errors.close()
