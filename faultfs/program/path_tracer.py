"""Learns, through strace, which paths the processes of a check use."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

from faultfs.program.uses import Kind, Use, use_of_open

_ATTACH_SECONDS = 10.0
_READS = ("read", "readv", "pread64", "preadv", "preadv2", "mmap", "sendfile", "copy_file_range")
_OPENS = ("open", "openat", "openat2")
_MOVES = ("rename", "renameat", "renameat2", "link", "linkat")
_REPLACES = ("creat", "unlink", "unlinkat", "rmdir", "mknod", "mknodat", "symlink", "symlinkat")
_TRACED = "%file,fchdir," + ",".join(f"?{name}" for name in (*_READS, "getdents", "getdents64"))

# With -xx, every byte of a string or of a descriptor's path is escaped.
_LINE = re.compile(r"^(\d+) +(\w+)\((.*)\) += (.*)$", re.MULTILINE)
_DESCRIPTOR = re.compile(r"<((?:\\x..)+)>")
_PATH = re.compile(r'(?:<((?:\\x..)+)>, )?"((?:\\x..)+)"')
_FLAGS = re.compile(r'", (?:\{flags=)?(0x[0-9a-f]+|0)\b')


class PathTracer:
    """Follows all that a supervisor starts. The supervisor's own calls do not count."""

    def __init__(self, program: str, pid: int, root: Path) -> None:
        self._pid, self._root = str(pid), str(root)
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        options = ["-f", "-qq", "-y", "-xx", "-X", "raw", "-s", "0", "-A", "-e", f"trace={_TRACED}"]
        # Choosing by status makes strace print each call on one line, whatever other threads do.
        options += ["-e", "signal=none", "-e", "status=successful,failed", "-p", self._pid]
        self._strace = subprocess.Popen(
            [program, *options, "-o", f"/proc/self/fd/{self._log.fileno()}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._log.fileno()],
            start_new_session=True,
        )

    @classmethod
    def attach(cls, pid: int, root: Path) -> Self | None:
        """None where strace is missing or may not attach."""
        if (program := shutil.which("strace")) is None:
            return None
        tracer, deadline = cls(program, pid, root), time.monotonic() + _ATTACH_SECONDS
        while tracer.is_running() and time.monotonic() < deadline:
            if f"TracerPid:\t{tracer._strace.pid}\n" in Path(f"/proc/{pid}/status").read_text():
                return tracer
            time.sleep(0.002)
        tracer.close()
        return None

    def is_running(self) -> bool:
        return self._strace.poll() is None

    def take(self) -> list[Use]:
        """The uses since the last time, in order. Call it only between runs."""
        self._log.seek(0)
        text = self._log.read().decode("ascii", errors="replace")
        self._log.truncate(0)
        run = _Run(self._root)
        calls = (call for pid, *call in _LINE.findall(text) if pid != self._pid)
        return list(dict.fromkeys(use for call in calls for use in run.uses(*call)))

    def close(self) -> None:
        self._strace.kill()
        self._strace.wait()
        self._log.close()


class _Run:
    def __init__(self, root: str) -> None:
        self._folders = {root}
        """Every working directory so far. A call that names none may have been made in any."""

    def uses(self, name: str, arguments: str, result: str) -> Iterator[Use]:
        if name in _READS or name.startswith("getdents") or name == "fchdir":
            for path in map(_text, _DESCRIPTOR.findall(arguments)[name == "sendfile" :][:1]):
                if name == "fchdir":
                    self._folders.add(path)
                elif name in _READS:
                    yield Use("read", path)
                elif not _holds_modules(path):
                    yield Use("list", path)
            return
        named = [self._paths(*match) for match in _PATH.findall(arguments)]
        if not named or name == "getcwd":
            return
        first, last, failed = named[0], named[-1], result.startswith("-1")
        kind: Kind | None = "stat"
        if name in _OPENS:
            flags = int(found[1], 16) if (found := _FLAGS.search(arguments)) else 0
            first += map(_text, _DESCRIPTOR.findall(result))
            kind = "stat" if failed or flags & os.O_DIRECTORY else use_of_open(flags)
            if kind == "read" and flags & os.O_CREAT:  # as of a lock file. A read will show.
                kind = None
        elif name in _MOVES and not failed:
            yield from (Use("read", path) for path in first)
            first, kind = last, "replace"
        elif name in _REPLACES or name.startswith("mkdir"):
            first, kind = last, None if failed and "EEXIST" not in result else "replace"
        elif name == "chdir" and not failed:
            self._folders.update(path for path in first if os.path.isdir(path))
        if kind:
            yield from (Use(kind, path) for path in first)

    def _paths(self, folder: str, name: str) -> list[str]:
        folders = [_text(folder)] if folder else self._folders
        return list({os.path.normpath(os.path.join(each, _text(name))) for each in folders})


def _text(escaped: str) -> str:
    return os.fsdecode(bytes.fromhex(escaped.replace("\\x", "")))


@cache
def _holds_modules(folder: str) -> bool:
    """Python lists such a directory in order to import from it, whatever else lies there."""
    with suppress(OSError):
        return any(name.endswith(".py") for name in os.listdir(folder))
    return False
