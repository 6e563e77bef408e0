"""Chooses the few crashes that one schedule of many gets."""

from collections import Counter
from collections.abc import Iterator
from random import Random

from faultfs.explore import Crash, PowerLoss, Space
from faultfs.explore.deviations import Deviations
from faultfs.trace.operations import Ack, Sync, Write


def few_crashes(space: Space, cuts: range, count: int, random: Random) -> Iterator[Crash]:
    """The last cut, random ones, and the acknowledgements at which the most is not yet synced."""
    risky = _risky_cuts(space, cuts, random)[: count // 2] if isinstance(space, PowerLoss) else []
    for cut in sorted([*risky, *random.choices(cuts, k=count - 1 - len(risky)), cuts[-1]]):
        if cut in risky and isinstance(space, PowerLoss):
            deviations = Deviations(space.rules, cut)
            yield deviations.lose(deviations.pending)
        else:
            yield space.sample(cut, random)


def _risky_cuts(space: Space, cuts: range, random: Random) -> list[int]:
    """Between two syncs, losing all leaves the same files, and the last promise is the hardest."""
    unsynced, syncs, last_acks = Counter[int](), 0, {}
    for cut, op in enumerate(space.trace.ops, 1):
        if isinstance(op, Write):
            unsynced[op.inode] += 1
        elif isinstance(op, Sync):
            syncs += 1
            unsynced[op.inode] *= op.failed
        elif isinstance(op, Ack) and cut in cuts and unsynced.total():
            last_acks[syncs] = max(unsynced.values()) * random.uniform(1, 2), cut
    return [cut for _, cut in sorted(last_acks.values(), reverse=True)]
