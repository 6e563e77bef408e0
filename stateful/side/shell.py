"""A `Store` on a disk of its own, under wrong calls, errors and forgotten transactions."""

import errno
import pickle
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast
from unittest.mock import patch

import swiftstore
from faultfs import SimDisk, Violation
from stateful.hooks import CHANGES, Hook, Interrupt, Trap, hooked, raising
from stateful.ledger import FIRST_STORE_ID
from stateful.model import Commit, Put, Version
from stateful.observation import served_publicly
from stateful.public import SteppingClock
from stateful.scratch import (
    ScratchStore,
    open_sound,
    require_equal,
    require_one_of,
    require_refused,
)
from swiftstore import (
    BLOCK_BYTES,
    LOG_FILE,
    PAGE_BYTES,
    PAGE_FILE,
    ArgumentError,
    BodyTypeError,
    BusyError,
    ClosedError,
    Disk,
    Engine,
    FailedError,
    ForkedError,
    NoStoreError,
    Queue,
    RealRuntime,
    Settings,
    StorageError,
    Store,
    TooLargeError,
    TransactionError,
)

_MAX_MESSAGE_BYTES = 64 * 2**20
_INTERRUPTED = (*CHANGES, "read", "time", "monotonic")


class _Runtime(RealRuntime):
    def __init__(self, settings: Settings, hook: Hook) -> None:
        self.stepping = SteppingClock(settings.group_commit_delay)
        self.clock = hooked(self.stepping, hook)

    def start_thread(self, work: Callable[[], None], /) -> None:
        raise Violation("works", "A thread was started, although no signal handler runs.")

    def random_bytes(self, count: int, /) -> bytes:
        return FIRST_STORE_ID


class Shell:
    """A new store whose queue `a` holds three messages."""

    def __init__(self, settings: Settings, body: Callable[[int], bytes]) -> None:
        self.disk, self.trap, self.body = SimDisk(), Trap(_INTERRUPTED), body
        self.runtime, self.version = _Runtime(settings, self.trap), Version()
        self.store = Store(hooked(self.disk, self.trap), settings, runtime=self.runtime)
        self.queue = self.store.queue("a")
        self.put(3)

    def put(self, count: int = 1, ttl: float | None = None) -> None:
        bodies = [self.body(700) for _ in range(count)]
        self.queue.put_many(bodies, ttl=ttl)
        expiry = ttl and self.runtime.stepping.now + ttl
        self.expect(Commit(tuple(Put("a", body, 4, expiry) for body in bodies)))

    def collect(self) -> None:
        """Have the store roll back the transactions that nobody can end."""
        with warnings.catch_warnings(action="ignore", category=ResourceWarning):
            self.queue.get_many(0)

    def another_disk(self) -> Disk:
        """The trap lies on this one too."""
        return cast("Disk", hooked(SimDisk(), self.trap))

    def expect(self, commit: Commit) -> None:
        self.version = self.version.after(commit) if commit else self.version

    def keys(self, count: int) -> frozenset[tuple[str, int]]:
        return frozenset(("a", message.id) for message in self.version.queues["a"][:count])

    def require(self, message: str, *others: Version) -> None:
        found = served_publicly(self.store)
        self.version = require_one_of(found, [*others, self.version], "prefix", message)
        require_equal("A queue's length", len(self.queue), len(self.version.queues["a"]))

    def end(self) -> None:
        """It must go on working, and leave all of that on its disk."""
        self.put()
        self.store.sync()
        ScratchStore(self.disk.copy(), self.store.settings, self.version).recover()
        self.store.close()


def misuse(shell: Shell) -> None:
    """Each wrong call is refused with its own error, and changes nothing."""
    store, ended = shell.store, shell.store.transaction()
    queue: Any = shell.queue
    ended.commit()
    with store.transaction() as holder:
        holder.get("a", timeout=None)
        wrong: dict[type[Exception], list[Callable[[], object]]] = {
            ArgumentError: [
                *(partial(store.queue, name) for name in (7, "", "a\n", " a", "q" * 256)),  # type: ignore[arg-type]
                *(partial(queue.put, b"", priority) for priority in (-1, 10, True, [4])),
                *(partial(queue.put, b"", ttl=ttl) for ttl in (0, "1", True)),
                *(partial(queue.get, timeout) for timeout in (-1, "1", True)),
                *(partial(queue.get_many, limit) for limit in (-1, 1.0)),
                partial(store.backup, SimDisk(), keep=0),
                *(partial(store.backup, place) for place in (7, "a\0")),  # type: ignore[arg-type]
            ],
            BodyTypeError: [
                *(partial(queue.put, body) for body in ("text", None)),
                *(partial(queue.put_many, bodies) for bodies in (b"one", 7, [b"", "text"])),
            ],
            TooLargeError: [partial(queue.put, bytes(_MAX_MESSAGE_BYTES + 1))],
            TransactionError: [
                *(ended.commit, ended.rollback, ended.__enter__),
                partial(ended.put, "a", b""),
            ],
            BusyError: [queue.delete],
            ForkedError: [partial(pickle.dumps, store)],
            NoStoreError: [partial(Store, SimDisk(), store.settings, create=False)],
        }
        for kind, calls in wrong.items():
            for number, call in enumerate(calls, 1):
                require_refused(kind, f"Wrong call {number} of its kind", call)
        require_equal("A get of no messages", (queue.get_many(0), queue.put_many([])), ([], None))
        holder.rollback()
    shell.expect(Commit(returned=shell.keys(1)))
    buffers = [bytearray(shell.body(9)) for _ in range(2)]
    with store.transaction() as transaction:
        transaction.put("a", buffers[0])
        transaction.put_many("a", [memoryview(buffers[1])])
        shell.expect(Commit(tuple(Put("a", bytes(each), 4, None) for each in buffers)))
        for each in buffers:
            each.reverse()
    shell.require("A call that was refused, or a buffer that was reused, has changed the store.")
    shell.end()
    for call in (partial(queue.put, b""), queue.get, store.sync, store.queues, store.transaction):
        require_refused(ClosedError, "A call of a closed store", call)


def use_defaults(shell: Shell) -> None:
    """Each optional argument, left out and given, and what the calls return."""
    store, other, body = shell.store, shell.store.queue("b"), shell.body(9)
    with store.transaction() as transaction:
        gets = other.get(), other.get_many(2), transaction.get("b"), transaction.get_many("b", 2)
        require_equal("The gets of an empty queue", gets, (None, [], None, []))
        transaction.get("a")
        transaction.put("b", body, ttl=60)
    shell.expect(Commit((Put("b", body, 4, 60),), shell.keys(1)))
    shell.require("A transaction did more or less than it was asked to.")
    require_equal("What was removed", (store.expire(), other.purge(), other.purge()), (0, 1, 0))
    shell.expect(Commit(removed=frozenset({("b", 4)})))
    shell.put(200)
    store.checkpoint()
    shell.queue.get_many(200)
    shell.expect(Commit(removed=shell.keys(200)))
    for _ in range(2):
        size = shell.disk.open(PAGE_FILE).size()
        require_equal(
            "What a shrink gave back", store.shrink(), size - shell.disk.open(PAGE_FILE).size()
        )
    backups, steps = SimDisk(), list[object]()
    names = [store.backup(backups, 1, progress=lambda *step: steps.append(step)) for _ in range(2)]
    require_equal("The backups", (backups.names(), bool(steps)), (names[1:], True), "whole-copies")
    shell.end()


def create_at_the_sizes_asked_for(settings: Settings) -> None:
    """The log is at most 2 MiB larger than its checkpoint size, besides its header."""
    disk, settings = SimDisk(), replace(settings, initial_page_size=64, checkpoint_size=2**22)
    with Store(disk, settings, runtime=_Runtime(settings, Trap())) as store:
        require_equal("What a new store has dropped", store.dropped, None, "honest")
    sizes = disk.open(PAGE_FILE).size(), disk.open(LOG_FILE).size()
    expected = 64 * PAGE_BYTES, 2**22 + 2**21 + 2 * BLOCK_BYTES
    require_equal("The sizes of a new store's files", sizes, expected, "works")


def misuse_engine(store: ScratchStore) -> None:
    engine, ended, large = store.engine, store.engine.begin(), store.engine.begin()
    engine.commit(ended)
    for call in (engine.commit, engine.rollback, partial(engine.get, queue="a")):
        require_refused(TransactionError, "An ended transaction", partial(call, ended))
    require_refused(TransactionError, "An ended transaction", lambda: engine.put(ended, "a", b""))
    count = partial(engine.put_many, large, "a", [b""], delivery_count=2**16)
    require_refused(ArgumentError, "A delivery count beyond its field", count)
    for store_id in (b"short", "sixteen letters."):
        create = partial(Engine, SimDisk(), store.settings, store_id=store_id)  # type: ignore[arg-type]
        require_refused(ArgumentError, "A wrong store id", create)
    body = bytes(_MAX_MESSAGE_BYTES)  # it is never touched, so it takes no memory
    huge = partial(engine.put_many, large, "a", [body] * 16)
    require_refused(TooLargeError, "A transaction of over 1 GiB", huge)
    store.recover()
    store.engine.close()
    for step in (store.engine.write_log, store.engine.sync_log, store.engine.acknowledge):
        require_refused(ClosedError, "A step of a closed engine's log manager", step)


def forget_transactions(shell: Shell) -> None:
    """What a transaction held comes back once nobody can end it."""
    for collect in (partial(shell.queue.get_many, 0), shell.store.queue("b").purge):
        transaction = shell.store.transaction()
        transaction.get_many("a", 2)
        transaction.put("a", b"of a transaction that never commits")
        del transaction
        with warnings.catch_warnings(action="ignore", category=ResourceWarning):
            collect()
        shell.expect(Commit(returned=shell.keys(2)))
        shell.require("The messages of a forgotten transaction did not come back.")
    shell.end()


def forget_the_store(settings: Settings) -> None:
    """One that nobody can close lets go of its directory, with all that it has acknowledged."""
    disk = SimDisk()
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        Store(disk, settings, runtime=_Runtime(settings, Trap())).queue("a").put(b"kept")
    version = Version().after(Commit((Put("a", b"kept", 4, None),)))
    ScratchStore(disk, settings, version).recover()


def warn_of_the_forgotten(new_shell: Callable[[], Shell]) -> None:
    """A forgotten transaction gets one warning. An ended one, or a closed store, gets none."""
    with patch.object(warnings, "warn") as warn:
        shell = new_shell()
        shell.store.transaction().commit()
        shell.store.transaction()
        shell.queue.get_many(0)
        shell.end()
        del shell
    require_equal("The number of warnings", warn.call_count, 1, "works")


def write_in_parts(settings: Settings, body: Callable[[int], bytes]) -> None:
    """A device may take any part of a write, and that is no error."""
    disk = SimDisk()
    file_type = type(disk.open("any", create=True))
    write = file_type.write

    def write_part(file: Any, offset: int, data: bytes) -> int:
        return write(file, offset, data[: 1 + len(data) // 2])

    with patch.object(file_type, "write", write_part):
        store = ScratchStore(disk, settings)
        for size in (1, 9000):
            store.put([Put("a", body(size), 4, None)]).recover()


def let_time_pass(shell: Shell) -> None:
    """Use alone removes what has expired, and nothing shows it meanwhile."""
    clock = shell.runtime.stepping
    for look in (partial(len, shell.queue), partial(_count_by_browsing, shell.queue)):
        lasting = len(shell.version.queues["a"])
        shell.put(2, ttl=0.25)
        expired = frozenset(("a", m.id) for m in shell.version.queues["a"][lasting:])
        clock.now += 0.25
        require_equal("The number of messages that have not expired", look(), lasting)
        shell.expect(Commit(removed=expired))
    shell.store.queue("b").put(body := shell.body(9), priority=7, ttl=0.25)
    shell.expect(Commit((Put("b", body, 7, clock.now + 0.25),)))
    clock.now += 0.25
    require_equal("A get of an expired message", shell.store.queue("b").get(), None)
    clock.now += 2
    shell.expect(Commit(removed=frozenset({("b", 7)})))
    shell.put()
    require_equal("The commits after a put", shell.store.last_commit, shell.version.number)
    shell.require("Expired messages were kept.")
    shell.end()


def set_the_clock_back(shell: Shell) -> None:
    """A message that a get has passed over as expired is removed all the same."""
    clock, other = shell.runtime.stepping, shell.store.queue("b")
    for remove in (shell.store.expire, other.purge, other.delete):
        shell.store.expire()  # the next sweep is a second away
        other.put(b"lapsed", ttl=0.25)
        clock.now += 0.25
        require_equal("A get of an expired message", other.get(), None)
        clock.now -= 0.25
        require_equal("What was removed after the clock went back", remove(), 1)
    shell.store.close()


def fail_in_a_block(shell: Shell) -> None:
    """An exception rolls its transaction back, and an iterable that raises puts nothing."""

    def bodies() -> Iterator[bytes]:
        yield from [b"of an iterable that raises"] * 300
        raise KeyError

    def fail(error: BaseException) -> None:
        with shell.store.transaction() as transaction:
            transaction.get_many("a", 2)
            transaction.put("a", b"of a block that raises")
            raise error

    for error in (KeyError(), Interrupt(), ArgumentError(""), OSError(errno.EIO, "the program's")):
        require_refused(type(error), "A block that raises", partial(fail, error))
        shell.expect(Commit(returned=shell.keys(2)))
    require_refused(KeyError, "A put of such an iterable", lambda: shell.queue.put_many(bodies()))
    with shell.store.transaction() as transaction:
        transaction.put("a", b"before it")
        require_refused(KeyError, "The same", lambda: transaction.put_many("a", bodies()))
        transaction.put_many("a", (body for body in (b"after it", b"")))
    shell.expect(
        Commit(tuple(Put("a", body, 4, None) for body in (b"before it", b"after it", b"")))
    )
    shell.require("An exception of the program's has altered the store.")
    shell.end()


def stop_after_an_error(new_shell: Callable[[], Shell]) -> None:
    """After a disk error no call changes the files, and `close` lets go of them."""
    for call_name in ("write", "sync", "allocate"):
        shell = new_shell()
        store, queue = shell.store, shell.queue
        transaction, bystander = store.transaction(), store.transaction()
        transaction.get("a")
        shell.trap.calls = [call_name]
        shell.trap.set(0, raising(OSError(errno.EIO, "a bad sector")))
        require_refused(StorageError, "A put on a failing disk", partial(queue.put, bytes(2**19)))
        before = shell.disk.snapshot().digest()
        calls: list[Callable[[], object]] = [
            *(partial(queue.put, b""), queue.get, queue.purge, transaction.commit),
            *(store.sync, store.checkpoint, store.shrink, partial(store.backup, SimDisk())),
        ]
        for call in calls:
            require_refused(FailedError, "A call of a store that has stopped", call)
        leave = partial(bystander.__exit__, KeyError, KeyError(), None)
        require_equal("The end of a block that raises", leave(), None, "works")
        store.close()
        require_equal(
            "The files of a stopped store", shell.disk.snapshot().digest(), before, "honest"
        )
        open_sound(shell.disk, store.settings)


def _count_by_browsing(queue: Queue) -> int:
    return len(list(queue.browse()))


def work_during_upkeep(shell: Shell) -> None:
    """A browse, a backup and a shrink each let other calls run between their steps."""
    shell.put(30)
    shell.store.checkpoint()
    wanted = [message.body for message in shell.version.queues["a"]]
    browse = shell.queue.browse()
    seen = [next(browse).body]
    shell.put(9)
    require_equal("A browse beside puts", seen + [m.body for m in browse], wanted)

    def turn_over(done: int, total: int) -> None:
        shell.queue.get_many(9)
        shell.expect(Commit(removed=shell.keys(9)))
        shell.put(9)
        shell.store.checkpoint()

    before, backups = shell.version, SimDisk()
    name = shell.store.backup(backups, progress=turn_over)
    require_equal(
        "A backup's last commit",
        swiftstore.check(backups.directory(name)).last_commit,
        before.number,
    )
    shell.store.shrink(progress=turn_over)
    for remove, deleted in ((shell.queue.purge, None), (shell.queue.delete, "a")):
        stored = [message.body for message in shell.version.queues["a"]]
        browse = shell.queue.browse()
        seen = [next(browse).body]
        remove()
        shell.expect(Commit(removed=shell.keys(len(stored)), deleted=deleted))
        shell.put(0 if deleted else 30)
        seen += [message.body for message in browse]
        require_equal("A browse of a queue that is emptied", seen, stored[: len(seen)])
    shell.put()
    shell.require("Upkeep beside other calls has altered the store.")
    shell.end()
