"""Decides which thread runs, and what time it is.

This is probabilistic concurrency testing (PCT): the first thread in order of priority that can run
does, and a schedule names the few points at which a thread drops to the last place.
"""

import math
import os
import sys
import threading
from _thread import allocate_lock
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from faultfs.errors import UsageError
from faultfs.machine.outcomes import WORKS
from faultfs.machine.terms import Violation
from faultfs.recorders.simdisk import Crashed
from faultfs.recorders.simdisk.crashable import CrashableRecording

Schedule = Sequence[tuple[int, str, int, float]]
"""Priority changes. At `(2, "before sync", 1, 0.5)`, thread 2 drops to the last place just before
its first sync, and stands still there for up to half a second."""

_TICK_SECONDS = 1e-6
"""Each reading of the clock takes this long, so that no two are equal."""
_POINTS_PER_TURN = 2000
"""A thread that spins would otherwise starve the one that it waits for."""
_MAX_IDLE_TIMERS = 5000
"""Background threads may wake so often, while no caller can, before that is a deadlock."""
_NOT_THE_USERS = ("faultfs", "threading", "queue", "concurrent", "contextlib", "pyfakefs")


class _PerThread(threading.local):
    scheduler: "Scheduler | None" = None


per_thread = _PerThread()


@contextmanager
def unscheduled() -> Iterator[None]:
    """Inside, this thread gets the system's own locks, threads and clock."""
    scheduler, per_thread.scheduler = per_thread.scheduler, None
    try:
        yield
    finally:
        per_thread.scheduler = scheduler


@dataclass
class _Changes:
    """A thread's part of the schedule. The threads that it starts share it."""

    stalls: dict[tuple[str, int], float] = field(default_factory=dict)
    passed: dict[str, int] = field(default_factory=dict)
    """How many switch points of each kind it has come to."""


class _Task:
    """A thread under the scheduler. Unless it is running, it waits to acquire `turn`."""

    def __init__(self, name: str, changes: _Changes) -> None:
        self.name, self.changes = name, changes
        self.ident = threading.get_ident()
        self.turn = allocate_lock()
        self.turn.acquire()
        self.is_ready: Callable[[], object] | None = None
        self.deadline = math.inf
        self.is_stalled = self.is_done = False


class Scheduler:
    """The threads and the clock of one simulated process: a machine's `self.threads`.

    Invariant: one thread runs, and only that one touches any field here.
    """

    def __init__(
        self,
        recording: CrashableRecording,
        is_expected: Callable[[BaseException], bool],
        logs: bool,
    ) -> None:
        self.now = 0.0
        """Simulated seconds since the process began."""
        self._recording, self._life = recording, recording.life
        self._is_expected, self._logs = is_expected, logs
        self._running = self._main = _Task("the rule", _Changes())
        self._tasks = [self._main]  # Those that have not ended, by priority.
        self._callers: list[_Task] = []
        self._started: dict[threading.Thread, _Task] = {}
        self._background_count = self._points_in_turn = self._idle_timers = 0
        self._when_idle: Callable[[float], None] | None = None
        self._failure: BaseException | None = None
        self._expected_error: BaseException | None = None
        self._at_exit: list[Callable[[], object]] = []
        self._log: list[tuple[str, str]] = []

    # What a machine calls

    def run(
        self,
        *callers: Callable[[], object],
        schedule: Schedule,
        when_idle: Callable[[float], None] | None = None,
    ) -> None:
        """Run each caller in a thread of its own, until all have returned. Raise what one raised.

        `when_idle` is told how far the clock is about to jump, whenever every thread waits.
        """
        if self._callers or self._running is not self._main:
            raise UsageError("threads.run() was called inside a thread. Call it from the rule.")
        background = [task for task in self._tasks if task is not self._main]
        for number, caller in enumerate(callers, 1):
            with unscheduled():
                thread = threading.Thread(target=self._call, args=(caller,))
            self._callers.append(self._start(thread, f"thread {number}", _Changes()))
        tasks = [*self._callers, *background]
        self._tasks, self._when_idle = [self._main, *tasks], when_idle
        for task in background:
            task.changes = _Changes()
        for number, kind, nth, seconds in schedule if tasks else ():
            tasks[(number - 1) % len(tasks)].changes.stalls[kind, nth] = seconds
        try:
            self.wait(lambda: all(task.is_done for task in self._callers), None, "")
        finally:
            self._callers, self._when_idle = [], None
            for task in self._tasks:
                task.changes = _Changes()
        error, self._expected_error = self._expected_error, None
        if error:
            raise error

    def say(self, text: str) -> None:
        """Add a line to what a finding shows of the running thread."""
        if self._logs and not self._is_dead:
            self._log.append((self._running.name, text))

    def at_exit(self, release: Callable[[], object]) -> None:
        """Call this once the process is dead and its threads are gone. What it raises is lost."""
        self._at_exit.append(release)

    # What locks, disks and the clock call

    def switch_point(self, what: str) -> None:
        """Another thread may run now. `what` is the kind of point, such as `before sync`."""
        if len(self._tasks) == 1 or self._is_dead:
            return
        task, changes = self._running, self._running.changes
        nth = changes.passed[what] = changes.passed.get(what, 0) + 1
        stall_seconds = changes.stalls.get((what, nth))
        self._points_in_turn += 1
        if stall_seconds is None and self._points_in_turn <= _POINTS_PER_TURN:
            self._pass_turn(task, "is preempted", what)
        elif stall_seconds:
            self._demote(task)
            task.is_stalled = True
            self.wait(_never, stall_seconds, f"stalls for up to {stall_seconds:g} s {what}")
            task.is_stalled = False
        else:
            if not any(self._can_run(other) for other in self._tasks if other is not task):
                for stalled in (other for other in self._tasks if other.is_stalled):
                    stalled.deadline = self.now  # or the change would come to nothing
            self._give_way("is preempted", what)

    def wait(self, is_ready: Callable[[], object], seconds: float | None, what: str) -> bool:
        """Block the running thread until `is_ready`, or for at most `seconds`."""
        if self._is_dead:
            raise Crashed
        task = self._running
        task.is_ready = is_ready
        if seconds is not None:
            task.deadline = self.now + max(seconds, _TICK_SECONDS)
        try:
            self._pass_turn(task, what)
        finally:
            task.is_ready, task.deadline = None, math.inf
        return bool(is_ready())

    def sleep(self, seconds: float) -> None:
        if seconds < 0:
            raise ValueError("sleep length must be non-negative")
        if seconds or self._is_dead:
            self.wait(_never, seconds, f"sleeps for {seconds:g} s")
        else:
            self._points_in_turn += 1
            self._give_way("gives way")

    def read_clock(self) -> float:
        self.now += _TICK_SECONDS
        return self.now

    def start(self, thread: threading.Thread) -> None:
        """Start a thread of the code under test. It lives on between the rules."""
        if self._is_dead:
            raise Crashed
        self._background_count += 1
        self._start(thread, f"background {self._background_count}", self._running.changes)
        self.switch_point("after unlock")  # like an unlock, a start lets another thread go

    def has_ended(self, thread: threading.Thread) -> bool | None:
        """None if it is no thread of this process."""
        task = self._started.get(thread)
        return task.is_done if task else None

    # What the harness calls

    def take_log(self) -> list[tuple[str, str]]:
        """What each thread has done since the last call, in order."""
        log, self._log = self._log, []
        return log

    def end(self) -> None:
        """Kill the process. Each thread unwinds with `Crashed`, and can reach no file."""
        if not self._is_dead:
            self._recording.crash()
        for thread, task in self._started.items():
            if not task.is_done:
                self._running = task
                task.turn.release()
                self._main.turn.acquire()
            with unscheduled():
                thread.join()
        for release in self._at_exit:
            with suppress(Crashed, Exception):
                release()

    # Threads

    @property
    def _is_dead(self) -> bool:
        return self._recording.life != self._life

    def _start(self, thread: threading.Thread, name: str, changes: _Changes) -> _Task:
        task, work = _Task(name, changes), thread.run

        def run_in_turn() -> None:
            task.ident = threading.get_ident()
            task.turn.acquire()
            per_thread.scheduler = self
            try:
                if not self._is_dead:
                    work()
            except BaseException as error:
                # Python would report it only after the next thread had begun to run.
                if not (self._is_dead or isinstance(error, SystemExit)):
                    details = type(error), error, error.__traceback__, thread
                    threading.excepthook(threading.ExceptHookArgs(details))
            finally:
                per_thread.scheduler = None
                task.is_done = True
                self._tasks.remove(task)
                self._hand_to(self._next())

        with unscheduled():
            if thread.ident is None:  # otherwise `start` raises
                thread.run, thread.daemon = run_in_turn, True  # type: ignore[method-assign]
            thread.start()
        self._tasks.append(task)
        self._started[thread] = task
        return task

    def _call(self, caller: Callable[[], object]) -> None:
        try:
            caller()
        except BaseException as error:
            if self._is_dead:
                return
            self.say(f"raises {type(error).__name__}")
            if self._is_expected(error):  # the others must still come to an end
                self._expected_error = self._expected_error or error
            else:
                self._failure = self._failure or error

    # Taking turns

    def _demote(self, task: _Task) -> None:
        self._tasks.remove(task)
        self._tasks.append(task)

    def _give_way(self, verb: str, what: str = "") -> None:
        if self._points_in_turn > _POINTS_PER_TURN:  # it may be spinning until a timer is due
            due = min(task.deadline for task in self._tasks)
            self.now, self._points_in_turn = max(self.now, due if due < math.inf else 0), 0
        self._demote(self._running)
        self._pass_turn(self._running, verb, what)

    def _pass_turn(self, task: _Task, verb: str, what: str = "") -> None:
        before = self.now
        chosen = self._next()
        if self._logs and verb and (chosen is not task or self.now > before):
            self.say(" ".join(filter(None, (verb, what, _place(task)))))
        if chosen is not task:
            self._hand_to(chosen)
            task.turn.acquire()
        if self._is_dead:
            raise Crashed
        if self._failure and task is self._main:
            raise self._failure

    def _hand_to(self, task: _Task) -> None:
        self._running, self._points_in_turn = task, 0
        task.turn.release()

    def _can_run(self, task: _Task) -> bool:
        return task.is_ready is None or task.deadline <= self.now or bool(task.is_ready())

    def _next(self) -> _Task:
        while not (self._failure or self._is_dead):
            for task in self._tasks:
                if self._can_run(task):
                    if task is self._main or task in self._callers:
                        self._idle_timers = 0
                    return task
            try:
                self._advance_clock()
            except BaseException as error:
                self._failure = error
        return self._main

    def _advance_clock(self) -> None:
        due = min(task.deadline for task in self._tasks)
        waiting = [task for task in self._callers if not task.is_done] or [self._main]
        has_timer = any(task.deadline < math.inf for task in waiting)
        self._idle_timers = 0 if has_timer else self._idle_timers + 1
        if due == math.inf or self._idle_timers > _MAX_IDLE_TIMERS:
            places = "; ".join(f"{task.name} {_place(task)}".strip() for task in waiting)
            message = f"A deadlock or a lost wake-up. These wait for ever: {places}."
            raise Violation(WORKS, message)
        if self._when_idle and not any(task.is_stalled for task in self._tasks):
            with unscheduled():
                self._when_idle(due - self.now)
        self.now = due


def _never() -> bool:
    return False


def _place(task: _Task) -> str:
    """The innermost line of the code under test in that thread."""
    frame = sys._current_frames().get(task.ident)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USERS:
        frame = frame.f_back
    return f"at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
