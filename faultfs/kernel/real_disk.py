"""A real file system on a disk whose power can be cut.

Only worker processes mount it, each in a mount namespace of its own. The caller's mounts never
change, and a mount ends with its worker, however that ends.
"""

import errno
import os
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from random import Random
from typing import Any, TypeVar

from faultfs.errors import InconclusiveError, UsageError
from faultfs.kernel import blocklog, linux
from faultfs.kernel.blocklog import Image, Log
from faultfs.kernel.filesystems import FileSystem, find_tool, require
from faultfs.kernel.logging_disk import MAX_LOG_BYTES, LoggingDisk
from faultfs.processes.pool import Died, open_executor
from faultfs.processes.scratch import make_root
from faultfs.snapshot import read_tree
from faultfs.trace.tree import BLOCK, Tree

T = TypeVar("T")
R = TypeVar("R")

STEP_TIMEOUT_SECONDS = 120.0
"""For each step that runs none of the user's code."""


class RealDisk:
    """Make one with `open_real_disk`."""

    def __init__(self, fs: FileSystem, cleanup: ExitStack) -> None:
        self.fs = fs
        self._server, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "faultfs.kernel.server"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
                start_new_session=True,
            )
        cleanup.callback(self._stop_server, process)
        self.folder: Path = self._receive()
        self.root = self.folder / "root"
        """The directory under test, while the file system is mounted."""
        with open(f"/proc/{process.pid}/root{self.folder}/disk", "r+b", buffering=0) as backing:
            self._device, descriptor = linux.attach_loop(backing.fileno())
        cleanup.callback(os.close, descriptor)
        argv = [find_tool(fs.mkfs) or fs.mkfs, *fs.mkfs_options.split(), self._device]
        made = subprocess.run(
            argv, capture_output=True, text=True, timeout=STEP_TIMEOUT_SECONDS, check=False
        )
        if made.returncode:
            raise OSError(f"{fs.mkfs} failed: {made.stderr.strip()}")
        self.empty = self._save()
        self.empty = self.prepare(partial(make_root, self.folder))[0]
        """The disk with nothing but an empty `root`."""

    def _stop_server(self, process: "subprocess.Popen[bytes]") -> None:
        self._server.close()
        # Never kill it: whatever still holds the file system needs it, and it ends by itself.
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)

    def _receive(self) -> Any:
        with suppress(EOFError, ConnectionError):
            if self._server.poll(STEP_TIMEOUT_SECONDS):
                answer = self._server.recv()
                if isinstance(answer, OSError):
                    raise answer
                return answer
        raise InconclusiveError("The process that serves the disk does not answer.")

    def _ask(self, method: Callable[..., R], *args: object) -> R:
        # The token skips an answer that was meant for a worker which has since been ended.
        token = os.urandom(8)
        self._server.send((token, method, args))
        while (answer := self._receive())[0] != token:
            pass
        result: R = answer[1]
        return result

    @contextmanager
    def _unused(self) -> Iterator[None]:
        """Wait for the last mount, which can outlive its `umount`, and keep others away."""
        deadline = time.monotonic() + STEP_TIMEOUT_SECONDS
        while True:
            try:
                descriptor = os.open(self._device, os.O_RDONLY | os.O_EXCL)
                break
            except OSError as error:
                if error.errno != errno.EBUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.001)
        try:
            linux.forget_blocks(descriptor)
            yield
            linux.forget_blocks(descriptor)  # udev may have read the old bytes meanwhile
        finally:
            os.close(descriptor)

    def _save(self) -> int:
        with self._unused():
            return self._ask(LoggingDisk.save)

    @contextmanager
    def _mounted(self, change: Callable[..., None], argument: object) -> Iterator[None]:
        with self._unused():
            self._ask(change, argument)
        linux.mount(self._device, self.folder, self.fs.kind, self.fs.mount_options)
        try:
            yield
        finally:
            linux.unmount(self.folder)

    def _in_worker(
        self, work: Callable[[T], R], tasks: Iterable[T], seconds: float
    ) -> Generator[tuple[T, R], None, None]:
        hidden = False

        def privately(task: T) -> R:
            nonlocal hidden
            if not hidden:
                linux.hide_mounts()
                hidden = True
            return work(task)

        with open_executor(1) as executor:
            for task, result in executor.map(privately, tasks, limit_seconds=seconds):
                if isinstance(result, Died):
                    raise InconclusiveError(f"Work on real {self.fs.name} {result.reason}.")
                yield task, result

    def run_mounted(self, start: int, work: Callable[[], R], seconds: float = 0.0) -> R:
        """Mount a saved disk, and call `work` in a worker, where it may take `seconds`."""

        def mounted_work(_: None) -> R:
            with self._mounted(LoggingDisk.restore, start):
                return work()

        with closing(
            self._in_worker(mounted_work, [None], seconds + STEP_TIMEOUT_SECONDS)
        ) as results:
            return next(results)[1]

    def prepare(self, work: Callable[[], R], seconds: float = 0.0) -> tuple[int, R]:
        """Call `work` on the empty file system. Save the disk, with all of it durable."""
        result = self.run_mounted(self.empty, work, seconds)
        return self._save(), result

    def start_log(self) -> None:
        """In `run_mounted`: log from here on."""
        self._ask(LoggingDisk.start_log)

    def stall(self, seconds: float) -> None:
        """Let no write complete for this long from now, whatever was asked before."""
        self._ask(LoggingDisk.stall, seconds)

    def position(self) -> int:
        return self._ask(LoggingDisk.position)

    def stop_log(self) -> Log:
        if (log := self._ask(LoggingDisk.stop_log)) is None:
            raise UsageError(
                f"The workload wrote over {MAX_LOG_BYTES >> 30} GiB to the disk, which is the "
                "limit on a real file system. Make it smaller."
            )
        return log

    def images(self, log: Log, random: Random) -> Iterator[Image]:
        untorn = frozenset(offset // BLOCK for offset in self.fs.superblocks)
        return blocklog.images(log, untorn, random)

    def recover(self, images: Iterable[Image]) -> Generator[tuple[Image, Tree | str], None, None]:
        """Mount each image of the last log. Yield what `root` holds, or why it cannot be read."""
        return self._in_worker(self._read, images, STEP_TIMEOUT_SECONDS)

    def _read(self, image: Image) -> Tree | str:
        try:
            with self._mounted(LoggingDisk.load, image):
                return read_tree(self.root)
        except OSError as error:
            return f"{self.fs.name} itself did not recover from a power cut ({error.strerror})."


@contextmanager
def open_real_disk(name: str) -> Iterator[RealDisk]:
    """Format a new disk with the file system `name`. Leaving the block removes all trace of it."""
    fs = require(name)
    with ExitStack() as cleanup:
        try:
            disk = RealDisk(fs, cleanup)
        except OSError as error:
            raise UsageError(
                f"Cannot make a real {name} file system: {error}. It needs a kernel that has "
                f"{fs.kind}, and the right to mount (in a container, --privileged)."
            ) from None
        yield disk
