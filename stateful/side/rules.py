"""The rules that work on a store of their own, and leave the history's as it was."""

import errno
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from random import Random
from typing import ClassVar

from hypothesis import strategies as st
from hypothesis.stateful import precondition

from faultfs import SimDisk
from stateful import draws
from stateful.base import RulesBase, engine_rule
from stateful.hooks import Interrupt
from stateful.model import Put
from stateful.scratch import ScratchStore
from stateful.side import (
    between_steps,
    file_swaps,
    full_disk,
    interrupts,
    large,
    log_damage,
    mishaps,
    real_calls,
    reruns,
    sequences,
    shell,
    tools,
)
from stateful.side.real_files import live_on_real_files, use_real_files
from stateful.systems import SYSTEMS, on_system
from swiftstore import BLOCK_BYTES, LOG_FILE, PAGE_FILE, Settings, shrink_steps

_TRIES = 3
_CHURN_TURNS, _SHRINK_CUTS = 120, 12
_seeds = st.integers(0, 2**16)
# At a user's own sizes, a second store would take as long as all the rest of the history.
_at_drawn_sizes = precondition(lambda self: not self.configured)


class SideRules(RulesBase):
    weights: ClassVar[Mapping[str, float]] = {
        "large_message": 0.05,
        "large_commit": 0.03,
        "many_commits": 0.05,
        "every_size": 0.01,
        "every_alignment": 0.01,
        "every_count": 0.01,
        "long_life": 0.1,
        "scattered_life": 0.05,
        "shrink_beside_puts": 0.05,
        "damage_while_open": 0.2,
        "damage_in_places": 0.4,
        "damage_each_page": 0.01,
        "damage_the_headers": 0.05,
        "damage_the_last_record": 0.05,
        "fail_the_readers_reads": 0.05,
        "put_a_file_back": 0.2,
        "put_every_file_back": 0.01,
        "overwrite_files": 0.02,
        "fill_the_disk_with_pending_commits": 0.35,
        "use_up_the_reserve": 0.01,
        "stop_each_sync": 0.01,
        "every_sequence": 0.01,
        "run_tools_again": 0.01,
        "call_between_steps": 0.01,
        "fail_under_the_shell": 0.01,
        "fail_real_calls": 0.01,
        "call_wrongly": 0.02,
        "call_the_tools_wrongly": 0.02,
        "interrupt_calls": 0.02,
        "leave_work_open": 0.05,
        "use_real_files": 0.01,
        "live_on_every_system": 0.01,
    }
    only_checking = tuple(weights)

    # Large stores, and those long in use

    def _put_in_large_store(self, commits: list[list[bytes]], in_one_group: bool) -> ScratchStore:
        self.reached("commits in a log", len(commits))
        self.reached("messages in a commit", max(map(len, commits)))
        store = large.large_store(self.store_settings)
        large.put_and_recover(store, commits, in_one_group)
        return store

    @engine_rule(size=draws.large_sizes)
    def large_message(self, size: int) -> None:
        self._put_in_large_store([[self.body(1)], [self.exact_body(size)], [self.body(1)]], False)

    @engine_rule(count=draws.large_counts)
    def large_commit(self, count: int) -> None:
        self._put_in_large_store([_numbers(count)], in_one_group=False)

    @engine_rule(count=draws.commit_counts, in_one_group=st.booleans())
    def many_commits(self, count: int, in_one_group: bool) -> None:
        self._put_in_large_store([[body] for body in _numbers(count)], in_one_group)

    @engine_rule(seed=_seeds)
    def every_size(self, seed: int) -> None:
        """One store gets a message beyond each threshold, and is then looked after."""
        commits = [[self.exact_body(size)] for size in draws.PAST_EVERY_SIZE]
        large.look_after(self._put_in_large_store(commits, in_one_group=False), Random(seed))

    @_at_drawn_sizes
    @engine_rule()
    def every_alignment(self) -> None:
        """A record, and a segment, ends at each byte near the end of a block."""
        settings = replace(self.store_settings, checkpoint_size=2**20, cache_min_size=0)
        store = ScratchStore(SimDisk(), settings)
        for size in draws.NEAR_A_BLOCK:
            store.put([Put("a", self.exact_body(size), 4, None)]).engine.sync()
        for _ in range(2):  # the second start has only the pages
            store.recover()
        # Tiny records, of which some begin in one read of the log and go on in the next.
        store = ScratchStore(SimDisk(), replace(settings, checkpoint_size=2**15))
        large.put_and_recover(store, [[body] for body in _numbers(500)], True)

    @engine_rule(seed=_seeds)
    def every_count(self, seed: int) -> None:
        """The same for the messages of a commit, the commits of a group, and the queues."""
        commits = [
            _numbers(draws.PAST_MOST_COUNTS),
            *([b] for b in _numbers(draws.PAST_MOST_COMMITS)),
        ]
        store, random = self._put_in_large_store(commits, in_one_group=True), Random(seed)
        self.reached("queues", draws.PAST_MOST_COMMITS)
        with store.losing_power(random):
            store.put([Put(f"q{n}", b"", n % 10, None) for n in range(draws.PAST_MOST_COMMITS)])
            store.engine.checkpoint()
        large.look_after(store, random)

    @_at_drawn_sizes
    @engine_rule(seed=_seeds)
    def long_life(self, seed: int) -> None:
        store, random = self._copy(), Random(seed)
        store.now = self.driver.now
        large.churn(store, random, _CHURN_TURNS, self.body, "q")
        large.look_after(store, random)

    @_at_drawn_sizes
    @engine_rule(seed=_seeds)
    def scattered_life(self, seed: int) -> None:
        """Small segments and long names make a catalog of several blocks, among many holes."""
        settings = replace(self.store_settings, cache_min_size=2, cache_max_size=1024)
        store, random = ScratchStore(SimDisk(), settings), Random(seed)
        large.churn(store, random, _CHURN_TURNS, self.body, draws.LONGEST_NAME[:-1])
        large.look_after(store, random)

    @_at_drawn_sizes
    @engine_rule(seed=_seeds)
    def shrink_beside_puts(self, seed: int) -> None:
        """The puts fill every hole, so they would take the pages that the shrink has just left."""
        settings = replace(
            self.store_settings, cache_min_size=0, cache_max_size=1, initial_page_size=4
        )
        store = ScratchStore(SimDisk(), settings)
        for queue, count in (("drained", 16), ("a", 4)):
            store.put([Put(queue, self.body(5000), 4, None) for _ in range(count)])
        store.engine.checkpoint()
        store.purge("drained")
        with store.losing_power(Random(seed), _SHRINK_CUTS):
            for done, _ in shrink_steps(store.engine):
                store.put([Put("b", self.body(9000), 4, None) for _ in range(14 * (done == 1))])

    # Faults together

    def _copy(self) -> ScratchStore:
        self.driver.run_interval()
        return ScratchStore(self.disk.copy(), self.store_settings, self.driver.visible)

    def _add_commits(self, store: ScratchStore, count: int) -> None:
        for _ in range(count):
            store.put([Put("a", self.body(700), 4, None)]).engine.sync()

    def _with_log(self, store: ScratchStore, logged: int) -> ScratchStore:
        self._add_commits(store, 1)
        store.engine.checkpoint()
        self._add_commits(store, logged)
        return store

    def _new_store(self, logged: int) -> ScratchStore:
        """With a checkpoint, and so many commits in its log."""
        settings = replace(self.store_settings, checkpoint_size=2**15, initial_page_size=32)
        return self._with_log(ScratchStore(SimDisk(), settings), logged)

    @_at_drawn_sizes
    @engine_rule(seed=_seeds)
    def damage_while_open(self, seed: int) -> None:
        store, random = self._copy(), Random(seed)
        # Free pages in front of the messages give a shrink something to move.
        store.put([Put("drained", self.body(5 * BLOCK_BYTES), 4, None)]).engine.checkpoint()
        self._add_commits(store, 1)
        store.engine.checkpoint()
        store.purge("drained")
        store.engine.checkpoint()
        for then in ("browse", "back up", "shrink", "put"):
            mishaps.damage_while_open(store.copy(), random, then)

    @_at_drawn_sizes
    @engine_rule(seed=_seeds, places=st.sampled_from([1, 2, 2]), logged=st.sampled_from([0, 1, 3]))
    def damage_in_places(self, seed: int, places: int, logged: int) -> None:
        store, random = self._with_log(self._copy(), logged), Random(seed)
        for _ in range(_TRIES):
            mishaps.damage_at_rest(store, random, places)

    @_at_drawn_sizes
    @engine_rule(seed=_seeds)
    def damage_each_page(self, seed: int) -> None:
        store = ScratchStore(SimDisk(), Settings(initial_page_size=32, checkpoint_size=2**15))
        store.put([Put("a", self.body(size), 4, None) for size in (9000, 0, 700, 2100, 5000)])
        store.put([Put("b", self.body(20), 4, 60.0 + number) for number in range(200)])
        store.take("b", 3, keep=1)
        store.engine.checkpoint()
        mishaps.damage_each_page(store, Random(seed))

    @_at_drawn_sizes
    @engine_rule()
    def damage_the_headers(self) -> None:
        for logged in (0, 2):
            mishaps.damage_headers(self._new_store(logged), self.new_store_id())
        mishaps.put_headers_back(self._new_store(0), self.body(700))
        mishaps.write_as_a_later_release(self._new_store(1))
        mishaps.cut_off_growth(self._new_store(0), self.body)

    @_at_drawn_sizes
    @engine_rule(seed=_seeds)
    def damage_the_last_record(self, seed: int) -> None:
        for logged in (2, 6):  # the second ends in the log's later half
            log_damage.damage_records(self._new_store(logged), Random(seed), self.body(5000))
        log_damage.damage_far_from_the_witness(Random(seed))
        log_damage.damage_what_does_not_count(self._new_store(1))
        log_damage.shift_the_witness(Random(seed))

    @_at_drawn_sizes
    @engine_rule()
    def fail_the_readers_reads(self) -> None:
        mishaps.fail_reads(self._new_store(2))

    @_at_drawn_sizes
    @engine_rule(
        name=st.sampled_from([LOG_FILE, PAGE_FILE]),
        checkpoints=st.sampled_from([0, 1, 2, 3, None]),
        logged=st.sampled_from([0, 1]),
    )
    def put_a_file_back(self, name: str, checkpoints: int | None, logged: int) -> None:
        """It is so many checkpoints old, or with None it is another store's."""
        self._put_back(self._copy(), name, checkpoints, logged)

    @_at_drawn_sizes
    @engine_rule()
    def put_every_file_back(self) -> None:
        for name, checkpoints, logged in product((LOG_FILE, PAGE_FILE), (0, 1, 2, None), (0, 1)):
            self._put_back(self._new_store(0), name, checkpoints, logged)

    @_at_drawn_sizes
    @engine_rule()
    def overwrite_files(self) -> None:
        for name in (LOG_FILE, PAGE_FILE):
            file_swaps.cut(self._new_store(1), name)
            store = self._new_store(0)
            old = store.disk.copy()
            store.engine.checkpoint()
            store.engine.checkpoint()
            file_swaps.overwrite(store, old, name, puts=0)
        # The lost commit is the last, the first since a sync, or one that a sync has looked at.
        for is_synced, puts in ((False, 0), (False, 1), (True, 1)):
            store = self._new_store(1)
            old = store.disk.copy()
            store.put([Put("a", self.body(700), 4, None)])
            if is_synced:
                store.engine.sync()
            file_swaps.overwrite(store, old, LOG_FILE, puts)

    def _put_back(
        self, store: ScratchStore, name: str, checkpoints: int | None, logged: int
    ) -> None:
        self._add_commits(store, 1)
        old = store.disk.copy()
        if checkpoints is None:
            old = ScratchStore(SimDisk(), self.store_settings, store_id=self.new_store_id()).disk
        for _ in range(checkpoints or 0):
            self._add_commits(store, 1)
            store.engine.checkpoint()
        self._add_commits(store, logged)
        file_swaps.put_back(store, old, name, is_foreign=checkpoints is None)

    @_at_drawn_sizes
    @engine_rule(size=st.sampled_from([5000, 1500, 9000]), spare=st.sampled_from([0, 2, 9]))
    def fill_the_disk_with_pending_commits(self, size: int, spare: int) -> None:
        full_disk.fill_with_pending(self._copy(), spare * BLOCK_BYTES, lambda: self.body(size))

    @_at_drawn_sizes
    @engine_rule()
    def use_up_the_reserve(self) -> None:
        for load in full_disk.LOADS:
            full_disk.use_up_the_reserve(load, self.store_settings)
        full_disk.fill_to_the_byte(self.store_settings)
        full_disk.fill_the_log(self.store_settings)
        full_disk.stream_to_the_end_of_the_log(self.store_settings)

    @_at_drawn_sizes
    @engine_rule()
    def stop_each_sync(self) -> None:
        reruns.stop_each_sync(self._new_store(0), self.body)

    @_at_drawn_sizes
    @engine_rule()
    def every_sequence(self) -> None:
        sequences.cut_each_pair(self._new_store(0), self.body)

    @_at_drawn_sizes
    @engine_rule()
    def run_tools_again(self) -> None:
        reruns.run_tools_again(self._new_store(1))

    @_at_drawn_sizes
    @engine_rule(seed=_seeds)
    def call_between_steps(self, seed: int) -> None:
        settings = replace(self.store_settings, initial_page_size=4, checkpoint_size=2**15)
        between_steps.call_between_steps(ScratchStore(SimDisk(), settings), self.body, Random(seed))

    @_at_drawn_sizes
    @engine_rule()
    def fail_under_the_shell(self) -> None:
        full_disk.call_on_a_full_disk(self._shell())
        full_disk.put_after_gets(self._shell())
        shell.stop_after_an_error(self._shell)
        shell.write_in_parts(self.store_settings, self.body)

    @_at_drawn_sizes
    @engine_rule(seed=_seeds)
    def fail_real_calls(self, seed: int) -> None:
        random = Random(seed)
        for system in ("", *SYSTEMS):
            compare = partial(real_calls.compare_with_simulation, random=random)
            for work in (compare, real_calls.require_each_sync, real_calls.fail_each_call):
                with tempfile.TemporaryDirectory(prefix="faultfs-") as folder, on_system(system):
                    work(Path(folder))

    # What programs and operators get wrong

    def _shell(self) -> shell.Shell:
        return shell.Shell(self.store_settings, self.body)

    @_at_drawn_sizes
    @engine_rule()
    def call_wrongly(self) -> None:
        shell.misuse(self._shell())
        shell.use_defaults(self._shell())
        shell.create_at_the_sizes_asked_for(self.store_settings)
        shell.fail_in_a_block(self._shell())
        shell.misuse_engine(self._new_store(1))

    @_at_drawn_sizes
    @engine_rule()
    def call_the_tools_wrongly(self) -> None:
        tools.back_up_wrongly(self._new_store(1))
        tools.number_backups(self._new_store(1))
        tools.back_up_among_strangers(self._new_store(1))
        tools.restore_wrongly(self._new_store(1))
        tools.salvage_wrongly(self._new_store(1))
        tools.copy_flags(self.store_settings)

    @_at_drawn_sizes
    @engine_rule()
    def interrupt_calls(self) -> None:
        # What a signal handler raises may be an `OSError`, but says nothing of the disk.
        errors = {"get": TimeoutError(), "backup": OSError(errno.EIO, "the handler's own")}
        for name in ("put", "get", "move", "purge", "checkpoint", "backup"):
            interrupts.interrupt_each_point(self._shell(), name, errors.get(name, Interrupt()))
        for name in ("get", "move", "forget"):
            (in_functions := self._shell()).trap.calls = ["function"]
            interrupts.interrupt_each_point(in_functions, name, Interrupt())
        interrupts.go_on_across_a_recovery(self._shell())
        interrupts.interrupt_a_transaction(self._shell())
        interrupts.interrupt_on_a_failing_disk(self._shell())
        interrupts.close_after_each_call(self._shell)

    @_at_drawn_sizes
    @engine_rule()
    def leave_work_open(self) -> None:
        shell.forget_transactions(self._shell())
        shell.forget_the_store(self.store_settings)
        shell.warn_of_the_forgotten(self._shell)
        shell.let_time_pass(self._shell())
        shell.set_the_clock_back(self._shell())
        shell.work_during_upkeep(self._shell())

    @_at_drawn_sizes
    @engine_rule()
    def use_real_files(self) -> None:
        with tempfile.TemporaryDirectory(prefix="faultfs-") as folder:
            use_real_files(Path(folder), self.store_settings)

    @_at_drawn_sizes
    @engine_rule()
    def live_on_every_system(self) -> None:
        settings = replace(self.store_settings, checkpoint_size=2**16)
        for system in ("", *SYSTEMS):
            with tempfile.TemporaryDirectory(prefix="faultfs-") as folder, on_system(system):
                live_on_real_files(Path(folder), settings, [self.body(n) for n in (9000, 1, 30000)])


def _numbers(count: int) -> list[bytes]:
    return [b"%d" % number for number in range(count)]
