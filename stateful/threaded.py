"""SwiftStore as programs run it: the public `Store`, called from several threads."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from math import inf
from typing import Any, ClassVar, NamedTuple

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

import faultfs
from faultfs import Aftermath, Loss, Plant, Violation
from stateful import modes
from stateful.guarantees import GUARANTEES
from stateful.hooks import CHANGES
from stateful.threaded_calls import BACKUPS, DELAY_SECONDS, Calls, backup_holdings, holdings_of
from stateful.threaded_interrupts import Callers
from stateful.threaded_model import Holdings, Promises, text
from stateful.threaded_pairs import preempt_each_call
from stateful.threaded_waits import Waits
from swiftstore import RealRuntime, Settings, Store, StoreError, generations

Script = Sequence[tuple[Any, ...]]
"""What one thread does: methods of `Calls`, each with its arguments."""
Schedule = Sequence[tuple[int, str, int, float]]

_INTERRUPTS = 3
_WAIT_SECONDS, _PAUSE_SECONDS = 3, 0.5
_PUTS = [("put", "a", 1)] * 4 + [("put", "a", 1500), ("put", "b", 5000), ("put_many", "a", 700, 3)]
_GETS = [("get", "a", 1, 0), ("get", "a", 3, 0), ("get", "b", 1, 0), ("move", "a", 0)]
# Queue c has more consumers than producers, so that gets really wait.
_FEEDS = [("put", "c", 1), ("put", "c", 1), ("put_many", "c", 1, 2)]
_WAITS = [
    *[("get", "c", 1, _WAIT_SECONDS)] * 2,
    ("get", "c", 3, _WAIT_SECONDS),
    ("get", "c", 1, _PAUSE_SECONDS),
    ("move", "c", _WAIT_SECONDS),
    ("roll_back", "c", _WAIT_SECONDS, 0),
    ("roll_back", "c", _WAIT_SECONDS, _PAUSE_SECONDS),
]
_UPKEEP = [("checkpoint",), ("sync",)] * 2 + [("back_up",), ("shrink",), ("browse", "a")]
_PAUSES = [("sleep", DELAY_SECONDS / 2), ("sleep", DELAY_SECONDS), ("sleep", _PAUSE_SECONDS)]


def _scripts(*kinds: Script, most: int = 4) -> st.SearchStrategy[Any]:
    """A shrink turns calls into None, and so can drop a thread's work and keep its number."""
    calls = [call for kind in kinds for call in kind]
    slot = st.sampled_from([*[None] * (len(calls) // 4 + 1), *calls])
    return st.tuples(*[slot] * most).map(lambda slots: [call for call in slots if call])


_writers = _scripts(_PUTS, _PUTS, _GETS, _PAUSES[:2])
_putters = _scripts(_PUTS, most=3)
_consumers = _scripts(_WAITS, most=2)
_operators = _scripts(_UPKEEP, _PUTS[3:5], _PAUSES[:2])
_producers = _scripts(_FEEDS, _FEEDS, _PAUSES, _UPKEEP[:2], most=2)
_rivals = _scripts(_FEEDS, [("get", "c", 3, 0), ("roll_back", "c", 0, 0)] * 2, _WAITS[:2], most=2)
_syncers = _scripts([("sync",), ("sync",), ("sync",), ("checkpoint",)], _PAUSES[1:2])
_waiter = _scripts(_WAITS[:1], most=1)
_long_tasks = _scripts([("back_up",), ("back_up",), ("shrink",), ("checkpoint",)], most=2)
_anyone = _scripts(_PUTS, _GETS, _FEEDS, _WAITS, _UPKEEP, _PAUSES, most=2)
_schedules = faultfs.schedules(calls=3, stalls=(2 * DELAY_SECONDS, 2 * DELAY_SECONDS, 1.5))
_write_schedules = st.lists(
    st.tuples(
        st.sampled_from([1, 2]),
        st.sampled_from(
            [f"{side} {call}" for call in ("write", "sync") for side in ("before", "after")]
        ),
        st.sampled_from([1, 1, 2, 3]),
        st.sampled_from([0, 2 * DELAY_SECONDS]),
    ),
    min_size=2,
    max_size=6,
)
_interrupted_calls = st.sampled_from([CHANGES, CHANGES, ("monotonic",)])


class _Runtime(RealRuntime):
    """Its locks and clock are the scheduler's, like all that `threading` and `time` give."""

    def random_bytes(self, count: int, /) -> bytes:
        return bytes(range(count))


class Seen(NamedTuple):
    held: Holdings
    backups: Mapping[str, Holdings]


class ThreadedStoreMachine(faultfs.CrashMachine[Store, Seen]):
    """Each argument of a rule, but its schedule, is the script of one thread."""

    threaded = True
    guarantees: ClassVar[Mapping[str, str]] = {
        name: GUARANTEES[name] for name in ("opens", "prefix", "durable", "honest", "whole-copies")
    }
    modes = modes.MODES
    faults = ("kill", "power", "enospc", "eio", "fsync", "capacity")
    devices = faultfs.ALL_DEVICES
    errors = (StoreError, OSError)
    max_steps = 7
    weights: ClassVar[Mapping[str, float]] = {
        "beside_upkeep": 2,
        "beside_checkpoints": 1,
        "beside_two_long_tasks": 0.5,
        "beside_close": 0.6,
        "preempt_each_call": 0.001,
        "wait_in_turn": 0.001,
        "interrupt_one": 0.5,
        "close_in_a_handler": 0.2,
        "forget_a_transaction": 0.1,
    }
    only_checking = (
        "wait_in_turn",
        "preempt_each_call",
        "interrupt_one",
        "close_in_a_handler",
        "forget_a_transaction",
    )

    calls: Calls

    @initialize(
        pages=st.sampled_from([96, 96, 96, 16]),
        log_bytes=st.sampled_from([64 * 2**10, 64 * 2**10, 12 * 2**10]),
        cache=st.sampled_from([(16, 32), (1, 2)]),
    )
    def choose_sizes(self, pages: int, log_bytes: int, cache: tuple[int, int]) -> None:
        sizes = Settings(
            initial_page_size=pages,
            cache_min_size=cache[0],
            cache_max_size=cache[1],
            checkpoint_size=log_bytes,
            group_commit_delay=round(1000 * DELAY_SECONDS),
        )
        self.store_settings = modes.in_mode(sizes, self.mode)
        self._serials = count(1)
        self.note(Promises())

    def open(self) -> Store:
        logger = logging.getLogger("swiftstore")
        was_disabled, logger.disabled = logger.disabled, True  # it warns of each torn write
        try:
            store = Store(self.disk, self.store_settings, runtime=_Runtime())
        finally:
            logger.disabled = was_disabled
        self.threads.at_exit(store.close)
        return store

    def read(self, store: Store) -> Seen:
        backups = {}
        if BACKUPS in self.disk.names():
            folder = self.disk.directory(BACKUPS)
            backups = {n: backup_holdings(folder.directory(n)) for n in generations(folder)}
        return Seen(holdings_of(store), backups)

    def check(self, recovered: Seen, crash: Aftermath) -> Loss | None:
        promises: Promises = crash.noted
        for name, held in promises.backups.items():
            is_outdated = sum(other > name for other in recovered.backups) > 1
            if recovered.backups.get(name) != held and not is_outdated:
                raise Violation("whole-copies", f"{name} was finished, and is gone.", kind="lost")
        return self._judge_queues(recovered.held, promises, crash)

    def _judge_queues(self, held: Holdings, promises: Promises, crash: Aftermath) -> Loss | None:
        # A failed sync can cost unsynced writes as a power loss does.
        cache_lost = crash.power_lost or (crash.fault is not None and crash.fault.kind == "fsync")
        since = promises.synced if cache_lost and self.mode == "no-sync" else inf
        lost = promises.fewest_lost(held, since)
        is_sound = lost is not None and len(set(held)) == len(held) and promises.is_in_order(held)
        if is_sound and not lost:
            return None
        expected, found = text(promises.acknowledged), text(held)
        if is_sound and lost:
            return Loss(lost, expected=expected, recovered=found)
        if lost is None and (lost := promises.fewest_lost(held, 0)):
            raise Violation(
                "honest" if crash.fault else "durable",
                "An acknowledged commit is gone.",
                kind="lost",
                expected=expected,
                recovered=found,
                commits=lost,
            )
        message = "The queues are not what any order of the calls gives."
        raise Violation("prefix", message, expected=expected, recovered=found)

    def resume(self, recovered: Seen, crash: Aftermath) -> None:
        promises = Promises(found=recovered.held, backups=crash.noted.backups)
        self.calls = Calls(self, promises, self._serials)

    @classmethod
    def plants(cls) -> Mapping[str, Plant]:
        from stateful.plants import PLANTS

        return PLANTS

    @rule(a=_waiter, b=_writers, c=_writers, d=_writers, schedule=_schedules)
    def commit_together(self, **drawn: Any) -> None:
        self._run(**drawn)

    @rule(a=_writers, b=_operators, c=_writers, d=_syncers, schedule=_schedules)
    def beside_upkeep(self, **drawn: Any) -> None:
        self._run(**drawn)

    @rule(a=_putters, b=_putters, schedule=_write_schedules)
    def beside_checkpoints(self, **drawn: Any) -> None:
        """Wherever a commit is preempted, a checkpoint is ready to run."""
        self._run(**drawn, c=[("checkpoint",)] * 2)

    @rule(a=_long_tasks, b=_long_tasks, c=_writers, schedule=_schedules)
    def beside_two_long_tasks(self, **drawn: Any) -> None:
        self._run(**drawn)

    @rule(a=_rivals, b=_producers, c=_consumers, d=_consumers, schedule=_schedules)
    def wait_for_messages(self, **drawn: Any) -> None:
        self._run(**drawn)

    @rule(a=_waiter, b=_writers, c=_anyone, d=_scripts(_PAUSES, most=1), schedule=_schedules)
    def beside_close(self, d: Script, **drawn: Any) -> None:
        self._run(**drawn, d=[*d, ("close",)])

    @rule()
    def preempt_each_call(self) -> None:
        settings = replace(self.store_settings, initial_page_size=32, checkpoint_size=2**14)
        preempt_each_call(settings, self._run_in_order)

    @rule()
    def wait_in_turn(self) -> None:
        new = partial(Waits, self.store_settings, self._run_in_order)
        new().share_syncs()
        new().roll_back_together()
        new().wake_a_get_for_each_message()
        new().remove_the_expired()
        for is_interrupted in (False, True):
            new().sync_behind_a_failed_sync(is_interrupted)
        for how in ("timeout", "interrupt", "rollback"):
            new().wake_past_a_get_that_ends(how)

    def _run_in_order(self, *callers: Callable[[], object]) -> None:
        self.threads.take_log()  # a finding shows only the threads that failed
        self.threads.run(*callers, schedule=())

    @rule(calls=_interrupted_calls, skipped=st.sampled_from(range(12)), schedule=_schedules)
    def interrupt_one(self, calls: Sequence[str], skipped: int, schedule: Schedule) -> None:
        for turn in range(_INTERRUPTS):
            callers = Callers(self.store_settings, _Runtime(), calls)
            callers.interrupt(partial(self.threads.run, schedule=schedule), skipped // (1 + turn))

    @rule(skipped=st.sampled_from(range(8)), schedule=_schedules)
    def close_in_a_handler(self, skipped: int, schedule: Schedule) -> None:
        for calls, how, after in (
            *((calls, "alone", skipped) for calls in (CHANGES, ("time",), ("monotonic",))),
            (("sync",), "and exits", skipped // 2),
            (CHANGES, "after an interrupt", skipped % 2),
        ):
            callers = Callers(self.store_settings, _Runtime(), calls)
            callers.close_in_a_handler(partial(self.threads.run, schedule=schedule), after, how)

    @rule(schedule=_schedules)
    def forget_a_transaction(self, schedule: Schedule) -> None:
        Callers(self.store_settings, _Runtime(), ()).forget(
            partial(self.threads.run, schedule=schedule)
        )

    def _run(self, schedule: Schedule, **scripts: Script) -> None:
        calls = self.calls
        callers = [partial(calls.run, scripts[name]) for name in sorted(scripts)]
        self.threads.run(*callers, schedule=schedule, when_idle=calls.check_waiters)
        calls.check_at_rest()
        if calls.is_closed or calls.has_erred:
            self.restart()
