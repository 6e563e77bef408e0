"""Locks that wait in the scheduler. Conditions, events and queues are built on them."""

from typing import Any

from faultfs.machine.threads.scheduler import per_thread


class Lock:
    """Wraps a real lock, so that it also works in a thread that is not scheduled."""

    _before, _after = "before lock", "after unlock"

    def __init__(self, real: Any) -> None:
        self._real = real
        self._releases = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if (scheduler := per_thread.scheduler) is None:
            return bool(self._real.acquire(blocking, timeout))
        if timeout != -1 and (timeout < 0 or not blocking):
            return bool(self._real.acquire(blocking, timeout))  # it raises the usual error
        scheduler.switch_point(self._before)
        deadline = None if timeout < 0 else scheduler.now + timeout
        while not self._real.acquire(False):
            seconds = None if deadline is None else deadline - scheduler.now
            if not blocking or (seconds is not None and seconds <= 0):
                return False
            self._await_release(seconds)
        return True

    def _await_release(self, seconds: float | None) -> None:
        assert per_thread.scheduler is not None
        releases = self._releases
        what = "waits" if seconds is None else f"waits up to {seconds:.3g} s"
        per_thread.scheduler.wait(lambda: self._releases != releases, seconds, what)

    def release(self) -> None:
        self._real.release()
        self._releases += 1
        if scheduler := per_thread.scheduler:
            scheduler.switch_point(self._after)

    __enter__ = acquire

    def __exit__(self, *exception: object) -> None:
        self.release()


class RLock(Lock):
    """`threading.Condition` calls these two around a wait, on any lock that has them."""

    def _release_save(self) -> object:
        self._releases += 1
        return self._real._release_save()

    def _acquire_restore(self, state: object) -> None:
        self.acquire()
        self._real.release()
        self._real._acquire_restore(state)
