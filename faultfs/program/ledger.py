"""Learns where a check writes in large files, so that they need not be read to find out.

Each call that can change a file's bytes waits until it has been noted. Only `pwrite` and a change
of size are placed; after any other, the stage compares the whole file.
"""

import contextlib
import os
import select
import socket
import sys
from dataclasses import dataclass, field

from faultfs.processes import Runner
from faultfs.recorders.strace import seccomp
from faultfs.trace.tree import BLOCK, blocks_in

_DESCRIPTOR_ARGUMENTS = {
    **dict.fromkeys(("write", "writev", "pwrite64", "pwritev", "pwritev2"), 0),
    **dict.fromkeys(("ftruncate", "fallocate", "sendfile"), 0),
    **dict.fromkeys(("splice", "copy_file_range"), 2),
    "mmap": 4,
}
_BLINDING = ("truncate", "io_setup", "io_uring_setup")


@dataclass(slots=True)
class Changed:
    intact_bytes: int
    """The least size that the file was seen to have."""
    blocks: set[int] = field(default_factory=set)
    placed: bool = True


Changes = dict[tuple[int, int], Changed]
"""By device and inode. A file that is not here has at most been cut short."""


class Ledger:
    def __init__(self, wanted: bool) -> None:
        # On a 32-bit machine an offset takes two arguments.
        self._wanted = wanted and sys.platform == "linux" and sys.maxsize > 1 << 32
        self._ours, self._theirs = socket.socketpair()
        self._listener: int | None = None
        self._calls: dict[int, str] = {}

    def install(self) -> None:
        """Call in the process that the checks descend from."""
        listeners = []
        if self._wanted:
            with contextlib.suppress(OSError):
                names = [name for name in _DESCRIPTOR_ARGUMENTS if name != "mmap"]
                listeners.append(seccomp.hold([*names, *_BLINDING], shared_maps=True))
        with self._ours, self._theirs:
            socket.send_fds(self._theirs, [b"."], listeners)
        for listener in listeners:
            os.close(listener)

    def connect(self) -> None:
        """Call once that process has started."""
        with self._ours, self._theirs:
            self._listener = next(iter(socket.recv_fds(self._ours, 1, 1)[1]), None)
        if self._listener is not None:
            names = (*_DESCRIPTOR_ARGUMENTS, *_BLINDING)
            self._calls = {seccomp.number_of(name): name for name in names}

    def follow(self, runner: Runner) -> Changes | None:
        """Note the runner's calls until its check has ended. None if some could not be seen."""
        if self._listener is None:
            return None
        changes: Changes = {}
        complete = True
        poll = select.poll()
        poll.register(self._listener, select.POLLIN)
        poll.register(runner, select.POLLIN)
        while runner.fileno() not in dict(poll.poll()):
            if held := seccomp.receive(self._listener):
                complete &= self._note(held, changes)
                seccomp.answer(self._listener, held)
        return changes if complete else None

    def _note(self, held: seccomp.Held, changes: Changes) -> bool:
        name = self._calls[held.call]
        if name in _BLINDING:
            return False
        descriptor = held.args[_DESCRIPTOR_ARGUMENTS[name]] & 0xFFFF_FFFF
        try:
            status = os.stat(f"/proc/{held.tid}/fd/{descriptor}")
        except OSError:
            return name == "mmap" and descriptor == 0xFFFF_FFFF  # it maps no file
        changed = changes.setdefault((status.st_dev, status.st_ino), Changed(status.st_size))
        # This also catches an `O_TRUNC`, since nothing makes the file grow again unseen.
        changed.intact_bytes = min(changed.intact_bytes, status.st_size)
        if name == "pwrite64":
            _, _, length, offset = held.args[:4]
            end = min(offset + length, status.st_size)
            changed.blocks.update(range(offset // BLOCK, blocks_in(end)))
        elif name == "ftruncate":
            changed.intact_bytes = min(changed.intact_bytes, held.args[1])
        else:
            changed.placed = False
        return True

    def close(self) -> None:
        if self._listener is not None:
            os.close(self._listener)
        self._listener = None
