"""Shrinks the schedules among a history's arguments toward the fewest priority changes.

Hypothesis sees only their bytes, and so would need many more runs for a worse result.
"""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any

from faultfs.machine import values
from faultfs.machine.steps import Steps, with_changes

_Changes = list[tuple[int, str, int, float]]
_MOST_THREADS = 4
_MOST_CHANGES_FOR_PAIRS = 3


def shrink_schedules(steps: Steps, fails: Callable[[Steps], bool]) -> Steps:
    """Return the simplest that fail, without the choices from which the schedules were drawn."""
    for index, step in enumerate(steps):
        for name in (name for name, data in step.args.items() if _is_schedule(data)):
            choices = {key: value for key, value in steps[index].choices.items() if key != name}
            steps = with_changes(steps, index, choices=choices)
            while simpler := next(filter(fails, _candidates(steps, index, name)), None):
                steps = simpler
    return steps


def _is_schedule(data: Any) -> bool:
    def is_change(item: Any) -> bool:
        match item:
            case {"tuple": [int(), str(point), int(), int() | float()]}:
                return point.startswith(("before ", "after "))
        return False

    return isinstance(data, list) and bool(data) and all(map(is_change, data))


def _candidates(steps: Steps, index: int, name: str) -> Iterator[Steps]:
    args = steps[index].args
    for changes in _simpler(values.decode(args[name])):
        yield with_changes(steps, index, args=args | {name: values.encode(changes)})


def _simpler(changes: _Changes) -> Iterator[_Changes]:
    length = len(changes)
    while length:
        yield from (changes[:at] + changes[at + length :] for at in range(0, len(changes), length))
        length //= 2
    for at, (thread, point, nth, seconds) in enumerate(changes):
        simpler: _Changes = [(thread, point, nth, 0)] * bool(seconds) + [
            (thread, point, 1, seconds)
        ] * (nth > 1)
        simpler += [
            (other, point, nth, seconds) for other in range(1, min(thread, _MOST_THREADS + 1))
        ]
        yield from ([*changes[:at], each, *changes[at + 1 :]] for each in simpler)
    # One change may only let another thread go first, which then has the change that matters.
    for pair in combinations(changes, 2) if len(changes) <= _MOST_CHANGES_FOR_PAIRS else ():
        rest = [change for change in changes if change not in pair]
        yield from ([*rest, (one[0], *other[1:])] for one, other in (pair, pair[::-1]))
