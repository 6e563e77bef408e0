"""Adds syncs to a trace or takes operations out, and judges the result by the same promises."""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from faultfs.engine.judge import Failure, Judge
from faultfs.explore import State
from faultfs.trace.operations import Op, Sync, Trace
from faultfs.trace.tree import Tree


def edited(
    trace: Trace, added: Mapping[int, Sequence[int]], removed: Collection[int] = ()
) -> tuple[Trace, list[int]]:
    """`added` has the inodes to sync before each operation. Also return where each cut now lies."""
    ops: list[Op] = []
    cuts, gone = [], set(removed)
    for index, op in enumerate(trace.ops):
        cuts.append(len(ops))
        ops += map(Sync, added.get(index, ()))
        if isinstance(op, Sync) and op.began is not None:
            op = replace(op, began=cuts[op.began])
        if index not in gone:
            ops.append(op)
    cuts.append(len(ops))
    return Trace(trace.base, [*ops, *map(Sync, added.get(len(trace.ops), ()))]), cuts


class EditedJudge(Judge):
    """The judge of a trace with other syncs. Syncs promise nothing, so answers carry over."""

    def __init__(
        self, judge: Judge, added: Mapping[int, Sequence[int]], removed: Collection[int] = ()
    ) -> None:
        trace, self.new_cuts = edited(judge.trace, added, removed)
        super().__init__(trace, judge.answers)
        self.deadline, self.recovers_once, self._judge = judge.deadline, judge.recovers_once, judge

    def _old_cut(self, cut: int) -> int:
        index = bisect_left(self.new_cuts, cut)
        return index if self.new_cuts[index : index + 1] == [cut] else index - 1

    def promises(self, state: State) -> Sequence[int]:
        cuts = range(self._old_cut(state.cuts[0]), self._old_cut(state.cuts[-1]) + 1)
        return self._judge.promises(replace(state, cuts=cuts))

    def cuts(self, promise: int) -> range:
        old, end = self._judge.cuts(promise), len(self.trace.ops) + 1
        stop = self.new_cuts[old.stop] if old.stop < len(self.new_cuts) else end
        return range(self.new_cuts[old.start], stop)

    def check(self, image: Tree, promise: int, explain: bool) -> Failure | None:
        return self._judge.check(image, promise, explain)

    def question(self, digest: int, promise: int) -> Hashable:
        return self._judge.question(digest, promise)

    def earlier(self, promise: int) -> Iterator[int]:
        return self._judge.earlier(promise)
