"""The process is killed between two calls."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.scope import Scope, Strategy
from faultfs.explore.state import Crash


def _crashes(scope: Scope, cut: int, random: Random) -> Iterator[Crash]:
    yield Crash("kill", scope.shapes.next_change(cut))


STRATEGY: Strategy[Scope] = Strategy(
    lambda scope: scope.shapes.after_changes(scope.start, scope.wants),
    _crashes,
    at_every_cut=True,
    lists_all=True,
)
