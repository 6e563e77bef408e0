"""Everything real that one process needs: scratch space, the recorder, a stage and a checker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from faultfs import processes, recorders
from faultfs.errors import UsageError
from faultfs.processes.scratch import make_root, scratch
from faultfs.program import relocation
from faultfs.program.checker import Checked, Checker, lines
from faultfs.program.definition import Program
from faultfs.program.options import Options
from faultfs.recorders import Job, Recorded
from faultfs.snapshot import read_tree, write_tree
from faultfs.trace.tree import Tree

MAX_SETUP_FILES = 200_000
MAX_SETUP_BYTES = 4 << 30
_SHORT_TIMEOUT_SECONDS = 1.0
_SLOWDOWN = 20


def run_setup(program: Program, root: Path, timeout_seconds: float) -> None:
    setup = program.setup
    if setup:
        work = setup if isinstance(setup, str) else processes.plain_function(setup)
        ended = processes.run(work, root, root, timeout_seconds=timeout_seconds)
        require_success("setup", ended.failure, ended.timed_out)


def _read_setup(root: Path) -> Tree:
    size_bytes = 0
    try:
        for count, path in enumerate(root.rglob("*")):
            size_bytes += path.lstat().st_blocks * 512
            if count >= MAX_SETUP_FILES or size_bytes > MAX_SETUP_BYTES:
                limits = f"{MAX_SETUP_FILES:,} files or {MAX_SETUP_BYTES >> 30} GiB"
                raise UsageError(f"The setup leaves more than {limits}. Start from less data.")
        return read_tree(root)
    except OSError as error:
        raise UsageError(f"Cannot read what the setup left: {error.strerror}.") from None


def require_success(part: str, failure: str, timed_out: bool) -> None:
    """Raise the user's error for a part of the program that went wrong with no fault."""
    if timed_out:
        remedy = "Fix it, or raise --timeout if it is only slow"
        raise UsageError(f"The {part} hangs with no fault injected. {remedy}.\n{failure}".strip())
    if failure:
        raise UsageError(f"The {part} fails with no fault injected:\n{failure}")


@dataclass
class Lab:
    program: Program
    options: Options
    home: Path | None
    """The run's scratch directory for checks, or None on another machine."""
    studio: Path | None
    """The same for recordings. It lies in the usual temporary directory, since programs rename
    files from there."""
    modules: tuple[str, ...] = ()
    check_seconds: float = 0.0
    """How long the check takes with no crash."""
    hangs: int = 0
    recorder: str = ""
    """The one in use, once something has been recorded."""
    _checker: Checker | None = field(default=None, init=False)

    def for_workers(self) -> "Lab":
        """A lab with nothing open yet, of which each worker gets a copy."""
        return replace(self, home=None, studio=None) if self.options.scheduler else replace(self)

    @contextmanager
    def task(self) -> Iterator[None]:
        """Wraps a worker's task. On another machine, nobody would clean up after the last one."""
        try:
            yield
        except BaseException:
            self.close()
            raise
        if self.home is None:
            self.close()

    def close(self) -> None:
        checker, self._checker = self._checker, None
        if checker is not None:
            checker.close()

    @property
    def checker(self) -> Checker:
        if self._checker is None:
            self._checker = Checker(self.program.check, self.home, preload=self.modules)
        return self._checker

    def check(self, image: Tree, acked: list[Any], explain: bool = False) -> Checked | None:
        timeout_seconds = self.options.timeout_seconds
        if self.hangs:  # one has had all its time, so the run has failed and need not wait again
            timeout_seconds = self.short_timeout(self.check_seconds)
        checked = self.checker.run(image, acked, timeout_seconds, explain)
        self.hangs += checked.hung
        return checked if checked.failed else None

    def short_timeout(self, usual_seconds: float) -> float:
        generous = round(_SHORT_TIMEOUT_SECONDS + _SLOWDOWN * usual_seconds, 1)
        return min(self.options.timeout_seconds, generous)

    def first_check(self, image: Tree, acked: list[Any]) -> tuple[Checked | None, bool]:
        """Run the check under observation. Also say whether it looked under the root."""
        probed = self.checker.probe(image, acked, self.options.timeout_seconds)
        self.check_seconds = probed.checked.seconds
        self.modules = self.modules or probed.modules
        self.close()
        return probed.checked if probed.checked.failed else None, probed.looked

    def record(self, **job: Any) -> Recorded:
        """Run the setup and record the workload, in a directory that is gone afterwards."""
        workload = self.program.workload
        with scratch(self.studio or Path(gettempdir())) as folder:
            root = make_root(folder)
            run_setup(self.program, root, self.options.timeout_seconds)
            return self._record(workload, root, _read_setup(root), job)

    def record_check(self, image: Tree, acked: list[Any]) -> Recorded:
        """Record the check's recovery from `image`."""
        check = self.program.check
        with scratch(self.studio or Path(gettempdir())) as folder:
            root = make_root(folder)
            image = relocation.placed(image, root)
            write_tree(image, root)
            if isinstance(check, str):
                (folder / "acked").write_bytes(lines(acked))
                return self._record(f"exec <../acked >&2\n{check}", root, image, {})
            function: Callable[..., object] = check
            return self._record(lambda path, _: function(path, acked), root, image, {})

    def _record(
        self, work: processes.Work, root: Path, base: Tree, job: dict[str, Any]
    ) -> Recorded:
        workload = work if isinstance(work, str) else processes.plain_function(work)
        whole = replace(Job(workload, root, base, self.options.timeout_seconds), **job)
        recorded = self._run_recorder(whole)
        return replace(recorded, trace=relocation.portable(recorded.trace, root))

    def _run_recorder(self, job: Job) -> Recorded:
        recorded = recorders.record(job, self.recorder or self.options.recorder or "")
        self.recorder = recorded.recorder
        return recorded
