"""Keeping an open store in the process that opened it."""

import os
from contextlib import AbstractContextManager
from typing import NoReturn
from weakref import WeakSet

from swiftstore.errors import ForkedError

_ONE_PROCESS = (
    "Only one process can have a store open: use threads, or close it and open it in the other."
)


class _Refusal:
    def __enter__(self) -> NoReturn:
        raise ForkedError(f"This store was opened before a fork, by the parent. {_ONE_PROCESS}")

    def __exit__(self, *exception: object) -> None:
        pass


class ProcessBound:
    """Has a lock that a forked child cannot take, so that the parent pays nothing for the check."""

    def __init__(self, lock: AbstractContextManager[object]) -> None:
        self.is_forked = False
        self._lock = lock
        _bound.add(self)

    def __reduce__(self) -> NoReturn:
        raise ForkedError(f"An open store cannot be pickled for another process. {_ONE_PROCESS}")


_bound: WeakSet[ProcessBound] = WeakSet()


def _disown_all() -> None:
    for each in _bound:
        each.is_forked = True
        each._lock = _Refusal()


os.register_at_fork(after_in_child=_disown_all)
