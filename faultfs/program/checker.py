"""Runs the user's check on a real directory, and tells `lost` from `corrupt`."""

import ctypes
import gc
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from faultfs import processes
from faultfs.program import purity
from faultfs.program.ledger import Changes, Ledger
from faultfs.report.schema import Kind
from faultfs.trace.tree import File

QUICK_PREFIXES = 4


class Failure(NamedTuple):
    error: str
    expected: str = ""
    recovered: str = ""
    hung: bool = False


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


def attempt(
    check: Callable[..., object], root: Path, acked: list[Any], explain: bool
) -> Failure | None:
    """Call a check function in this process."""
    try:
        # A check that returns its verdict, and does not raise it, must not pass for that.
        with _assertions_of_threads():
            if processes.completed(check(root, acked)) is False:
                return Failure("The check returned False.")
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return None
        if not explain:
            return Failure("")
        from faultfs.checks import Mismatch

        shown = (error.expected, error.recovered) if isinstance(error, Mismatch) else ("", "")
        return Failure(processes.user_traceback(error), *shown)
    return None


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


def failure_of(ended: processes.Ended, value: Failure | None) -> Failure | None:
    if ended.failure:
        return Failure(ended.failure, hung=ended.timed_out)
    if value is not None and ended.output:
        return value._replace(error=f"{value.error}\n{ended.output}")
    return value


def _shed_trees() -> None:
    """Empty this process's copies of all trees, since a fork costs as much as there is memory."""
    gc.unfreeze()
    for item in gc.get_objects():
        if type(item) is File:
            File.__init__(item)
    gc.freeze()
    with suppress(AttributeError):  # only the GNU C library needs to be told
        ctypes.CDLL(None).malloc_trim(0)


class Checker:
    """Runs one check, any number of times, on whatever `root` holds. No run can affect the next.

    `preload` names modules that are imported once for all runs. With `notes_writes`, `changes`
    says where the last run wrote.
    """

    def __init__(
        self,
        check: processes.Work,
        root: Path,
        preload: Sequence[str] = (),
        notes_writes: bool = False,
    ) -> None:
        self.notes_writes = notes_writes
        self.changes: Changes | None = None
        self._is_command = isinstance(check, str)
        self._ledger = Ledger(notes_writes)
        work = check if isinstance(check, str) else partial(attempt, check, root)
        guard = None if isinstance(check, str) else purity.guard(check)
        self._runner = processes.Runner(
            work, root, finalize=False, guard=guard, prepare=self._prepare
        )
        self._ledger.connect()
        if preload:
            self._runner.preload(list(preload))

    def _prepare(self) -> None:
        if self.notes_writes and not self._is_command:
            _shed_trees()
        self._ledger.install()

    def run(self, acked: list[Any], timeout_seconds: float, explain: bool = True) -> Failure | None:
        """Without `explain` a run is cheaper, and a failure may not say why."""
        if self._is_command:
            self._runner.submit(timeout_seconds=timeout_seconds, stdin=lines(acked))
        else:
            self._runner.submit(acked, explain, timeout_seconds=timeout_seconds, fresh=explain)
        self.changes = self._ledger.follow(self._runner)
        ended = self._runner.wait()
        return failure_of(ended, ended.value)

    def close(self) -> None:
        self._ledger.close()  # first, or the keeper's last calls would wait for an answer
        self._runner.close()
