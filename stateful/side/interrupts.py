"""A call of a `Store` is interrupted, as by Ctrl-C or another signal's handler."""

import errno
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from types import FrameType

import swiftstore
from faultfs import Violation
from stateful.hooks import Interrupt, Trap, raising
from stateful.model import Commit, Put
from stateful.scratch import require_equal, require_refused
from stateful.side.shell import Shell
from swiftstore import ClosedError, Store, TransactionError

_SHELL_MODULES = Store.__module__.rpartition(".")[0]


def _from_a_signal_handler(error: BaseException) -> Callable[[], None]:
    def handler(number: int, frame: FrameType) -> None:
        raise error

    return lambda: handler(signal.SIGALRM, sys._getframe())


@contextmanager
def _trapping_functions(trap: Trap) -> Iterator[None]:
    """Python also runs a signal's handler where a function begins."""

    def on_event(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_globals.get("__name__", "").startswith(_SHELL_MODULES):
            trap("function")

    # A profiler that is written in C could not be put back.
    if "function" not in trap.calls or sys.getprofile():
        yield
        return
    sys.setprofile(on_event)
    try:
        yield
    finally:
        sys.setprofile(None)


def interrupt_each_point(shell: Shell, call_name: str, error: BaseException) -> None:
    """Interrupt a call wherever the trap can. It happens wholly or not at all."""
    store, queue = shell.store, shell.queue
    for skipped in count():
        body, first = shell.body(5000), shell.keys(1)
        bystander = store.transaction()
        bystander.put("b", b"of a transaction that never commits")
        calls: dict[str, tuple[Callable[[], object], list[Commit]]] = {
            "put": (partial(queue.put, body), [Commit((Put("a", body, 4, None),))]),
            "get": (queue.get, [Commit(removed=first), Commit(returned=first)]),
            "move": (
                partial(_move, store, body),
                [Commit((Put("a", body, 4, None),), first), Commit(returned=first)],
            ),
            "forget": (partial(_forget, shell), [Commit(returned=first)]),
            "purge": (queue.purge, [Commit(removed=shell.keys(len(shell.version.queues["a"])))]),
            "checkpoint": (store.checkpoint, []),
            "backup": (partial(store.backup, shell.another_disk()), []),
        }
        call, outcomes = calls[call_name]
        shell.trap.set(
            skipped, raising(error) if type(error) is not OSError else _from_a_signal_handler(error)
        )
        try:
            with _trapping_functions(shell.trap):
                call()
        except type(error) as raised:
            require_equal("The interrupt that came out", raised, error)
        else:
            if shell.trap.clear():
                raise Violation("honest", f"An interrupt of a {call_name} did not come out.")
            shell.version = shell.version.after(outcomes[0]) if outcomes else shell.version
            bystander.rollback()
            break
        finally:
            error.__traceback__ = None
        shell.collect()  # an interrupt at the very end of a `with` leaves its transaction open
        shell.require("An interrupt has altered the store.", *map(shell.version.after, outcomes))
        with suppress(TransactionError):
            bystander.rollback()
        shell.put()
    shell.require("A call after an interrupt has altered the store.")
    shell.end()


def _move(store: Store, body: bytes) -> None:
    with store.transaction() as transaction:
        transaction.get("a")
        transaction.put("a", body)


def _forget(shell: Shell) -> None:
    shell.store.transaction().get("a")
    shell.collect()


def _interrupt(shell: Shell, point: str, call: Callable[[], object]) -> None:
    shell.trap.calls = [point]
    shell.trap.set(0, raising(Interrupt()))
    require_refused(Interrupt, "An interrupted call", call)


def go_on_across_a_recovery(shell: Shell) -> None:
    """A call that has taken nothing yet does not notice that an interrupt reopens the store."""
    recover = partial(_interrupt, shell, "write", shell.store.checkpoint)
    forgotten, body = shell.store.transaction(), shell.body(9)
    forgotten.get("a")
    (undone := shell.store.transaction()).put("a", b"of a transaction that is undone")

    def bodies() -> Iterator[bytes]:
        recover()
        yield body

    shell.queue.put_many(bodies())
    shell.expect(Commit((Put("a", body, 4, None),)))
    require_refused(TransactionError, "The commit of what a recovery has undone", undone.commit)
    del forgotten
    shell.collect()
    shell.require("A put beside an interrupt has altered the store.")
    shell.trap.calls = ["monotonic"]
    shell.trap.set(0, recover)
    require_equal("Whether a get beside an interrupt works", bool(shell.queue.get(1)), True)
    shell.expect(Commit(removed=shell.keys(1)))
    shell.end()


def interrupt_a_transaction(shell: Shell) -> None:
    """Its get may have taken what the program never saw, so it must not commit."""
    transaction = shell.store.transaction()
    transaction.get("a")
    _interrupt(shell, "time", partial(transaction.get, "a"))
    require_refused(TransactionError, "The commit after an interrupted get", transaction.commit)
    shell.expect(Commit(returned=shell.keys(1)))
    shell.require("An interrupted get was not rolled back.")
    with suppress(TransactionError):
        transaction.rollback()
    shell.end()


def interrupt_on_a_failing_disk(shell: Shell) -> None:
    """The interrupt reaches the caller, even if the recovery from it fails."""

    def interrupt_and_fail() -> None:
        shell.trap.set(0, raising(OSError(errno.EIO, "a bad sector")))
        raise Interrupt

    shell.trap.calls = ["write"]
    shell.trap.set(0, interrupt_and_fail)
    require_refused(Interrupt, "An interrupted checkpoint", shell.store.checkpoint)
    shell.store.close()


def close_after_each_call(new_shell: Callable[[], Shell]) -> None:
    """`close` does its own work, whatever came last. An error in closing a file costs nothing."""

    def close_in_a_backup(shell: Shell) -> None:
        shell.put(30)
        backup = partial(shell.store.backup, shell.another_disk())
        require_refused(
            ClosedError,
            "A backup of a store that is closed meanwhile",
            lambda: backup(progress=lambda *_: shell.store.close()),
        )

    calls: list[Callable[[Shell], object]] = [
        Shell.put,
        lambda shell: shell.store.transaction().get("b"),
        lambda shell: shell.store.sync(),
        lambda shell: _interrupt(shell, "write", shell.store.checkpoint),
        lambda shell: _interrupt(shell, "write", shell.queue.get),
        close_in_a_backup,
    ]
    for call in calls:
        call(shell := new_shell())
        shell.trap.calls = ["close"]
        shell.trap.set(0, raising(OSError(errno.EIO, "a bad sector")))
        shell.store.close()
        require_equal("Whether the store is closed", swiftstore.stats(shell.disk).closed, True)
