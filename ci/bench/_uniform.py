"""The `faultfs` command, with uniformly random states in place of the search."""

import sys
from collections.abc import Iterator
from random import Random

from faultfs.cli import main
from faultfs.explore import Crash, strategies
from faultfs.explore.exposure import Exposure
from faultfs.explore.places import Place
from faultfs.explore.scope import Scope, Strategy
from faultfs.explore.strategies.uniform import draw


def _kills(scope: Scope, _: int, random: Random) -> Iterator[Crash]:
    while True:
        yield Crash("kill", random.randint(0, len(scope.trace.ops)))


def _power_losses(scope: Exposure, _: int, random: Random) -> Iterator[Crash]:
    """A cut at random, and then one of its states, each as likely."""
    random.seed(f"{random.random()} {scope.rules.model.name}")
    while True:
        yield draw(scope.at(random.randint(0, len(scope.trace.ops))), random)


if __name__ == "__main__":
    strategies.KILL[:] = [Strategy(lambda _: [Place([[0]])], _kills, "random", lists_all=True)]
    strategies.POWER[:] = [
        Strategy(lambda _: [Place([[0]])], _power_losses, "random", lists_all=True)
    ]
    sys.exit(main())
