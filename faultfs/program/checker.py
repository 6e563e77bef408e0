"""Runs the user's check on crash states: each in a fresh process, on a real directory."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from faultfs import processes
from faultfs.errors import UsageError
from faultfs.processes.scratch import scratch
from faultfs.program.probe import Seen, Spy, command_looks
from faultfs.program.relocation import ROOT_NAME
from faultfs.program.shown import text_of
from faultfs.program.state_directory import StateDirectory
from faultfs.report.schema import Kind
from faultfs.trace.tree import Tree

QUICK_PREFIXES = 4


class Checked(NamedTuple):
    failed: bool = False
    error: str = ""
    """Why it failed. Unless the run was asked to explain, this may be empty."""
    expected: str = ""
    recovered: str = ""
    hung: bool = False
    shown: str = ""
    """The result of a `read`."""
    seconds: float = 0.0
    doubts: tuple[str, ...] = ()
    """Reasons, in sentences, for which this run cannot count towards a pass."""


class Probed(NamedTuple):
    checked: Checked
    looked: bool
    """The check was seen to use a path under the root."""
    cpu_seconds: float
    peak_bytes: int
    """Like `cpu_seconds`, of all the check's processes together."""
    modules: tuple[str, ...]
    """The libraries that it imported, for another checker's `preload`."""


class _Answer(NamedTuple):
    """What a function's process sends back."""

    checked: Checked = Checked()
    returned: bool = False
    """A `read` returned its result, and so what it printed does not count."""
    mistake: str = ""
    seen: Seen = Seen()


def classify(count: int, passes: Callable[[int], bool], thorough: bool = True) -> Kind:
    """The kind of a state that fails with `count` acknowledgements.

    Unless `thorough`, only the likeliest prefixes are tried, so `corrupt` may turn out `lost`.
    """
    prefixes = islice(_shorter(count), None if thorough else QUICK_PREFIXES)
    return "lost" if any(map(passes, prefixes)) else "corrupt"


def _shorter(count: int) -> Iterator[int]:
    if count > 1:
        yield count - 1
    if count > 0:
        yield 0
    yield from range(count - 2, 0, -1)


def lines(acked: Sequence[Any]) -> bytes:
    """What a check command reads on standard input."""
    return os.fsencode("".join(f"{line}\n" for line in acked))


def _attempt(
    work: Callable[..., object],
    root: Path,
    reads: bool,
    acked: list[Any],
    explain: bool,
    watch: bool,
) -> _Answer:
    """Call a check function in this process."""
    spy = Spy(root) if watch else None
    answer = _Answer()
    try:
        with _assertions_of_threads():
            result = processes.completed(work(root) if reads else work(root, acked))
            if reads and result is not None:
                answer = _Answer(Checked(shown=text_of(result)), returned=True)
            elif result is False:
                answer = _Answer(Checked(True, "The check returned False."))
    except UsageError as error:
        answer = _Answer(mistake=str(error))
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            answer = _Answer(_explained(error) if explain else Checked(True))
    return answer._replace(seen=spy.seen()) if spy else answer


def _explained(error: BaseException) -> Checked:
    from faultfs.checks import Mismatch

    checked = Checked(True, processes.user_traceback(error))
    if isinstance(error, Mismatch):
        return checked._replace(expected=error.expected, recovered=error.recovered)
    return checked


@contextmanager
def _assertions_of_threads() -> Iterator[None]:
    """Python only prints an assertion that fails in another thread. Raise it here."""
    failed: list[AssertionError] = []
    usual = threading.excepthook

    def notice(args: threading.ExceptHookArgs) -> None:
        if isinstance(args.exc_value, AssertionError):
            failed.append(args.exc_value)
        else:
            usual(args)

    threading.excepthook = notice
    try:
        yield
    finally:
        threading.excepthook = usual
    if failed:
        raise failed[0]


class Checker:
    """Runs one check on any number of states. No run can affect the next.

    With `reads`, `work` is `read(root)` or a command, and its result is `Checked.shown`.
    `environment` adds variables. `preload` names libraries to import once for all runs. `outside`
    lists the paths outside the root that the workload changed, which the check must not rely on.
    """

    def __init__(
        self,
        work: processes.Work,
        home: Path | None,
        *,
        reads: bool = False,
        environment: Mapping[str, str] = {},
        preload: Sequence[str] = (),
        outside: Sequence[str] = (),
    ) -> None:
        self._work, self._reads, self._environment = work, reads, environment
        with ExitStack() as stack:
            folder = stack.enter_context(scratch(home))
            self._directory = stack.enter_context(closing(StateDirectory(folder)))
            self.root = self._directory.root
            called = work if isinstance(work, str) else partial(_attempt, work, self.root, reads)
            self._runner = stack.enter_context(
                processes.Runner(
                    called, self.root, finalize=False, capture=reads, environment=environment
                )
            )
            if preload:
                self._runner.preload(list(preload))
            self._stack = stack.pop_all()

    def run(
        self, image: Tree, acked: list[Any], timeout_seconds: float, explain: bool = False
    ) -> Checked:
        """Without `explain` a run is cheaper, and a failure may not say why."""
        return self._run(image, acked, timeout_seconds, explain, watch=False)[0]

    def probe(self, image: Tree, acked: list[Any], timeout_seconds: float) -> Probed:
        """A run under observation."""
        checked, ended, seen = self._run(image, acked, timeout_seconds, explain=True, watch=True)
        self._directory.inspect()
        looked = seen.looked or self._directory.opened
        if not (looked or checked.failed):
            commands = (self._work,) if isinstance(self._work, str) else seen.commands
            stdin = lines(acked)
            looked = any(
                command_looks(command, self.root, stdin, timeout_seconds, self._environment)
                for command in commands
            )
        return Probed(checked, looked, ended.cpu_seconds, 0, seen.modules)

    def changed_files(self) -> bool:
        """Whether the last run changed anything under the root."""
        return self._directory.changed()

    def verify(self) -> None:
        """Raise `InconclusiveError` unless the directory, read back, holds the last state."""
        self._directory.verify()

    def close(self) -> None:
        self._stack.close()

    def _run(
        self, image: Tree, acked: list[Any], timeout_seconds: float, explain: bool, watch: bool
    ) -> tuple[Checked, processes.Ended, Seen]:
        self._directory.show(image)
        start = time.monotonic()
        if isinstance(self._work, str):
            stdin = b"" if self._reads else lines(acked)
            ended = self._runner.call(timeout_seconds=timeout_seconds, stdin=stdin)
        else:
            ended = self._runner.call(acked, explain, watch, timeout_seconds=timeout_seconds)
        seconds = time.monotonic() - start
        checked, returned, mistake, seen = ended.value or _Answer()
        if mistake:
            raise UsageError(mistake)
        if ended.failure:
            checked = Checked(True, ended.failure, hung=ended.timed_out)
        elif checked.failed:
            checked = checked._replace(error=f"{checked.error}\n{ended.output}".strip())
        elif self._reads and not returned:
            checked = Checked(shown=ended.printed.decode(errors="backslashreplace"))
        # The scratch path differs between workers, and is gone by the time anyone reads it.
        error, expected, recovered, shown = (
            text.replace(str(self.root), ROOT_NAME)
            for text in (checked.error, checked.expected, checked.recovered, checked.shown)
        )
        checked = Checked(checked.failed, error, expected, recovered, checked.hung, shown, seconds)
        return checked, ended, seen
